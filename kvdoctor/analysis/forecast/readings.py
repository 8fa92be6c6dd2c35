"""Carrying a history of use from one reading to the next, in bounded space."""

from bisect import bisect_left

from msgspec.structs import replace

from kvdoctor.analysis.forecast.outlook import WINDOWS, Forecast
from kvdoctor.analysis.forecast.trend import LOOK_BACK
from kvdoctor.model import Reading, Usage

KEPT = WINDOWS[-1] * (1 + LOOK_BACK)
"""In horizons."""
READINGS_PER_HORIZON = 80
_POOL_BEGUN = 0.05
"""The share of its cap from which shared memory is taken to be the cache's pool."""


def continue_usage(usage: Usage, earlier: Usage, verdict: Forecast, horizon: float) -> None:
    """Put the earlier history, of which `verdict` was the forecast, before the one new reading of `usage`."""
    if len(usage.readings) != 1 or not earlier.readings or usage.readings[0].time < earlier.readings[-1].time:
        return
    latest = usage.readings[0]
    kept = earlier.readings[bisect_left(earlier.readings, latest.time - horizon * KEPT, key=_time) :]
    usage.restarts = [time for time in earlier.restarts if kept and time > kept[0].time]
    if usage.life != earlier.life:
        usage.restarts.append(latest.time)
    else:
        _continue_run(usage, earlier)
    if kept and (latest.time == kept[-1].time or _crowded(kept, horizon)):
        kept.pop()
    usage.readings = [*kept, latest]
    usage.alarmed = verdict.alarm


def _continue_run(usage: Usage, earlier: Usage) -> None:
    latest, now, before = usage.readings[0], usage.expiry, earlier.expiry
    if now and before and now.expired >= before.expired:
        usage.expiry = replace(now, since=before.since or (latest.time if now.expired > before.expired else None))
    if usage.cap and usage.shared and usage.shared >= usage.cap * _POOL_BEGUN:
        beside = latest.used - usage.shared
        usage.beside_pool = beside if earlier.beside_pool is None else min(beside, earlier.beside_pool)


def _time(reading: Reading) -> float:
    return reading.time


def _crowded(readings: list[Reading], horizon: float) -> bool:
    """Whether the last reading was kept only for being the latest."""
    return len(readings) > 1 and readings[-1].time - readings[-2].time < horizon / READINGS_PER_HORIZON
