"""Joining each live reading to the earlier ones, so that checks see rates and trends."""

from collections.abc import Callable, Mapping

from kvdoctor.analysis.forecast import continue_usage, forecast_usage
from kvdoctor.analysis.forecast.processes import describe_process
from kvdoctor.app.trend_history import TrendHistory
from kvdoctor.model import Component, Contact, Outcome, Reading, Resource, Role, Scrape, Usage
from kvdoctor.model.metrics import same_process, total
from kvdoctor.model.options import Thresholds
from kvdoctor.model.usage import UsageKey
from kvdoctor.products.lmcache import series as lmcache
from kvdoctor.products.meanings import Meaning
from kvdoctor.products.redis import series as redis
from kvdoctor.products.registry import series_names

READINGS_KEPT = 4
_ABSENCES_FORGIVEN = 5
_LONGEST_STALL = 2
"""Readings in a row that time out. More are an outage, which has had a finding of its own."""
_TRAFFIC = (
    *series_names(Meaning.PROMPT_TOKENS),
    lmcache.LOOKUPS,
    lmcache.STORES,
    lmcache.MP_LOOKED_UP_TOKENS,
    lmcache.MP_EARLY_EXITS,
    lmcache.L2_TASKS_SUBMITTED,
)
# These can stand still under traffic. Their last rise is kept, or they would be judged by their totals since start.
_OCCASIONAL = (
    lmcache.L2_SUBMITTED,
    *series_names(Meaning.KEY_HITS),
    *series_names(Meaning.KEY_MISSES),
    redis.COMMANDS,
)


class History:
    """Remembers only the components of the latest reading, so its size does not grow with time."""

    def __init__(self, horizon: float = 1800.0, thresholds: Thresholds | None = None) -> None:
        self._trends = TrendHistory(thresholds or Thresholds())
        self._contacts: dict[str, list[Contact]] = {}
        self._previous: dict[str, Component] = {}
        self._horizon = horizon
        self._usage: dict[tuple[str, Resource, str], tuple[Usage, int]] = {}
        """Each history of use, and how many readings in a row have lacked it."""

    def extend(
        self,
        components: list[Component],
        earlier_usage: Mapping[UsageKey, list[Reading]] | None = None,
        pause: Callable[[], None] = lambda: None,
    ) -> None:
        for component in components:
            pause()
            if previous := self._previous.get(component.name):
                _continue(component, previous)
        self._previous = {component.name: component for component in components}
        self._extend_usage(components, earlier_usage or {})
        self._note_stalls(components)
        self._trends.extend(components, pause)

    def shift(self, seconds: float) -> None:
        """Move the past along with a clock that has jumped, so that rates and trends stay true."""
        self._trends.shift(seconds)
        for page in (page for component in self._previous.values() for page in component.pages.values()):
            for scrape in page:
                scrape.time = scrape.time and scrape.time + seconds
        for usage, _ in self._usage.values():
            usage.readings = [Reading(reading.time + seconds, reading.used) for reading in usage.readings]
            usage.restarts = [time + seconds for time in usage.restarts]

    def _note_stalls(self, components: list[Component]) -> None:
        contacts = {}
        for component in components:
            if contact := component.contact:
                earlier = self._contacts.get(component.name, [])
                contacts[component.name] = [*earlier, contact][-(READINGS_KEPT + _LONGEST_STALL) :]
                outcomes = [each.outcome for each in earlier]
                if outcomes.count(Outcome.TIMED_OUT) > _LONGEST_STALL and component.answered:
                    contacts[component.name], outcomes = [contact], []
                component.stalled = {Outcome.TIMED_OUT, Outcome.ANSWERED} <= {
                    *outcomes[-READINGS_KEPT:],
                    contact.outcome,
                }
        self._contacts = contacts

    def _extend_usage(self, components: list[Component], earlier_usage: Mapping[UsageKey, list[Reading]]) -> None:
        # One scrape that times out must not cost an hour of history.
        known = {
            key: (usage, absences + 1)
            for key, (usage, absences) in self._usage.items()
            if absences < _ABSENCES_FORGIVEN
        }
        for component in components:
            for usage in component.usage:
                describe_process(usage, component)
                # A pod belongs to another component while it is its turn to be read.
                of_pod = usage.resource is Resource.CONTAINER_MEMORY and usage.name and usage.origin.field
                key = of_pod or component.name, usage.resource, usage.name
                if key in self._usage:
                    earlier = self._usage[key][0]
                    continue_usage(usage, earlier, forecast_usage(earlier, self._horizon), self._horizon)
                if usage.readings and key in earlier_usage:
                    usage.readings[:0] = [each for each in earlier_usage[key] if each.time < usage.readings[0].time]
                known[key] = usage, 0
        self._usage = known


def _continue(component: Component, previous: Component) -> None:
    # One that answers with garbage is not taken for what it was: that would count as examined.
    if component.role is Role.UNKNOWN and not component.answered:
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
