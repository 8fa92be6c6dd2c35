"""The way back from one text to another, holding only the words that differ."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate

Splice = tuple[int, int, str]
"""The start and end of a span, and the text that replaces it."""

# Lines first, since comparing every word of a file is slow. A pod's spec is one line of JSON, so commas end lines too.
_PIECES = (re.compile(r"[^\n,]*[\n,]|[^\n,]+"), re.compile(r"\w+|\W"))
_MOST_EXACT_PIECES = 1000


def splices_between(source: str, wanted: str) -> list[Splice]:
    return list(_splices(source, wanted, 0, _PIECES))


def spliced(source: str, splices: Sequence[Splice]) -> str:
    for start, end, text in reversed(splices):
        source = source[:start] + text + source[end:]
    return source


def _splices(source: str, wanted: str, offset: int, patterns: Sequence[re.Pattern[str]]) -> Iterator[Splice]:
    if not (patterns and source and wanted):
        yield offset, offset + len(source), wanted
        return
    old, new = patterns[0].findall(source), patterns[0].findall(wanted)
    starts = list(accumulate(map(len, old), initial=offset))
    for first, last, start, stop in _differences(old, new):
        yield from _splices("".join(old[first:last]), "".join(new[start:stop]), starts[first], patterns[1:])


def _differences(old: list[str], new: list[str]) -> Iterator[tuple[int, int, int, int]]:
    """Without the common start and end, since difflib is slow and inexact where pieces repeat."""
    head = common_length(old, new)
    tail = common_length(old[head:][::-1], new[head:][::-1])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    matcher = SequenceMatcher(None, old, new, autojunk=len(new) > _MOST_EXACT_PIECES)
    for kind, first, last, start, stop in matcher.get_opcodes():
        if kind != "equal":
            yield first + head, last + head, start + head, stop + head


def common_length(first: list[str], second: list[str]) -> int:
    pairs = zip(first, second, strict=False)
    return next((index for index, (one, other) in enumerate(pairs) if one != other), min(len(first), len(second)))
