"""A cache that hits, and makes requests wait for it."""

from kvdoctor.analysis.reuse import Trends, halves
from kvdoctor.analysis.scene import Scene
from kvdoctor.analysis.tallies import first_token_seconds, lookup_seconds, period
from kvdoctor.analysis.trends import SLOW_LOOKUP_SECONDS, SLOWER_BY, before, latest, lookups_slowed
from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.model import Certainty, Component, Effect, Role, Severity
from kvdoctor.model.metrics import total
from kvdoctor.model.trends import Tally, Trend, pooled, summed
from kvdoctor.model.units import format_duration, format_number
from kvdoctor.products.meanings import Meaning

_SLOW_ROUND_TRIP_SECONDS = 0.25
_LONGER_THAN_ANY_NETWORK_SECONDS = 0.75
_FEWEST_LOOKUPS = 5
_FEWEST_COMPUTED_TOKENS = 1000


def _slow_round_trip(store: Component, scene: Scene, readings: int = 2) -> float | None:
    """The quickest of the last ones, so that one pause on either side does not count."""
    metrics = scene.metrics(store)
    name = metrics.name(Meaning.ROUND_TRIP)
    seconds = min((total(each, name) for each in metrics.history(name)[-readings:]), default=0)
    return seconds if seconds >= _SLOW_ROUND_TRIP_SECONDS else None


@check(
    "store-slow",
    title="The store answers slowly",
    severity=Severity.WARNING,
    roles=(Role.STORE,),
    needs="The store's live address.",
    why="A request waits for the store on every lookup that reaches it, hit or miss, and the hit rate does not change.",
    remedy="Check the store's CPU, swap and slow log, and the network to it.",
    effects=(Effect.CACHE_SLOW, Effect.NEEDLESS_WRITES, Effect.LOADS_FAIL, Effect.STORE_WRITES_FAIL),
)
def store_slow(component: Component, scene: Scene) -> Verdicts:
    if not (seconds := _slow_round_trip(component, scene, readings=1)):
        return
    trends, metrics = scene.once(Trends), scene.metrics(component)
    felt = any(_waits(trends.of_workload(engine.workload), seconds / 2) for engine in trends.engines(component))
    lasting = _slow_round_trip(component, scene)
    if not felt and not lasting:
        return
    repeated = len(metrics.history(metrics.name(Meaning.ROUND_TRIP))) > 1
    sure = felt or (repeated and (lasting or 0) >= _LONGER_THAN_ANY_NETWORK_SECONDS)
    yield Problem(
        summary=f"The store takes {format_duration(seconds)} to answer, where a millisecond or so is usual."
        + ("" if sure else " That may be only the network between kvdoctor and it."),
        fix=(
            "Check its CPU, swap and SLOWLOG GET, and the network to it. A restart would empty it, and cures only "
            "what is inside the process."
        ),
        certainty=Certainty.OBSERVED if sure else Certainty.POSSIBLE,
        evidence=metrics.evidence(metrics.name(Meaning.ROUND_TRIP)),
    )


def _waits(trend: Trend, seconds: float) -> bool:
    """Whether the engine's latest requests lost so much time as well."""
    intervals = latest(trend, 1) or []
    now, usual = summed(intervals), first_token_seconds(before(trend, intervals))
    if (lookup := lookup_seconds(now)) is not None:
        return lookup >= seconds
    return usual is not None and (first_token_seconds(now) or 0) >= max(usual + seconds, 2 * usual)


@check(
    "cache-tier-slow",
    title="Requests wait long for the external cache",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="vLLM's metrics with the MP connector's lookup time on them.",
    why="The lookup includes fetching from L2. Once it takes longer than computing the prompt, the cache only costs.",
    remedy="Find the slow tier: the store's round trip and the MP server's L2 throughput tell which.",
    reports=(Effect.CACHE_SLOW,),
    effects=(Effect.QUEUEING,),
)
def cache_tier_slow(component: Component, scene: Scene) -> Verdicts:
    trends, fewest = scene.once(Trends), scene.thresholds.min_requests
    trend = trends.of(component)
    if not scene.metrics(component).amount(Meaning.LOOKUP_COUNT):
        return
    intervals = latest(trend, fewest, Meaning.LOOKUP_COUNT) or trend.recent
    intervals = max(intervals, trend.recent[-2:], key=len)
    now, baseline = (summed(intervals), before(trend, intervals)) if intervals else (trend.baseline, Tally())
    # One request that hung must not pass for a slow tier.
    parts = halves(intervals) if intervals else (now,)
    if min(lookup_seconds(each) or 0 for each in parts) < SLOW_LOOKUP_SECONDS:
        return
    seconds, saved = lookup_seconds(now) or 0, _seconds_saved(now, trend)
    slow_store = any(_slow_round_trip(store, scene) for store in trends.stores(component))
    slow_l2 = _slow_l2(component, now.seconds, scene)
    if now[Meaning.LOOKUP_COUNT] < (_FEWEST_LOOKUPS if slow_store or slow_l2 else fewest):
        return
    # The scheduler polls once a step, so on a busy engine lookups lengthen with everything else.
    dominant = seconds >= 2 / 3 * (first_token_seconds(now) or 0)
    harmful, slowed = saved is not None and seconds > saved, lookups_slowed(now, baseline)
    if not (slow_store or (dominant and harmful) or (slowed and (slow_l2 or (dominant and saved is None)))):
        return
    when = period(now) if intervals else "since start"
    usual = f", against {format_duration(lookup_seconds(baseline) or 0)} before" if slowed else ""
    verdict = (
        f" Computing what they found would take at most {format_duration(saved or 0)}, so requests are slower than "
        "with no external cache."
    )
    if stores := trends.stores(component):
        fix = f"Check the CPU and the network of the MP server and of {stores[0].name}."
    else:
        fix = "Check the CPU and the network of the MP server and its L2 store. Given both, kvdoctor times the store."
    yield Problem(
        summary=f"Lookups in the external cache took {format_duration(seconds)} on average {when}{usual}.{slow_l2}"
        + (verdict if harmful else ""),
        fix=fix,
        certainty=Certainty.OBSERVED,
        evidence=trends.evidence(component, now, when, Meaning.LOOKUP_COUNT, Meaning.LOOKUP_SECONDS),
    )


def _seconds_saved(now: Tally, trend: Trend) -> float | None:
    """For each request, at the best speed of prefill seen. That includes waiting, so it is an upper bound."""
    costs = [
        each[Meaning.PREFILL_SECONDS] / each[Meaning.COMPUTED_TOKENS]
        for each in (trend.baseline, summed(trend.recent), *trend.recent)
        if each[Meaning.COMPUTED_TOKENS] >= _FEWEST_COMPUTED_TOKENS and each[Meaning.PREFILL_SECONDS]
    ]
    return min(costs) * now[Meaning.EXTERNAL_HITS] / now[Meaning.LOOKUP_COUNT] if costs else None


def _slow_l2(engine: Component, seconds: float, scene: Scene) -> str:
    trends = scene.once(Trends)
    servers = trends.servers(engine)
    baseline = pooled([trends.of(server).baseline for server in servers])
    now, usual = (
        each.ratio(Meaning.L2_LOAD_SPEEDS, Meaning.L2_LOAD_COUNT) for each in (trends.over(servers, seconds), baseline)
    )
    if now is None or not usual or now > usual / SLOWER_BY:
        return ""
    return f" Loads from L2 run at {format_number(1000 * now)} MB/s, against {format_number(1000 * usual)}."
