"""What the lines above a matched line add to it."""

import re
from collections.abc import Iterator
from functools import cached_property

from kvdoctor.model import Traceback
from kvdoctor.syntax.logs.lines import clean

LOOK_BACK_BYTES = 24 * 1024
_START = b"Traceback (most recent call last)"
_FRAME = re.compile(r'File "(?:[^"]*(?:site|dist)-packages/)?(?P<file>[^"]+)", line \d+, in (?P<function>\S+)')
_STANDARD_LIBRARY = re.compile(r".*/lib/python[\d.]+/")
_RECORD_HEADER = re.compile(r"\b(?:ERROR|CRITICAL|WARNING) +[\d:. -]+ \[[\w./]+:\d+\]")
_INDENTED = re.compile(r"(?:^|[\])]:? ) {2}")
_STATEMENT = re.compile(r"(?:^|[\])]:? ) {4}(\w.*)")
_ERRNO = re.compile(r"\[Errno (-?\d+)\]|\berrno[ =:]+(\d+)|\(os error (\d+)\)|\bError (\d+) (?:connecting|while)")
_MOST_LINES_BELOW_A_FRAME = 12
"""Other workers' lines may come between a traceback's last frame and its exception."""
_MOST_MODULES = 40
_PACKAGES = ("vllm", "sglang", "lmcache")
_LONGEST_STATEMENT = 120


class PrecedingLines:
    """The text before a line. Nothing is copied or decoded until it is asked for."""

    def __init__(self, earlier_block: bytes, block: bytes, line_start: int) -> None:
        self._earlier_block = earlier_block
        self._block = block
        self._line_start = line_start

    def _text(self, size: int) -> bytes:
        missing = size - self._line_start
        if missing > 0:
            return self._earlier_block[-missing:] + self._block[: self._line_start]
        return self._block[-missing : self._line_start]

    def lines(self, size: int = 2048) -> Iterator[tuple[str, str]]:
        """As `clean` gives them, the nearest first."""
        text = self._text(size)
        end = len(text) - 1
        while end >= 0:
            start = text.rfind(b"\n", 0, end) + 1
            yield clean(text[start:end])
            end = start - 1

    @cached_property
    def frames(self) -> str:
        """The traceback that ends just above the line, or nothing. A paste may lack its first lines."""
        text = self._text(LOOK_BACK_BYTES)
        last_frame = text.rfind(b'File "')
        if last_frame < 0 or text.count(b"\n", last_frame) > _MOST_LINES_BELOW_A_FRAME:
            return ""
        return text[max(0, text.rfind(_START)) :].decode(errors="replace")

    @property
    def ends_in_frames(self) -> bool:
        return bool(self.frames and _INDENTED.search(next(self.lines(), ("", ""))[1]))

    @property
    def place(self) -> str:
        """The file and function that raised."""
        frame = _FRAME.match(self.frames, max(0, self.frames.rfind('File "')))
        return f"{frame['file']} in {frame['function']}" if frame else ""

    @property
    def statement(self) -> str:
        """The line of source that raised, where the traceback quotes it."""
        below = self.frames[max(0, self.frames.rfind('File "')) :].splitlines()[1:2]
        quoted = _STATEMENT.search(below[0]) if below else None
        return quoted[1].strip()[:_LONGEST_STATEMENT] if quoted else ""

    def traceback(self, message: str) -> Traceback:
        """Of the exception whose line this is."""
        modules = dict.fromkeys(_module(frame["file"]) for frame in _FRAME.finditer(self.frames))
        errno = _ERRNO.search(message)
        number = int(errno[errno.lastindex or 0][:9]) if errno else None
        return Traceback(message.partition(":")[0], number, tuple(modules)[-_MOST_MODULES:])

    def is_continued_by(self, line: str) -> bool:
        """Whether the line is more of the message above. vLLM repeats level, time and place on each line of one."""
        header = _RECORD_HEADER.search(line)
        return bool(header and header[0] in next(self.lines(), ("", ""))[1])


def _module(path: str) -> str:
    path = _STANDARD_LIBRARY.sub("", path).removesuffix(".py").removesuffix("/__init__")
    parts = path.strip("/").split("/")
    # A checkout repeats the package's name, as in /sgl-workspace/sglang/python/sglang/srt.
    if package := next((part for part in parts if part in _PACKAGES), None):
        parts = parts[len(parts) - 1 - parts[::-1].index(package) :] if path.startswith(("/", ".")) else parts
    return ".".join(parts)
