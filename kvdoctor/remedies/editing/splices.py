"""An edit as the one span of a text that it replaces, so that edits of one file can be tried together."""

from bisect import bisect_left
from collections.abc import Iterable

from msgspec import Struct


class Splice(Struct, frozen=True, order=True):
    start: int
    end: int
    text: str

    def touches(self, other: "Splice") -> bool:
        return self.start <= other.end and other.start <= self.end


def splice_between(old: str, new: str) -> Splice:
    most = min(len(old), len(new))
    start = bisect_left(range(1, most + 1), True, key=lambda size: old[:size] != new[:size])
    kept = bisect_left(range(1, most - start + 1), True, key=lambda size: old[-size:] != new[-size:])
    return Splice(start, len(old) - kept, new[start : len(new) - kept])


def with_splices(text: str, splices: Iterable[Splice]) -> str:
    """No two of them may touch."""
    parts, position = [], 0
    for splice in sorted(splices):
        parts += [text[position : splice.start], splice.text]
        position = splice.end
    return "".join([*parts, text[position:]])
