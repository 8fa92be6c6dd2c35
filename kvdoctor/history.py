"""Joining each live reading to the earlier ones, so that checks see rates and trends."""

from kvdoctor.effective.metrics import same_process, total
from kvdoctor.model import Component, Role, Scrape

READINGS_KEPT = 4
_TRAFFIC = (
    "vllm:prompt_tokens_total",
    "lmcache:num_lookup_requests_total",
    "lmcache:num_store_requests_total",
    "lmcache_mp_lookup_requested_tokens_total",
    "lmcache_mp_lookup_early_exit_requests_total",
    "lmcache_mp_l2_store_submitted_requests_total",
)


class History:
    """Remembers only the components of the latest reading, so its size does not grow with time."""

    def __init__(self) -> None:
        self._previous: dict[str, Component] = {}

    def extend(self, components: list[Component]) -> None:
        for component in components:
            if previous := self._previous.get(component.name):
                _continue(component, previous)
        self._previous = {component.name: component for component in components}


def _continue(component: Component, previous: Component) -> None:
    if component.role is Role.UNKNOWN:
        component.role, component.program = previous.role, previous.program
    component.pages = {name: _joined(previous.pages.get(name, []), page) for name, page in component.pages.items()}


def _joined(earlier: list[Scrape], page: list[Scrape]) -> list[Scrape]:
    if not earlier or len(page) != 1 or not same_process(earlier[-1], page[0]):
        return page
    if len(earlier) > 2 and _idle(earlier[-2], earlier[-1]) and _idle(earlier[-1], page[0]):
        # Idle readings must not push out the last ones with traffic: no traffic is no evidence of a cure.
        earlier = [*earlier[:-2], earlier[-1]]
    return [*earlier, *page][-READINGS_KEPT:]


def _idle(earlier: Scrape, later: Scrape) -> bool:
    counters = [name for name in _TRAFFIC if name in later.series]
    return bool(counters) and all(total(earlier, name) == total(later, name) for name in counters)
