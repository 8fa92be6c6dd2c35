"""Why a cache that works is missed: new prefixes, a salt for each request, or too little room."""

from functools import cache

from msgspec import Struct

from kvdoctor.analysis.reuse import Trends, halves, rewrites
from kvdoctor.analysis.scene import Scene
from kvdoctor.analysis.tallies import SALTS, external_rate, gpu_rate, hit_rate, period, requests
from kvdoctor.analysis.trends import WORTH_KEEPING, before, latest
from kvdoctor.analysis.vitals import vitals
from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.stores.mp_server import failed_l2_writes
from kvdoctor.model import Certainty, Component, Effect, Evidence, Role, Severity
from kvdoctor.model.trends import Tally, Trend, summed
from kvdoctor.model.units import format_bytes, format_duration, plural
from kvdoctor.products.lmcache import series as lmcache
from kvdoctor.products.meanings import Meaning

_NEXT_TO_NONE = 0.01
_FEWEST_EVENTS = 5
_REQUESTS_TO_RULE_OUT_SOME_HITS = 40
_MOSTLY_MISSED = 0.6
_MOST_GROWTH = 10
_SAMPLED_SECONDS = 600
_NEVER_RETURNED_SECONDS = 300
_FEWEST_SAMPLES_TO_REFUTE = 20


class _Misses(Struct, frozen=True):
    """A recent time in which an engine's prompts mostly missed, and what its cache servers did meanwhile."""

    intervals: list[Tally]
    now: Tally
    baseline: Tally
    fallen: bool
    servers: list[Component]
    served: Tally
    sampled: Tally
    """The servers' tally over a longer time, since LMCache follows only one chunk in a hundred."""
    rewritten: float

    @property
    def returns(self) -> float:
        """At least so many sampled chunks were wanted again after L1 evicted them."""
        return self.sampled[Meaning.RETURN_COUNT] - self.sampled[Meaning.RETURN_SECONDS] / _NEVER_RETURNED_SECONDS


class _Tier(Struct, frozen=True):
    """The last tier, from which an evicted chunk is gone for good."""

    title: str
    owner: Component
    size: float | None
    setting: str
    did: Tally
    evictions: Meaning = Meaning.EVICTIONS
    is_l1: bool = False


class _Causes:
    """Replicas share a verdict, unless the hit rate of one has fallen alone."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._trends = scene, scene.once(Trends)
        self._of_workload = cache(lambda workload: self._judge(scene.replicas[workload][0], whole=True))

    def of(self, engine: Component) -> tuple[Problem | None, Problem | None]:
        """The problem of new prefixes and that of too little room. At most one is there."""
        fall = self._trends.fall(engine)
        if fall and fall is not self._trends.fall_of_workload(engine.workload):
            return self._judge(engine, whole=False)
        return self._of_workload(engine.workload)

    def _judge(self, engine: Component, whole: bool) -> tuple[Problem | None, Problem | None]:
        misses = self._misses(engine, whole)
        if not misses or any(failed_l2_writes(server, self._scene) for server in misses.servers):
            return None, None
        if misses.served[SALTS] > misses.served[Meaning.LOOKUPS] / 2:
            return None, None
        tier = _last_tier(engine, misses, self._scene)
        too_small = _too_small(engine, misses, tier, self._scene) if tier else None
        return None if too_small else _new_prefixes(engine, misses, tier, self._scene), too_small

    def _misses(self, engine: Component, whole: bool) -> _Misses | None:
        trends, wanted = self._trends, self._scene.thresholds.min_trend_requests
        if fall := trends.fall_of_workload(engine.workload) if whole else trends.fall(engine):
            intervals, baseline = latest(Trend(recent=fall.settled), wanted) or fall.settled, fall.baseline
        else:
            trend = trends.of_workload(engine.workload)
            intervals = latest(trend, wanted) or trend.recent
            baseline = before(trend, intervals)
        now = summed(intervals)
        enough = requests(now) >= self._scene.thresholds.min_requests
        if not now[Meaning.EXTERNAL_QUERIES] or not (fall or (enough and hit_rate(now) < _MOSTLY_MISSED)):
            return None
        servers = [each for each in trends.servers(engine) if each.pages]
        served = trends.over(servers, now.seconds)
        sampled = trends.over(servers, now.seconds and max(now.seconds, _SAMPLED_SECONDS))
        rewritten = rewrites(served) if all(trends.tells_rewrites(each) for each in servers) else 0
        return _Misses(intervals, now, baseline, bool(fall), servers, served, sampled, rewritten)


def _last_tier(engine: Component, misses: _Misses, scene: Scene) -> _Tier | None:
    trends = scene.once(Trends)
    size: float | None
    if stores := trends.stores(engine):
        fills = [fill for each in stores if (fill := vitals(each, scene).tiers.get("store"))]
        size = sum(fill.limit or fill.used for fill in fills)
        setting = "maxmemory" if stores[0].flag("maxmemory") else "its capacity"
        return _Tier(f"The store {stores[0].name}", stores[0], size, setting, trends.over(stores, misses.now.seconds))
    for server in misses.servers[:1]:
        metrics = scene.metrics(server)
        if metrics.has(lmcache.L2_TASKS_SUBMITTED):
            size = metrics.value(lmcache.L2_BYTES)
            return _Tier("L2", server, size, "the L2 adapter's capacity", misses.served, Meaning.L2_EVICTIONS)
        size = metrics.value(lmcache.STATUS_L1_TOTAL) or metrics.value(lmcache.L1_BYTES)
        return _Tier("The MP server's L1", server, size, "--l1-size-gb", misses.served, is_l1=True)
    config = scene.in_process(engine)
    if config and all(config[key].known and not config[key].value for key in ("remote_url", "local_disk")):
        size = max((each.value for _, each in scene.metrics(engine).samples(lmcache.CPU_BYTES)), default=None)
        return _Tier("Each worker's CPU tier", engine, size, config.name_for("max_local_cpu_size"), misses.now)
    return None


def _too_small(engine: Component, misses: _Misses, tier: _Tier, scene: Scene) -> Problem | None:
    earlier, later = halves(misses.intervals)
    warming_up = hit_rate(later) > 1.5 * hit_rate(earlier) + 0.15
    if tier.did[tier.evictions] < _FEWEST_EVENTS or warming_up:
        return None
    rate, sampled = external_rate(misses.now), misses.sampled
    reachable, certainty = external_rate(misses.baseline) if misses.fallen else 0, Certainty.OBSERVED
    writes, idle = misses.served[Meaning.L2_WRITES], sampled.ratio(Meaning.IDLE_SECONDS, Meaning.IDLE_COUNT)
    # After another fault has pushed everything out, a tier refills once. One that is too small never ends doing so.
    lately = scene.once(Trends).over(misses.servers, misses.now.seconds / 2)
    steady = lately == misses.served or misses.rewritten - rewrites(lately) >= misses.rewritten / 4
    if steady and misses.rewritten >= max(2 * _FEWEST_EVENTS, writes / 4, requests(misses.now) / 5):
        proof = f"{misses.rewritten:,.0f} of {plural(writes, 'write')} to it were of chunks that it had held before."
        growth = max(reachable, rate + (1 - rate) * misses.rewritten / writes) / max(rate, _NEXT_TO_NONE)
    elif tier.is_l1 and idle and misses.returns >= max(_FEWEST_EVENTS, sampled[Meaning.IDLE_COUNT] / 4):
        gap = sampled[Meaning.RETURN_SECONDS] / sampled[Meaning.RETURN_COUNT]
        proof = f"Chunks are evicted after {format_duration(idle)} idle, and wanted {format_duration(gap)} later."
        growth = 1 + gap / idle
    elif misses.fallen and min(external_rate(earlier), external_rate(later)) > _NEXT_TO_NONE:
        if sampled[Meaning.IDLE_COUNT] >= _FEWEST_SAMPLES_TO_REFUTE and misses.returns < 1:
            return None
        proof = "Some prompts still hit, so prefixes are shared, but there are more of them than it can hold."
        growth, certainty = reachable / rate, Certainty.PREDICTED
    else:
        return None
    growth = min(max(growth, 1.5), _MOST_GROWTH)
    trends, when = scene.once(Trends), period(misses.now)
    target = f"from {format_bytes(tier.size)} to about {format_bytes(tier.size * growth)}" if tier.size else None
    return Problem(
        summary=(
            f"{tier.title} is too small for the working set: it evicted {plural(tier.did[tier.evictions], 'chunk')} "
            f"{when}, and the hit rate is {hit_rate(misses.now):.0%}{_against(misses)}. {proof}"
        ),
        fix=(
            f"Raise {tier.setting} {target or f'about {growth:.0f} times'}, if its machine has the memory. That is an "
            "estimate; `kvdoctor traffic` on a record of requests gives the hit rate at each size."
        ),
        certainty=certainty,
        evidence=[
            *trends.evidence(tier.owner, tier.did, when, tier.evictions),
            *_server_evidence(misses, scene, Meaning.L2_WRITES, Meaning.L2_FIRST_WRITES),
            *trends.evidence(engine, misses.now, when, Meaning.EXTERNAL_HITS, Meaning.EXTERNAL_QUERIES),
        ],
    )


def _new_prefixes(engine: Component, misses: _Misses, tier: _Tier | None, scene: Scene) -> Problem | None:
    now, thresholds = misses.now, scene.thresholds
    if external_rate(now) > _NEXT_TO_NONE or misses.rewritten > misses.served[Meaning.L2_WRITES] / 10:
        return None
    if not misses.fallen and (
        requests(now) < thresholds.min_trend_requests or hit_rate(now) >= thresholds.low_hit_rate
    ):
        return None
    if tier and tier.did[tier.evictions] and requests(now) < _REQUESTS_TO_RULE_OUT_SOME_HITS:
        return None
    # Inside the engine LMCache counts writes that a dead store never got. The GPU's own cache cannot fail so.
    gpu_lost_too = gpu_rate(misses.baseline) >= WORTH_KEEPING and gpu_rate(now) <= _NEXT_TO_NONE
    if not (misses.served[Meaning.WRITES] or (now[Meaning.WRITES] and gpu_lost_too)):
        return None
    trends, when = scene.once(Trends), period(now)
    return Problem(
        summary=(
            f"The prompts share no prefix: the {plural(requests(now), 'request')} {when} were written to the cache, "
            f"and next to nothing was read back. The hit rate is {hit_rate(now):.0%}{_against(misses)}."
        ),
        fix=(
            "Look for a timestamp, an id or a shuffled list near the start of the prompts, and move it to the end. "
            "`kvdoctor traffic` on a record of requests shows where they diverge. More cache would not help."
        ),
        certainty=Certainty.OBSERVED,
        evidence=[
            *(_server_evidence(misses, scene, Meaning.WRITES) or trends.evidence(engine, now, when, Meaning.WRITES)),
            *trends.evidence(engine, now, when, Meaning.EXTERNAL_QUERIES, Meaning.EXTERNAL_HITS),
        ],
    )


def _against(misses: _Misses) -> str:
    return f", against {hit_rate(misses.baseline):.0%} before" if misses.fallen else ""


def _server_evidence(misses: _Misses, scene: Scene, *meanings: Meaning) -> list[Evidence]:
    if not misses.servers:
        return []
    return scene.once(Trends).evidence(misses.servers[0], misses.served, period(misses.served), *meanings)


@check(
    "prompts-share-no-prefix",
    title="Prompts are written to the cache and never read back",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="Two or more readings of the engine's metrics and LMCache's, with traffic between them.",
    why="A cache matches from the first token on, so one changing token near the start makes every prompt new.",
    remedy="Move what changes, such as a timestamp, to the end of the prompt.",
    reports=(Effect.KEYS_DIFFER,),
    effects=(Effect.NO_HITS, Effect.NEEDLESS_WRITES),
)
def prompts_share_no_prefix(component: Component, scene: Scene) -> Verdicts:
    if problem := scene.once(_Causes).of(component)[0]:
        yield problem


@check(
    "working-set-exceeds-cache",
    title="Chunks are evicted before they are reused",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="Two or more readings of the engine's metrics and of its last tier, with traffic between them.",
    why="A tier that holds a sixth of the prefixes in use serves about a sixth of the prompts, and looks healthy.",
    remedy="Enlarge the last tier.",
    effects=(Effect.NO_HITS, Effect.NEEDLESS_WRITES, Effect.LOADS_FAIL),
)
def working_set_exceeds_cache(component: Component, scene: Scene) -> Verdicts:
    if problem := scene.once(_Causes).of(component)[1]:
        yield problem


@check(
    "cache-salts-never-repeat",
    title="Nearly every request has a cache salt of its own",
    severity=Severity.WARNING,
    roles=(Role.MP_SERVER,),
    needs="The MP server's metrics after some traffic.",
    why="Requests with different salts share nothing in any tier. Each salt also adds series to the server's page.",
    remedy="Use one cache_salt for each tenant, not for each request.",
    effects=(Effect.NO_HITS, Effect.NEEDLESS_WRITES),
)
def cache_salts_never_repeat(component: Component, scene: Scene) -> Verdicts:
    trends, thresholds = scene.once(Trends), scene.thresholds
    trend = trends.of(component)
    # After a start, the first requests of many tenants all bring new salts too.
    fallen = any(map(trends.fall, trends.engines(component)))
    fewest, share = (thresholds.min_requests, 0.5) if fallen else (thresholds.min_trend_requests, 0.95)
    intervals = latest(trend, fewest, Meaning.LOOKUPS)
    tally = summed(intervals or [trend.baseline, *trend.recent])
    if tally[Meaning.LOOKUPS] < fewest or tally[SALTS] < share * tally[Meaning.LOOKUPS]:
        return
    when = period(tally) if intervals else "since start"
    yield Problem(
        summary=(
            f"{plural(tally[Meaning.LOOKUPS], 'lookup')} {when} brought {plural(tally[SALTS], 'new cache salt')}. "
            "Requests with different salts share nothing, so they never hit."
        ),
        fix="Send one cache_salt for each tenant or user, not a request's id or a random value.",
        certainty=Certainty.OBSERVED,
        evidence=trends.evidence(component, tally, when, Meaning.LOOKUPS),
    )
