"""Each workload's versions, traffic, latency and hit rate, for the report."""

from itertools import accumulate

from msgspec.structs import replace

from kvdoctor.analysis.reuse import Trends
from kvdoctor.analysis.scene import Scene
from kvdoctor.analysis.tallies import first_token_seconds, gpu_rate, hit_rate, period, prompt_tokens, requests
from kvdoctor.analysis.trends import before, latest
from kvdoctor.model import UNKNOWN, Component, Role
from kvdoctor.model.trends import Tally, Trend, summed
from kvdoctor.model.vitals import WorkloadVitals
from kvdoctor.products.meanings import Meaning

_SHORTEST_PERIOD_SECONDS = 30
_PACKAGES = ("vllm", "sglang", "lmcache", "redis", "valkey", "mooncake")


def all_vitals(scene: Scene) -> list[WorkloadVitals]:
    """Engines first. A workload of which neither a version nor a figure is known is left out."""
    found = (
        _vitals(workload, replicas, scene.once(Trends).of_workload(workload), scene)
        for workload, replicas in scene.replicas.items()
    )
    return sorted((each for each in found if each.versions or each.period), key=lambda each: each.role != Role.ENGINE)


def replica_vitals(component: Component, scene: Scene) -> WorkloadVitals:
    return _vitals(component.workload, [component], scene.once(Trends).of(component), scene)


def _vitals(workload: str, replicas: list[Component], trend: Trend, scene: Scene) -> WorkloadVitals:
    first, trends = replicas[0], scene.once(Trends)
    count = sum(len(each.instances) or each.replicas or 1 for each in replicas)
    vitals = WorkloadVitals(workload=workload, role=first.role, replicas=count, versions=_versions(replicas))
    read = [each for each in replicas if each.pages]
    if not read or not trend.baseline.counts:
        return vitals
    intervals = max(_shortest_period(trend), latest(trend, scene.thresholds.min_requests) or [], key=len)
    now = summed(intervals) if intervals else trend.baseline
    seconds = now.seconds if intervals else 0
    # Replicas are read at different times, so each has its own rate.
    own = [tally for each in read if (tally := trends.over([each], seconds)).seconds] if seconds else []
    vitals = replace(vitals, period=period(now) if intervals else "since start", seconds=seconds or None)
    if own and scene.metrics(read[0]).amount(Meaning.EVICTIONS) is not None:
        vitals = replace(vitals, evictions_per_second=sum(each[Meaning.EVICTIONS] / each.seconds for each in own))
    if first.role is not Role.ENGINE or (not (counted := _counts_requests(trend)) and not prompt_tokens(now)):
        return vitals if vitals.evictions_per_second is not None else replace(vitals, period="", seconds=None)
    baseline = before(trend, intervals) if intervals else Tally()
    served = trends.served(workload, round(seconds) if intervals else None)
    return replace(
        vitals,
        requests=requests(now) if counted else None,
        requests_per_second=sum(requests(each) / each.seconds for each in own) if own and counted else None,
        first_token_seconds=first_token_seconds(now),
        hit_rate=hit_rate(now) if prompt_tokens(now) else None,
        tier_shares=_tier_shares(now, served) if prompt_tokens(now) else {},
        baseline_hit_rate=hit_rate(baseline) if prompt_tokens(baseline) else None,
    )


def _shortest_period(trend: Trend) -> list[Tally]:
    """Not less, since counters that come through Prometheus move only at its scrapes."""
    ages = accumulate(each.seconds for each in reversed(trend.recent))
    count = next((count for count, age in enumerate(ages, 1) if age >= _SHORTEST_PERIOD_SECONDS), 0)
    return trend.recent[-count:]


def _counts_requests(trend: Trend) -> bool:
    return not trend.baseline.counts.keys().isdisjoint((Meaning.FINISHED_REQUESTS, Meaning.FIRST_TOKEN_COUNT))


def _tier_shares(now: Tally, served: Tally) -> dict[str, float]:
    """The engine knows only what its connector supplied. The MP server's own hits divide that between L1 and L2."""
    shares = {"gpu": gpu_rate(now)} if now[Meaning.GPU_QUERIES] else {}
    if not now[Meaning.EXTERNAL_QUERIES]:
        return shares
    external, l1, l2 = hit_rate(now) - gpu_rate(now), served[Meaning.L1_HITS], served[Meaning.L2_HITS]
    if l1 + l2 > 0:
        return shares | {"l1": external * l1 / (l1 + l2)} | ({"l2": external * l2 / (l1 + l2)} if l2 else {})
    return shares | {"external": external}


def _versions(replicas: list[Component]) -> dict[str, str]:
    """During a rollout a package has several."""
    versions = {}
    for package in _PACKAGES:
        found = {each.versions[package].value for each in replicas if package in each.versions}
        if known := sorted(text for text in found if text and UNKNOWN not in text):
            versions[package] = ", ".join(known)
    return versions
