"""Containers' memory from the series of the kubelet's cAdvisor."""

from kvdoctor.live.monitoring.prometheus_api import Labels, PrometheusApi
from kvdoctor.model import Origin, Reading, Resource, Usage

Place = tuple[str, str, str]
"""A namespace, a pod and a container."""

_HORIZONS_BACK = 3
_READINGS_PER_HORIZON = 30


def place_of(labels: Labels) -> Place:
    return labels.get("namespace", ""), labels.get("pod", ""), labels.get("container", "")


def container_usage(source: str, place: Place, limit: float, readings: list[Reading], started: float | None) -> Usage:
    origin = Origin(source, field=f"working set of {'/'.join(place)}")
    life, restarts = str(started or ""), [started] if started else []
    return Usage(Resource.CONTAINER_MEMORY, origin, limit, readings, name=place[1], life=life, restarts=restarts)


class WorkingSets:
    """The first reading brings its history along, so that one `check` can forecast. The observer keeps it going."""

    def __init__(self, prometheus: PrometheusApi, horizon: float) -> None:
        self._prometheus = prometheus
        self._horizon = horizon
        self._has_history = False

    def read(self, matchers: str) -> dict[Place, list[Reading]]:
        query = f"max by (namespace, pod, container) (container_memory_working_set_bytes{{{matchers}}})"
        if self._has_history:
            return {place_of(labels): [reading] for labels, reading in self._prometheus.instant(query)}
        now, step = self._prometheus.now(), max(1, self._horizon / _READINGS_PER_HORIZON)
        series = self._prometheus.history(query, now - _HORIZONS_BACK * _READINGS_PER_HORIZON * step, now, step)
        self._has_history = True
        return {place_of(labels): readings for labels, readings in series if readings[-1].time > now - 2 * step}
