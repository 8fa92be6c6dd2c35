"""Whether a hit rate has fallen, judged by the weight of the evidence, and the baseline that it is judged against."""

import math
from collections.abc import Iterator
from itertools import accumulate, pairwise

from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.analysis.tallies import hit_rate, increase, lookup_seconds, prompt_tokens, requests, totals
from kvdoctor.model import Component
from kvdoctor.model.options import Thresholds
from kvdoctor.model.trends import Noise, Tally, Trend, pooled, summed
from kvdoctor.products.meanings import Meaning

WORTH_KEEPING = 0.1
"""The hit rate from which a fall matters."""
SLOW_LOOKUP_SECONDS = 0.25
SLOWER_BY = 4

# Evidence is a log-likelihood ratio: chance alone gives more than x about once in e**x tries.
_EVIDENCE_OF_FALL = 6.0
_EVIDENCE_OF_RECOVERY = 3.0
_MOST_READINGS_ALLOWED_FOR = 10_000

_MOST_INTERVALS = 16
_RECENT_INTERVALS, _RECENT_REQUESTS = 8, 400
_BASELINE_REQUESTS, _BASELINE_HALF_LIFE = 2000, 6 * 3600
_LARGE_INTERVAL_REQUESTS = 50
_NOISE_MEMORY_INTERVALS = 100


class Fall(Struct, frozen=True):
    baseline: Tally
    intervals: list[Tally]
    evidence: float

    @property
    def worth_watching(self) -> bool:
        return self.evidence >= _EVIDENCE_OF_FALL / 3

    @property
    def settled(self) -> list[Tally]:
        """Without the first interval, in which the fall began, once the others can stand in for it."""
        first, rest = self.intervals[0], self.intervals[1:]
        return rest if requests(summed(rest)) >= requests(first) / 2 else self.intervals


def trend_of_pages(replicas: list[Component], thresholds: Thresholds) -> Trend | None:
    """From the readings that they hold themselves, such as saved pages. The latest readings are taken as one time."""
    starts, rises = [], []
    for replica in replicas:
        depth = max(map(len, replica.pages.values()), default=0)
        if readings := [each for back in reversed(range(depth)) if (each := totals(replica, back))]:
            starts.append(readings[0].since_start)
            rises.append([increase(earlier, later) for earlier, later in pairwise(readings)])
    if not starts:
        return None
    trend = Trend(pooled(starts))
    for back in reversed(range(1, max(map(len, rises)) + 1)):
        trend = extended(trend, pooled([each[-back] for each in rises if len(each) >= back]), thresholds)
    return trend


def extended(trend: Trend, interval: Tally, thresholds: Thresholds, tests: int = 1) -> Trend:
    """A fall that two readings in a row show freezes the baseline, until there is evidence that it is over."""
    trend = replace(trend, recent=[*trend.recent, interval], readings=trend.readings + 1)
    if trend.fallen_for is not None:
        if (start := _recovery(trend, thresholds)) is None:
            trend = replace(trend, fallen_for=trend.fallen_for + interval.seconds)
        else:
            trend = replace(trend, recent=trend.recent[start:], suspect=False, fallen_for=None)
    elif not (fall := decisive_fall(trend, thresholds, tests)):
        trend = replace(trend, suspect=False)
    elif trend.suspect and requests(interval):
        trend = replace(trend, baseline=fall.baseline, recent=fall.intervals, fallen_for=summed(fall.intervals).seconds)
    else:
        trend = replace(trend, suspect=True)
    return _bounded(trend, thresholds)


def decisive_fall(trend: Trend, thresholds: Thresholds, tests: int = 1) -> Fall | None:
    """The bar rises with the readings so far and with the `tests` made at each, so that watching adds no alarms."""
    fall = apparent_fall(trend, thresholds)
    bar = _EVIDENCE_OF_FALL + math.log(tests * min(max(1, trend.readings - 1), _MOST_READINGS_ALLOWED_FOR))
    if not fall or trend.fallen_for is not None:
        return fall
    if min(requests(summed(fall.intervals)), requests(fall.baseline)) < fewest_compared(thresholds):
        return None
    # What is over by now is no fall.
    return fall if fall.evidence >= bar and _recovery(_frozen_at(trend, fall), thresholds) is None else None


def apparent_fall(trend: Trend, thresholds: Thresholds) -> Fall | None:
    """Of the spans that end now and have lost enough of the hit rate, the one that chance explains least."""
    if trend.fallen_for is not None:
        return Fall(trend.baseline, trend.recent, math.inf)
    kept, best = 1 - thresholds.hit_rate_fall, None
    for start, before, span in _splits(trend):
        if span.tokens and before.rate >= WORTH_KEEPING and _comparable_rate(before, span) <= kept * before.rate:
            evidence = _evidence_of_fall(before, span, trend.noise)
            enough = span.requests >= fewest_compared(thresholds)
            best = max(best or (False, -1.0, 0), (enough, evidence, start))
    if not best:
        return None
    _, evidence, start = best
    return Fall(_with(trend.baseline, trend.recent[:start]), trend.recent[start:], evidence)


def fewest_compared(thresholds: Thresholds) -> float:
    """The statistical test sets the number, unless the user has."""
    chosen = thresholds.min_trend_requests != Thresholds().min_trend_requests
    return thresholds.min_trend_requests if chosen else thresholds.min_requests


def latest(trend: Trend, at_least: float, meaning: Meaning | None = None) -> list[Tally] | None:
    """The fewest latest intervals with so many requests, or in which a counter rose by so much."""
    count = 0.0
    for start in reversed(range(len(trend.recent))):
        count += trend.recent[start][meaning] if meaning else requests(trend.recent[start])
        if count >= at_least:
            return trend.recent[start:]
    return None


def before(trend: Trend, intervals: list[Tally]) -> Tally:
    """The baseline up to these latest intervals."""
    earlier = trend.recent[: len(trend.recent) - len(intervals)]
    return trend.baseline if trend.fallen_for is not None else _with(trend.baseline, earlier)


def lookups_slowed(now: Tally, baseline: Tally) -> bool:
    seconds, usual = lookup_seconds(now) or 0, lookup_seconds(baseline)
    return bool(usual and seconds >= max(SLOW_LOOKUP_SECONDS, SLOWER_BY * usual))


class _Span(Struct, frozen=True, gc=False):
    requests: float = 0.0
    tokens: float = 0.0
    hits: float = 0.0
    squares: float = 0.0
    """The sum, over its intervals, of the square of each one's requests."""

    @property
    def rate(self) -> float:
        return self.hits / self.tokens if self.tokens > 0 else 0.0

    @staticmethod
    def of(tally: Tally) -> "_Span":
        count, tokens = requests(tally), prompt_tokens(tally)
        return _Span(count, tokens, tokens and tokens * hit_rate(tally), count**2)

    def plus(self, other: "_Span") -> "_Span":
        return _Span(
            self.requests + other.requests,
            self.tokens + other.tokens,
            self.hits + other.hits,
            self.squares + other.squares,
        )

    def trials(self, noise: Noise) -> float:
        """How many independent requests it is worth."""
        variance = noise.per_request * self.requests + max(0.0, noise.per_interval) * self.squares
        return self.requests**2 / variance if variance > 0 else 0.0


def _splits(trend: Trend) -> Iterator[tuple[int, _Span, _Span]]:
    """Each index of `recent`, from the last, with all that came before it and all from it on."""
    spans = [_Span.of(tally) for tally in trend.recent]
    befores = list(accumulate(spans[:-1], _Span.plus, initial=_Span.of(trend.baseline)))
    span = _Span()
    for start in reversed(range(len(spans))):
        span = span.plus(spans[start])
        yield start, befores[start], span


def _relative_length(before: _Span, span: _Span) -> float:
    if not before.requests or not span.requests:
        return 1.0
    return span.tokens / span.requests / (before.tokens / before.requests)


def _comparable_rate(before: _Span, span: _Span) -> float:
    """One long new prompt lowers the share of tokens that hit, and takes no hits from the other requests."""
    return span.rate * max(1.0, _relative_length(before, span))


def _evidence_of_fall(before: _Span, span: _Span, noise: Noise) -> float:
    """A G-test on requests, since the tokens of one request hit or miss together."""
    if not before.requests or not span.requests:
        return 0.0
    # Health checks of a few tokens say little.
    rate, trials = _comparable_rate(before, span), span.trials(noise) * min(1.0, 2 * _relative_length(before, span))
    if rate >= before.rate:
        return 0.0
    earlier = before.requests / noise.per_request
    common = (earlier * before.rate + trials * rate) / (earlier + trials)
    return earlier * _divergence(before.rate, common) + trials * _divergence(rate, common)


def _divergence(seen: float, expected: float) -> float:
    expected = min(max(expected, 1e-6), 1 - 1e-6)
    return sum(a * math.log(a / b) for a, b in ((seen, expected), (1 - seen, 1 - expected)) if a > 0)


def _frozen_at(trend: Trend, fall: Fall) -> Trend:
    return replace(trend, baseline=fall.baseline, recent=fall.intervals)


def _recovery(trend: Trend, thresholds: Thresholds) -> int | None:
    """The index from which the rate is surely above what counts as fallen, and a quarter of the way back."""
    well = hit_rate(trend.baseline)
    fallen = (1 - thresholds.hit_rate_fall) * well
    for start, _, span in _splits(trend):
        back = span.requests >= thresholds.min_requests and span.rate >= fallen + (well - fallen) / 4
        if back and span.trials(trend.noise) * _divergence(span.rate, fallen) >= _EVIDENCE_OF_RECOVERY:
            return start
    return None


def _bounded(trend: Trend, thresholds: Thresholds) -> Trend:
    """Old intervals join the baseline, or are dropped if they belong to a fall."""
    recent, baseline, noise = list(trend.recent), trend.baseline, trend.noise
    wanted = max(_RECENT_REQUESTS, 2 * thresholds.min_trend_requests, 2 * thresholds.min_requests)
    while len(recent) > _RECENT_INTERVALS and sum(map(requests, recent[1:])) >= wanted:
        oldest = recent.pop(0)
        if trend.fallen_for is None:
            noise, baseline = _learnt(noise, oldest, baseline), _with(_aged(baseline, oldest), [oldest])
    if len(recent) > _MOST_INTERVALS:
        index = _cheapest_merge(recent)
        recent[index : index + 2] = [summed(recent[index : index + 2])]
    return replace(trend, recent=recent, baseline=baseline, noise=noise)


def _cheapest_merge(recent: list[Tally]) -> int:
    """The two neighbours that are shortest for their age, so that the latest intervals keep the most detail."""
    costs, age = [], 0.0
    for index in reversed(range(len(recent) - 1)):
        earlier, later = recent[index], recent[index + 1]
        age += later.seconds or 1
        idle = not earlier.counts and not later.counts
        costs.append((0.0 if idle else ((earlier.seconds or 1) + (later.seconds or 1)) / age, index))
    return min(costs)[1]


def _with(baseline: Tally, intervals: list[Tally]) -> Tally:
    """Slow lookups are left out, so that a slow tier does not become the norm."""
    timing = (Meaning.LOOKUP_COUNT, Meaning.LOOKUP_SECONDS, Meaning.FIRST_TOKEN_SECONDS)
    for interval in intervals:
        counts = interval.counts
        if lookups_slowed(interval, baseline):
            share = interval[Meaning.LOOKUP_COUNT] / baseline[Meaning.LOOKUP_COUNT]
            counts = counts | {meaning.value: baseline[meaning] * share for meaning in timing}
        baseline = summed([baseline, Tally(counts, interval.seconds)])
    return baseline


def _aged(baseline: Tally, interval: Tally) -> Tally:
    if requests(baseline) <= _BASELINE_REQUESTS:
        return baseline
    return baseline.scaled(0.5 ** (interval.seconds / _BASELINE_HALF_LIFE))


def _learnt(noise: Noise, interval: Tally, baseline: Tally) -> Noise:
    count, well = requests(interval), min(max(hit_rate(baseline), 0.05), 0.95)
    if not count or not prompt_tokens(interval) or requests(baseline) < _LARGE_INTERVAL_REQUESTS:
        return noise
    deviation = (hit_rate(interval) - hit_rate(baseline)) ** 2 / (well * (1 - well))
    if count < _LARGE_INTERVAL_REQUESTS:
        seen = count * (deviation - max(0.0, noise.per_interval))
        learnt = noise.per_request + (seen - noise.per_request) / _NOISE_MEMORY_INTERVALS
        return replace(noise, per_request=max(Noise().per_request, learnt))
    seen = deviation - noise.per_request / count
    return replace(noise, per_interval=noise.per_interval + (seen - noise.per_interval) / _NOISE_MEMORY_INTERVALS)
