"""Reading and diagnosing in a thread of its own, so that no target can block the screen."""

import threading
import time
from collections.abc import Callable, Sequence

from kvdoctor.app.observer import Observer
from kvdoctor.app.options import Options
from kvdoctor.diagnosis import diagnose
from kvdoctor.model import Finding, Report, Snapshot
from kvdoctor.model.source import Source
from kvdoctor_tui.errors import describe
from kvdoctor_tui.input_priority import InputPriority
from kvdoctor_tui.view import View, Viewer

_SLOW_SOURCE_SECONDS = 2.0
"""How long one source may hold back what the others have to show."""
_MOST_YIELDED_SECONDS = 2.0
_RECALLED_SECONDS = 12 * 3600


class Feed:
    def __init__(self, sources: Sequence[Source], options: Options, interval: float) -> None:
        self.options = options
        self.interval = interval
        self.observer = Observer(sources, options)
        self.input_priority = InputPriority(min(interval / 2, _MOST_YIELDED_SECONDS))
        self.viewer = Viewer(options, self.observer.live, self.input_priority.wait_for_keys)
        self.on_recalled: Callable[[], object] = lambda: None
        """Called from another thread, once earlier events have been added to the Timeline."""
        self._proofs: dict[tuple[str, str], list[Finding]] = {}
        self._wanted = threading.Event()
        self._stopped = False

    @property
    def patience(self) -> float:
        """Seconds without a reading after which the last one is stale."""
        return 2 * self.interval + self.options.timeout + 1

    def start(self, on_view: Callable[[View], object], on_error: Callable[[str], object]) -> None:
        """Both are called in the feed's thread."""
        threading.Thread(target=self._run, args=(on_view, on_error), name="feed", daemon=True).start()

    def stop(self) -> None:
        self._stopped = True
        self._wanted.set()

    def read_now(self) -> None:
        self._wanted.set()

    def keep_proof(self, probe: str, subject: str, findings: list[Finding]) -> None:
        """What a round trip found stays in the diagnosis until the same round trip is run again."""
        if findings != self._proofs.get((probe, subject), []):
            self._proofs = self._proofs | {(probe, subject): findings}
            self.read_now()

    def read(self) -> tuple[Snapshot, Report]:
        self.input_priority.begin_reading()
        pause = self.input_priority.wait_for_keys
        self.observer.reread_changed()
        snapshot = self.observer.observe(_SLOW_SOURCE_SECONDS if self.observer.live else None, pause)
        snapshot.findings += [finding for findings in self._proofs.values() for finding in findings]
        return snapshot, diagnose(snapshot, self.options.rules, pause)

    def _run(self, on_view: Callable[[View], object], on_error: Callable[[str], object]) -> None:
        recalled = False
        with self.observer:
            while not self._stopped:
                began = time.monotonic()
                try:
                    on_view(view := self.viewer.view(*self.read()))
                    if not recalled:
                        recalled, arguments = True, (view, on_error)
                        threading.Thread(target=self._recall, args=arguments, name="timeline", daemon=True).start()
                except Exception as error:
                    # The last view stays up and goes stale, and the next reading may well succeed.
                    on_error(describe(error))
                self._wait(max(self.interval - (time.monotonic() - began), self.interval / 2))

    def _recall(self, first: View, on_error: Callable[[str], object]) -> None:
        """Fill the Timeline with what came before the first reading: all of it, for saved logs."""
        options = self.options
        if not (options.prometheus or options.paths or options.follow_logs or options.names_cluster):
            return
        from kvdoctor.app.timeline import timeline_of

        since = first.time - _RECALLED_SECONDS if first.live else 0
        try:
            earlier = timeline_of(first.scene.snapshot, first.report, self.observer, options, since, first.time)
        except Exception as error:
            on_error(describe(error))
            return
        if earlier.events:
            self.viewer.timeline.recall(earlier.events)
            self.on_recalled()

    def _wait(self, seconds: float) -> None:
        """Until there can be something new: files are not diagnosed again before they change."""
        while not self._wanted.wait(seconds):
            if any(source.live or source.changed() for source in self.observer.sources):
                break
        self._wanted.clear()
