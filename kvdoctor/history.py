"""Joining each live reading to the earlier ones, so that checks see rates and trends."""

from kvdoctor.effective.metrics import same_process, total
from kvdoctor.forecast import continue_usage, forecast_usage
from kvdoctor.model import Component, Outcome, Reading, Resource, Role, Scrape, Usage

READINGS_KEPT = 4
_ABSENCES_FORGIVEN = 5
_TRAFFIC = (
    "vllm:prompt_tokens_total",
    "lmcache:num_lookup_requests_total",
    "lmcache:num_store_requests_total",
    "lmcache_mp_lookup_requested_tokens_total",
    "lmcache_mp_lookup_early_exit_requests_total",
    "lmcache_mp_l2_store_submitted_requests_total",
)
# These can stand still under traffic. Their last rise is kept, or they would be judged by their totals since start.
_OCCASIONAL = (
    "lmcache_mp_l2_store_submitted_objects_chunks_total",
    "redis:keyspace_hits_total",
    "redis:keyspace_misses_total",
)


class History:
    """Remembers only the components of the latest reading, so its size does not grow with time."""

    def __init__(self, horizon: float = 1800.0) -> None:
        self._previous: dict[str, Component] = {}
        self._horizon = horizon
        self._usage: dict[tuple[str, Resource, str], tuple[Usage, int]] = {}
        """Each history of use, and how many readings in a row have lacked it."""

    def extend(self, components: list[Component]) -> None:
        for component in components:
            if previous := self._previous.get(component.name):
                _continue(component, previous)
        self._previous = {component.name: component for component in components}
        self._extend_usage(components)

    def shift(self, seconds: float) -> None:
        """Move the past along with a clock that has jumped, so that rates and trends stay true."""
        for page in (page for component in self._previous.values() for page in component.pages.values()):
            for scrape in page:
                scrape.time = scrape.time and scrape.time + seconds
        for usage, _ in self._usage.values():
            usage.readings = [Reading(reading.time + seconds, reading.used) for reading in usage.readings]

    def _extend_usage(self, components: list[Component]) -> None:
        # One scrape that times out must not cost an hour of history.
        known = {
            key: (usage, absences + 1)
            for key, (usage, absences) in self._usage.items()
            if absences < _ABSENCES_FORGIVEN
        }
        for component in components:
            for usage in component.usage:
                key = component.name, usage.resource, usage.name
                if key in self._usage:
                    earlier = self._usage[key][0]
                    continue_usage(usage, earlier, forecast_usage(earlier, self._horizon), self._horizon)
                known[key] = usage, 0
        self._usage = known


def _continue(component: Component, previous: Component) -> None:
    # One that answers with garbage is not taken for what it was: that would count as examined.
    answered = component.contact and component.contact.outcome is Outcome.ANSWERED
    if component.role is Role.UNKNOWN and not answered:
        component.role, component.program = previous.role, previous.program
    component.pages = {name: _joined(previous.pages.get(name, []), page) for name, page in component.pages.items()}


def _joined(earlier: list[Scrape], page: list[Scrape]) -> list[Scrape]:
    if earlier and page and earlier[-1] is page[-1]:
        return earlier  # A source that is slow gives the same reading twice.
    if not earlier or len(page) != 1 or not same_process(earlier[-1], page[0]):
        return page
    if len(earlier) > 2 and _idle(earlier[-2], earlier[-1]) and _idle(earlier[-1], page[0]):
        # Idle readings must not push out the last ones with traffic: no traffic is no evidence of a cure.
        earlier = [*earlier[:-2], earlier[-1]]
    readings = [*earlier, *page]
    anchors = {_before_last_rise(readings, name) for name in _OCCASIONAL if name in page[0].series}
    return [each for index, each in enumerate(readings) if index in anchors or index >= len(readings) - READINGS_KEPT]


def _before_last_rise(readings: list[Scrape], counter: str) -> int | None:
    now = total(readings[-1], counter)
    return next((index for index in reversed(range(len(readings))) if total(readings[index], counter) < now), None)


def _idle(earlier: Scrape, later: Scrape) -> bool:
    counters = [name for name in _TRAFFIC if name in later.series]
    return bool(counters) and all(total(earlier, name) == total(later, name) for name in counters)
