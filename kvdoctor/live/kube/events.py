"""All the Events that a cluster still has."""

from kvdoctor.inputs.cluster_events import read_event
from kvdoctor.live.kube.api import ApiError, KubeApi
from kvdoctor.live.kube.resources import EVENTS, explain
from kvdoctor.model import Gap
from kvdoctor.model.recording import ClusterEvent
from kvdoctor.syntax.tree import Node

_PAGE, _MOST_PAGES = 500, 100


def list_events(api: KubeApi, namespace: str, source: str) -> tuple[list[ClusterEvent], list[Gap]]:
    """Of one namespace, or of all."""
    events: list[ClusterEvent] = []
    position = ""
    for _ in range(_MOST_PAGES):
        try:
            page = api.get(EVENTS.path(namespace), {"limit": _PAGE, "continue": position})
        except ApiError as error:
            return events, [Gap("Kubernetes Events", explain(error, "list", EVENTS.title, namespace))]
        events += filter(None, (read_event(Node(item, source)) for item in page.get("items") or ()))
        if not (position := page.get("metadata", {}).get("continue", "")):
            return events, []
    return events, [Gap(f"Kubernetes Events beyond the first {_PAGE * _MOST_PAGES:,}", "choose a namespace with -n")]
