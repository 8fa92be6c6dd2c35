"""Splitting a history of use at the restarts of its process."""

from itertools import pairwise

from kvdoctor.model import Reading, Usage

_NEARLY_FULL = 0.9
_FULL = 0.95


def split_runs(usage: Usage) -> list[list[Reading]]:
    """Oldest first. A saved history does not say when its process started, but a fall from the limit is a kill."""
    runs = [usage.readings[:1]]
    for before, now in pairwise(usage.readings):
        fell = now.used < before.used / 2 and (
            before.used >= usage.limit * _FULL
            or (before.used > usage.limit * _NEARLY_FULL and now.used < before.used / 4)
        )
        if fell or any(before.time < restart <= now.time for restart in usage.restarts):
            runs.append([])
        runs[-1].append(now)
    return runs


def ended_at_limit(run: list[Reading], limit: float) -> bool:
    """The last reading may be a step or two short of it."""
    return len(run) > 1 and run[-1].used + 2 * (run[-1].used - run[-2].used) >= limit * _FULL
