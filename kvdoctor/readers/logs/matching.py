"""Deciding which signatures a line matches."""

import re
from collections.abc import Callable, Iterable
from functools import cache

from ahocorasick_rs import BytesAhoCorasick

from kvdoctor.readers.logs.lines import is_handled
from kvdoctor.readers.logs.tracebacks import Above
from kvdoctor.upstream.signatures import Signature, known_signatures

ERROR_FRAGMENTS = ("ERROR", "CRITICAL", "FATAL", "Error: ", "Exception: ", "AssertionError")
_PATTERN_CHARACTERS = 4000
"""Patterns see only the start of a long line, which bounds the time that they can take."""

Fields = dict[str, str]
Match = tuple[Signature, Fields]

_compiled = cache(re.compile)


class Matcher:
    def __init__(self, signatures: list[Signature]) -> None:
        by_fragment: dict[str, list[int]] = {fragment: [] for fragment in ERROR_FRAGMENTS}
        for index, signature in enumerate(signatures):
            for fragment in signature.find:
                by_fragment.setdefault(fragment, []).append(index)
        self._signatures = signatures
        self._candidates = list(by_fragment.values())
        self.fragments = [text.encode() for text in by_fragment]
        self.automaton = BytesAhoCorasick(self.fragments)

    def match(self, raw: bytes, line: str, above: Above, earlier: Callable[[str], Fields | None]) -> list[Match]:
        """`earlier` gives the fields of a signature that the same process has logged."""
        fragments = self.automaton.find_matches_as_indexes(raw, overlapping=True)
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
