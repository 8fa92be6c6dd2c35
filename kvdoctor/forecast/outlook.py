"""From a history of use to a verdict."""

from enum import StrEnum

from msgspec import Struct

from kvdoctor.forecast.trend import LEAST_READINGS, Trend, find_trend
from kvdoctor.model import Resource, Usage

WINDOWS = (0.8, 1.2, 1.7, 2.5)
"""In horizons. The shortest outlasts a start-up ramp; the longest holds several bursts with their pauses."""
_SPRINT_WINDOW = 0.1
_BRINK = 0.95
_SPRINT_RISE = 0.02
"""The brink and the rise are shares of the limit."""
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
    learning = age < horizon * WINDOWS[0] or len(times) < LEAST_READINGS
    windows = set() if learning else {min(age, horizon * share) for share in WINDOWS}
    trends = [find_trend(times, used, window, horizon * _PATIENCE, usage.alarmed) for window in sorted(windows)]
    forecast = _soonest(trends, usage, horizon)
    if not (forecast and forecast.alarm) and (sprint := _sprint(times, used, usage, horizon)):
        forecast = _soonest([sprint], usage, horizon) or forecast
    return forecast or Forecast(Outlook.LEARNING if learning else Outlook.STEADY)


def _soonest(trends: list[Trend | None], usage: Usage, horizon: float) -> Forecast | None:
    reaching = [trend for trend in trends if trend and trend.seconds_to(usage.limit) <= trend.span * _FURTHEST]
    if not reaching:
        return None
    trend = min(reaching, key=lambda each: each.seconds_to(usage.limit))
    left = trend.seconds_to(usage.limit)
    return Forecast(Outlook.GROWING, left <= horizon * (_CLEARS_AT if usage.alarmed else 1), left, trend)


def _sprint(times: list[float], used: list[float], usage: Usage, horizon: float) -> Trend | None:
    """Fast growth at the brink, where there is no time to wait for a whole window. vLLM fills a GPU so on purpose."""
    if usage.resource is Resource.GPU_MEMORY or used[-1] < usage.limit * _BRINK:
        return None
    window = horizon * _SPRINT_WINDOW
    trend = find_trend(times, used, window, window / 3, usage.alarmed)
    return trend if trend and trend.rate * trend.span >= usage.limit * _SPRINT_RISE else None


def _within_cap(usage: Usage) -> bool:
    """Use beyond the cap shows that the cap does not bound whatever is growing."""
    if usage.cap is None:
        return False
    if usage.resource not in _PROCESS_MEMORY:
        evicts_at_limit = usage.cap == usage.limit
        return evicts_at_limit or usage.readings[-1].used <= usage.cap < usage.limit
    return usage.readings[-1].used <= usage.cap + usage.limit * _OVERHEAD < usage.limit
