"""Each container's working set against its limit: the process that dies is often a cache server with no metrics."""

import time

from kvdoctor.errors import KvdoctorError
from kvdoctor.inputs.kubernetes.pods import parse_time
from kvdoctor.live.kube.api import ApiError, KubeApi
from kvdoctor.live.kube.mirror import pages
from kvdoctor.live.kube.resources import POD_METRICS, explain
from kvdoctor.live.monitoring.cadvisor import WorkingSets, container_usage
from kvdoctor.live.monitoring.prometheus_api import PrometheusApi, one_of
from kvdoctor.live.network import Unreachable
from kvdoctor.model import Component, Gap, Reading
from kvdoctor.model.units import parse_quantity
from kvdoctor.syntax.tree import Node

_WHAT = "memory use of pods"
Readings = dict[tuple[str, str, str], list[Reading]]
"""By namespace, pod and container."""


class PodMemory:
    def __init__(
        self, api: KubeApi, namespace: str, selector: str, prometheus: PrometheusApi | None, horizon: float
    ) -> None:
        self._api = api
        self._namespace = namespace
        self._selector = {"labelSelector": selector} if selector else {}
        self._prometheus = prometheus
        self._working_sets = WorkingSets(self._prometheus, horizon) if self._prometheus else None

    def attach(self, components: list[Component], has_metrics_api: bool) -> list[Gap]:
        limited = [each for each in components if each.container.memory_limit and each.instances]
        if not limited:
            return []
        if not self._working_sets and not has_metrics_api:
            return [Gap(_WHAT, "the cluster serves no metrics.k8s.io; install metrics-server, or pass --prometheus")]
        try:
            readings = self._from_prometheus(self._working_sets, limited) if self._working_sets else self._from_api()
        except ApiError as error:
            return [Gap(_WHAT, explain(error, "list", POD_METRICS.title, self._namespace))]
        except (Unreachable, KvdoctorError) as error:
            return [Gap(_WHAT, f"Prometheus: {error}")]
        source = self._prometheus.name if self._prometheus else POD_METRICS.group
        for component in limited:
            self._add_usage(component, readings, source)
        gaps = self._prometheus.take_warnings() if self._prometheus else []
        if not any(usage.origin.source == source for component in limited for usage in component.usage):
            gaps.append(Gap(_WHAT, f"{source} has no working set for any of them"))
        return gaps

    def close(self) -> None:
        if self._prometheus:
            self._prometheus.close()

    def _add_usage(self, component: Component, readings: Readings, source: str) -> None:
        limit = component.container.memory_limit
        for instance in component.instances:
            place = component.namespace, instance.name, component.container.name
            if readings.get(place) and limit:
                usage = container_usage(source, place, limit.size, readings[place], instance.started)
                component.usage = [*component.usage, usage]

    def _from_prometheus(self, working_sets: WorkingSets, components: list[Component]) -> Readings:
        namespaces = one_of(each.namespace for each in components)
        containers = one_of(each.container.name for each in components)
        return working_sets.read(f"namespace=~{namespaces},container=~{containers}")

    def _from_api(self) -> Readings:
        readings = {}
        for page in pages(self._api, POD_METRICS.path(self._namespace), self._selector):
            for item in Node(page, POD_METRICS.group)["items"]:
                pod = item.at("metadata.namespace").text, item.at("metadata.name").text
                taken = parse_time(item["timestamp"]) or time.time()
                for container in item["containers"]:
                    if used := parse_quantity(container.at("usage.memory").text):
                        readings[*pod, container["name"].text] = [Reading(taken, used)]
        return readings
