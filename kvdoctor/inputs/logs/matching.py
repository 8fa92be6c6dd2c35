"""Deciding which signatures a line matches."""

import re
from bisect import bisect
from collections.abc import Callable, Iterable
from functools import cache
from itertools import accumulate

from ahocorasick_rs import BytesAhoCorasick, Implementation

from kvdoctor.products.signatures import Signature, known_signatures
from kvdoctor.syntax.logs.lines import ANSWER_FRAGMENTS, ERROR_FRAGMENTS, is_handled
from kvdoctor.syntax.logs.shapes import shape_of
from kvdoctor.syntax.logs.tracebacks import PrecedingLines

_PATTERN_CHARACTERS = 4000
"""Patterns see only the start of a long line, which bounds the time that they can take."""

Fields = dict[str, str]
Match = tuple[Signature, Fields]

_compiled = cache(re.compile)


def _automaton(fragments: Iterable[bytes]) -> BytesAhoCorasick:
    """Of the kind that is quick to build, since it sees few lines."""
    return BytesAhoCorasick(list(fragments), implementation=Implementation.ContiguousNFA)


class Matcher:
    def __init__(self, signatures: list[Signature]) -> None:
        by_fragment: dict[str, list[int]] = {}
        for index, signature in enumerate(signatures):
            for fragment in signature.find:
                by_fragment.setdefault(fragment, []).append(index)
        self._signatures = signatures
        self._candidates = list(by_fragment.values())
        self._automaton = _automaton(text.encode() for text in by_fragment)
        shapes = {shape_of(text.encode()) or b"\n" for text in (*by_fragment, *ERROR_FRAGMENTS, *ANSWER_FRAGMENTS)}
        self._shapes = _automaton(shapes)

    def with_fragments(self, shapes: list[bytes]) -> set[bytes]:
        """Those of the lines' shapes that may hold a fragment."""
        ends = list(accumulate(map(len, shapes)))
        found = self._shapes.find_matches_as_indexes(b"".join(shapes))
        return {shapes[bisect(ends, start)] for _, start, _ in found}

    def match(self, line: str, above: PrecedingLines, earlier: Callable[[str], Fields | None]) -> list[Match]:
        """`earlier` gives the fields of a signature that the same process has logged."""
        fragments = self._automaton.find_matches_as_indexes(line.encode(), overlapping=True)
        candidates = sorted({index for fragment, _, _ in fragments for index in self._candidates[fragment]})
        found = []
        for index in candidates:
            signature = self._signatures[index]
            if signature.unhandled and is_handled(line):
                continue
            if signature.before and earlier(signature.before) is not None:
                continue
            inherited = earlier(signature.after) if signature.after else {}
            end = len(line) if signature.literal else _PATTERN_CHARACTERS
            if inherited is None or not (in_line := _compiled(signature.pattern).search(line, 0, end)):
                continue
            fields = inherited | in_line.groupdict("")
            if not signature.traceback:
                found.append((signature, fields))
            elif in_frames := _compiled(signature.traceback).search(above.frames):
                found.append((signature, fields | in_frames.groupdict("")))
        return _most_specific(found) if len(found) > 1 else found


def _most_specific(found: list[Match]) -> list[Match]:
    overridden = {name for signature, _ in found for name in signature.overrides}
    found = [match for match in found if match[0].id not in overridden]
    preferred: Iterable[list[Match]] = (
        [match for match in found if match[0].harmless],
        [match for match in found if not match[0].fallback],
    )
    return next(filter(None, preferred), found)


@cache
def matcher_for(site_files: tuple[str, ...]) -> Matcher:
    return Matcher(known_signatures(site_files).lines)
