"""`--follow-log`: a log file, read as it grows, through rotation and truncation."""

import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from kvdoctor import limits
from kvdoctor.collectors.log_ageing import Ageing
from kvdoctor.collectors.network import LIVE_SCOPE
from kvdoctor.effective.addresses import THIS_MACHINE
from kvdoctor.errors import KvdoctorError
from kvdoctor.model import Gap, LogEvent, Snapshot
from kvdoctor.options import Options
from kvdoctor.readers.logs.scanning import LogScanner
from kvdoctor.source import Source

_BLOCK_BYTES = limits.MIB // 4
_TAIL_BYTES = 256
"""What was read last. A file that no longer has it there was truncated, even if it has grown back."""


class FollowedLog(Source):
    def __init__(self, path: str, options: Options) -> None:
        self.name = path
        self.deadline = options.timeout
        self._path = Path(path)
        self._file: BinaryIO | None = None
        self._tail = b""
        self._scanner = LogScanner(path, LIVE_SCOPE, site_files=options.signatures)
        self._ageing = Ageing(options.signatures)
        self._lines = 0
        self._earlier_lines = 0
        """Those of the files before the present one. The scanner counts on, since it orders events by line."""

    def collect(self) -> Snapshot:
        try:
            for block in self._new_blocks():
                self._scanner.feed(block)
                self._lines += block.count(b"\n")
        except OSError as error:
            raise KvdoctorError(f"cannot be read: {error.strerror}") from None
        components = self._scanner.components()
        self._ageing.keep_current(components, self._lines, time.monotonic())
        for component in components:
            component.network = THIS_MACHINE
            component.events = [self._placed(event) for event in component.events]
        gaps = [] if components else [Gap(f"log {self.name}", "it has no line yet that kvdoctor knows")]
        return Snapshot(components=components, gaps=gaps)

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _new_blocks(self) -> Iterator[bytes]:
        if self._file:
            yield from self._rest(self._file)
            if not self._was_replaced(self._file):
                return
            self._file.close()
            self._file = None
            yield from self._start_again()
        if not stat.S_ISREG(self._path.stat().st_mode):
            raise KvdoctorError("only a regular file can be followed")
        self._file = self._path.open("rb", buffering=0)
        yield from self._rest(self._file)

    def _rest(self, file: BinaryIO) -> Iterator[bytes]:
        if os.pread(file.fileno(), len(self._tail), file.tell() - len(self._tail)) != self._tail:
            file.seek(0)
            yield from self._start_again()
        # No further than its present end, so that a flood cannot keep the reading from finishing.
        end = os.fstat(file.fileno()).st_size
        while file.tell() < end and (block := file.read(_BLOCK_BYTES)):
            self._tail = (self._tail + block[-_TAIL_BYTES:])[-_TAIL_BYTES:]
            yield block

    def _was_replaced(self, file: BinaryIO) -> bool:
        opened = os.fstat(file.fileno())
        try:
            current = self._path.stat()
        except FileNotFoundError:
            return not opened.st_nlink
        # After a rename, the writer keeps to the old file until it is told to reopen.
        return not os.path.samestat(opened, current) and (current.st_size > 0 or not opened.st_nlink)

    def _start_again(self) -> Iterator[bytes]:
        if self._tail and not self._tail.endswith(b"\n"):
            yield b"\n"
        self._tail, self._earlier_lines = b"", self._lines

    def _placed(self, event: LogEvent) -> LogEvent:
        """With its lines in the present file, or none where they have been rotated away."""
        recovery = event.cleared_by and replace(event.cleared_by, line=self._line(event.cleared_by.line))
        origin = replace(event.origin, line=self._line(event.origin.line))
        return replace(event, origin=origin, last_line=event.last_line - self._earlier_lines, cleared_by=recovery)

    def _line(self, counted: int | None) -> int | None:
        return counted - self._earlier_lines if counted and counted > self._earlier_lines else None
