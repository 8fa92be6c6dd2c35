"""Reading and diagnosing in a thread of its own, so that no target can block the screen."""

import threading
import time
from collections.abc import Callable, Sequence

from kvdoctor.diagnosis import diagnose
from kvdoctor.model import Finding, Report, Snapshot
from kvdoctor.observer import Observer
from kvdoctor.options import Options
from kvdoctor.source import Source
from kvdoctor_tui.errors import describe
from kvdoctor_tui.right_of_way import RightOfWay
from kvdoctor_tui.view import View, Viewer

_SLOW_SOURCE_SECONDS = 2.0
"""How long one source may hold back what the others have to show."""
_MOST_YIELDED_SECONDS = 2.0


class Feed:
    def __init__(self, sources: Sequence[Source], options: Options, interval: float) -> None:
        self.options = options
        self.interval = interval
        self.observer = Observer(sources, options)
        self.right_of_way = RightOfWay(min(interval / 2, _MOST_YIELDED_SECONDS))
        self.viewer = Viewer(options, self.observer.live, self.right_of_way.give_way)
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
        self.observer.reread_changed()
        snapshot = self.observer.observe(_SLOW_SOURCE_SECONDS if self.observer.live else None)
        snapshot.findings += [finding for findings in self._proofs.values() for finding in findings]
        self.right_of_way.begin_reading()
        return snapshot, diagnose(snapshot, self.options, self.right_of_way.give_way)

    def _run(self, on_view: Callable[[View], object], on_error: Callable[[str], object]) -> None:
        with self.observer:
            while not self._stopped:
                began = time.monotonic()
                try:
                    on_view(self.viewer.view(*self.read()))
                except Exception as error:
                    # The last view stays up and goes stale, and the next reading may well succeed.
                    on_error(describe(error))
                self._wait(max(self.interval - (time.monotonic() - began), self.interval / 2))

    def _wait(self, seconds: float) -> None:
        """Until there can be something new: files are not diagnosed again before they change."""
        while not self._wanted.wait(seconds):
            if any(source.live or source.changed() for source in self.observer.sources):
                break
        self._wanted.clear()
