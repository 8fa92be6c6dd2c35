"""The share of an engine's prompt tokens that its caches serve."""

from kvdoctor.analysis.reuse import Trends
from kvdoctor.analysis.scene import Scene
from kvdoctor.analysis.tallies import hit_rate, period, prompt_tokens, requests
from kvdoctor.analysis.trends import latest
from kvdoctor.model import Component, Evidence
from kvdoctor.model.trends import Tally, summed
from kvdoctor.products.meanings import Meaning

GPU_COUNTERS = (Meaning.GPU_HITS, Meaning.GPU_QUERIES)
EXTERNAL_COUNTERS = (Meaning.EXTERNAL_HITS, Meaning.EXTERNAL_QUERIES)
FEWEST_LINES = 4


def served_by_any(rates: list[float]) -> float:
    """The share of tokens that any tier serves. Each is asked only for what the one before it missed."""
    missed = 1.0
    for rate in rates:
        missed *= 1 - rate
    return 1 - missed


def rated_traffic(component: Component, scene: Scene) -> tuple[Tally, str] | None:
    """Its workload's latest requests that are enough for a rate, or else all of them; and their period in words."""
    trend, enough = scene.once(Trends).of_workload(component.workload), scene.thresholds.min_trend_requests
    if intervals := latest(trend, enough):
        return summed(intervals), period(summed(intervals))
    whole = summed([trend.baseline, *trend.recent])
    return (whole, "since start") if requests(whole) >= enough else None


def overall_rate(component: Component, scene: Scene) -> tuple[float, list[Evidence]] | None:
    if rated := rated_traffic(component, scene):
        tally, when = rated
        if not prompt_tokens(tally):
            switch = component.flag("enable-prefix-caching")
            return (0, []) if switch and not switch.enabled else None
        asked = [meaning for pair in (GPU_COUNTERS, EXTERNAL_COUNTERS) if tally[pair[1]] for meaning in pair]
        evidence = scene.once(Trends).evidence(component, tally, when, *asked)
        return (hit_rate(tally), evidence) if evidence else None
    for event in component.logged("vllm-status")[:1]:
        busy = [line for line in event.recent if line.get("prefill") and "gpu" in line][-FEWEST_LINES:]
        hit = any(line.get("hit") for lookup in component.logged("lmcache-lookup") for line in lookup.recent)
        if len(busy) == FEWEST_LINES and not hit and not component.pages:
            return max(served_by_any([line["gpu"] / 100, line.get("external", 0) / 100]) for line in busy), [
                event.evidence
            ]
    return None
