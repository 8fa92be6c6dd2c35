"""The metrics that a workload is scaled by."""

from collections.abc import Iterable

from kvdoctor.model import Component, Role, Setting
from kvdoctor.syntax.tree import Node
from kvdoctor.topology import same_namespace

KINDS = ("ScaledObject", "HorizontalPodAutoscaler")


def watched_metrics(spec: Node) -> list[Setting]:
    """From the spec of either kind, or the `keda` table of production-stack's values."""
    queries = [trigger.at("metadata.query") for trigger in spec["triggers"]]
    names = [metric[kind].at("metric.name") for metric in spec["metrics"] for kind in ("pods", "object", "external")]
    return [each.setting("autoscaler-metric", "the autoscaler's metric") for each in (*queries, *names) if each]


def attach(autoscalers: Iterable[Node], components: Iterable[Component]) -> None:
    by_target: dict[str, list[Node]] = {}
    for autoscaler in autoscalers:
        by_target.setdefault(autoscaler.at("spec.scaleTargetRef.name").text, []).append(autoscaler)
    for component in components if by_target else ():
        name = component.workload.removeprefix(f"{component.namespace}/").partition("/")[0]
        for autoscaler in by_target.get(name, ()) if component.role is Role.ENGINE else ():
            if same_namespace(component.namespace, autoscaler.at("metadata.namespace").text):
                component.scaled_by = [*component.scaled_by, *watched_metrics(autoscaler["spec"])]
