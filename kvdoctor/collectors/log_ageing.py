"""Deciding when a fault in a followed log is over, since few faults log their end."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.checks.registry import all_checks
from kvdoctor.model import UNEXPLAINED, Component, LogEvent, Severity
from kvdoctor.upstream.signatures import Signature, signatures_by_id

QUIET_CYCLES = 2
"""A fault is current for so many readings, or for twice the longest silence after which it has come back."""
LONGEST_SECONDS = 900
"""No fault outlasts this much silence, and a critical one, or one that logs its recovery, lasts that long."""
RECENT_LINES = 1000
"""Of what the log held when it was opened, only so many last lines are taken to be current."""
_CONTEXT_LINES = 200


class _Sightings(Struct):
    last_line: int
    count: int
    time: float
    cycle: int
    patience: int = QUIET_CYCLES
    spent: int = 0
    """Occurrences in episodes that are over."""


class Ageing:
    def __init__(self, site_files: tuple[str, ...]) -> None:
        self._site_files = site_files
        self._signatures = signatures_by_id(site_files)
        self._cycle = 0
        self._seen: dict[tuple[str, int | None, str], _Sightings] = {}

    def keep_current(self, components: list[Component], lines: int, now: float) -> None:
        """Call it once for each reading, with all that the log has ever held."""
        self._cycle += 1
        earlier, self._seen = self._seen, {}
        for component in components:
            start_up = _start_up_lines(component, self._signatures)
            kept, recent = [], []
            for event in component.events:
                signature = self._signatures.get(event.signature)
                if not _ages(event, signature) or (signature and event.last_line in start_up):
                    kept.append(event)
                    continue
                key = component.name, event.origin.line, event.signature
                seen = self._seen[key] = earlier.get(key) or self._first_sighting(event, lines, now)
                self._update(seen, event, now)
                if now - seen.time < LONGEST_SECONDS:
                    recent.append((replace(event, count=event.count - seen.spent), seen))
            component.events = sorted([*kept, *self._current(recent)], key=lambda event: event.origin.line or 0)

    def _current(self, recent: list[tuple[LogEvent, _Sightings]]) -> Iterator[LogEvent]:
        lasting = [event for event, _ in recent if self._is_lasting(event)]
        for event, seen in recent:
            # The traceback before a crash explains it for as long as the crash is reported.
            beside_lasting = any(0 <= each.last_line - event.last_line <= _CONTEXT_LINES for each in lasting)
            if self._cycle - seen.cycle < seen.patience or beside_lasting or event.cleared_by:
                yield event

    def _first_sighting(self, event: LogEvent, lines: int, now: float) -> _Sightings:
        old = self._cycle == 1 and event.last_line <= lines - RECENT_LINES
        return _Sightings(event.last_line, event.count, now - LONGEST_SECONDS if old else now, self._cycle)

    def _update(self, seen: _Sightings, event: LogEvent, now: float) -> None:
        if event.last_line == seen.last_line:
            return
        if now - seen.time >= LONGEST_SECONDS:
            seen.spent, seen.patience = seen.count, QUIET_CYCLES
        else:
            seen.patience = max(seen.patience, 2 * (self._cycle - seen.cycle))
        seen.last_line, seen.count, seen.time, seen.cycle = event.last_line, event.count, now, self._cycle

    def _is_lasting(self, event: LogEvent) -> bool:
        signature = self._signatures.get(event.signature)
        if not signature or event.cleared_by:
            return False
        check = all_checks(self._site_files).get(signature.check)
        return bool(signature.cleared_by) or (signature.severity or (check and check.severity)) is Severity.CRITICAL


def _ages(event: LogEvent, signature: Signature | None) -> bool:
    """A line that says what the process is, such as its version, does not age."""
    if signature is None:
        return event.signature == UNEXPLAINED
    return not (signature.marks or signature.versions or signature.flags or signature.config or signature.literal)


def _start_up_lines(component: Component, signatures: dict[str, Signature]) -> range:
    """What the process logged while it last started stays true until it starts again."""
    marks = {"start": 0, "ready": 0}
    for event in component.events:
        signature = signatures.get(event.signature)
        if signature and signature.marks:
            marks[signature.marks] = max(marks[signature.marks], event.last_line)
    return range(marks["start"], marks["ready"]) if marks["start"] else range(0)
