"""What the lines above a matched line add to it."""

import re
from functools import cached_property

from kvdoctor.readers.logs.lines import clean

LOOK_BACK_BYTES = 24 * 1024
_START = b"Traceback (most recent call last)"
_FRAME = re.compile(r'File "(?:[^"]*(?:site|dist)-packages/)?(?P<file>[^"]+)", line \d+, in (?P<function>\S+)')
_RECORD_START = re.compile(r"\b(?:ERROR|CRITICAL) +[\d:. -]+ \[[\w./]+:\d+\]")
_MOST_LINES_BELOW_A_FRAME = 12
"""Other workers' lines may come between a traceback's last frame and its exception."""


class Above:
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

    @cached_property
    def frames(self) -> str:
        """The traceback that ends just above the line, or nothing. A paste may lack its first lines."""
        text = self._text(LOOK_BACK_BYTES)
        last_frame = text.rfind(b'File "')
        if last_frame < 0 or text.count(b"\n", last_frame) > _MOST_LINES_BELOW_A_FRAME:
            return ""
        return text[max(0, text.rfind(_START)) :].decode(errors="replace")

    @property
    def place(self) -> str:
        """The file and function that raised."""
        frame = _FRAME.match(self.frames, max(0, self.frames.rfind('File "')))
        return f"{frame['file']} in {frame['function']}" if frame else ""

    def is_continued_by(self, line: str) -> bool:
        """Whether the line is more of the message above. vLLM repeats level, time and place on each line of one."""
        record = _RECORD_START.search(line)
        if not record:
            return False
        previous = self._text(1024)[:-1].rpartition(b"\n")[2]
        return record[0] in clean(previous)[1]
