"""Reading all sources at once, each under its own deadline, as often as asked."""

import time
from collections.abc import Callable, Sequence
from types import TracebackType

from kvdoctor.analysis.reuse import undecided
from kvdoctor.analysis.scene import Scene
from kvdoctor.app.history import History
from kvdoctor.app.options import Options
from kvdoctor.app.source_reading import SourceReading, Threads
from kvdoctor.model import Basis, Platform, Snapshot
from kvdoctor.model.source import Source
from kvdoctor.redaction import Redactor
from kvdoctor.redaction.snapshots import redacted

_CLOCK_JUMP_SECONDS = 2.0
_HEAD_START_SECONDS, _ALL_HEAD_STARTS_SECONDS = 0.004, 0.4
_MOST_EXTRA_READINGS, _MOST_EXTRA_SECONDS = 3, 30


def _adopt_release(files: Snapshot, live: Snapshot) -> None:
    """Helm values beside a namespace describe its pods, so that each fault is reported once and in their terms."""
    from kvdoctor.inputs.joining.assembly import adopt_rendered

    values = [each for each in files.components if each.basis is Basis.DECLARATION and each.platform is Platform.HELM]
    pods = [each for each in live.components if each.controller and (not each.owner or each.owner in values)]
    adopted = [each for each in values if adopt_rendered(each, pods)]
    files.components = [each for each in files.components if each not in adopted]


class Observer:
    """`check` observes twice; the agent and the TUI keep observing. Use it as a context manager."""

    def __init__(self, sources: Sequence[Source], options: Options) -> None:
        self.sources = list(sources)
        self.redactor = Redactor()
        """For text that is read beside a snapshot. It knows the secrets that were taken out of the latest one."""
        self._options = options
        self._history = History(options.horizon, options.thresholds)
        self._readings: dict[Source, SourceReading] = {}
        self._threads = Threads()
        self._followed: dict[str, Source] = {}
        self._clock_offset = time.time() - time.monotonic()

    @property
    def live(self) -> bool:
        return any(source.live for source in self.sources)

    def observe(self, patience: float | None = None, pause: Callable[[], None] = lambda: None) -> Snapshot:
        """With `patience`, no source is waited for longer than that, so a hung one does not delay the others.

        Every source's reading passes through here, and what is returned holds no secret. `pause` is called between
        components, for a caller that has more urgent work.
        """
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
        for source in reversed([*self.sources, *self._followed.values()]):
            source.claim(live)
        if snapshot.components and self._options.names_cluster and not self._options.all_namespaces:
            _adopt_release(snapshot, live)
        earlier = {key: readings for source in self.sources for key, readings in source.earlier_usage().items()}
        self._history.extend(live.components, earlier, pause)
        snapshot.absorb(live)
        snapshot.time = time.time() if self.live else snapshot.time
        self.redactor = Redactor(snapshot)
        return redacted(snapshot, pause)

    def observe_over(self, window: float) -> Snapshot:
        """Two readings `window` seconds apart, where a second one can add rates; otherwise one.

        Up to three more are taken while a fault seems to show and more requests would decide it.
        """
        snapshot = self.observe()
        if window <= 0 or not self.live or not any(each.pages or each.usage for each in snapshot.components):
            return snapshot
        for left in reversed(range(1 + min(_MOST_EXTRA_READINGS, int(_MOST_EXTRA_SECONDS / window)))):
            time.sleep(window)
            snapshot = self.observe()
            if not left or not undecided(Scene(snapshot, self._options.rules), left * window):
                break
        return snapshot

    def reread_changed(self) -> None:
        """Begin to read again the sources that are not live, where they have changed."""
        for source, reading in self._readings.items():
            if not source.live and reading.done.is_set() and source.changed():
                self._readings[source] = SourceReading(source, self._threads, reading.snapshot)

    def close(self) -> None:
        self._threads.close()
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
        """Each has a head start on the next, since threads that run at once spend much CPU on taking turns."""
        latest = None
        for source in sources:
            reading = self._readings.get(source)
            # A source that is still stuck is not called again, so threads and sockets cannot pile up.
            if not reading or (source.live and reading.done.is_set()):
                if latest:
                    latest.done.wait(min(_HEAD_START_SECONDS, _ALL_HEAD_STARTS_SECONDS / len(sources)))
                latest = self._readings[source] = SourceReading(
                    source, self._threads, reading.snapshot if reading else None
                )

    def _follow(self, leads: Snapshot, patience: float | None) -> Snapshot:
        from kvdoctor.live.following import backends

        wanted, gaps = backends(leads, self._options.access)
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
