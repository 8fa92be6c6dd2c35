"""From a history of use to a verdict."""

from enum import StrEnum

from msgspec import Struct

from kvdoctor.forecast.trend import LEAST_READINGS, Trend, find_trend
from kvdoctor.model import Resource, Usage

WINDOWS = (0.8, 1.2, 1.7, 2.5)
"""In horizons. The shortest outlasts a start-up ramp; the longest holds several bursts with their pauses."""
_LAST_RESORT_WINDOW = 0.1
_LAST_RESORT_LEVEL = 0.95
"""Above this share of the limit, there is no time left to wait for a whole window."""
_PATIENCE = 0.25
"""In horizons: no shorter pause ends a trend."""
_CLEARS_AT = 1.5
"""In horizons: an alarm holds until this much time is left."""
_FURTHEST = 12
"""In lengths of its window: how far a trend is extended."""
_OVERHEAD = 0.04
"""The share of the limit by which real memory runs above a process's own cap: buffers, fragmentation, the program."""
_PROCESS_MEMORY = (Resource.CONTAINER_MEMORY, Resource.HOST_MEMORY)


class Outlook(StrEnum):
    LEARNING = "learning"
    """The history is too short to tell a leak from a start-up ramp."""
    BOUNDED = "bounded"
    """It is within a declared cap that fits under the limit."""
    STEADY = "steady"
    GROWING = "growing"


class Forecast(Struct, frozen=True):
    outlook: Outlook
    alarm: bool = False
    seconds_left: float | None = None
    """Given for all growth that will meet the limit, also beyond the horizon."""
    trend: Trend | None = None
    """A plot's projection runs from `trend.peak` at the last reading to the limit, `seconds_left` later."""


def forecast_usage(usage: Usage, horizon: float) -> Forecast:
    """Whether it runs out within `horizon` seconds of its last reading."""
    if not usage.readings or usage.limit <= 0:
        return Forecast(Outlook.LEARNING)
    if _within_cap(usage):
        return Forecast(Outlook.BOUNDED)
    times = [reading.time for reading in usage.readings]
    used = [reading.used for reading in usage.readings]
    age = times[-1] - times[0]
    soonest: tuple[float, Trend] | None = None
    for window in _windows(usage, age, horizon):
        if trend := find_trend(times, used, window, min(horizon * _PATIENCE, window / 3), usage.alarmed):
            left = trend.seconds_to(usage.limit)
            if left <= trend.span * _FURTHEST and (not soonest or left < soonest[0]):
                soonest = left, trend
    if soonest:
        left, trend = soonest
        return Forecast(Outlook.GROWING, left <= horizon * (_CLEARS_AT if usage.alarmed else 1), left, trend)
    learning = age < horizon * WINDOWS[0] or len(times) < LEAST_READINGS
    return Forecast(Outlook.LEARNING if learning else Outlook.STEADY)


def _within_cap(usage: Usage) -> bool:
    """Use beyond the cap shows that the cap does not bound whatever is growing."""
    if usage.cap is None:
        return False
    if usage.resource not in _PROCESS_MEMORY:
        evicts_at_limit = usage.cap == usage.limit
        return evicts_at_limit or usage.readings[-1].used <= usage.cap < usage.limit
    return usage.readings[-1].used <= usage.cap + usage.limit * _OVERHEAD < usage.limit


def _windows(usage: Usage, age: float, horizon: float) -> list[float]:
    windows = sorted({min(age, horizon * share) for share in WINDOWS}) if age >= horizon * WINDOWS[0] else []
    # vLLM fills its GPUs on purpose, within seconds.
    nearly_out = (
        usage.resource is not Resource.GPU_MEMORY and usage.readings[-1].used >= usage.limit * _LAST_RESORT_LEVEL
    )
    if nearly_out and age >= horizon * _LAST_RESORT_WINDOW:
        windows.append(horizon * _LAST_RESORT_WINDOW)
    return windows
