"""Editing a file as plain text, and saving it the way it was saved before."""

import re
from difflib import SequenceMatcher

import webencodings

from kvdoctor.errors import InputError

# A byte that is not UTF-8, such as a Windows accent in a comment, is a private character until it is written back.
_SHOWN = {0xDC00 + byte: 0x10FE00 + byte for byte in range(0x80, 0x100)}
_SAVED = {shown: escaped for escaped, shown in _SHOWN.items()}
_LINE_END = re.compile(r"(\r\n|\r|\n)")
_ARCHIVES = (b"\x1f\x8b", b"PK\x03\x04")


class SavedText:
    """`text` has no byte-order mark and plain line ends. Raises InputError for what is not plain text."""

    def __init__(self, data: bytes) -> None:
        if data.startswith(_ARCHIVES):
            raise InputError("it is compressed")
        try:
            whole, encoding = webencodings.decode(data, "utf-8", "surrogateescape")
            self._encoding: str = encoding.codec_info.name
            self._mark = data.removesuffix(whole.encode(self._encoding, "surrogateescape"))
        except UnicodeError:
            raise InputError("it is not valid UTF-16") from None
        parts = _LINE_END.split(whole.translate(_SHOWN))
        self._lines, self._ends = parts[::2], parts[1::2]
        self.text = "\n".join(self._lines)

    def saved(self, text: str) -> bytes:
        """Each line that was there keeps its own ending, and a new one ends as its neighbour does."""
        lines = text.split("\n")
        ends = self._ends_for(lines) if len(set(self._ends)) > 1 else (self._ends[:1] or ["\n"]) * len(lines)
        joined = "".join(line + end for line, end in zip(lines[:-1], ends, strict=False)) + lines[-1]
        try:
            return self._mark + joined.translate(_SAVED).encode(self._encoding, "surrogateescape")
        except UnicodeError:
            raise InputError(f"the new text cannot be written in {self._encoding}") from None

    def _ends_for(self, lines: list[str]) -> list[str]:
        ends = []
        for _, first, last, start, stop in SequenceMatcher(None, self._lines, lines, autojunk=False).get_opcodes():
            for offset in range(stop - start):
                ends.append(self._ends[max(0, min(first + offset, last - 1, len(self._ends) - 1))])
        return ends
