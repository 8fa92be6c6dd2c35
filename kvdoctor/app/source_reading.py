"""One call of a source, in the background and under its deadline."""

import threading
import time
from collections.abc import Callable
from queue import SimpleQueue

from kvdoctor.errors import KvdoctorError
from kvdoctor.model import Component, Gap, Role, Snapshot, SourceState
from kvdoctor.model.source import Source

_UNBOUNDED_READING_SECONDS = 30.0

_Jobs = SimpleQueue[Callable[[], None] | None]


class Threads:
    """Not a ThreadPoolExecutor, whose threads are joined at exit: a hung target would keep the program alive."""

    def __init__(self) -> None:
        self._idle: list[_Jobs] = []
        self._closed = False
        self._lock = threading.Lock()

    def run(self, work: Callable[[], None]) -> None:
        with self._lock:
            jobs = self._idle.pop() if self._idle else None
        if not jobs:
            jobs = SimpleQueue()
            threading.Thread(target=self._serve, args=(jobs,), daemon=True).start()
        jobs.put(work)

    def close(self) -> None:
        """Each thread ends once it has nothing to do."""
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().put(None)

    def _serve(self, jobs: _Jobs) -> None:
        while work := jobs.get():
            work()
            del work  # It holds a snapshot.
            with self._lock:
                if self._closed:
                    return
                threading.current_thread().name = "idle"
                self._idle.append(jobs)


class SourceReading:
    def __init__(self, source: Source, threads: Threads, earlier: Snapshot | None = None) -> None:
        self.source = source
        self.began = time.monotonic()
        self.done = threading.Event()
        self.snapshot = Snapshot()
        self._earlier = earlier
        threads.run(self._collect)

    def _collect(self) -> None:
        name = self.source.name
        threading.current_thread().name = f"collect {name}"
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
    return not component.contact or (component.answered and component.role is not Role.UNKNOWN)
