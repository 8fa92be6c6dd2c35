"""Reading all sources at once, each under its own deadline, as often as asked."""

import threading
import time
from collections.abc import Sequence
from types import TracebackType

from kvdoctor.errors import KvdoctorError
from kvdoctor.history import History
from kvdoctor.model import Basis, Component, Gap, Outcome, Platform, Role, Snapshot, SourceState
from kvdoctor.options import Options
from kvdoctor.source import Source

_CLOCK_JUMP_SECONDS = 2.0
_UNBOUNDED_READING_SECONDS = 30.0


class _Reading:
    """One call of a source. The thread is a daemon, so that a hung target cannot keep the program from ending."""

    def __init__(self, source: Source, earlier: Snapshot | None = None) -> None:
        self.source = source
        self.began = time.monotonic()
        self.done = threading.Event()
        self.snapshot = Snapshot()
        self._earlier = earlier
        threading.Thread(target=self._collect, name=f"collect {source.name}", daemon=True).start()

    def _collect(self) -> None:
        name = self.source.name
        try:
            snapshot, up = self.source.collect(), True
        except KvdoctorError as error:
            snapshot, up = Snapshot(gaps=[Gap(name, str(error))]), False
        except Exception as error:
            snapshot, up = Snapshot(gaps=[Gap(name, f"reading it raised {type(error).__name__}: {error}")]), False
        # What comes after the deadline is no better than nothing: it may be hours old, or cut short.
        self.snapshot = self._overdue() if self._seconds_left() == 0 else self._with_state(snapshot, up)
        self._earlier = None
        self.done.set()

    def result(self, patience: float | None = None) -> Snapshot:
        """A reading that takes longer than `patience` seconds goes on, and the one before it stands in."""
        earlier, left = self._earlier, self._seconds_left()
        if patience is not None and left is None and self.source.live:
            # It has no deadline of its own, but neither the wait nor the stand-in may last for ever.
            trusted = self.began + _UNBOUNDED_READING_SECONDS - time.monotonic()
            if not earlier or trusted <= 0:
                return self.snapshot if self.done.wait(max(0, trusted)) else self._awaited()
        if patience is not None and (earlier or left is not None):
            was_slow = earlier and earlier.sources[-1].seconds > patience
            wait = 0 if was_slow else max(0, self.began + patience - time.monotonic())
            if left is None or wait < left:
                return self.snapshot if self.done.wait(wait) else earlier or self._awaited()
        return self.snapshot if self.done.wait(left) else self._overdue()

    def _seconds_left(self) -> float | None:
        deadline = self.source.deadline
        return None if deadline is None else max(0, self.began + deadline - time.monotonic())

    def _overdue(self) -> Snapshot:
        return self._with_state(self.source.overdue(), up=False)

    def _awaited(self) -> Snapshot:
        return self._with_state(Snapshot(gaps=[Gap(self.source.name, "it has not answered yet")]), up=False)

    def _with_state(self, snapshot: Snapshot, up: bool) -> Snapshot:
        components = snapshot.components
        up = up and (any(map(_was_read, components)) if components else self.source.live or bool(snapshot.findings))
        names, findings = [each.name for each in components], [each.id for each in snapshot.findings]
        snapshot.sources.append(SourceState(self.source.name, up, time.monotonic() - self.began, names, findings))
        return snapshot


def _was_read(component: Component) -> bool:
    """An answer that is of no known kind of server is garbage."""
    contact = component.contact
    return not contact or (contact.outcome is Outcome.ANSWERED and component.role is not Role.UNKNOWN)


def _adopt_release(files: Snapshot, live: Snapshot) -> None:
    """Helm values beside a namespace describe its pods, so that each fault is reported once and in their terms."""
    from kvdoctor.readers.assembly import adopt_rendered

    values = [each for each in files.components if each.basis is Basis.DECLARATION and each.platform is Platform.HELM]
    pods = [each for each in live.components if each.controller and (not each.owner or each.owner in values)]
    adopted = [each for each in values if adopt_rendered(each, pods)]
    files.components = [each for each in files.components if each not in adopted]


class Observer:
    """`check` observes twice; the agent and the TUI keep observing. Use it as a context manager."""

    def __init__(self, sources: Sequence[Source], options: Options) -> None:
        self.sources = list(sources)
        self._options = options
        self._history = History(options.horizon)
        self._readings: dict[Source, _Reading] = {}
        self._followed: dict[str, Source] = {}
        self._clock_offset = time.time() - time.monotonic()

    @property
    def live(self) -> bool:
        return any(source.live for source in self.sources)

    def observe(self, patience: float | None = None) -> Snapshot:
        """With `patience`, no source is waited for longer than that, so a hung one does not delay the others."""
        self._notice_clock_jump()
        # Backends known from the last time are read at once, beside the sources that named them.
        self._begin([*self.sources, *self._followed.values()])
        snapshot, live, leads = Snapshot(), Snapshot(), Snapshot()
        for source in self.sources:
            result = self._readings[source].result(patience)
            (live if source.live else snapshot).absorb(result)
            if source.follows:
                leads.absorb(result)
        if self._options.follow and (leads.components or self._followed):
            live.absorb(self._follow(leads, patience))
        # A process takes in its addresses before a pod takes in the process.
        for source in reversed(self.sources):
            source.claim(live)
        if snapshot.components and self._options.names_cluster and not self._options.all_namespaces:
            _adopt_release(snapshot, live)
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

    def reread_changed(self) -> None:
        """Begin to read again the sources that are not live, where they have changed."""
        for source, reading in self._readings.items():
            if not source.live and reading.done.is_set() and source.changed():
                self._readings[source] = _Reading(source, reading.snapshot)

    def close(self) -> None:
        for source in (*self.sources, *self._followed.values()):
            source.close()

    def __enter__(self) -> "Observer":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def _notice_clock_jump(self) -> None:
        offset = time.time() - time.monotonic()
        if abs(offset - self._clock_offset) > _CLOCK_JUMP_SECONDS:
            self._history.shift(offset - self._clock_offset)
        self._clock_offset = offset

    def _begin(self, sources: Sequence[Source]) -> None:
        for source in sources:
            reading = self._readings.get(source)
            # A source that is still stuck is not called again, so threads and sockets cannot pile up.
            if not reading or (source.live and reading.done.is_set()):
                self._readings[source] = _Reading(source, reading.snapshot if reading else None)

    def _follow(self, leads: Snapshot, patience: float | None) -> Snapshot:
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
            snapshot.absorb(self._readings[source].result(patience))
        return snapshot
