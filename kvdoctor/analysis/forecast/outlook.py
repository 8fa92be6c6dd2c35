"""From a history of use to a verdict."""

from enum import StrEnum
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.analysis.forecast.runs import ended_at_limit, split_runs
from kvdoctor.analysis.forecast.trend import LEAST_READINGS, Trend, find_trend
from kvdoctor.model import Reading, Resource, Usage
from kvdoctor.model.usage import Expiry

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
_SHARE_TO_REPEAT = 0.2
"""Of the length of a run that was killed: so much of the same climb shows that it is happening again."""
_NEARLY_EMPTY = 0.25
_WHILE_WARMING_UP = 0.5
"""In horizons: the time left at which a process that has just started alarms, since its cache may be filling."""
_PROCESS_MEMORY = (Resource.CONTAINER_MEMORY, Resource.HOST_MEMORY)


class Outlook(StrEnum):
    LEARNING = "learning"
    """The history is too short to tell a leak from a start-up ramp."""
    BOUNDED = "bounded"
    """It is within a declared cap that fits under the limit, or its keys expire before it gets there."""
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
    *earlier, run = split_runs(usage)
    killed = list(takewhile(lambda each: ended_at_limit(each, usage.limit), reversed(earlier)))
    if killed and usage.resource is Resource.CONTAINER_MEMORY and (again := _repeating(run, killed, usage, horizon)):
        return again
    # Once keys expire, the rise before that says nothing of what is to come.
    since = usage.expiry.since if usage.expiry else None
    readings = [each for each in run if each.time >= since] if since else run
    forecast = _from_curve(readings or run, usage, horizon)
    if forecast.trend and usage.expiry and not since and _expires_in_time(forecast.trend, usage.expiry, usage.limit):
        return Forecast(Outlook.BOUNDED)
    # Growth that is slowing has been extended as a fill already.
    steady = forecast.alarm and forecast.trend and not forecast.trend.decay
    if steady and not killed and not usage.alarmed and _may_be_warming_up(run, usage, horizon):
        return replace(forecast, alarm=(forecast.seconds_left or 0) <= horizon * _WHILE_WARMING_UP)
    return forecast


def _repeating(run: list[Reading], killed: list[list[Reading]], usage: Usage, horizon: float) -> Forecast | None:
    """A run that climbs as the killed one before it did needs no time to show that it is no start-up ramp."""
    last, age = killed[0], run[-1].time - run[0].time
    length = last[-1].time - last[0].time
    if age >= min(horizon * WINDOWS[0], 2 * length):
        return None
    if age >= length * _SHARE_TO_REPEAT and len(run) >= LEAST_READINGS:
        times, used = [each.time for each in run], [each.used for each in run]
        return _soonest([find_trend(times, used, age, length * _SHARE_TO_REPEAT, alarmed=True)], usage, horizon)
    if len(killed) > 1 and age < length <= horizon and run[-1].used < usage.limit:
        # After two kills in a row a restart is no cure, so the alarm holds through it.
        rate = (usage.limit - run[-1].used) / (length - age)
        return Forecast(Outlook.GROWING, True, length - age, Trend(run[0].time, age, run[-1].used, rate))
    return None


def _expires_in_time(trend: Trend, expiry: Expiry, limit: float) -> bool:
    """Growth ends when the oldest keys expire, which is sooner than the mean by half the time spent filling."""
    return trend.seconds_to(limit) > expiry.mean_ttl - trend.span / 2


def _may_be_warming_up(run: list[Reading], usage: Usage, horizon: float) -> bool:
    """It began nearly empty, and is either very young, or young and not growing at this moment."""
    age, paused = run[-1].time - run[0].time, run[-1].used <= run[-2].used
    return run[0].used < usage.limit * _NEARLY_EMPTY and age < horizon * WINDOWS[2 if paused else 1]


def _from_curve(readings: list[Reading], usage: Usage, horizon: float) -> Forecast:
    times = [reading.time for reading in readings]
    used = [reading.used for reading in readings]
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
    bound = usage.cap + (usage.beside_pool or 0)
    return usage.readings[-1].used <= bound + usage.limit * _OVERHEAD < usage.limit
