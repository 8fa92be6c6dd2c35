"""A workload's hit rate and time to first token, over all of its replicas."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise
from statistics import median

from kvdoctor.analysis.tallies import first_token_seconds, hit_rate, prompt_tokens, requests
from kvdoctor.analysis.trends import extended
from kvdoctor.diagnosis.timeline.episodes import Episode, spells
from kvdoctor.diagnosis.timeline.samples import name_of, rises, scrape_time
from kvdoctor.model import Evidence, Severity
from kvdoctor.model.options import Thresholds
from kvdoctor.model.recording import Recording, Target
from kvdoctor.model.timeline import Curve, EventKind, Performance
from kvdoctor.model.trends import Tally, Trend
from kvdoctor.model.units import format_duration
from kvdoctor.products.meanings import Meaning
from kvdoctor.products.registry import series_names

_HITS = (Meaning.GPU_HITS, Meaning.GPU_QUERIES, Meaning.EXTERNAL_HITS, Meaning.EXTERNAL_QUERIES)
_COUNTERS = (*_HITS, Meaning.FIRST_TOKEN_COUNT, Meaning.FIRST_TOKEN_SECONDS, Meaning.FINISHED_REQUESTS)
SERIES = tuple(name for meaning in _COUNTERS for name in series_names(meaning))
CURVE_POINTS = 240

_MOST_TRIALS = 10_000
"""Of the hit rate, over all workloads."""
_SLOWER_BY, _LEAST_SLOW_SECONDS = 4, 1.0
_SUSTAINED_SECONDS = 60
_USUAL_GROUPS = 30
_MORE_TRAFFIC = 2


class WorkloadHistory:
    """Index `i` stands for the step that ends at the recording's `times[i]`."""

    def __init__(self, replicas: list[Target], recording: Recording, thresholds: Thresholds) -> None:
        self.name, self.namespace = replicas[0].workload, replicas[0].namespace
        self._replicas = replicas
        self._recording = recording
        self._times = times = recording.times
        self._thresholds = thresholds
        self._totals: dict[str, list[float]] = {}
        for meaning in _COUNTERS:
            each = (rises(one.series.get(name_of(one, meaning), {}), times, one.up) for one in replicas)
            self._totals[meaning.value] = list(accumulate(map(sum, zip(*each, strict=True))))

    def episodes(self, workloads: int) -> Iterator[Episode]:
        yield from self._falls(workloads)
        yield from self._slowdowns()

    def performance(self, start: float, end: float) -> Performance | None:
        """Over the steps that were scraped from `start` on, and before `end`."""
        indexes = range(len(self._times))
        first, last = (bisect_left(indexes, time, key=self._time) for time in (start, end))
        last = min(max(last - 1, first), len(self._times) - 1)
        if end < self._times[0] or not any(
            time in points for time in self._times[first : last + 1] for points in self._presence()
        ):
            return None
        tally = self._tally(max(0, first - 1), last)
        return Performance(round(requests(tally)), _hit_rate(tally), first_token_seconds(tally))

    def surge(self, start: float, seconds: float) -> Episode | None:
        """Whether many more requests were served in the seconds after `start` than in as many before it."""
        index, steps = bisect_left(self._times, start), max(2, round(seconds / self._recording.step))
        if index <= steps:
            return None
        before = self._tally(max(0, index - 1 - 3 * steps), index - 1)
        after = self._tally(index - 1, min(index - 1 + steps, len(self._times) - 1))
        usual, now = (requests(each) / max(1, each.seconds) for each in (before, after))
        if requests(before) < self._thresholds.min_requests or now < _MORE_TRAFFIC * usual:
            return None
        summary = f"Traffic rose from {usual:.2g} to {now:.2g} requests a second."
        episode = self._episode(EventKind.TRAFFIC_ROSE, index, None, summary, "", (Meaning.FIRST_TOKEN_COUNT,))
        episode.start, episode.severity, episode.is_effect = start, Severity.INFO, False
        return episode

    def curves(self, since: float) -> tuple[Curve, Curve]:
        first = max(0, bisect_right(self._times, since) - 1)
        bounds = list(pairwise(self._bounds(first, CURVE_POINTS)))
        tallies = [(self._times[last], self._tally(start, last)) for start, last in bounds]
        return (
            Curve(self.name, [(time, _hit_rate(tally)) for time, tally in tallies]),
            Curve(self.name, [(time, first_token_seconds(tally)) for time, tally in tallies]),
        )

    def _presence(self) -> list[dict[float, float]]:
        return [one.up or next(iter(one.series.values())) for one in self._replicas]

    def _time(self, index: int) -> float:
        time = self._times[index]
        return max((scrape_time(one, time) for one in self._replicas if time in one.scraped), default=time)

    def _tally(self, after: int, last: int) -> Tally:
        counts = {meaning: totals[last] - totals[after] for meaning, totals in self._totals.items()}
        return Tally(counts, self._times[last] - self._times[after])

    def _bounds(self, first: int, most: int) -> list[int]:
        last = len(self._times) - 1
        return [*range(first, last, max(1, math.ceil((last - first) / most))), last]

    def _episode(
        self, kind: EventKind, first: int, over: int | None, summary: str, recovery: str, shown: tuple[Meaning, ...]
    ) -> Episode:
        names = dict.fromkeys(filter(None, (name_of(one, each) for one in self._replicas for each in shown)))
        return Episode(
            kind=kind,
            severity=Severity.WARNING,
            subject=self.name,
            summary=summary,
            start=self._time(first),
            earliest=self._time(max(0, first - 1)),
            end=None if over is None else self._time(over),
            recovery=recovery,
            workload=self.name,
            namespace=self.namespace,
            affects_others=False,
            is_effect=True,
            evidence=[Evidence(self._recording.source, None, ", ".join(names))],
        )

    def _falls(self, workloads: int) -> Iterator[Episode]:
        """The agent's own test says whether it fell. The single steps then say when."""
        trend, since, noticed, usual = Trend(), 0, 0, 0.0
        for after, last in pairwise(self._bounds(0, min(1500, _MOST_TRIALS // workloads))):
            if not requests(tally := self._tally(after, last)):
                continue
            was_fallen = trend.fallen_for is not None
            trend = extended(trend, tally, self._thresholds, workloads)
            if trend.fallen_for is not None and not was_fallen:
                noticed, usual = last, hit_rate(trend.baseline)
            elif was_fallen and trend.fallen_for is None:
                yield self._fall(since, noticed, last, usual)
                since = last
        if trend.fallen_for is not None:
            yield self._fall(since, noticed, None, usual)

    def _fall(self, since: int, noticed: int, recovered: int | None, usual: float) -> Episode:
        line = usual * (1 - self._thresholds.hit_rate_fall * 0.75)

        def shortfall(tally: Tally) -> float:
            return prompt_tokens(tally) * (line - hit_rate(tally))

        first, over = self._worst_span(since, noticed, recovered, shortfall)
        low = hit_rate(self._tally(first - 1, (over or len(self._times)) - 1))
        summary = f"The hit rate fell from {usual:.0%} to {low:.0%}."
        return self._episode(EventKind.HITS_FELL, first, over, summary, "The hit rate recovered.", _HITS)

    def _worst_span(
        self, since: int, within: int, recovered: int | None, harm: Callable[[Tally], float]
    ) -> tuple[int, int | None]:
        """The first step of the span around `within` whose harm adds up to most, and the first step after it."""
        harms = [harm(self._tally(index - 1, index)) for index in range(since + 1, (recovered or within) + 1)]
        sums = [0.0, *accumulate(harms)]
        start = min(range(within - since), key=lambda at: (sums[at], -at))
        if recovered is None:
            return since + start + 1, None
        end = max(range(start + 1, len(sums)), key=sums.__getitem__)
        well = next((at for at in range(end, len(harms)) if harms[at] < 0), len(harms) - 1)
        return since + start + 1, since + well + 1

    def _slowdowns(self) -> Iterator[Episode]:
        bounds, count = [0], self._totals[Meaning.FIRST_TOKEN_COUNT]
        for index, time in enumerate(self._times):
            enough = count[index] - count[bounds[-1]] >= self._thresholds.min_requests / 2
            if enough and time - self._times[bounds[-1]] >= _SUSTAINED_SECONDS / 2:
                bounds.append(index)
        well: list[float] = []
        states, lines = [], []
        for after, last in pairwise(bounds):
            seconds = first_token_seconds(self._tally(after, last)) or 0
            lines.append(median(well[-_USUAL_GROUPS:]) if len(well) >= 2 else math.inf)
            states.append(seconds >= max(_LEAST_SLOW_SECONDS, _SLOWER_BY * lines[-1]))
            if not states[-1]:
                well.append(seconds)
        for spell in spells(states, 3):
            if sum(states[spell.first : spell.last + 1]) >= 3:
                recovered = None if spell.well_again is None else bounds[spell.well_again + 1]
                yield self._slowdown(bounds[spell.first - 1], bounds[spell.first + 1], recovered, lines[spell.first])

    def _slowdown(self, since: int, noticed: int, recovered: int | None, usual: float) -> Episode:
        def excess(tally: Tally) -> float:
            return tally[Meaning.FIRST_TOKEN_SECONDS] - tally[Meaning.FIRST_TOKEN_COUNT] * usual * _SLOWER_BY * 0.75

        first, over = self._worst_span(since, noticed, recovered, excess)
        slow = first_token_seconds(self._tally(first - 1, (over or len(self._times)) - 1)) or 0
        summary = f"The time to first token rose from {format_duration(usual)} to {format_duration(slow)}."
        back = "The time to first token recovered."
        return self._episode(EventKind.SLOW, first, over, summary, back, (Meaning.FIRST_TOKEN_SECONDS,))


def _hit_rate(tally: Tally) -> float | None:
    return hit_rate(tally) if prompt_tokens(tally) else None
