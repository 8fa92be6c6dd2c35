"""A cache that works and is not hit, or is hit less than it was."""

import re
from collections.abc import Iterator

from kvdoctor.analysis.hit_rates import (
    EXTERNAL_COUNTERS,
    FEWEST_LINES,
    GPU_COUNTERS,
    overall_rate,
    rated_traffic,
    served_by_any,
)
from kvdoctor.analysis.reuse import Trends
from kvdoctor.analysis.scene import Scene
from kvdoctor.analysis.tallies import external_rate, gpu_rate, hit_rate, period, requests
from kvdoctor.analysis.trends import WORTH_KEEPING, Fall, apparent_fall, fewest_compared, latest
from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.wording import evidence_for
from kvdoctor.model import Certainty, Component, Effect, Evidence, Gap, Role, Severity
from kvdoctor.model.trends import Trend, summed
from kvdoctor.model.units import plural

_LOGGED_WORTH_KEEPING = 0.2
_PID = re.compile(r"\bpid=(\d+)")
_WATCH_LONGER = "use a longer --window, or the agent"


@check(
    "hit-rate-falling",
    title="A tier's hit rate has fallen",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="Two or more readings of the engine's metrics with traffic between them, or the status lines of its log.",
    why=(
        "Each lost hit is a prompt computed again. It is reported when chance cannot explain the fall, and until the "
        "rate is back, however long that takes."
    ),
    remedy="Find what changed at that time.",
    reports=(Effect.NO_HITS,),
    effects=(Effect.SLOW,),
    caused_by=("kv-cache-pressure",),
)
def hit_rate_falling(component: Component, scene: Scene) -> Verdicts:
    if not component.pages:
        yield from _logged_falls(component, scene)
    elif fall := scene.once(Trends).fall(component):
        yield from _measured_falls(fall, component, scene)
    elif why := _why_not_judged(component, scene):
        yield Gap("current hit rate", why)


def _measured_falls(fall: Fall, component: Component, scene: Scene) -> Iterator[Problem]:
    now = summed(latest(Trend(recent=fall.settled), scene.thresholds.min_trend_requests) or fall.settled)
    well, when = fall.baseline, period(now)
    tiers = {
        "gpu": (gpu_rate(well), gpu_rate(now), GPU_COUNTERS),
        "external": (external_rate(well), external_rate(now), EXTERNAL_COUNTERS),
    }
    # The tier that served most is always named, so that the finding keeps its id while the rates vary.
    main = "gpu" if gpu_rate(well) >= hit_rate(well) / 2 else "external"
    for tier, (was, rate, counters) in tiers.items():
        if tier == main or (was >= 2 * WORTH_KEEPING and rate <= (1 - scene.thresholds.hit_rate_fall) * was):
            overall = f" ({hit_rate(well):.0%} to {hit_rate(now):.0%} over all tiers)"
            detail = f" for {plural(requests(now), 'request')} {when}{overall if hit_rate(well) > was + 0.01 else ''}"
            evidence = scene.once(Trends).evidence(component, now, when, *counters)
            yield _fall(tier, was, rate, detail, evidence, component, scene)


def _logged_falls(component: Component, scene: Scene) -> Iterator[Problem]:
    """vLLM averages over its latest 1,000 requests, so the first lines after a start say little."""
    kept = 1 - scene.thresholds.hit_rate_fall
    for event in component.logged("vllm-status")[:1]:
        rates = {}
        for tier in ("gpu", "external"):
            logged = [line[tier] / 100 for line in event.recent if tier in line and line.get("running")]
            if len(logged) >= 2 * FEWEST_LINES:
                rates[tier] = min(logged[:FEWEST_LINES]), max(logged[-2:])
        # Reuse that moves from one tier to another is not lost.
        if served_by_any([now for _, now in rates.values()]) > kept * served_by_any([was for was, _ in rates.values()]):
            return
        for tier, (was, now) in rates.items():
            if was >= _LOGGED_WORTH_KEEPING and now <= kept * was:
                yield _fall(tier, was, now, "", [event.evidence], component, scene)


def _fall(
    tier: str, was: float, now: float, detail: str, evidence: list[Evidence], component: Component, scene: Scene
) -> Problem:
    trends = scene.once(Trends)
    if tier == "gpu":
        title = "GPU prefix cache"
        fix = (
            "Look for a timestamp or id near the start of the prompt, a cache_salt for each request, and a change of "
            "routing. If the load has grown, prefixes are evicted before they are reused: add KV cache memory or an "
            "offload tier."
        )
    else:
        title = "external cache"
        fix = "`kvdoctor probe cache` tells a broken tier from changed prompts, which `kvdoctor traffic` explains."
        if not trends.stores(component):
            missing = "its store, if it has one" if trends.servers(component) else "the cache server or store"
            fix += f" Give kvdoctor {missing}, to tell a flushed or full tier from those."
    return Problem(
        summary=f"The hit rate of the {title} fell from {was:.0%} to {now:.0%}{detail}.",
        fix=fix,
        certainty=Certainty.OBSERVED,
        evidence=evidence,
        key=tier,
    )


def _why_not_judged(component: Component, scene: Scene) -> str:
    trend, fewest = scene.once(Trends).of_workload(component.workload), fewest_compared(scene.thresholds)
    if not any(
        scene.metrics(component).amount(queries) is not None for _, queries in (GPU_COUNTERS, EXTERNAL_COUNTERS)
    ):
        return ""
    if not trend.recent:
        live = any(page[-1].time for page in component.pages.values() if page)
        return "one sample gives only totals since start" if live else ""
    if not latest(trend, fewest):
        return f"fewer than {fewest:g} requests came while it was watched; {_WATCH_LONGER}"
    fall = apparent_fall(trend, scene.thresholds)
    if fall and requests(summed(fall.intervals)) >= fewest and fall.worth_watching:
        return f"it may have fallen, but there are too few requests to rule out chance; {_WATCH_LONGER}"
    return ""


@check(
    "hit-rate-low",
    title="Almost no prompt tokens come from any cache",
    severity=Severity.INFO,
    roles=ENGINES,
    needs="The engine's metrics after some traffic, or the status lines of its log.",
    why="Prompts that share no prefix cannot hit, so this is advice. It matters when reuse is expected.",
    remedy="Put what is shared first in the prompt, and route each session to the same replica.",
    reports=(Effect.NO_HITS,),
)
def hit_rate_low(component: Component, scene: Scene) -> Verdicts:
    rate, evidence = overall_rate(component, scene) or (1, [])
    if rate >= scene.thresholds.low_hit_rate:
        return
    _, when = rated_traffic(component, scene) or (None, "in its latest status lines")
    switch = component.flag("enable-prefix-caching")
    if switch and not switch.enabled:
        reason, fix = "Prefix caching is turned off.", "Pass --enable-prefix-caching, unless it is off on purpose."
    else:
        reason = (
            "The prompts differ near their start, carry a unique cache_salt, or their repeats go to other replicas."
        )
        fix = (
            "If reuse is expected, move timestamps and ids to the end of the prompt, share a salt within a tenant, "
            "and route by session or prefix."
        )
    yield Problem(
        summary=f"The prefix cache hit rate is {rate:.1%} over all tiers {when}. {reason}",
        fix=fix,
        certainty=Certainty.OBSERVED,
        evidence=[*evidence, *evidence_for(switch)],
    )


@check(
    "hash-roots-differ",
    title="An engine's processes start their hash chains from different values",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The engine's log from its start.",
    why="The scheduler hashes for lookups and the workers for stores, so with different roots nothing is ever found.",
    remedy="Set PYTHONHASHSEED to the same value in every process.",
    reports=(Effect.KEYS_DIFFER,),
    effects=(Effect.KEYS_DIFFER,),
)
def hash_roots_differ(component: Component, scene: Scene) -> Verdicts:
    roots = component.logged("hash-root")
    # With one rank the scheduler and the worker share a process, whose later value serves both.
    pids = {match[1] if (match := _PID.search(root.text)) else index for index, root in enumerate(roots)}
    if len(pids) == 1 or any(line.get("hit") for each in component.logged("lmcache-lookup") for line in each.recent):
        return
    # In a crash loop each attempt logs a root of its own.
    if len(roots) > 1 and component.started:
        yield Problem(
            summary=(
                f"The log shows {len(roots)} different values of NONE_HASH, so its processes compute different keys "
                "for the same prompt: PYTHONHASHSEED is not set, or not the same, in all of them."
            ),
            fix="Set PYTHONHASHSEED=0 for every engine and worker; with Ray, on every node.",
            certainty=Certainty.OBSERVED,
            evidence=[root.evidence for root in roots[:2]],
        )


@check(
    "router-sees-no-cache",
    title="The KV-aware router never finds a cached block",
    severity=Severity.INFO,
    roles=(Role.ROUTER,),
    needs="The log of Dynamo's router.",
    why="Without KV events from the workers the router places requests by load alone.",
    remedy="Make each worker publish KV events, with the router's block size.",
    reports=(Effect.NO_KV_EVENTS,),
)
def router_sees_no_cache(component: Component, scene: Scene) -> Verdicts:
    for event in component.logged("router-overlap"):
        if event.count >= FEWEST_LINES and not event.totals.get("blocks"):
            yield Problem(
                summary=(
                    f"All {event.count:,} of the router's scores found 0 cached blocks: the workers publish no KV "
                    "events, or no prompt was repeated."
                ),
                fix=(
                    'Pass each vLLM worker --kv-events-config with "enable_kv_cache_events": true, and keep prefix '
                    "caching on."
                ),
                certainty=Certainty.POSSIBLE,
                evidence=[event.evidence],
            )
