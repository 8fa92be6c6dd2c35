"""What a record of requests shows: prefixes that change, and hits that the deployment does not deliver."""

from collections.abc import Iterator

from kvdoctor.analysis.scene import Scene
from kvdoctor.analysis.traffic import Serving, measured_rate, serving
from kvdoctor.checks.base import Problem, Verdicts, check
from kvdoctor.model import Certainty, Component, Evidence, Role, Severity
from kvdoctor.model.effects import Effect
from kvdoctor.model.traffic import Cause, Miss, Place, PrefixChange, Routing, Traffic
from kvdoctor.model.units import listing, plural

_RECORDS = (Role.TRAFFIC,)
_NEEDS = "A record of requests with their prompts."
_EXPLAINED = ("hit-rate-low", "hit-rate-falling")
_FEWEST_REQUESTS = 5
_WORTH_SAYING = 0.03
_COSTLY = 0.1
"""Shares of all prompt tokens."""
_HABITUAL = 0.25
"""The share of the requests from which a change is not just the first turn of each conversation."""
_LEAST_SHORTFALL = 0.15

_SORTS = {
    Cause.CLOCK: "a date or time",
    Cause.ID: "an id",
    Cause.COUNTER: "a counter or other number",
    Cause.TEXT: "some text",
}


def _where(place: Place | None) -> str:
    if not place or place.part == "tools":
        return "in the tool definitions"
    part = {"prompt": "the prompt", "tokens": "the prompt", "system": "the system prompt"}.get(place.part)
    part = part or f"the {place.part} message"
    part += f" (message {place.message})" if place.message else ""
    unit = "token" if place.part == "tokens" else "character"
    return f"{plural(place.offset, unit)} into {part}" if place.offset else f"at the start of {part}"


def _changes(component: Component, *causes: Cause) -> Iterator[tuple[Traffic, PrefixChange]]:
    if traffic := component.traffic:
        for change in _notable(traffic):
            if change.cause in causes:
                yield traffic, change


def _notable(traffic: Traffic) -> list[PrefixChange]:
    least = _WORTH_SAYING * traffic.prompt_tokens
    return [each for each in traffic.changes if each.requests >= _FEWEST_REQUESTS and each.tokens >= least]


def _is_costly(traffic: Traffic, change: PrefixChange) -> bool:
    share = change.tokens / traffic.prompt_tokens
    habitual = change.requests >= _HABITUAL * traffic.requests
    # Where little misses, a small share of the prompt is a large share of the work.
    return share >= 2 * _COSTLY or (habitual and (share >= _COSTLY or 3 * share >= 1 - traffic.ceiling))


def _problem(traffic: Traffic, change: PrefixChange, what: str, fix: str, advice: bool = False) -> Problem:
    notable = _notable(traffic)
    others = " and the other causes found here" if len(notable) > 1 else ""
    about = "about " if traffic.estimated else ""
    evidence = [change.example.shows(f"differs {_where(change.place)}" if change.place else "a salt that is used once")]
    if change.compared_with:
        evidence.append(change.compared_with.shows("the earlier request that has the same text after that"))
    return Problem(
        summary=(
            f"{what} In {change.requests:,} of {plural(traffic.requests, 'request')} this costs {about}"
            f"{plural(change.tokens, 'token')}, {change.tokens / traffic.prompt_tokens:.0%} of all. Without it"
            f"{others}, the best possible hit rate goes from {traffic.ceiling:.0%} to "
            f"{notable[-1].hit_rate_once_fixed:.0%}."
        ),
        fix=fix,
        certainty=Certainty.OBSERVED,
        evidence=evidence,
        severity=None if _is_costly(traffic, change) and not advice else Severity.INFO,
        key=change.cause,
    )


@check(
    "prompt-prefix-varies",
    title="A value early in the prompt differs between requests",
    severity=Severity.WARNING,
    roles=_RECORDS,
    needs=_NEEDS,
    why="A cache matches from the first token on, so all that follows a time, an id or a counter is computed again.",
    remedy="Move what varies to the end of the prompt.",
    explains=_EXPLAINED,
)
def prompt_prefix_varies(component: Component, scene: Scene) -> Verdicts:
    for traffic, change in _changes(component, *_SORTS):
        sorts = [_SORTS[cause] for cause in (change.cause, *change.also) if cause in _SORTS]
        what = (
            f"{listing(sorts).capitalize()} {'differ' if len(sorts) > 1 else 'differs'} from request to request "
            f"{_where(change.place)}, so the unchanged text after it is never reused."
        )
        fix = "Remove it, or move it behind all that stays the same: to the end of the newest user message."
        if change.cause is Cause.CLOCK:
            fix += " If the model needs only the date, leave out the time of day."
        elif change.place and change.place.part == "tools":
            fix = "Send the same tool definitions with every request, with nothing in them that varies."
        yield _problem(traffic, change, what, fix)
    for traffic, change in _changes(component, Cause.TOOL_SET):
        what = "The set of tools changes within a conversation, so the history after the tools is not reused."
        fix = "Send the same tools in every turn, and narrow the choice with tool_choice or in the newest message."
        yield _problem(traffic, change, what, fix)


@check(
    "prompt-order-varies",
    title="The same tools or JSON keys come in a varying order",
    severity=Severity.WARNING,
    roles=_RECORDS,
    needs=_NEEDS,
    why="A chat template writes tools and keys in the order given, so another order is another prefix.",
    remedy="Sort the tools by name, and write JSON with sorted keys.",
    explains=_EXPLAINED,
)
def prompt_order_varies(component: Component, scene: Scene) -> Verdicts:
    for traffic, change in _changes(component, Cause.TOOL_ORDER):
        what = "The same tools come in a different order from request to request, so what follows them is not reused."
        yield _problem(traffic, change, what, "Sort the tools by name in the client. A set has no fixed order.")
    for traffic, change in _changes(component, Cause.KEY_ORDER):
        what = f"The same JSON keys come in a different order from request to request, {_where(change.place)}."
        yield _problem(traffic, change, what, "Write the JSON with sorted keys, as json.dumps(sort_keys=True) does.")
    for traffic, change in _changes(component, Cause.PASSAGE_ORDER):
        what = f"The same passages come in a different order from request to request, {_where(change.place)}."
        fix = "If their order does not matter to the answer, sort them by something fixed, such as their id."
        # Retrieved passages are ranked on purpose, and only now and then are they the same ones.
        yield _problem(traffic, change, what, fix, advice=2 * change.requests < traffic.requests)


@check(
    "history-not-append-only",
    title="Earlier turns of a conversation are dropped or rewritten",
    severity=Severity.WARNING,
    roles=_RECORDS,
    needs=_NEEDS,
    why="A follow-up reuses the cache only as far as its history equals the previous request's.",
    remedy="Only append to the history. When it must shrink, shrink it seldom and by a lot.",
    explains=_EXPLAINED,
)
def history_not_append_only(component: Component, scene: Scene) -> Verdicts:
    for traffic, change in _changes(component, Cause.HISTORY_DROPPED):
        where = f"from message {change.place.message} on" if change.place and change.place.message else "early on"
        what = f"The history slides: the client drops the oldest turns, so each follow-up differs {where}."
        fix = "Only append messages. When the history is too long, drop half of it at once, not a turn each time."
        yield _problem(traffic, change, what, fix)
    for traffic, change in _changes(component, Cause.HISTORY_REWRITTEN):
        what = f"The history is rewritten: earlier messages are edited or summarised, {_where(change.place)}."
        fix = "Send earlier messages unchanged. Summarise or trim them seldom and in large steps, not at every turn."
        yield _problem(traffic, change, what, fix)


@check(
    "salt-per-request",
    title="Each request has a cache salt of its own",
    severity=Severity.WARNING,
    roles=_RECORDS,
    needs=_NEEDS,
    why="Only requests with the same cache_salt share cached blocks, so a salt that is used once can never hit.",
    remedy="Use one secret salt for each tenant or user that must be kept apart.",
    explains=_EXPLAINED,
)
def salt_per_request(component: Component, scene: Scene) -> Verdicts:
    for traffic, change in _changes(component, Cause.SALT):
        what = "Requests carry a cache_salt that no other request has, so they share nothing, whatever their prompts."
        fix = (
            "Use one secret cache_salt for each tenant or user that must be kept apart, and keep it for all their "
            "requests. Do not share one across those who must not learn of each other's prompts."
        )
        yield _problem(traffic, change, what, fix)


def _at_capacity(traffic: Traffic, served: Serving | None) -> tuple[int | None, float]:
    """The size of each replica's cache, if it is known, and the hit rate that the replay gives there."""
    if traffic.capacity_tokens is None and served and served.capacity and (tokens := served.capacity.integer):
        return tokens, traffic.hit_rate_at(tokens)
    return traffic.capacity_tokens, traffic.hit_rate


@check(
    "cache-too-small-for-traffic",
    title="Prefixes are evicted before they are used again",
    severity=Severity.INFO,
    roles=_RECORDS,
    needs="A record of requests, and --capacity or the engine's metrics or start-up log.",
    why="A prefix hits only if less than a cacheful of other tokens came since its last use.",
    remedy="Give the KV cache more memory, or add an offload tier of the size that `kvdoctor traffic` shows.",
)
def cache_too_small_for_traffic(component: Component, scene: Scene) -> Verdicts:
    traffic = component.traffic
    if not traffic or not traffic.knee:
        return
    capacity, rate = _at_capacity(traffic, scene.once(serving))
    if capacity and traffic.knee.capacity_tokens > capacity and traffic.whole_curve[-1].hit_rate - rate >= _COSTLY:
        enough = plural(traffic.knee.capacity_tokens, "token")
        yield Problem(
            summary=(
                f"A cache of {plural(capacity, 'token')} hits {rate:.0%} of these prompts' tokens: prefixes are "
                f"evicted before they come again. One of {enough} would hit {traffic.knee.hit_rate:.0%}."
            ),
            fix=f"Give each replica {enough} of cache, on the GPU or in an offload tier.",
            certainty=Certainty.PREDICTED,
            evidence=[component.origin.shows(f"{plural(traffic.requests, 'request')} replayed")],
        )


@check(
    "routing-scatters-prefixes",
    title="Requests go to replicas that do not have their prefix",
    severity=Severity.INFO,
    roles=_RECORDS,
    needs="A record of requests, and --replicas or records that name their replica.",
    why="Each replica has a cache of its own, so a follow-up that goes elsewhere is computed again.",
    remedy="Route by session or by prefix, or give the replicas a shared tier.",
)
def routing_scatters_prefixes(component: Component, scene: Scene) -> Verdicts:
    traffic = component.traffic
    if not traffic or (lost := traffic.misses[Miss.OTHER_REPLICA]) < _COSTLY * traffic.prompt_tokens:
        return
    better = [each for each in traffic.routings if each.hit_tokens > traffic.hit_tokens]
    rates = listing([f"{each.routing} {each.hit_rate:.0%}" for each in better])
    how = "As recorded" if traffic.routing is Routing.RECORDED else f"With {traffic.routing} routing"
    yield Problem(
        summary=(
            f"{how}, {lost / traffic.prompt_tokens:.0%} of the prompt tokens miss because only another of the "
            f"{traffic.replicas} replicas has seen them. The hit rate is {traffic.hit_rate:.0%}"
            f"{f', against {rates}' if better else ''}."
        ),
        fix="Route by session or by prefix, or give the replicas a shared tier.",
        certainty=Certainty.PREDICTED,
        evidence=[component.origin.shows(f"{plural(lost, 'token')} on another replica")],
    )


def _only_record(scene: Scene) -> Component | None:
    records = [each for each in scene.snapshot.components if each.traffic]
    return records[0] if len(records) == 1 else None


@check(
    "hits-below-replay",
    title="The cache hits far less than these requests allow",
    severity=Severity.WARNING,
    roles=(Role.ENGINE, Role.TRAFFIC),
    needs="A record of requests, with their cached tokens or beside the engine's metrics.",
    why="The replay allows for the prompts, and for the cache's size where it is known. What is left is a fault.",
    remedy="Fix the cause that is named with it, or find one with `kvdoctor check --url` and `kvdoctor probe cache`.",
    reports=(Effect.NO_HITS,),
)
def hits_below_replay(component: Component, scene: Scene) -> Verdicts:
    record = scene.once(_only_record)
    served = scene.once(serving) if record else None
    # It is the engine's finding where one is known, so that the engine's faults can be its cause.
    if served and component is not served.engines[0]:
        return
    record = record if served else component
    if not record or not (traffic := record.traffic) or traffic.requests < scene.thresholds.min_requests:
        return
    capacity, expected = _at_capacity(traffic, served)
    evidence: list[Evidence]
    if (recorded := traffic.recorded) and recorded.requests >= scene.thresholds.min_requests:
        actual, certainty = recorded.hit_rate, Certainty.OBSERVED
        expected = min(expected, recorded.replayed_hit_rate)
        evidence = [record.origin.shows(f"{actual:.1%} cached in {plural(recorded.requests, 'record')}")]
    elif served and (measured := measured_rate(served, scene)):
        # The counters may cover other requests than the record does.
        (actual, evidence), certainty = measured, Certainty.PREDICTED if capacity else Certainty.POSSIBLE
    else:
        return
    if expected - actual < _LEAST_SHORTFALL or actual > (1 - scene.thresholds.hit_rate_fall) * expected:
        return
    reason, fix = _shortfall(traffic, served, capacity)
    cache = f"a cache of {plural(capacity, 'token')}" if capacity else "an unbounded cache"
    yield Problem(
        summary=f"These requests should hit {expected:.0%} in {cache}, and the real hit rate is {actual:.0%}. {reason}",
        fix=fix,
        certainty=certainty,
        evidence=[
            *evidence,
            record.origin.shows(f"{expected:.1%} in a replay of {plural(traffic.requests, 'request')}"),
        ],
    )


def _shortfall(traffic: Traffic, served: Serving | None, capacity: int | None) -> tuple[str, str]:
    switches = (each.flag("enable-prefix-caching") for each in (served.engines if served else ()))
    if any(switch and not switch.enabled for switch in switches):
        return "Prefix caching is turned off.", "Pass --enable-prefix-caching, unless it is off on purpose."
    if not capacity:
        return (
            "The prompts are not the reason: the cache is too small, spread over replicas, off or broken.",
            "Run `kvdoctor traffic` with the engine's --url, or with --capacity and --replicas, to tell which.",
        )
    if served and served.replicas > traffic.replicas:
        return (
            f"Neither the prompts nor the size is the reason: routing over {served.replicas} replicas is, or a fault.",
            f"Run `kvdoctor traffic` with --replicas {served.replicas} to see what routing explains.",
        )
    return (
        "The cache is broken, not small, unless running requests or other traffic take up its room.",
        "Look for restarts and for a full KV cache with `kvdoctor check --url`, and run `kvdoctor probe cache`.",
    )
