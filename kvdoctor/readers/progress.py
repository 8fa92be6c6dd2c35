"""Telling someone at a terminal that a long read is moving."""

import sys
import threading
import time
from collections.abc import Iterable, Iterator

from kvdoctor.units import format_bytes

INTERVAL_SECONDS = 0.5
_CLEAR_LINE = "\r\x1b[K"
_NAME_WIDTH = 50


def with_progress(blocks: Iterable[bytes], name: str) -> Iterator[bytes]:
    """Only the main thread writes: the others read for the TUI or the agent, which own the screen."""
    if not (sys.stderr and sys.stderr.isatty()) or threading.current_thread() is not threading.main_thread():
        yield from blocks
        return
    label = "".join(character if character.isprintable() else "?" for character in name[-_NAME_WIDTH:])
    size, shown, due = 0, False, time.monotonic() + INTERVAL_SECONDS
    try:
        for block in blocks:
            size += len(block)
            if time.monotonic() >= due:
                print(f"{_CLEAR_LINE}Reading {label}: {format_bytes(size)}", end="", file=sys.stderr, flush=True)
                shown, due = True, time.monotonic() + INTERVAL_SECONDS
            yield block
    finally:
        if shown:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)
