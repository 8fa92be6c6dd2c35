"""What has happened since the screen was opened, and in the hours before."""

import itertools
from collections import deque

from msgspec import Struct

from kvdoctor.app.tracking import Tracked, Transition, Turn
from kvdoctor.model import Component, Finding, Scrape, Snapshot, timeline
from kvdoctor.model.metrics import same_process
from kvdoctor.model.units import format_duration, plural
from kvdoctor.output.stories import subject
from kvdoctor.redaction import Redactor

EVENTS_KEPT = 1000


class Event(Struct, frozen=True):
    """Its text is safe to show."""

    key: str
    time: float
    state: str
    """A severity, `ok` or `unknown`."""
    what: str
    subject: str
    detail: str

    @property
    def words(self) -> str:
        return f"{self.what} {self.state} {self.subject} {self.detail}"


class Timeline:
    """Events may be added from any thread."""

    def __init__(self) -> None:
        self._events: deque[Event] = deque(maxlen=EVENTS_KEPT)
        self._numbers = itertools.count()
        self._sources_up: dict[str, bool] = {}
        self._restarts: dict[tuple[str, str], int] = {}
        self._last_pages: dict[str, dict[str, Scrape]] = {}

    def newest_first(self) -> list[Event]:
        return sorted(self._events.copy(), key=lambda event: event.time)[::-1]

    def add(self, time: float, state: str, what: str, subject: str, detail: str = "") -> None:
        self._events.append(Event(str(next(self._numbers)), time, state, what, subject, detail))

    def recall(self, events: list[timeline.Event]) -> None:
        """Of the time before the first reading. They are redacted already."""
        for each in events[-EVENTS_KEPT // 2 :]:
            state, what = ("ok", "recovered") if each.recovery else (each.severity, each.kind.replace("-", " "))
            self.add(each.time, state, what, each.subject, each.summary)

    def update(self, snapshot: Snapshot, tracked: Tracked, now: float, redactor: Redactor) -> None:
        self._note_sources(snapshot, now, redactor)
        self._note_instance_restarts(snapshot.components, now, redactor)
        self._note_process_restarts(snapshot.components, now, redactor)
        # Backwards, so that a cause is listed above what opened with it.
        for transition in reversed(tracked.transitions):
            self._note_transition(transition, tracked.report.findings, now)

    def _note_transition(self, transition: Transition, still_open: list[Finding], now: float) -> None:
        finding = transition.finding
        if transition.turn is not Turn.CLEARED:
            self.add(now, finding.severity, transition.turn, subject(finding), f"{finding.check}: {finding.summary}")
            return
        detail = f"{finding.check}, after {format_duration(transition.time - transition.opened)}"
        # A warning also ends by coming true, and that is no good news.
        worse = (each for each in still_open if each.severity.rank > finding.severity.rank)
        if successor := next((each for each in worse if each.subject == finding.subject), None):
            self.add(now, "info", "ended", subject(finding), f"{detail}; {successor.check} is open")
        else:
            self.add(now, "ok", "cleared", subject(finding), detail)

    def _note_sources(self, snapshot: Snapshot, now: float, redactor: Redactor) -> None:
        for source in snapshot.sources:
            if source.up != self._sources_up.get(source.name, True):
                state, what = ("ok", "source back") if source.up else ("unknown", "source lost")
                self.add(now, state, what, redactor.text(source.name))
        self._sources_up = {source.name: source.up for source in snapshot.sources}

    def _note_instance_restarts(self, components: list[Component], now: float, redactor: Redactor) -> None:
        restarts = {}
        for component in components:
            for instance in component.instances:
                key = (component.name, instance.name)
                restarts[key] = instance.restarts
                if instance.restarts > self._restarts.get(key, 0):
                    ended = instance.last_termination
                    detail = f"{plural(instance.restarts, 'restart')} in all" + (
                        f", last {ended.reason}" if ended else ""
                    )
                    when = (ended and ended.time) or now
                    self.add(when, "warning", "restarted", redactor.text(instance.name), redactor.text(detail))
        self._restarts = restarts or self._restarts

    def _note_process_restarts(self, components: list[Component], now: float, redactor: Redactor) -> None:
        """For a bare address, which has no restart count. Its last pages are kept while it does not answer."""
        last_pages = {}
        for component in components:
            if component.contact and not component.instances:
                earlier = self._last_pages.get(component.name, {})
                pages = {name: scrapes[-1] for name, scrapes in component.pages.items() if scrapes}
                if not all(same_process(earlier[name], pages[name]) for name in pages.keys() & earlier.keys()):
                    self.add(now, "warning", "restarted", redactor.text(component.name), "its counters started again")
                last_pages[component.name] = pages or earlier
        self._last_pages = last_pages
