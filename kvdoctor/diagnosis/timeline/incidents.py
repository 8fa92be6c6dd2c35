"""Grouping episodes into incidents, and choosing each one's likely first cause."""

from collections import defaultdict

from kvdoctor.diagnosis.timeline.episodes import Episode
from kvdoctor.model import Severity
from kvdoctor.model.timeline import EventKind

_DEATHS = (EventKind.OOM_KILLED, EventKind.CRASHED, EventKind.RESTARTED)
_TRIGGERS = (*_DEATHS, EventKind.ROLLOUT, EventKind.NODE_TROUBLE, EventKind.STOPPED, EventKind.DOWN, EventKind.LOGGED)
_ORDER = list(EventKind)
"""Of two things at one time, the earlier kind is the likelier cause."""
_ROLLOUT_SECONDS = 900
"""From its start until its pods have loaded the model and serve."""
_RECURRENCE_SECONDS = 2700
_AGENT_LAG_SECONDS = 300
_SAME_MOMENT_SECONDS = 30


def without_repeats(episodes: list[Episode], step: float) -> list[Episode]:
    """Several sources tell of one death, rollout or outage. The most telling is kept, at the earliest time."""
    kept: list[Episode] = []
    by_subject: dict[str, list[Episode]] = defaultdict(list)
    downs: dict[str, list[Episode]] = defaultdict(list)
    for each in episodes:
        if each.kind is EventKind.DOWN and each.recovery:
            downs[each.subject].append(each)
    slack = max(_SAME_MOMENT_SECONDS, 2 * step)
    for each in sorted(episodes, key=lambda each: (_ORDER.index(each.kind), -len(each.summary))):
        if each.kind in (*_DEATHS, EventKind.ROLLOUT):
            # A restart is counted when the next container starts, which may be minutes after the death.
            down = next(
                (one for one in downs[each.subject] if one.start - slack <= each.start <= one.last + slack), None
            )
            if down and each.kind is EventKind.RESTARTED and down.end is not None:
                continue
            told = by_subject[each.subject]
            near = 4 * slack if each.kind is EventKind.ROLLOUT else slack
            same = next(
                (
                    one
                    for one in told
                    if (one.kind in _DEATHS) == (each.kind in _DEATHS)
                    and abs(one.start - each.start) <= near
                    and one.evidence[0].source != each.evidence[0].source
                ),
                None,
            )
            if same:
                same.start, same.evidence = min(same.start, each.start), [*same.evidence, *each.evidence]
                continue
            told.append(each)
        kept.append(each)
    for subject, outages in downs.items():
        for down in outages:
            deaths = (
                each
                for each in by_subject[subject]
                if each.kind in _DEATHS and down.start - slack <= each.start <= down.last + slack
            )
            if (first := min(deaths, key=lambda each: each.start, default=None)) and first.start > down.start:
                first.start, first.earliest = down.start, down.earliest
    return sorted(kept, key=position)


def position(episode: Episode) -> tuple[float, bool, int]:
    return episode.start, episode.is_effect, _ORDER.index(episode.kind)


def group(episodes: list[Episode], step: float) -> list[list[Episode]]:
    """The faults that belong together, each group with the harmless-looking changes that came just before it."""
    slack = max(120, 3 * step)
    groups: list[list[Episode]] = []
    current: list[list[Episode]] = []
    for each in episodes:
        if each.severity is Severity.INFO:
            continue
        current = [
            one for one in current if any(other.last + _RECURRENCE_SECONDS >= each.start for other in reversed(one))
        ]
        joined = [one for one in current if any(_follows(each, other, slack) for other in reversed(one))]
        if not joined:
            groups.append([each])
            current.append(groups[-1])
            continue
        for other in joined[1:]:
            joined[0] += other
            other.clear()
        joined[0].append(each)
    groups = [sorted(each, key=position) for each in groups if each]
    changes = [each for each in episodes if each.severity is Severity.INFO and each.kind in _TRIGGERS]
    for members in groups:
        triggers = [each for each in changes if _precedes(each, members, slack)]
        changes = [each for each in changes if each not in triggers]
        members[:] = sorted([*triggers, *members], key=position)
    return groups


def _related(one: Episode, other: Episode) -> bool:
    if one.namespace and other.namespace and one.namespace != other.namespace:
        return False
    return one.workload == other.workload or one.affects_others or other.affects_others


def _follows(later: Episode, earlier: Episode, slack: float) -> bool:
    if not _related(later, earlier):
        return False
    if later.kind in _DEATHS and (later.kind, later.workload) == (earlier.kind, earlier.workload):
        return later.start - earlier.start <= _RECURRENCE_SECONDS
    if later.kind is EventKind.FINDING and later.start - earlier.start <= _AGENT_LAG_SECONDS:
        return True
    # What stands all night would otherwise take in, and be blamed for, everything after it.
    is_warning = earlier.kind is EventKind.LOGGED and earlier.severity is not Severity.CRITICAL
    if is_warning or earlier.kind is EventKind.FINDING or (earlier.is_effect and not later.is_effect):
        return later.start <= earlier.start + slack
    if later.workload != earlier.workload and later.start - earlier.start > _RECURRENCE_SECONDS:
        return False
    return later.start <= earlier.last + slack


def _precedes(change: Episode, members: list[Episode], slack: float) -> bool:
    first = members[0]
    if not any(_related(change, each) for each in members) or change.start > first.start + slack / 2:
        return False
    if change.kind is EventKind.DOWN and not change.recovery:
        return False
    if change.kind is EventKind.LOGGED:
        died = any(each.kind is EventKind.CRASHED and each.subject == change.subject for each in members)
        return died and not change.check and abs(first.start - change.start) <= _SAME_MOMENT_SECONDS
    return first.start - change.start <= (_ROLLOUT_SECONDS if change.kind is EventKind.ROLLOUT else slack)


def first_cause(members: list[Episode], step: float) -> Episode | None:
    """The earliest that is no mere effect, unless the effects began well before it.

    An effect that was sampled just before its cause is moved to the cause's time. Its `earliest` stays.
    """
    causes = [each for each in members if not each.is_effect]
    if not causes:
        return None
    first = causes[0]
    # Sampled times are too coarse to order what lies within a step or two of each other.
    moment = [
        each
        for each in causes
        if each is first
        or (
            each.earliest is not None
            and each.earliest - step <= first.start
            and each.start - first.start <= max(_SAME_MOMENT_SECONDS, 2 * step)
        )
    ]
    cause = min(moment, key=lambda each: _ORDER.index(each.kind))
    if cause.kind is EventKind.CRASHED:
        # A process says that it is dying before it prints why.
        said = (each for each in causes if each.kind is EventKind.LOGGED and each.subject == cause.subject)
        if reason := next((each for each in said if each.start - cause.start <= _SAME_MOMENT_SECONDS), None):
            reason.start, cause = cause.start, reason
    if cause.kind is EventKind.FINDING:
        return cause if cause.start - members[0].start <= _AGENT_LAG_SECONDS else None
    if (cause.earliest or cause.start) - members[0].start > max(2 * _SAME_MOMENT_SECONDS, 2 * step):
        return None
    for each in members:
        if each.start < cause.start and each.earliest is not None and each.last >= cause.start:
            each.start = cause.start
    return cause
