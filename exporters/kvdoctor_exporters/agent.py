"""The agent's loop: observe, diagnose, track, publish."""

import gc
import json
import time
from collections.abc import Iterator, Sequence
from typing import NoReturn

from msgspec import Struct

from kvdoctor import __version__
from kvdoctor.analysis.scene import Scene
from kvdoctor.app.observer import Observer
from kvdoctor.app.options import Options
from kvdoctor.app.tracking import Tracked, Tracker, Turn
from kvdoctor.diagnosis import diagnose
from kvdoctor.model import Finding, Snapshot
from kvdoctor.model.source import Source
from kvdoctor.output.json_report import as_data
from kvdoctor.redaction import Redactor
from kvdoctor_exporters import catalog, measuring, prometheus
from kvdoctor_exporters.catalog import Page, Series
from kvdoctor_exporters.journal import Trouble, log_transition
from kvdoctor_exporters.listening import Listener, Mailbox
from kvdoctor_exporters.start_up import StartUp

LONGEST_PATIENCE = 2.0
"""Seconds that a cycle waits for its sources. A slower reading counts in a later cycle."""
STALL_SECONDS = 60.0
"""The agent is stalled when no cycle has ended for this long, plus three intervals."""
_CYCLES_TO_FULL_COLLECTION = 8


class AgentSettings(Struct, frozen=True, kw_only=True):
    interval: float = 15.0
    workload: str = ""
    """Replaces every `workload` label, so that the sidecars of one deployment page once."""
    max_series: int = 1000
    startup_grace: float = 0.0


class Published(Struct, frozen=True):
    """What is served until the next cycle ends."""

    page: Page
    metrics: bytes
    report: bytes | None = None


class Agent:
    """Other threads read `published`, which is replaced whole, so that no scrape waits for a cycle."""

    def __init__(
        self, sources: Sequence[Source], options: Options, settings: AgentSettings, listeners: Sequence[Listener] = ()
    ) -> None:
        self._observer = Observer(sources, options)
        self._probing = [source for source in sources if isinstance(source, measuring.Probing)]
        self._options = options
        self._settings = settings
        self._mailboxes = [Mailbox(listener) for listener in listeners]
        self._tracker = Tracker()
        self._start_up = StartUp(settings.startup_grace)
        self._announced: dict[str, Finding] = {}
        self._redactor = Redactor()
        self._cycles = 0
        self._ended = time.monotonic()
        self.otlp: Trouble | None = None
        page = measuring.to_page(self._own_series(), self._redactor, settings.max_series)
        self.published = Published(page, prometheus.render(page))

    @property
    def stalled(self) -> bool:
        return time.monotonic() - self._ended > 3 * self._settings.interval + STALL_SECONDS

    def run(self) -> NoReturn:
        """Cycles are timed on the monotonic clock, and missed ones are not made up for."""
        trouble = Trouble("cycle")
        while True:
            began = time.monotonic()
            try:
                self.cycle()
            except Exception as error:
                trouble.raised(error, self._redactor)
            else:
                trouble.worked()
            # Nearly all of a cycle's objects last until now, and few that outlast it end in reference cycles.
            gc.collect(0 if self._cycles % _CYCLES_TO_FULL_COLLECTION else 2)
            time.sleep(max(0.0, began + self._settings.interval - time.monotonic()))

    def cycle(self) -> Tracked:
        began = time.monotonic()
        # The first cycle has no earlier readings to go on with, so it is worth the longest wait.
        patience = min(LONGEST_PATIENCE, self._settings.interval / 2) if self._cycles else LONGEST_PATIENCE
        self._observer.reread_changed()
        snapshot = self._observer.observe(patience)
        starting = self._start_up.excuse(snapshot)
        for source in self._probing:
            source.see(snapshot)
        self._redactor = Redactor(snapshot)
        tracked = self._tracker.update(snapshot, diagnose(snapshot, self._options.rules))
        self._announce(tracked)
        series = [*self._cycle_series(snapshot, tracked), Series(catalog.STARTING, starting)]
        self._cycles += 1
        now = time.time()
        series += [Series(catalog.LAST_CYCLE, now), Series(catalog.CYCLE_DURATION, time.monotonic() - began)]
        page = measuring.to_page([*series, *self._own_series()], self._redactor, self._settings.max_series)
        self.published = Published(page, prometheus.render(page), _report(tracked, now))
        self._ended = time.monotonic()
        return tracked

    def close(self) -> None:
        self._observer.close()

    def _announce(self, tracked: Tracked) -> None:
        for transition in tracked.transitions:
            if transition.turn is Turn.CLEARED:
                del self._announced[transition.finding.id]
            else:
                self._announced[transition.finding.id] = transition.finding
            log_transition(transition)
            for mailbox in self._mailboxes:
                mailbox.post(transition)

    def _cycle_series(self, snapshot: Snapshot, tracked: Tracked) -> Iterator[Series]:
        scene, workload = Scene(snapshot, self._options.rules), self._settings.workload
        yield from measuring.finding_series(tracked, self._announced, workload)
        yield from measuring.source_series(snapshot)
        yield from measuring.vitals_series(tracked.report, workload)
        for component in snapshot.components:
            yield from measuring.component_series(component, scene, workload)
        for source in self._probing:
            for result in source.results:
                yield from measuring.probe_series(result)

    def _own_series(self) -> Iterator[Series]:
        yield Series(catalog.BUILD, 1, (__version__,))
        yield Series(catalog.CYCLES, self._cycles)
        yield Series(catalog.CYCLE_INTERVAL, self._settings.interval)
        if self.otlp:
            yield Series(catalog.OTLP_FAILURES, self.otlp.failures)


def _report(tracked: Tracked, now: float) -> bytes:
    data = as_data(tracked.report)
    data["time"] = now
    for finding in data["findings"]:
        finding |= {"opened": tracked.opened[finding["id"]], "stale": finding["id"] in tracked.stale}
    return json.dumps(data).encode()
