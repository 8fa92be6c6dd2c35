"""Reading something that may hang, without waiting for it and without piling up threads."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

Result = TypeVar("Result")
_GRACE_SECONDS = 1.0
"""Lets a reading's own time-out, which gives the better message, come first."""
_GLANCE_SECONDS = 0.2


class Background(Generic[Result]):
    def __init__(self, read: Callable[[], Result], seconds: float) -> None:
        self._read = read
        self._seconds = seconds
        self._thread: threading.Thread | None = None
        self._began = 0.0
        self._timed_out = False
        self._result: Result | None = None
        self._error: Exception | None = None

    def begin(self) -> None:
        """A reading that is still stuck is not repeated."""
        if not self._thread or not self._thread.is_alive():
            self._began = time.monotonic()
            self._thread = threading.Thread(target=self._run, name="read this machine", daemon=True)
            self._thread.start()

    def result(self) -> Result | None:
        """None when it is overdue. Raises what the reading raised.

        What has once timed out is not waited for again, so it does not hold up the rest: its failure stands in.
        """
        assert self._thread, "begin comes first"
        deadline = self._began + self._seconds + _GRACE_SECONDS
        self._thread.join(max(0, (self._began + _GLANCE_SECONDS if self._timed_out else deadline) - time.monotonic()))
        if self._thread.is_alive() and time.monotonic() >= deadline:
            return None
        if self._error:
            raise self._error
        return self._result

    def _run(self) -> None:
        try:
            self._result, self._error = self._read(), None
        except Exception as error:
            self._error = error
        self._timed_out = time.monotonic() - self._began >= self._seconds
