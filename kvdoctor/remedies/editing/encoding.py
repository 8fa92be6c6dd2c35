"""Editing a file as plain text, and saving it the way it was saved before."""

import codecs
import re
from difflib import SequenceMatcher

from kvdoctor.errors import InputError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
_LINE_END = re.compile(r"(\r\n|\r|\n)")
_ARCHIVES = (b"\x1f\x8b", b"PK\x03\x04")


class SavedText:
    """`text` has no byte-order mark and plain line ends. Raises InputError for what is not plain text."""

    def __init__(self, data: bytes) -> None:
        if data.startswith(_ARCHIVES):
            raise InputError("it is compressed")
        self._mark, self._encoding = next(
            ((mark, encoding) for mark, encoding in _MARKS if data.startswith(mark)), (b"", _unmarked_encoding(data))
        )
        try:
            parts = _LINE_END.split(data.removeprefix(self._mark).decode(self._encoding))
        except UnicodeError:
            raise InputError(f"it is not valid {self._encoding}") from None
        self._lines, self._ends = parts[::2], parts[1::2]
        self.text = "\n".join(self._lines)

    def saved(self, text: str) -> bytes:
        """Each line that was there keeps its own ending, and a new one ends as its neighbour does."""
        lines = text.split("\n")
        ends = self._ends_for(lines) if len(set(self._ends)) > 1 else (self._ends[:1] or ["\n"]) * len(lines)
        joined = "".join(line + end for line, end in zip(lines[:-1], ends, strict=False)) + lines[-1]
        try:
            return self._mark + joined.encode(self._encoding)
        except UnicodeError:
            raise InputError(f"the new text cannot be written in {self._encoding}") from None

    def _ends_for(self, lines: list[str]) -> list[str]:
        ends = []
        for _, first, last, start, stop in SequenceMatcher(None, self._lines, lines, autojunk=False).get_opcodes():
            for offset in range(stop - start):
                ends.append(self._ends[max(0, min(first + offset, last - 1, len(self._ends) - 1))])
        return ends


def _unmarked_encoding(data: bytes) -> str:
    if data[1:2] == b"\0":
        return "utf-16-le"
    if data[:1] == b"\0":
        return "utf-16-be"
    try:
        data.decode()
    except UnicodeDecodeError:
        return "latin-1"  # It gives back every byte, whichever single-byte encoding was meant.
    return "utf-8"
