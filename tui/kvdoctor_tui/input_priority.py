"""Letting a key go before the diagnosis of a large fleet, with which it shares one interpreter."""

import time

_ANSWER_SECONDS = 0.15


class InputPriority:
    def __init__(self, most_seconds: float) -> None:
        """A reading waits `most_seconds` in all, so that a key held down cannot make the screen stale."""
        self._most_seconds = self._seconds_left = most_seconds
        self._claimed_until = 0.0

    def claim(self) -> None:
        """By the screen, for each key or click."""
        self._claimed_until = time.monotonic() + _ANSWER_SECONDS

    def begin_reading(self) -> None:
        self._seconds_left = self._most_seconds

    def wait_for_keys(self) -> None:
        """By the feed, between two components."""
        while (seconds := min(self._claimed_until - time.monotonic(), self._seconds_left)) > 0:
            self._seconds_left -= seconds
            time.sleep(seconds)
