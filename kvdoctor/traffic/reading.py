"""From the bytes of a file to its requests, in the order in which they were made."""

import csv
import heapq
import json
import re
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import chain, count, islice
from typing import Any

import msgspec

from kvdoctor.errors import InputError
from kvdoctor.model import Gap, limits
from kvdoctor.model.units import format_bytes, listing, plural
from kvdoctor.products.sglang import request_log as sglang
from kvdoctor.products.vllm import request_log as vllm
from kvdoctor.traffic import records
from kvdoctor.traffic.recognising import Layout, is_table_header, plain_name
from kvdoctor.traffic.request import Request, UnusableRecordError

SORTED_BYTES = 64 * limits.MIB
"""How much of a file is held back to put it in order of time."""
_SORTED_REQUESTS = 20_000
_OPEN_REQUESTS = 512
"""How many requests later a further line about one may come."""
_REMEMBERED_IDS = 100_000
_LINES_NAMED = 5
_NOT_JSON = "of text that is not JSON"
_UNKNOWN_SHAPE = "of an unknown shape"
_MALFORMED = (AttributeError, KeyError, TypeError, ValueError, RecursionError)
_ROTATION = re.compile(r"(?:\.gz|[.-]\d{4}-?\d\d-?\d\d[\w-]*|\.\d+)+$")
_COLUMNS = {name.lower(): name for name in ("traceId", "startTime", "sessionId", "usageDetails", "modelParameters")}
_SPACE = re.compile(r"[\s,]*")

Sized = tuple[Request, int]
"""A request, and the bytes of its record."""


def holds_requests(start: bytes, layout: Layout, is_whole: bool) -> bool:
    """Other JSON may have a field called `prompt` too, so the start of the file is read to be sure."""
    reader = Reader("")
    if any(True for _ in reader.requests([start], layout)) or reader.met_requests:
        return True
    # One JSON value may be longer than the start.
    return not is_whole and (layout is Layout.DOCUMENT or b"\n" not in start)


class Reader:
    """Of one file. Bad lines are counted, and do not stop the rest."""

    def __init__(self, source: str, block_size: int | None = None) -> None:
        self.source = source
        self._engine = _ROTATION.sub("", source) or source
        """An engine's log holds the requests of that replica alone."""
        self._block_size = block_size
        self._skipped: dict[str, tuple[int, list[str]]] = {}
        self._notes: list[str] = []

    def requests(self, blocks: Iterable[bytes], layout: Layout) -> Iterator[Request]:
        read = {Layout.LINES: self._lines, Layout.DOCUMENT: self._document, Layout.TABLE: self._table}
        found = read.get(layout, self._log)(self._until_damage(blocks))
        return self._with_block_size(self._in_time_order(_once_each(found)))

    def skip(self, line: int | None, reason: str) -> None:
        total, lines = self._skipped.get(reason, (0, []))
        self._skipped[reason] = total + 1, list(dict.fromkeys([*lines, str(line or 1)]))[: _LINES_NAMED + 1]

    @property
    def met_requests(self) -> bool:
        """Whether any record that was skipped did have a prompt."""
        return not self._skipped.keys() <= {_NOT_JSON, _UNKNOWN_SHAPE, records.NO_PROMPT}

    def gaps(self) -> list[Gap]:
        reasons = list(self._notes)
        for reason, (total, lines) in self._skipped.items():
            named = listing(lines if len(lines) <= _LINES_NAMED else [*lines[:_LINES_NAMED], "others"], len(lines))
            reasons.append(f"skipped {plural(total, 'record')} {reason}: line{'s' * (len(lines) > 1)} {named}")
        return [Gap(self.source, reason) for reason in reasons]

    def _until_damage(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        try:
            yield from blocks
        except InputError as error:
            self._notes.append(f"{error}; what comes before that was read")

    def _split(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        """Lines. One that is too long comes as an empty one."""
        pending: list[bytes] = []
        size, number = 0, 1
        for block in chain(blocks, [b"\n"]):
            *ended, rest = block.split(b"\n")
            if ended:
                if size > limits.DOCUMENT_BYTES:
                    self.skip(number, f"longer than {format_bytes(limits.DOCUMENT_BYTES)} (write one request a line)")
                ended[0] = b"".join([*pending, ended[0]]) if size <= limits.DOCUMENT_BYTES else b""
                yield from ended
                pending, size, number = [], 0, number + len(ended)
            size += len(rest)
            if size <= limits.DOCUMENT_BYTES:
                pending.append(rest)

    def _lines(self, blocks: Iterable[bytes]) -> Iterator[Sized]:
        for number, line in enumerate(self._split(blocks), 1):
            try:
                value = msgspec.json.decode(line)
            except (ValueError, RecursionError, msgspec.DecodeError):
                if line.strip() in (b"", b"[", b"]"):
                    continue
                try:
                    # Python writes NaN and lone surrogates, and the lines of a list end in commas.
                    value = json.loads(line.decode(errors="replace").strip().removesuffix(","))
                except (ValueError, RecursionError):
                    self.skip(number, _NOT_JSON)
                    continue
            yield from self._requests_in(value, number, len(line))

    def _document(self, blocks: Iterable[bytes]) -> Iterator[Sized]:
        """Indented JSON: one value, or several in a row."""
        data = bytearray()
        for block in blocks:
            data += block
            if len(data) > limits.DOCUMENT_BYTES:
                size = format_bytes(limits.DOCUMENT_BYTES)
                self._notes.append(f"indented JSON larger than {size}; write one request a line, as `jq -c '.[]'` does")
                return
        text, decoder = data.decode(errors="replace"), json.JSONDecoder()
        # The members of a list are read one by one, so that each has its line and a cut costs only the last.
        position = counted = text.index("[") + 1 if text.lstrip().startswith("[") else 0
        number = 1 + text.count("\n", 0, position)
        while (space := _SPACE.match(text, position)) and text[space.end() : space.end() + 1] not in ("", "]"):
            number, counted = number + text.count("\n", counted, space.end()), space.end()
            try:
                value, position = decoder.raw_decode(text, counted)
            except (ValueError, RecursionError):
                self._notes.append(f"the JSON that starts on line {number} is malformed; what comes before was read")
                return
            yield from self._requests_in(value, number, 0)

    def _table(self, blocks: Iterable[bytes]) -> Iterator[Sized]:
        csv.field_size_limit(limits.DOCUMENT_BYTES)
        lines = self._split(blocks)
        above, header = next(pair for pair in enumerate(lines, 1) if is_table_header(pair[1]))
        delimiter = max(",;\t", key=header.decode(errors="replace").count)
        names = [name.strip(' "\r').lower() for name in header.decode(errors="replace").split(delimiter)]
        rows = csv.DictReader(
            (f"{line.decode(errors='replace')}\n" for line in lines),
            [_COLUMNS.get(plain_name(name), name.replace(" ", "_")) for name in names],
            delimiter=delimiter,
            skipinitialspace=True,
        )
        try:
            for row in rows:
                if record := {name: value for name, value in row.items() if name and value}:
                    yield from self._requests_in(record, above + rows.line_num, sum(map(len, record.values())))
        except csv.Error:
            self._notes.append(f"the table is malformed at line {above + rows.line_num}; what comes before was read")

    def _log(self, blocks: Iterable[bytes]) -> Iterator[Sized]:
        log = vllm.RequestLog()
        for number, line in enumerate(self._split(blocks), 1):
            try:
                if vllm.REQUEST_LINE.search(line):
                    log.add(line.decode(errors="replace"), number)
                elif event := sglang.event_in(line):
                    yield from self._requests_in(event, number, len(line))
            except (*_MALFORMED, SyntaxError):
                self.skip(number, "cut short or malformed (is --max-log-len set?)")
            yield from self._logged(log.finished(_OPEN_REQUESTS))
        yield from self._logged(log.finished(0))

    def _logged(self, entries: Iterable[vllm.Entry]) -> Iterator[Sized]:
        for entry in entries:
            try:
                if not (entry.body or entry.token_ids or entry.text):
                    raise UnusableRecordError("with no prompt (vLLM logs it only with VLLM_LOGGING_LEVEL=DEBUG)")
                requests = records.from_body(entry.body or {"prompt": entry.token_ids or entry.text}, vllm.FORMAT)
            except (UnusableRecordError, *_MALFORMED) as error:
                self.skip(entry.line, str(error) if isinstance(error, UnusableRecordError) else _UNKNOWN_SHAPE)
                continue
            if entry.token_ids or entry.text:
                requests = requests[:1]
                requests[0].token_ids, requests[0].text = entry.token_ids, entry.text
            for request in requests:
                request.source, request.line, request.time = self.source, entry.line, entry.time
                request.adapter, request.model, request.replica = entry.adapter, "", self._engine
                yield request, entry.size

    def _requests_in(self, value: Any, line: int, size: int) -> Iterator[Sized]:
        for record in records.records_in(value):
            try:
                requests = records.requests_in(record)
            except (UnusableRecordError, *_MALFORMED) as error:
                self.skip(line, str(error) if isinstance(error, UnusableRecordError) else _UNKNOWN_SHAPE)
                continue
            for request in requests:
                request.source, request.line = self.source, line
                if request.format == sglang.FORMAT:
                    request.replica = self._engine
                yield request, size
                size = 0

    def _in_time_order(self, found: Iterable[Sized]) -> Iterator[Request]:
        """Exports often list the newest first, and loggers write a request when it ends."""
        waiting: list[tuple[float, int, int, Request]] = []
        held, late, latest, time = 0, 0, float("-inf"), float("-inf")
        for number, (request, size) in zip(count(), found, strict=False):
            time = time if request.time is None else request.time
            if not waiting and (request.time is None or request.block_ids is not None):
                yield request
                continue
            late += time < latest
            heapq.heappush(waiting, (time, number, size, request))
            held += size
            while held > SORTED_BYTES or len(waiting) > _SORTED_REQUESTS:
                first, _, size, request = heapq.heappop(waiting)
                held, latest = held - size, max(latest, first)
                yield request
        while waiting:
            yield heapq.heappop(waiting)[-1]
        if late:
            self._notes.append(f"{plural(late, 'request')} came too late to be put in order; sort the file by time")

    def _with_block_size(self, requests: Iterator[Request]) -> Iterator[Request]:
        first = list(islice(requests, 200))
        unsized = [each for each in first if each.block_ids is not None and not each.block_size]
        size = records.trace_block_size(unsized, self._block_size) if unsized else None
        for request in chain(first, requests):
            if request.block_ids is not None and not request.block_size:
                if not size:
                    self.skip(request.line, "whose block size cannot be told (pass --block-size)")
                    continue
                request.block_size = size
            yield request


def _once_each(found: Iterable[Sized]) -> Iterator[Sized]:
    """Of the records that share an id, the first gives the place and the last the outcome."""
    waiting: OrderedDict[str, Sized] = OrderedDict()
    passed: OrderedDict[str, None] = OrderedDict()
    for request, size in found:
        if not request.id:
            yield request, size
        elif request.id not in passed:
            if request.id in waiting:
                request.time = waiting[request.id][0].time
            waiting[request.id] = request, size
            if len(waiting) > _OPEN_REQUESTS:
                name, oldest = waiting.popitem(last=False)
                passed[name] = None
                if len(passed) > _REMEMBERED_IDS:
                    passed.popitem(last=False)
                yield oldest
    yield from waiting.values()
