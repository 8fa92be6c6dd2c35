"""How busy an engine is, from its metrics or else from the status lines of its log."""

from collections import defaultdict
from statistics import median

from msgspec import Struct

from kvdoctor.model import Component, Evidence, LogEvent, Sample, Scrape
from kvdoctor.model.metrics import Window, sample_evidence
from kvdoctor.products.meanings import Meaning
from kvdoctor.products.registry import ProductMetrics, series_names

_READINGS = 5
"""Judged together, so that a burst in one of them is not taken for the state of the engine."""


class Load(Struct, frozen=True):
    """The typical recent state of one scheduler. A data-parallel engine has several."""

    scheduler: str
    kv_usage: float
    running: float
    waiting: float
    evidence: list[Evidence]

    @property
    def requests(self) -> float:
        return self.running + self.waiting


def loads(component: Component, metrics: ProductMetrics) -> list[Load]:
    gauges = [metrics.name(each) for each in (Meaning.KV_USAGE, Meaning.RUNNING_REQUESTS, Meaning.WAITING_REQUESTS)]
    if history := metrics.history(gauges[0]):
        return _measured(history[-_READINGS:], gauges)
    retracted = any(event.served_since < _READINGS for event in component.logged("request-retracted"))
    return [load for event in component.logged("vllm-status", "sglang-status") if (load := _logged(event, retracted))]


def stalled(component: Component, present: list[Load]) -> Load | None:
    """vLLM logs one line without throughput and then falls silent, also while requests wait and none can run."""
    run = component.run
    for event in component.logged("vllm-status") if not (run and run.end) else ():
        last = event.recent[-1]
        is_stuck = last.get("waiting") and last.get("usage") and last.get("decode") == 0
        # The status line itself counts as one piece of work.
        if is_stuck and not (last["prefill"] or last["running"]) and event.served_since <= 1:
            logged = Load(event.fields.get("engine", ""), last["usage"] / 100, 0, last["waiting"], [event.evidence])
            measured = (each for each in present if each.waiting and not each.running)
            return next(measured, None) if component.pages else logged
    return None


def finished_requests(metrics: ProductMetrics, at_least: float) -> tuple[Window, float] | None:
    """The shortest recent window in which so many requests finished, and how many did."""
    for counter in series_names(Meaning.FINISHED_REQUESTS):
        if window := metrics.window(counter, at_least):
            return window, window.increase(counter)
    return None


def _scheduler(labels: dict[str, str]) -> str:
    return labels.get("engine") or labels.get("dp_rank") or ""


def _measured(history: list[Scrape], gauges: list[str]) -> list[Load]:
    readings = {gauge: [_by_scheduler(scrape, gauge) for scrape in history] for gauge in gauges}

    def typical(gauge: str, scheduler: str) -> float:
        # The lower median: of two readings, both must be high.
        values = sorted(max((sample.value for sample in each[scheduler]), default=0) for each in readings[gauge])
        return values[(len(values) - 1) // 2]

    found = []
    for scheduler in readings[gauges[0]][-1]:
        usage, running, waiting = (typical(gauge, scheduler) for gauge in gauges)
        evidence = [
            sample_evidence(history[-1].origin, gauge, sample, "engine")
            for gauge in gauges
            for sample in readings[gauge][-1][scheduler]
        ]
        found.append(Load(scheduler, usage, running, waiting, evidence))
    return found


def _by_scheduler(scrape: Scrape, gauge: str) -> dict[str, list[Sample]]:
    samples = defaultdict(list)
    for sample in scrape.series.get(gauge, []):
        samples[_scheduler(sample.labels)].append(sample)
    return samples


def _logged(event: LogEvent, just_retracted: bool) -> Load | None:
    """Idle lines are left out: a log is usually saved after the load that it is about."""
    busy = [line for line in event.recent if line.get("running") or line.get("waiting")][-_READINGS:]
    if not busy:
        return None
    # The room that a retraction frees belongs to a request that is waiting to take it back.
    typical = max if just_retracted else median
    return Load(
        event.fields.get("engine", ""),
        typical(line.get("share", line.get("usage", 0) / 100) for line in busy),
        median(line.get("running", 0) for line in busy),
        median(line.get("waiting", 0) for line in busy),
        [event.evidence],
    )
