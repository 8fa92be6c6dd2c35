"""Finding the known lines in a log of any size."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from ahocorasick_rs import BytesAhoCorasick, Implementation

from kvdoctor import limits
from kvdoctor.model import UNEXPLAINED, Basis, Component, Origin, Role
from kvdoctor.readers.intake import Document, Intake
from kvdoctor.readers.logs.events import ProcessLog
from kvdoctor.readers.logs.lines import clean, error_message, shape
from kvdoctor.upstream.signatures import Signature, built_in_signatures

_LOG_LINE = re.compile(
    r"\d\d:\d\d:\d\d.{0,80}\b(?:INFO|WARN|WARNING|ERROR|DEBUG)\b|\b(?:INFO|WARNING|ERROR|DEBUG)\b(?::\s| .{0,12}\d\d:\d\d:\d\d)"
    r"|^\[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d|^\d+:[MSC] \d\d \w{3} \d{4} |^[IWEF]\d{4,8} \d\d:\d\d:\d\d"
)
_ERROR_FRAGMENTS = ("ERROR", "CRITICAL", "FATAL", "Error: ", "Exception: ")
_READ_IN_FULL_BYTES = 2 * limits.MIB
_FLOOD_SAMPLE = 8
"""Past the start of a log, only so many of a fragment's first and last lines in each block are examined."""
_MOST_STREAMS = 200


def looks_like_log(text: str) -> bool:
    lines = [line[:200] for line in text.split("\n")[:200] if line.strip()]
    logged = sum(bool(_LOG_LINE.search(line)) for line in lines)
    return logged > 0 and 3 * logged >= len(lines) and not text.startswith("#!")


def read(document: Document, intake: Intake) -> bool:
    """Log lines among other text. Errors alone do not make a log of it: source code is full of the word."""
    components = scan([document.text.encode(errors="replace")], document.source, document.scope, document.first_line)
    if not looks_like_log(document.text) and "Traceback (most recent call last)" not in document.text:
        components = [each for each in components if any(event.signature != UNEXPLAINED for event in each.events)]
    intake.add(*components)
    return bool(components)


def scan(blocks: Iterable[bytes], source: str, scope: str, first_line: int = 1) -> list[Component]:
    scanner = LogScanner(source, scope, first_line)
    for block in blocks:
        scanner.feed(block)
    scanner.feed(b"\n")
    return scanner.components()


class _Matcher:
    def __init__(self, signatures: list[Signature]) -> None:
        self.by_fragment: dict[str, list[int]] = {fragment: [] for fragment in _ERROR_FRAGMENTS}
        for index, signature in enumerate(signatures):
            for fragment in signature.find:
                self.by_fragment.setdefault(fragment, []).append(index)
        self.signatures = signatures
        self.candidates = list(self.by_fragment.values())
        self.automaton = BytesAhoCorasick(
            [text.encode() for text in self.by_fragment], implementation=Implementation.DFA
        )

    def match(self, line: str, fragments: list[int]) -> list[tuple[Signature, dict[str, str]]]:
        found = []
        for index in sorted({index for fragment in fragments for index in self.candidates[fragment]}):
            signature = self.signatures[index]
            if match := _compiled(signature.pattern).search(line):
                found.append((signature, match.groupdict("")))
        return [entry for entry in found if not entry[0].fallback] or found


@cache
def _matcher() -> _Matcher:
    return _Matcher(built_in_signatures().lines)


_compiled = cache(re.compile)


class LogScanner:
    """Takes a log in blocks of any size, and keeps only a summary of it."""

    def __init__(self, source: str, scope: str, first_line: int = 1) -> None:
        self._source = source
        self._scope = scope
        self._line = first_line
        self._scanned = 0
        self._unfinished = b""
        self._logs: dict[tuple[str, Role], ProcessLog] = {}
        self._latest: dict[str, Role] = {}
        """For each stream, who logged last. A line that any process could have written is put down to the same."""

    def feed(self, block: bytes) -> None:
        first_end, end = block.find(b"\n") + 1, block.rfind(b"\n") + 1
        if not end:
            self._unfinished = (self._unfinished + block[: limits.LOG_LINE_BYTES])[: limits.LOG_LINE_BYTES]
            return
        self._scan(self._unfinished + block[:first_end], 0, len(self._unfinished) + first_end)
        self._scan(block, first_end, end)
        self._unfinished = block[end : end + limits.LOG_LINE_BYTES]

    def components(self) -> list[Component]:
        return [log.component for log in self._logs.values()]

    def _scan(self, data: bytes, start: int, end: int) -> None:
        self._scanned += end - start
        positions: dict[int, list[int]] = defaultdict(list)
        for fragment, position, _ in _matcher().automaton.find_matches_as_indexes(
            memoryview(data)[start:end], overlapping=True
        ):
            positions[fragment].append(position)
        line_starts: dict[int, None] = {}
        for found in positions.values():
            flooded = self._scanned > _READ_IN_FULL_BYTES and len(found) > 2 * _FLOOD_SAMPLE
            for position in found[:_FLOOD_SAMPLE] + found[-_FLOOD_SAMPLE:] if flooded else found:
                line_starts[max(start, data.rfind(b"\n", start, start + position) + 1)] = None
        counted = start
        for line_start in sorted(line_starts):
            self._line += data.count(b"\n", counted, line_start)
            counted = line_start
            self._examine(data[line_start : min(data.find(b"\n", line_start), line_start + limits.LOG_LINE_BYTES)])
        self._line += data.count(b"\n", counted, end)

    def _examine(self, raw: bytes) -> None:
        stream, line = clean(raw)
        origin = Origin(self._source, self._line)
        matcher = _matcher()
        fragments = [fragment for fragment, _, _ in matcher.automaton.find_matches_as_indexes(raw, overlapping=True)]
        matches = matcher.match(line, fragments)
        for signature, fields in matches:
            log = self._log(stream, signature.role)
            log.identify(signature)
            log.record(signature, fields, origin, line)
        if not matches and (error := error_message(line)):
            message, is_exception = error
            fields = {"message": message, "exception": "yes" if is_exception else ""}
            self._log(stream, None).record_unexplained(shape(message), fields, origin, line)

    def _log(self, stream: str, role: Role | None) -> ProcessLog:
        if stream not in self._latest and len(self._latest) >= _MOST_STREAMS:
            stream = ""
        role = role or self._latest.get(stream, Role.UNKNOWN)
        self._latest[stream] = role
        if (stream, role) not in self._logs:
            name = f"{self._source}:{stream}" if stream else self._source
            component = Component(
                name=name,
                role=role,
                basis=Basis.SIGNALS,
                origin=Origin(self._source),
                scope=self._scope,
                hostnames=[stream] if stream else [],
            )
            self._logs[stream, role] = self._logs.pop((stream, Role.UNKNOWN), ProcessLog(component))
        return self._logs[stream, role]
