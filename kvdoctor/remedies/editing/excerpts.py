"""The part of a long YAML file that one edit needs, so that its cost does not grow with the file."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, pairwise

from kvdoctor.remedies.editing.splices import Splice, with_splices

_DOCUMENT_START = re.compile(r"^---(?=\s)", re.MULTILINE)
_WORKLOADS = re.compile(r"^(?:services|items):[ \t]*\n(?:[ \t]*(?:#.*)?\n)*+( *(?:- )?)", re.MULTILINE)
_TOP_LEVEL_KEY = re.compile(r"^[^\s#-]", re.MULTILINE)
_ANCHOR = re.compile(r"&[^\s&>]")


def excerpt(text: str, lines: Sequence[int], with_aliases: bool = False) -> str:
    """The document that holds the first line, without the services or list items that hold none of them.

    What is left out becomes a comment of the same size, so offsets and line numbers stay valid. `with_aliases` keeps
    every entry if a line could belong to an anchor.
    """
    line_starts, documents = _layout(text)
    offsets = [line_starts[min(max(line, 1), len(line_starts)) - 1] for line in lines]
    index = bisect_right(documents, offsets[0], hi=len(documents) - 1) - 1
    start, end = documents[index], documents[index + 1]
    entries = _entries_without_anchors(text, start, end)
    others = [(first, last) for first, last in entries if not any(first <= each < last for each in offsets)]
    held = [any(first <= each < last for first, last in entries) for each in offsets]
    left_out = [(0, start)]
    for first, last in others if (all(held) if with_aliases else any(held)) else ():
        left_out.append((left_out.pop()[0] if left_out[-1][1] == first else first, last))
    return with_splices(text[:end], (_as_comment(text, first, last) for first, last in left_out))


@lru_cache(maxsize=4)
def _layout(text: str) -> tuple[list[int], list[int]]:
    line_starts = [0, *accumulate(len(line) + 1 for line in text.split("\n")[:-1])]
    return line_starts, [0, *(match.start() for match in _DOCUMENT_START.finditer(text, 1)), len(text)]


@lru_cache(maxsize=4)
def _entries_without_anchors(text: str, start: int, end: int) -> list[tuple[int, int]]:
    heading = _WORKLOADS.search(text, start, end)
    if not heading or not heading[1]:
        return []
    following = _TOP_LEVEL_KEY.search(text, heading.end(), end)
    end = following.start() if following else end
    entry = re.compile(rf"^{heading[1]}[^\s#]", re.MULTILINE)
    starts = [match.start() for match in entry.finditer(text, heading.start(1), end)]
    return [span for span in pairwise([*starts, end]) if not _ANCHOR.search(text, *span)]


def _as_comment(text: str, start: int, end: int) -> Splice:
    breaks = text.count("\n", start, end)
    return Splice(start, end, "#" * (end - start - breaks) + "\n" * breaks)
