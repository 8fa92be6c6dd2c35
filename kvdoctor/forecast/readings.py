"""Carrying a history of use from one reading to the next, in bounded space."""

from bisect import bisect_left

from kvdoctor.forecast.outlook import WINDOWS, Forecast
from kvdoctor.forecast.trend import LOOK_BACK
from kvdoctor.model import Reading, Usage

KEPT = WINDOWS[-1] * (1 + LOOK_BACK)
"""In horizons."""
READINGS_PER_HORIZON = 80


def continue_usage(usage: Usage, earlier: Usage, verdict: Forecast, horizon: float) -> None:
    """Put the earlier history, of which `verdict` was the forecast, before the one new reading of `usage`."""
    if len(usage.readings) != 1 or not earlier.readings or _restarted(usage, earlier):
        return
    latest = usage.readings[0]
    kept = earlier.readings[bisect_left(earlier.readings, latest.time - horizon * KEPT, key=_time) :]
    if kept and (latest.time == kept[-1].time or _crowded(kept, horizon)):
        kept.pop()
    usage.readings = [*kept, latest]
    usage.alarmed = verdict.alarm


def _time(reading: Reading) -> float:
    return reading.time


def _crowded(readings: list[Reading], horizon: float) -> bool:
    """Whether the last reading was kept only for being the latest."""
    return len(readings) > 1 and readings[-1].time - readings[-2].time < horizon / READINGS_PER_HORIZON


def _restarted(usage: Usage, earlier: Usage) -> bool:
    before, now = earlier.readings[-1], usage.readings[0]
    # A replayed history does not say when its process started, but a fall from the brink to little is a kill.
    killed = before.used > earlier.limit * 0.9 and now.used < before.used / 4
    return usage.life != earlier.life or now.time < before.time or killed
