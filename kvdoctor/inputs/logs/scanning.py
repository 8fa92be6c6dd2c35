"""Finding the known lines in a log of any size."""

import re
from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from kvdoctor.inputs.intake import Document, Intake
from kvdoctor.inputs.logs.candidates import Candidate, Candidates
from kvdoctor.inputs.logs.events import ProcessLog
from kvdoctor.inputs.logs.matching import Fields, Matcher, matcher_for
from kvdoctor.inputs.logs.records import Record
from kvdoctor.model import UNEXPLAINED, Basis, Component, Origin, Role, limits
from kvdoctor.model.units import KIB
from kvdoctor.syntax.logs.envelopes import Stream
from kvdoctor.syntax.logs.exports import Batch, Splitter, WholeLines, batches_in
from kvdoctor.syntax.logs.lines import (
    answer_in,
    begins_record,
    class_name_in,
    clean,
    complaint_in,
    exception_in,
    is_source_code,
)
from kvdoctor.syntax.logs.times import first_full_date

_LOG_LINE = re.compile(
    r"\d\d:\d\d:\d\d.{0,80}\b(?:INFO|WARN|WARNING|ERROR|DEBUG)\b"
    r"|\b(?:INFO|WARNING|ERROR|DEBUG)\b(?::\s| .{0,12}\d\d:\d\d:\d\d)"
    r"|^\[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d|^\d+:[MSC] \d\d \w{3} \d{4} |^[IWEF]\d{4,8} \d\d:\d\d:\d\d"
    r"|\.py:\d+: \w*Warning: "
)
_TRACEBACK = re.compile(r'Traceback \(most recent call last\)|  File "[^"\n]+", line \d+, in ')
_READ_IN_FULL_BYTES = 768 * KIB
_CACHE_CODE = re.compile(r"kv_(?:offload|transfer|connector|events)|lmcache/|mem_cache|disaggregation|nixl|mooncake")
_IMPORT_ERRORS = ("ImportError", "ModuleNotFoundError")
_SAYS_NOTHING_ALONE = re.compile(r"AssertionError|OSError: \[Errno \d+\] [^:]+")
_MOST_HELD_BYTES = 4 * limits.MIB
_GLANCE_CHARACTERS = 16 * KIB


def looks_like_log(text: str) -> bool:
    """Judged by its start, in any of the forms in which logs are exported."""
    if text.startswith("#!"):
        return False
    if not text.lstrip().startswith(("{", "[\n", "[\r", "[{", "[[")) and _mostly_logged(text):
        return True
    batches = batches_in([text[:_GLANCE_CHARACTERS].encode(errors="replace")])
    unwrapped = b"".join(batch.data for batch in batches).decode(errors="replace")
    # Any table or JSON may have a time and a message.
    return _mostly_logged(unwrapped) and any(
        begins_record(line) or _TRACEBACK.search(line) for _, line in map(clean, unwrapped.encode().split(b"\n"))
    )


def _mostly_logged(text: str) -> bool:
    lines = [line[:200] for line in text.split("\n", 200)[:200] if line.strip()]
    logged = sum(bool(_LOG_LINE.search(line)) for line in lines)
    return logged > 0 and 3 * logged >= len(lines)


def read(document: Document, intake: Intake) -> bool:
    """Log lines among other text. Errors alone do not make a log of it."""
    surely_logged = looks_like_log(document.text) or bool(_TRACEBACK.search(document.text))
    blocks = [document.text.encode(errors="replace")]
    components = scan(blocks, document.source, document.scope, document.first_line, intake.assumptions.signatures)
    if not surely_logged:
        components = [each for each in components if any(event.signature != UNEXPLAINED for event in each.events)]
    intake.add(*components)
    return bool(components)


def scan(
    blocks: Iterable[bytes], source: str, scope: str, first_line: int = 1, site_files: tuple[str, ...] = ()
) -> list[Component]:
    """A saved log, in blocks of any size."""
    scanner = LogScanner(source, scope, first_line, site_files)
    for batch in batches_in(blocks, first_line):
        scanner.take(batch)
    return scanner.components()


class LogScanner:
    """Takes a log as it is written, and keeps only a summary of it."""

    def __init__(self, source: str, scope: str, first_line: int = 1, site_files: tuple[str, ...] = ()) -> None:
        """`site_files` is `Assumptions.signatures`."""
        self._matcher = matcher_for(site_files)
        self._blank = Component(name=source, role=Role.UNKNOWN, basis=Basis.SIGNALS, origin=Origin(source), scope=scope)
        self._first_line = first_line
        self._whole_lines = WholeLines()
        self._splitter = Splitter(first_line)
        self._streams: dict[Stream, _StreamReader] = {}
        self._holding: dict[_StreamReader, None] = {}
        self._new_bytes = 0

    @property
    def next_line(self) -> int:
        return self._splitter.next_line

    def feed(self, block: bytes) -> None:
        for batch in self._splitter.batches(self._whole_lines.of(block)):
            self.take(batch)

    def take(self, batch: Batch) -> None:
        if batch.stream not in self._streams:
            self._streams[batch.stream] = _StreamReader(self._matcher, self._blank, self._first_line)
        reader = self._streams[batch.stream]
        self._new_bytes += len(batch.data)
        reader.feed(batch, self._new_bytes > _READ_IN_FULL_BYTES)
        self._holding.pop(reader, None)
        self._holding[reader] = None
        while len(self._holding) > 1 and sum(each.held_bytes for each in self._holding) > _MOST_HELD_BYTES:
            self._flush(next(iter(self._holding)))

    def components(self) -> list[Component]:
        for reader in list(self._holding):
            self._flush(reader)
        self._new_bytes = 0
        found = {stream: components for stream, reader in self._streams.items() if (components := reader.components())}
        sharing = Counter(stream.name for stream in found)
        for stream, components in found.items():
            names = list(filter(None, stream if sharing[stream.name] > 1 else stream[:1]))
            for component in components if names else ():
                component.name = component.workload = f"{component.name}:{'/'.join(names)}"
                component.hostnames = names
        return [component for components in found.values() for component in components]

    def _flush(self, reader: "_StreamReader") -> None:
        reader.flush(self._new_bytes > _READ_IN_FULL_BYTES)
        del self._holding[reader]


class _StreamReader:
    """One stream can hold several processes, as when a script starts a cache server and an engine."""

    def __init__(self, matcher: Matcher, blank: Component, first_position: int) -> None:
        self._matcher = matcher
        self._blank = blank
        self._candidates = Candidates(matcher, first_position)
        self._logs: dict[Role, ProcessLog] = {}
        self._latest = Role.UNKNOWN
        """Who logged last. A line that any process could have written is put down to the same."""
        self._near: float | None = None

    @property
    def held_bytes(self) -> int:
        return self._candidates.held_bytes

    def feed(self, batch: Batch, may_sample: bool) -> None:
        self._near = first_full_date(batch.data[: _GLANCE_CHARACTERS * 2]) or self._near
        for candidate in self._candidates.feed(batch, may_sample):
            self._examine(candidate)

    def flush(self, may_sample: bool) -> None:
        for candidate in self._candidates.flush(may_sample):
            self._examine(candidate)

    def components(self) -> list[Component]:
        return [component for log in self._logs.values() if (component := log.component)]

    def _examine(self, candidate: Candidate) -> None:
        record = Record(candidate, self._blank.name, self._near)
        if is_source_code(record.text) or record.is_in_prompt:
            return
        matches = self._matcher.match(record.text, record.above, self._earlier)
        for signature, fields in matches:
            self._log(signature.role).record(signature, fields, record)
        if answer := answer_in(record.text):
            self._log(None).record_answer(answer, record)
        elif not matches:
            self._examine_unknown(record)

    def _examine_unknown(self, record: Record) -> None:
        line, above = record.text, record.above
        if exception := exception_in(line) or ((name := class_name_in(line)) and above.ends_in_frames and name):
            self._record_exception(exception, record)
        elif (complaint := complaint_in(line)) and complaint.is_warning:
            # Engines catch what their cache raises, and log its traceback as a warning.
            caught = exception_in(complaint.message)
            if caught and not caught.startswith(_IMPORT_ERRORS) and _CACHE_CODE.search(above.place):
                self._record_exception(caught, record)
            else:
                self._log(None).record_warning(complaint.message, record)
        elif complaint and (self._log(None).has_met(complaint.message) or not above.is_continued_by(line)):
            self._log(None).record_unexplained(complaint.message, record, None)

    def _record_exception(self, exception: str, record: Record) -> None:
        traceback = record.above.traceback(exception)
        if _SAYS_NOTHING_ALONE.fullmatch(exception) and (statement := record.above.statement):
            exception = f"{exception}: {statement}"
        self._log(None).record_unexplained(exception, record, traceback)

    def _earlier(self, signature: str) -> Fields | None:
        log = self._logs.get(self._latest)
        return log.fields_of(signature) if log else None

    def _log(self, role: Role | None) -> ProcessLog:
        self._latest = role = role or self._latest
        if role not in self._logs:
            blank = replace(self._blank, role=role, versions={}, reported_flags={}, reported_config={})
            self._logs[role] = self._logs.pop(Role.UNKNOWN, ProcessLog(blank))
        return self._logs[role]
