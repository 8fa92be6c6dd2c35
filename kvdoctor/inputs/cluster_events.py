"""Kubernetes Events, in the core API's form and in that of events.k8s.io."""

import re

from kvdoctor.inputs.kubernetes.pods import parse_time, qualified, workload_of_name
from kvdoctor.model.recording import ClusterEvent
from kvdoctor.syntax.tree import Node

_FIRST = ("firstTimestamp", "deprecatedFirstTimestamp", "eventTime", "metadata.creationTimestamp")
_LAST = ("series.lastObservedTime", "lastTimestamp", "deprecatedLastTimestamp")
_COUNT = ("series.count", "count", "deprecatedCount")


def read_event(event: Node) -> ClusterEvent | None:
    """None for one without a time, and for kvdoctor's own."""
    first, last = (
        next(filter(None, (parse_time(event.at(path)) for path in paths)), None) for paths in (_FIRST, _LAST)
    )
    reporters = (event.at(path).text for path in ("source.component", "deprecatedSource.component"))
    if not (first := first or last) or "kvdoctor" in reporters:
        return None
    target = event["involvedObject"] or event["regarding"]
    kind, name = target["kind"].text, target["name"].text
    namespace = target["namespace"].text or event.at("metadata.namespace").text
    workload = re.sub(r"-\w+$", "", name) if kind == "ReplicaSet" else workload_of_name(name)
    return ClusterEvent(
        kind=kind,
        namespace=namespace,
        name=name,
        workload=qualified(namespace, workload),
        reason=event["reason"].text,
        message=(event["message"] or event["note"]).text.strip(),
        is_warning=event["type"].text == "Warning",
        first=first,
        last=max(first, last or first),
        count=next(filter(None, (event.at(path).integer for path in _COUNT)), 1),
        origin=event["reason"].origin,
    )
