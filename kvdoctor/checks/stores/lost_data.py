"""A store that answers, and no longer has what it was given."""

from kvdoctor.analysis.reuse import Trends, rewrites
from kvdoctor.analysis.scene import Scene
from kvdoctor.analysis.tallies import LOST_KEYS, hit_rate, period, requests
from kvdoctor.analysis.trends import before
from kvdoctor.checks.base import Problem, Verdicts, check
from kvdoctor.checks.stores.mp_server import failed_l2_writes
from kvdoctor.model import Certainty, Component, Effect, Role, Severity
from kvdoctor.model.trends import summed
from kvdoctor.model.units import format_duration, plural
from kvdoctor.products.meanings import Meaning

_REMEMBERED_SECONDS = 45
"""A small store refills within one reading, and its loss must still be seen in several."""
_JUST_STARTED_SECONDS = 600
_FEWEST_REWRITES = 5
_NOTICEABLE = 0.1


@check(
    "store-emptied",
    title="The store was flushed or restarted, and lost what it held",
    severity=Severity.WARNING,
    roles=(Role.STORE,),
    needs="Two or more readings of the store's INFO, with the metrics of the MP server or the engine.",
    why="Every prefix is computed once more before it hits again, while all health checks pass.",
    remedy="Find who flushed or restarted it. The hit rate comes back as it refills.",
    effects=(Effect.NO_HITS, Effect.LOADS_FAIL, Effect.NEEDLESS_WRITES),
    caused_by=("store-restarting", "mooncake-capacity-lost", "tenant-over-quota"),
)
def store_emptied(component: Component, scene: Scene) -> Verdicts:
    trends = scene.once(Trends)
    if not trends.of(component).recent:
        return
    engines = trends.engines(component)
    falls = [fall for fall in map(trends.fall, engines) if fall]
    falling_for = [trends.of_workload(each.workload).fallen_for or 0 for each in engines]
    intervals = trends.of(component).last(_REMEMBERED_SECONDS + max(falling_for, default=0))
    since_loss = next((summed(intervals[index:]) for index, each in enumerate(intervals) if each[LOST_KEYS]), None)
    uptime = scene.metrics(component).amount(Meaning.UPTIME)
    restarted = uptime is not None and uptime < _JUST_STARTED_SECONDS and _outlived_by(engines, uptime, scene)
    recomputed = _recomputed(component, scene)
    if since_loss:
        what = f"lost {plural(since_loss[LOST_KEYS], 'key')} at one stroke {period(since_loss)}"
    elif recomputed:
        what = "has lost chunks without evicting them"
    elif restarted and falls:
        what = "has started empty"
    else:
        return
    cost = _fall_in_hits(engines, since_loss.seconds if since_loss else _REMEMBERED_SECONDS, scene)
    how = (
        f"it restarted {format_duration(uptime or 0)} ago" if restarted else "it was flushed, or its keys were deleted"
    )
    yield Problem(
        summary=" ".join(filter(None, (f"The store {what}: {how}.", recomputed, cost))),
        fix=(
            "Its log or the kernel's says why it restarted."
            if restarted
            else "Find who deleted them."
            if component.program not in ("redis", "valkey")
            else "Look for cmdstat_flushall and cmdstat_flushdb in INFO commandstats, and for keys given an expiry."
        )
        + " The hit rate comes back as the store refills, so restart nothing for it.",
        certainty=Certainty.OBSERVED,
        evidence=[
            each
            for meaning in (Meaning.KEYS, Meaning.UPTIME, Meaning.EVICTIONS)
            for each in scene.metrics(component).evidence(scene.metrics(component).name(meaning))
        ],
        severity=None if recomputed or cost or falls else Severity.INFO,
    )


def _outlived_by(engines: list[Component], uptime: float, scene: Scene) -> bool:
    """Whether an engine was running well before the store started."""
    scrapes = (page[-1] for engine in engines for page in engine.pages.values() if page)
    return any(each.time and each.started and each.time - each.started > uptime + 60 for each in scrapes)


def _recomputed(store: Component, scene: Scene) -> str:
    """The MP server knows which chunks it has written before. If the store evicted none, it lost them otherwise."""
    trends = scene.once(Trends)
    for server in scene.neighbours(store, Role.MP_SERVER):
        if not trends.tells_rewrites(server) or failed_l2_writes(server, scene):
            continue
        intervals = trends.of(server).last(_REMEMBERED_SECONDS)
        for start in range(len(intervals)):
            whole = summed(intervals[start:])
            busy = summed(each for each in intervals[start:] if rewrites(each))
            enough = max(_FEWEST_REWRITES, _NOTICEABLE * busy[Meaning.LOOKUPS], whole[Meaning.L2_WRITES] / 4)
            # A store that evicted shortly before lost them that way.
            evicted = trends.over([store], whole.seconds and whole.seconds + _REMEMBERED_SECONDS)[Meaning.EVICTIONS]
            if rewrites(whole) >= enough and evicted < rewrites(whole) / 2:
                return f"{plural(rewrites(whole), 'prompt')} that it once held were computed again {period(whole)}."
    return ""


def _fall_in_hits(engines: list[Component], seconds: float, scene: Scene) -> str:
    for engine in engines:
        trend = scene.once(Trends).of_workload(engine.workload)
        intervals = trend.last(seconds)
        now, well = summed(intervals), hit_rate(before(trend, intervals))
        if requests(now) >= scene.thresholds.min_requests and hit_rate(now) < (1 - _NOTICEABLE) * well:
            return f"The hit rate is {hit_rate(now):.0%} {period(now)}, against {well:.0%} before."
    return ""
