"""Telling someone at a terminal that a long read is moving."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from kvdoctor.model.units import format_bytes

T = TypeVar("T")

INTERVAL_SECONDS = 0.5
_CLEAR_LINE = "\r\x1b[K"
_NAME_WIDTH = 50


def may_show_progress() -> bool:
    """A full-screen application replaces `sys.stderr`, and must not be drawn over."""
    return bool(sys.stderr is sys.__stderr__ and sys.stderr and sys.stderr.isatty())


def with_progress(blocks: Iterable[bytes], name: str) -> Iterator[bytes]:
    label = "".join(character if character.isprintable() else "?" for character in name[-_NAME_WIDTH:])
    return _shown(blocks, len, lambda size: f"Reading {label}: {format_bytes(size)}")


def counted(files: Sequence[T]) -> Iterator[T]:
    return _shown(files, lambda _: 1, lambda done: f"Reading file {done:,} of {len(files):,}")


def _shown(items: Iterable[T], amount: Callable[[T], int], words: Callable[[int], str]) -> Iterator[T]:
    if not may_show_progress():
        yield from items
        return
    done, shown, due = 0, False, time.monotonic() + INTERVAL_SECONDS
    try:
        for item in items:
            done += amount(item)
            if time.monotonic() >= due:
                print(f"{_CLEAR_LINE}{words(done)}", end="", file=sys.stderr, flush=True)
                shown, due = True, time.monotonic() + INTERVAL_SECONDS
            yield item
    finally:
        if shown:
            print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)
