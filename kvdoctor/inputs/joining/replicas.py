"""Telling apart the processes that logs and pages come from, without comparing each with all the others."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from kvdoctor.model import Component, Role
from kvdoctor.model.metrics import START_TOLERANCE, same_process

_IDENTIFYING_FLAGS = ("port", "model", "instance-id")
_HOSTNAMES, _NOTHING = "<hostnames>", "<nothing>"


class Replicas:
    """Each is filed under one mark that tells it from others: its host names, or the start time on one of its pages."""

    def __init__(self) -> None:
        self._order: dict[Component, int] = {}
        self._marks: dict[Component, tuple[str, Hashable]] = {}
        self._filed: dict[str, dict[Hashable, set[Component]]] = defaultdict(lambda: defaultdict(set))

    def __iter__(self) -> Iterator[Component]:
        return iter(self._order)

    def put(self, replica: Component) -> None:
        """Call it again when the replica has changed."""
        self._order.setdefault(replica, len(self._order))
        if replica in self._marks:
            kind, value = self._marks[replica]
            self._filed[kind][value].discard(replica)
        kind, value = self._marks[replica] = _mark(replica)
        self._filed[kind][value].add(replica)

    def matching(self, signal: Component) -> Iterator[Component]:
        """Those that the signal can come from, in the order in which they were put."""
        candidates: list[Component] = []
        for kind, by_value in self._filed.items():
            for value in _agreeing_values(signal, kind) or by_value:
                candidates += by_value.get(value, ())
        return (each for each in sorted(candidates, key=self._order.__getitem__) if _can_be_same(each, signal))


def _mark(replica: Component) -> tuple[str, Hashable]:
    if replica.hostnames:
        return _HOSTNAMES, tuple(replica.hostnames)
    for name, page in replica.pages.items():
        if started := page[-1].started:
            return name, started // START_TOLERANCE
    return _NOTHING, None


def _agreeing_values(signal: Component, kind: str) -> list[Hashable]:
    """Empty where the signal has no mark of this kind, and so agrees with any."""
    if kind == _HOSTNAMES and signal.hostnames:
        return [tuple(signal.hostnames)]
    if kind in signal.pages and (started := signal.pages[kind][0].started):
        return list({started // START_TOLERANCE + step for step in (-1, 0, 1)})
    return []


def _can_be_same(first: Component, second: Component) -> bool:
    if Role.UNKNOWN not in (first.role, second.role) and first.role is not second.role:
        return False
    if first.hostnames and second.hostnames and first.hostnames != second.hostnames:
        return False
    for name in _IDENTIFYING_FLAGS:
        one, other = first.reported_flags.get(name), second.reported_flags.get(name)
        if one and other and one.value != other.value:
            return False
    return all(
        same_process(first.pages[name][-1], page[0]) for name, page in second.pages.items() if name in first.pages
    )
