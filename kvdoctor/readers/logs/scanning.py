"""Finding the known lines in a log of any size."""

import re
from collections.abc import Iterable

from kvdoctor import limits
from kvdoctor.model import UNEXPLAINED, Basis, Component, Origin, Role
from kvdoctor.readers.intake import Document, Intake
from kvdoctor.readers.logs.candidates import Candidates
from kvdoctor.readers.logs.events import ProcessLog
from kvdoctor.readers.logs.lines import clean, error_message, is_source_code, shape
from kvdoctor.readers.logs.matching import Fields, matcher_for
from kvdoctor.readers.logs.tracebacks import LOOK_BACK_BYTES, Above
from kvdoctor.units import KIB

_LOG_LINE = re.compile(
    r"\d\d:\d\d:\d\d.{0,80}\b(?:INFO|WARN|WARNING|ERROR|DEBUG)\b"
    r"|\b(?:INFO|WARNING|ERROR|DEBUG)\b(?::\s| .{0,12}\d\d:\d\d:\d\d)"
    r"|^\[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d|^\d+:[MSC] \d\d \w{3} \d{4} |^[IWEF]\d{4,8} \d\d:\d\d:\d\d"
)
_IMPORT = re.compile(r"^(?:import [\w.]+|from [\w.]+ import .*)$", re.MULTILINE)
_MOST_STREAMS = 200
_PIECE_BYTES = 32 * KIB


def looks_like_log(text: str) -> bool:
    lines = [line[:200] for line in text.split("\n")[:200] if line.strip()]
    logged = sum(bool(_LOG_LINE.search(line)) for line in lines)
    return logged > 0 and 3 * logged >= len(lines) and not text.startswith("#!")


def read(document: Document, intake: Intake) -> bool:
    """Log lines among other text. Errors alone do not make a log of it: source code is full of the word."""
    if document.filename.endswith((".ipynb", ".py")) and not looks_like_log(document.text):
        return False
    surely_logged = looks_like_log(document.text) or "Traceback (most recent call last)" in document.text
    if not surely_logged and _is_program(document.text):
        return False
    blocks = [document.text.encode(errors="replace")]
    components = scan(blocks, document.source, document.scope, document.first_line, intake.options.signatures)
    if not surely_logged:
        components = [each for each in components if any(event.signature != UNEXPLAINED for event in each.events)]
    intake.add(*components)
    return bool(components)


def _is_program(text: str) -> bool:
    """Python that merely holds the messages, unlike a pasted script with its output below it."""
    return bool(_IMPORT.search(text)) and not any(_LOG_LINE.search(line[:200]) for line in text.split("\n"))


def scan(
    blocks: Iterable[bytes], source: str, scope: str, first_line: int = 1, site_files: tuple[str, ...] = ()
) -> list[Component]:
    scanner = LogScanner(source, scope, first_line, site_files)
    for block in blocks:
        scanner.feed(block)
    scanner.feed(b"\n")
    return scanner.components()


def _count_lines(data: bytes, start: int, end: int) -> int:
    """`replace` searches with memchr, several times as fast as `count`. Small copies cost no page faults."""
    pieces = (data[at : min(at + _PIECE_BYTES, end)] for at in range(start, end, _PIECE_BYTES))
    return sum(len(piece) - len(piece.replace(b"\n", b"")) for piece in pieces)


class LogScanner:
    """Takes a log in blocks of any size, and keeps only a summary of it."""

    def __init__(self, source: str, scope: str, first_line: int = 1, site_files: tuple[str, ...] = ()) -> None:
        """`site_files` is `Options.signatures`."""
        self._matcher = matcher_for(site_files)
        self._candidates = Candidates(self._matcher)
        self._source = source
        self._scope = scope
        self._line = first_line
        self._unfinished = b""
        self._finished = b""
        """The last lines scanned, for a traceback that spans two blocks."""
        self._logs: dict[tuple[str, Role], ProcessLog] = {}
        self._latest: dict[str, Role] = {}
        """For each stream, who logged last. A line that any process could have written is put down to the same."""

    def feed(self, block: bytes) -> None:
        first_end, end = block.find(b"\n") + 1, block.rfind(b"\n") + 1
        if not end:
            self._unfinished = (self._unfinished + block[: limits.LOG_LINE_BYTES])[: limits.LOG_LINE_BYTES]
            return
        self._scan(self._unfinished + block[:first_end])
        self._scan(block[first_end:end])
        self._unfinished = block[end : end + limits.LOG_LINE_BYTES]

    def components(self) -> list[Component]:
        return [log.component for log in self._logs.values()]

    def _scan(self, lines: bytes) -> None:
        counted = 0
        for start in self._candidates.line_starts(lines):
            self._line += _count_lines(lines, counted, start)
            counted = start
            end = min(lines.find(b"\n", start), start + limits.LOG_LINE_BYTES)
            self._examine(lines[start:end], Above(self._finished, lines, start))
        self._line += _count_lines(lines, counted, len(lines))
        self._finished = (self._finished + lines[-LOOK_BACK_BYTES:])[-LOOK_BACK_BYTES:]

    def _examine(self, raw: bytes, above: Above) -> None:
        stream, line = clean(raw)
        if is_source_code(line):
            return
        origin = Origin(self._source, self._line)
        matches = self._matcher.match(raw, line, above, lambda signature: self._earlier(stream, signature))
        for signature, fields in matches:
            log = self._log(stream, signature.role)
            log.identify(signature)
            log.record(signature, fields, origin, line)
        if matches or not (error := error_message(line)):
            return
        message, is_exception = error
        if is_exception:
            fields = {"message": message, "exception": "yes", "place": above.place}
            self._log(stream, None).record_unexplained(shape(message), fields, origin, line)
        elif not above.is_continued_by(line):
            fields = {"message": message, "exception": "", "place": ""}
            self._log(stream, None).record_unexplained(shape(message), fields, origin, line)

    def _earlier(self, stream: str, signature: str) -> Fields | None:
        log = self._logs.get((stream, self._latest.get(stream, Role.UNKNOWN)))
        return log.fields_of(signature) if log else None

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
