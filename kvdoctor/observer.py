"""Reading all sources at once, each under its own deadline, as often as asked."""

import threading
import time
from collections.abc import Sequence
from types import TracebackType

from kvdoctor.errors import KvdoctorError
from kvdoctor.history import History
from kvdoctor.model import Gap, Outcome, Snapshot, SourceState
from kvdoctor.options import Options
from kvdoctor.source import Source


class _Reading:
    """One call of a source. The thread is a daemon, so that a hung target cannot keep the program from ending."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.began = time.monotonic()
        self.done = threading.Event()
        self.snapshot = Snapshot()
        threading.Thread(target=self._collect, name=f"collect {source.name}", daemon=True).start()

    def _collect(self) -> None:
        name = self.source.name
        try:
            snapshot, up = self.source.collect(), True
        except KvdoctorError as error:
            snapshot, up = Snapshot(gaps=[Gap(name, str(error))]), False
        except Exception as error:
            snapshot, up = Snapshot(gaps=[Gap(name, f"reading it raised {type(error).__name__}: {error}")]), False
        self.snapshot = self._with_state(snapshot, up)
        self.done.set()

    def result(self) -> Snapshot:
        deadline = self.source.deadline
        if self.done.wait(None if deadline is None else max(0, self.began + deadline - time.monotonic())):
            return self.snapshot
        return self._with_state(self.source.overdue(), up=False)

    def _with_state(self, snapshot: Snapshot, up: bool) -> Snapshot:
        components = snapshot.components
        answered = [not each.contact or each.contact.outcome is Outcome.ANSWERED for each in components]
        up = up and (any(answered) or not answered)
        names, findings = [each.name for each in components], [each.id for each in snapshot.findings]
        snapshot.sources.append(SourceState(self.source.name, up, time.monotonic() - self.began, names, findings))
        return snapshot


class Observer:
    """`check` observes twice; the agent and the TUI keep observing. Use it as a context manager."""

    def __init__(self, sources: Sequence[Source], options: Options) -> None:
        self.sources = list(sources)
        self._options = options
        self._history = History(options.horizon)
        self._readings: dict[Source, _Reading] = {}
        self._followed: dict[str, Source] = {}

    @property
    def live(self) -> bool:
        return any(source.live for source in self.sources)

    def observe(self) -> Snapshot:
        # Backends known from the last time are read at once, beside the sources that named them.
        self._begin([*self.sources, *self._followed.values()])
        snapshot, live, leads = Snapshot(), Snapshot(), Snapshot()
        for source in self.sources:
            result = self._readings[source].result()
            (live if source.live else snapshot).absorb(result)
            if source.follows:
                leads.absorb(result)
        if self._options.follow and (leads.components or self._followed):
            live.absorb(self._follow(leads))
        self._history.extend(live.components)
        snapshot.absorb(live)
        snapshot.time = time.time() if self.live else snapshot.time
        return snapshot

    def observe_over(self, window: float) -> Snapshot:
        """Two readings `window` seconds apart, where a second one can add rates; otherwise one."""
        snapshot = self.observe()
        if window > 0 and self.live and any(each.pages or each.usage for each in snapshot.components):
            time.sleep(window)
            return self.observe()
        return snapshot

    def close(self) -> None:
        for source in (*self.sources, *self._followed.values()):
            source.close()

    def __enter__(self) -> "Observer":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def _begin(self, sources: Sequence[Source]) -> None:
        for source in sources:
            reading = self._readings.get(source)
            # A source that is still stuck is not called again, so threads and sockets cannot pile up.
            if not reading or (source.live and reading.done.is_set()):
                self._readings[source] = _Reading(source)

    def _follow(self, leads: Snapshot) -> Snapshot:
        from kvdoctor.collectors.following import backends

        wanted, gaps = backends(leads, self._options)
        for name in self._followed.keys() - wanted.keys():
            gone = self._followed.pop(name)
            del self._readings[gone]
            gone.close()
        new = {name: make() for name, make in wanted.items() if name not in self._followed}
        self._followed |= new
        self._begin(list(new.values()))
        snapshot = Snapshot(gaps=gaps)
        for source in self._followed.values():
            snapshot.absorb(self._readings[source].result())
        return snapshot
