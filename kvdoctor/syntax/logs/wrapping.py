"""Joining the lines that a terminal or a mail program broke."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from kvdoctor.syntax.logs.envelopes import has_envelope
from kvdoctor.syntax.logs.lines import begins_record

_WIDTHS = range(60, 321)
_LEAST_SHARE = 0.1
_FULL_SHARE = 0.85
_SAME_START = 12
_LONGEST_WORD = 20
_TRACEBACK_LINE = re.compile(r' +File "|Traceback \(|During handling|The above exception')
_EXCEPTION = re.compile(r"[\w.]+(?:Error|Exception): ")


class Wrapping(NamedTuple):
    width: int
    between_words: bool

    def undo(self, lines: Iterable[tuple[int, str]]) -> list[tuple[int, str]]:
        """Each whole line, with the number of its first part."""
        whole: list[tuple[int, list[str]]] = []
        above = ""
        for number, line in lines:
            if whole and self.continues(whole[-1][1][0], above, line):
                whole[-1][1].append(self._lost_after(above) + line)
            else:
                whole.append((number, [line]))
            above = line
        return [(number, "".join(parts)) for number, parts in whole]

    def continues(self, first: str, above: str, below: str) -> bool:
        """`first` is the first part of the line that `above` belongs to."""
        # Copying drops the space at the end of a line.
        needed = len(below.partition(" ")[0]) + 1 if self.between_words else 1
        if not below or len(above) + needed < self.width or not above.strip():
            return False
        if above[:_SAME_START] == below[:_SAME_START]:
            return False
        if (has_envelope(first) and has_envelope(below)) or (first.startswith("  ") and _EXCEPTION.match(below)):
            return False
        return not (begins_record(below) or _TRACEBACK_LINE.match(below))

    def _lost_after(self, above: str) -> str:
        is_in_a_word = len(above) == self.width and not (self.between_words and " " in above[-_LONGEST_WORD:])
        return "" if is_in_a_word or above.endswith(" ") else " "


def wrapping_of(lines: Sequence[str]) -> Wrapping | None:
    width = max(map(len, lines), default=0)
    if width not in _WIDTHS:
        return None
    broken = [above for above, below in pairwise(lines) if Wrapping(width, True).continues(above, above, below)]
    full = sum(len(line) == width for line in broken)
    # In any text, one line is the longest.
    if (full < 2 and len(broken) < 3) or len(broken) < _LEAST_SHARE * len(lines):
        return None
    return Wrapping(width, sum(len(line) >= width - 1 for line in broken) < _FULL_SHARE * len(broken))
