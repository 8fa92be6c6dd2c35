"""Waiting for targets that start with the agent: an engine refuses connections while it loads its model."""

import time

from msgspec.structs import replace

from kvdoctor.model import Gap, Outcome, Snapshot
from kvdoctor.model.units import format_duration

_SILENT = (Outcome.REFUSED, Outcome.TIMED_OUT, Outcome.UNRESOLVED, Outcome.BROKEN)


class StartUp:
    """For `grace` seconds, a named address that has never answered is not checked, instead of being down."""

    def __init__(self, grace: float) -> None:
        self._grace = grace
        self._began = time.monotonic()
        self._answered: set[str] = set()

    def excuse(self, snapshot: Snapshot) -> int:
        """Turns the silence of those targets into gaps, and returns how many there are."""
        if time.monotonic() - self._began >= self._grace:
            return 0
        awaited = 0
        for index, component in enumerate(snapshot.components):
            contact = component.contact
            if not contact or contact.named_by or contact.address in self._answered:
                continue
            if contact.outcome not in _SILENT:
                self._answered.add(contact.address)
                continue
            awaited += 1
            why = f"not up yet ({contact.detail}); it has {format_duration(self._grace)} from the agent's start"
            snapshot.gaps.append(Gap(component.name, why))
            # A copy, since the same reading may come again after the grace has ended.
            snapshot.components[index] = replace(component, contact=None)
        return awaited
