"""Whether one window of readings shows growth that will go on.

Growth is measured on the high-water mark, since it is the peak of a sawtooth that meets the limit. It counts only when
it is spread over the window: that is what a leak has, and what a step, a start-up ramp and one tooth lack.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise

from msgspec import Struct

LEAST_READINGS = 4
LOOK_BACK = 0.5
"""Peaks this far before the window, as a share of it, still count: climbing back to one is not growth."""

_UNEVENNESS = 0.25
"""A ramp that lasts a share d of the window scores 1 - d, and n equal steps score 1 / n."""
_UNEVENNESS_WHILE_ALARMED = 0.4
_LONGEST_GAP = 0.4
_FLOOR_SHARE = 0.2
"""The low-water mark must have risen by this share of what the high-water mark did."""
_UNBROKEN_PARTS = 6
_PAUSE_RESOLUTION = 0.03
"""Growth of less than this share of the window's whole rise does not end a pause."""


class Trend(Struct, frozen=True):
    since: float
    span: float
    peak: float
    rate: float
    """Bytes a second."""
    decay: float = 0.0
    """The share of the rate that is lost each second, where growth is slowing."""

    def seconds_to(self, level: float) -> float:
        """Infinite when growth dies away first."""
        at_this_rate = max(0.0, level - self.peak) / self.rate
        if not self.decay:
            return at_this_rate
        spent = at_this_rate * self.decay
        return -math.log1p(-spent) / self.decay if spent < 1 else math.inf


class _HighWater:
    """The highest use so far, at each reading of a window."""

    def __init__(self, times: Sequence[float], used: Sequence[float], earlier_peak: float) -> None:
        self.times = times
        self.levels = list(accumulate(used, max, initial=earlier_peak))[1:]
        self.span = times[-1] - times[0]
        self.rise = self.levels[-1] - self.levels[0]

    def at(self, time: float) -> float:
        after = min(bisect_right(self.times, time), len(self.times) - 1)
        share = (time - self.times[after - 1]) / (self.times[after] - self.times[after - 1])
        return self.levels[after - 1] + share * (self.levels[after] - self.levels[after - 1])

    def rates(self, parts: int) -> list[float]:
        """The rate of growth in each of so many equal parts."""
        length = self.span / parts
        marks = [self.at(self.times[0] + length * part) for part in range(parts + 1)]
        return [(later - earlier) / length for earlier, later in pairwise(marks)]

    def unevenness(self) -> float:
        """Kuiper's statistic of the growth against a constant rate: 0 for a straight line, 1 for one step."""
        rate, start = self.rise / self.span, self.times[0]
        offsets = [level - rate * (time - start) for time, level in zip(self.times, self.levels, strict=True)]
        return (max(offsets) - min(offsets)) / self.rise

    def has_stopped(self, patience: float) -> bool:
        """Whether the present pause is twice as long as any after which growth resumed."""
        resolution = self.rise * _PAUSE_RESOLUTION
        since, base, longest = self.times[0], self.levels[0], 0.0
        for time, level in zip(self.times, self.levels, strict=True):
            if level - base > resolution:
                longest = max(longest, time - since)
                since, base = time, level
        return self.times[-1] - since > max(patience, 2 * longest)


def find_trend(
    times: Sequence[float], used: Sequence[float], window: float, patience: float, alarmed: bool
) -> Trend | None:
    """The growth of the last `window` seconds. `alarmed` lowers the bar, so that an alarm does not flap."""
    first = max(0, bisect_right(times, times[-1] - window) - 1)
    earlier_peak = max(used[bisect_left(times, times[first] - window * LOOK_BACK) : first + 1])
    times, used = times[first:], used[first:]
    if len(times) < LEAST_READINGS:
        return None
    mark = _HighWater(times, used, earlier_peak)
    if mark.rise <= 0 or _floor_rise(times, used) < mark.rise * _FLOOR_SHARE:
        return None
    if max(later - earlier for earlier, later in pairwise(times)) > mark.span * _LONGEST_GAP:
        return None
    if mark.has_stopped(patience):
        return None
    if mark.unevenness() <= (_UNEVENNESS_WHILE_ALARMED if alarmed else _UNEVENNESS):
        rate, decay = _even_growth(mark, alarmed)
    else:
        rate, decay = _growth_under_steps(mark)
    return Trend(times[0], mark.span, mark.levels[-1], rate, decay) if rate > 0 else None


def _floor_rise(times: Sequence[float], used: Sequence[float]) -> float:
    third = (times[-1] - times[0]) / 3
    return min(used[bisect_left(times, times[-1] - third) :]) - min(used[: bisect_right(times, times[0] + third)])


def _even_growth(mark: _HighWater, alarmed: bool) -> tuple[float, float]:
    early, middle, late = mark.rates(3)
    if early < middle < late:
        return late, 0.0
    if early > middle > late and not alarmed:
        return _slowing(early, late, mark.span)
    return (middle + late) / 2, 0.0


def _growth_under_steps(mark: _HighWater) -> tuple[float, float]:
    """A leak goes on beneath a step or a spike: count only the rate that never let up."""
    early, middle, late = mark.rates(3)
    rate = min(mark.rates(_UNBROKEN_PARTS))
    return rate, _slowing(early, late, mark.span)[1] if early > middle > late else 0.0


def _slowing(early: float, late: float, span: float) -> tuple[float, float]:
    """The present rate and its decay, from the mean rates of a window's first and last thirds."""
    if late <= 0:
        return 0.0, 0.0
    decay = math.log(early / late) / (span * 2 / 3)
    return late * math.exp(-decay * span / 6), decay
