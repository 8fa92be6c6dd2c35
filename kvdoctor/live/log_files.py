"""`--follow-log`: a log file, read as it grows, through rotation and truncation."""

import gzip
import os
import re
import stat
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import asdict, replace

from kvdoctor.errors import KvdoctorError
from kvdoctor.inputs.logs.scanning import LogScanner
from kvdoctor.live.network import LIVE_SCOPE
from kvdoctor.model import Gap, LogEvent, LogLine, Run, Snapshot, limits
from kvdoctor.model.source import Source
from kvdoctor.products.addresses import THIS_MACHINE

_BLOCK_BYTES = limits.MIB
_MOST_ROTATED = 7
_ROTATED_BYTES = 1024 * limits.MIB
_TAIL_BYTES = 256
"""What was read last. A file that no longer has it there was truncated, even if it has grown back."""


class FollowedLog(Source):
    def __init__(self, path: str, timeout: float, site_files: tuple[str, ...] = ()) -> None:
        self.name = path
        self.deadline = timeout
        self._path = Path(path)
        self._file: BinaryIO | None = None
        self._tail = b""
        self._scanner = LogScanner(path, LIVE_SCOPE, site_files=site_files)
        self._has_read_rotated = False
        self._earlier_lines = 0
        """Those of the files before the present one. The scanner counts on, since it orders events by line."""

    def collect(self) -> Snapshot:
        try:
            for block in self._new_blocks():
                self._scanner.feed(block)
        except OSError as error:
            raise KvdoctorError(f"cannot be read: {error.strerror}") from None
        components = self._scanner.components()
        for component in components:
            component.network = THIS_MACHINE
            component.events = [self._placed(event) for event in component.events]
            component.runs = [self._placed_run(run) for run in component.runs]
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
        if not self._has_read_rotated:
            self._has_read_rotated = True
            yield from self._rotated_blocks()
        yield from self._rest(self._file)

    def _rotated_blocks(self) -> Iterator[bytes]:
        """A fault that was logged once may have been rotated away before the agent started."""
        for path in _rotated_copies(self._path):
            with (
                suppress(OSError, EOFError, zlib.error),
                (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file,
            ):
                for block in islice(iter(partial(file.read, _BLOCK_BYTES), b""), _ROTATED_BYTES // _BLOCK_BYTES):
                    self._tail = block[-_TAIL_BYTES:]
                    yield block
            yield from self._start_again()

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
        self._tail, self._earlier_lines = b"", self._scanner.next_line - 1

    def _placed(self, event: LogEvent) -> LogEvent:
        """With its lines in the present file, or none where they have been rotated away."""
        recovery = event.cleared_by and replace(event.cleared_by, line=self._line(event.cleared_by.line))
        return replace(event, origin=replace(event.origin, line=self._line(event.origin.line)), cleared_by=recovery)

    def _placed_run(self, run: Run) -> Run:
        lines = {name: line for name, line in asdict(run).items() if isinstance(line, LogLine)}
        origins = {name: replace(line.origin, line=self._line(line.origin.line)) for name, line in lines.items()}
        return replace(run, **{name: replace(line, origin=origins[name]) for name, line in lines.items()})

    def _line(self, counted: int | None) -> int | None:
        return counted - self._earlier_lines if counted and counted > self._earlier_lines else None


def _rotated_copies(path: Path) -> list[Path]:
    """The latest ones, oldest first, under the names that logrotate and Python's handlers give them."""
    name = re.compile(re.escape(path.name) + r"[.-]\d[\d_-]*(?:\.gz)?")
    try:
        copies = [each for each in path.parent.iterdir() if name.fullmatch(each.name) and each.is_file()]
        return sorted(copies, key=lambda each: each.stat().st_mtime)[-_MOST_ROTATED:]
    except OSError:
        return []
