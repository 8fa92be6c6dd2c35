"""Carrying each component's trend, and each workload's, from one live reading to the next."""

from collections import Counter, defaultdict
from collections.abc import Callable

from msgspec.structs import replace

from kvdoctor.analysis.tallies import Totals, increase, restarted, totals
from kvdoctor.analysis.trends import extended, trend_of_pages
from kvdoctor.model import Component, Role
from kvdoctor.model.options import Thresholds
from kvdoctor.model.trends import Tally, Trend, pooled


class TrendHistory:
    """A component that is listed and cannot be read keeps its trend. One that is gone is forgotten."""

    def __init__(self, thresholds: Thresholds) -> None:
        self._thresholds = thresholds
        self._components: dict[str, tuple[Totals, Trend]] = {}
        self._workloads: dict[str, Trend] = {}

    def extend(self, components: list[Component], pause: Callable[[], None]) -> None:
        known, self._components = self._components, {}
        replicas: dict[str, list[Component]] = defaultdict(list)
        rises: dict[str, list[Tally]] = defaultdict(list)
        sizes = Counter(component.workload for component in components)
        for component in components:
            pause()
            earlier, trend = known.get(component.name, (None, None))
            now = totals(component)
            if (
                now
                and earlier
                and trend
                and now.time != earlier.time
                and not _starts_cold(component, earlier, now, trend)
            ):
                rises[component.workload].append(increase(earlier, now))
                trend = extended(trend, rises[component.workload][-1], self._thresholds, sizes[component.workload])
            elif now and (not earlier or now.time != earlier.time):
                trend = trend_of_pages([component], self._thresholds)
            if trend and (last := now or earlier):
                self._components[component.name] = last, trend
            component.trend, component.workload_trend = trend if now else None, None
            if component.role is Role.ENGINE:
                replicas[component.workload].append(component)
        self._extend_workloads(replicas, rises)

    def shift(self, seconds: float) -> None:
        self._components = {
            name: (replace(last, time=last.time and last.time + seconds), trend)
            for name, (last, trend) in self._components.items()
        }

    def _extend_workloads(self, replicas: dict[str, list[Component]], rises: dict[str, list[Tally]]) -> None:
        """A workload's baseline outlives its replicas, so a rollout that breaks reuse is seen."""
        known, self._workloads = self._workloads, {}
        for workload, members in replicas.items():
            if trend := known.get(workload):
                trend = extended(trend, pooled(rises[workload]), self._thresholds) if rises[workload] else trend
            elif len(members) > 1:
                trend = trend_of_pages(members, self._thresholds)
            if trend:
                self._workloads[workload] = members[0].workload_trend = trend


def _starts_cold(component: Component, earlier: Totals, now: Totals, trend: Trend) -> bool:
    """A restarted engine is expected to miss. But a restart is no cure for a fall."""
    return component.role is Role.ENGINE and trend.fallen_for is None and restarted(earlier, now)
