"""What Kubernetes Events show."""

import re
from collections.abc import Iterator

from kvdoctor.checks.lifecycle.log_reading import quote
from kvdoctor.diagnosis.timeline.episodes import Episode
from kvdoctor.model import Severity
from kvdoctor.model.recording import ClusterEvent
from kvdoctor.model.timeline import EventKind

_NODE_TROUBLE = re.compile(
    r"NodeNotReady|Rebooted|SystemOOM|OOMKilling|NodeHas\w*Pressure|NodeHasInsufficient\w+|Eviction\w+"
)
_DISPLACED = ("Evicted", "Preempted", "TaintManagerEviction", "NodeNotReady")
_SCALED = re.compile(r"Scaled (up|down) replica set (\S+)(?:.* from (\d+))?")
_ROUTINE = re.compile(r"(?:Startup|Readiness) probe|FailedGet\w*Metric|FailedComputeMetrics")
_LONGEST_ROLLOUT = 1800


def cluster_episodes(events: list[ClusterEvent], workloads: set[str], nodes: set[str]) -> Iterator[Episode]:
    """Of these workloads, or of all where none is known."""
    for event in events:
        subject = f"{event.namespace}/{event.name}" if event.namespace and event.kind != "Node" else event.name
        if event.kind == "Node":
            ours = not nodes or event.name in nodes
        else:
            ours = not workloads or not workloads.isdisjoint((event.workload, subject, re.sub(r"-\d+$", "", subject)))
        if ours and (found := _meaning(event, events)):
            kind, severity, words = found
            repeats = event.count > 1 and event.last > event.first
            yield Episode(
                kind=kind,
                severity=severity,
                subject=subject,
                summary=f"{words}: {quote(event.message).removesuffix('.')}{f' ({event.count:,} times)' * repeats}.",
                start=event.first,
                end=event.last,
                recovery=f"The last {event.reason} Event." if repeats else "",
                workload=event.workload,
                namespace="" if event.kind == "Node" else event.namespace,
                evidence=[event.origin.shows(f"Event {event.reason}")],
            )


def _meaning(event: ClusterEvent, events: list[ClusterEvent]) -> tuple[EventKind, Severity, str] | None:
    if event.kind == "Node":
        return (EventKind.NODE_TROUBLE, Severity.INFO, event.reason) if _NODE_TROUBLE.fullmatch(event.reason) else None
    if event.reason in _DISPLACED:
        return EventKind.NODE_TROUBLE, Severity.WARNING, event.reason
    if event.reason == "ScalingReplicaSet":
        return (
            (EventKind.ROLLOUT, Severity.INFO, "A rollout began")
            if _begins_rollout(event, events)
            else (EventKind.SCALED, Severity.INFO, event.reason)
        )
    if event.reason == "SuccessfulRescale":
        return EventKind.SCALED, Severity.INFO, event.reason
    if event.reason == "Killing":
        probed = "probe" in event.message
        return (
            (EventKind.RESTARTED, Severity.WARNING, event.reason)
            if probed
            else (EventKind.STOPPED, Severity.INFO, event.reason)
        )
    if event.is_warning:
        routine = _ROUTINE.match(event.message) or _ROUTINE.match(event.reason)
        return EventKind.CLUSTER_WARNING, Severity.INFO if routine else Severity.WARNING, event.reason
    return None


def _begins_rollout(event: ClusterEvent, events: list[ClusterEvent]) -> bool:
    """A new ReplicaSet is scaled from 0. Older clusters do not say from what, so another must be scaled beside it."""
    own = _SCALED.match(event.message)
    if not own or own[1] != "up" or own[3] not in (None, "0"):
        return False
    near = (
        each for each in events if each.workload == event.workload and abs(each.first - event.first) <= _LONGEST_ROLLOUT
    )
    scalings = [(each, found) for each in near if (found := _SCALED.match(each.message))]
    is_first = not any(each.first < event.first and found.group(1, 2) == own.group(1, 2) for each, found in scalings)
    earlier = {found[2] for each, found in scalings if each.first < event.first}
    if own[3] == "0":
        return is_first and (own[2] not in earlier or len(earlier) > 1)
    raised = {found[2] for each, found in scalings if found[1] == "up" and each.first > event.first}
    return is_first and bool({found[2] for _, found in scalings} - raised - {own[2]})
