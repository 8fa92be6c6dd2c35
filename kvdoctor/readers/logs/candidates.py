"""Choosing, at the speed of a search, the lines of a log that are worth matching."""

from collections import defaultdict
from collections.abc import Iterator

from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

from kvdoctor.readers.logs.matching import Matcher
from kvdoctor.units import KIB

_READ_IN_FULL_BYTES = 768 * KIB
_LARGE_BYTES = 256 * KIB
_FLOOD = 100
_FLOOD_SAMPLE = 3
"""In a long log, a fragment that floods a block is examined only on its first and last few lines there."""
_SIMD_FRAGMENTS = 64
"""Small sets are searched with SIMD, so several passes cost less than one with all the fragments."""
_MOST_FREQUENT = 12
"""Each costs a pass of its own once it has stopped flooding."""


class Candidates:
    """For the blocks of one log, in order."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._scanned = 0
        self._frequent: set[bytes] = set()
        """Fragments that have flooded a block. They are looked for one by one, which can stop early."""
        self._groups: list[tuple[list[bytes], BytesAhoCorasick]] = []

    def line_starts(self, lines: bytes) -> list[int]:
        self._scanned += len(lines)
        starts: set[int] = set()
        for fragment, positions in list(self._occurrences(lines)):
            if self._scanned > _READ_IN_FULL_BYTES and len(positions) > _FLOOD:
                is_new = fragment not in self._frequent and len(self._frequent) < _MOST_FREQUENT
                # The start of a flood is where its cause is.
                positions = positions[: _FLOOD if is_new else _FLOOD_SAMPLE] + _last_few(lines, fragment)
                if is_new:
                    self._frequent.add(fragment)
                    self._groups = []
            starts.update(lines.rfind(b"\n", 0, position) + 1 for position in positions)
        return sorted(starts)

    def _occurrences(self, lines: bytes) -> Iterator[tuple[bytes, list[int]]]:
        """A fragment that lies inside a longer one may be left out, and so may the rest of a flood."""
        if len(lines) <= _LARGE_BYTES:
            yield from _search(lines, self._matcher.fragments, self._matcher.automaton, overlapping=True)
            return
        self._groups = self._groups or _grouped(sorted(set(self._matcher.fragments) - self._frequent))
        for fragments, automaton in self._groups:
            yield from _search(lines, fragments, automaton, overlapping=False)
        for fragment in self._frequent:
            yield fragment, _up_to_a_flood(lines, fragment)


def _grouped(fragments: list[bytes]) -> list[tuple[list[bytes], BytesAhoCorasick]]:
    groups = (fragments[start : start + _SIMD_FRAGMENTS] for start in range(0, len(fragments), _SIMD_FRAGMENTS))
    # The automaton only confirms what SIMD finds, so one that is quick to build will do.
    return [
        (group, BytesAhoCorasick(group, MatchKind.LeftmostLongest, implementation=Implementation.ContiguousNFA))
        for group in groups
    ]


def _search(
    lines: bytes, fragments: list[bytes], automaton: BytesAhoCorasick, overlapping: bool
) -> Iterator[tuple[bytes, list[int]]]:
    positions: dict[int, list[int]] = defaultdict(list)
    for index, position, _ in automaton.find_matches_as_indexes(lines, overlapping=overlapping):
        positions[index].append(position)
    return ((fragments[index], found) for index, found in positions.items())


def _up_to_a_flood(lines: bytes, fragment: bytes) -> list[int]:
    positions: list[int] = []
    position = -1
    while len(positions) <= _FLOOD and (position := lines.find(fragment, position + 1)) >= 0:
        positions.append(position)
    return positions


def _last_few(lines: bytes, fragment: bytes) -> list[int]:
    positions = [len(lines)]
    for _ in range(_FLOOD_SAMPLE):
        positions.append(lines.rfind(fragment, 0, positions[-1]))
    return positions[1:]
