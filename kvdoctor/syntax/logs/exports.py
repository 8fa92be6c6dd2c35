"""From a log as it was exported to each writer's own lines, oldest first."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from kvdoctor.model import limits
from kvdoctor.syntax.logs import documents
from kvdoctor.syntax.logs.envelopes import NO_STREAM, Columns, Entry, Envelope, Stream, envelopes_in
from kvdoctor.syntax.logs.lines import without_colours
from kvdoctor.syntax.logs.shapes import shapes_in
from kvdoctor.syntax.logs.times import time_in
from kvdoctor.syntax.logs.wrapping import Wrapping, wrapping_of

BATCH_BYTES = limits.MIB
_GLANCE_BYTES = 64 * 1024
_SAMPLE_LINES = 120
_DOCUMENT_ENTRIES = 5000
_MOST_STREAMS = 1000
_ENOUGH_STEPS = 5
_SUPERVISOR = re.compile(r"([\w.@-]+?)(?: exited with code \d|\.service: )")
_NOT_A_SERVICE = ("systemd", "init.scope")


class Batch(NamedTuple):
    stream: Stream
    data: bytes
    """Whole lines. Each begins with its collector's time, if it had one."""
    numbers: Sequence[int]
    """The line of the file that each came from."""
    shapes: Counter[bytes]


Numbered = tuple[int, Entry]


def batches_in(blocks: Iterable[bytes], first_line: int = 1) -> Iterator[Batch]:
    """Of a saved log, which may be a document, wrapped or newest first."""
    blocks, head = iter(blocks), b""
    while len(head) < _GLANCE_BYTES and (block := next(blocks, None)) is not None:
        head += block
    glance = head[:_GLANCE_BYTES].decode(errors="replace")
    splitter = Splitter(first_line)
    groups: Iterator[list[Numbered]]
    if documents.is_document(glance):
        text = b"".join(chain([head], blocks)).decode(errors="replace")
        entries = ((first_line + above, entry) for above, entry in documents.entries_in(text))
        groups = iter(lambda: list(islice(entries, _DOCUMENT_ENTRIES)), [])
    else:
        lines = _lines(head[:_GLANCE_BYTES])
        splitter.wrapping = wrapping_of(lines)
        pieces = _whole_lines(chain([head], blocks))
        if not splitter.wrapping and not _is_newest_first(Splitter().entries(head[:_GLANCE_BYTES], _SAMPLE_LINES * 4)):
            yield from chain.from_iterable(map(splitter.batches, pieces))
            return
        groups = map(splitter.entries, pieces)
    first = next(groups, [])
    groups = chain([first], groups)
    for group in _reversed(groups) if _is_newest_first(first[: _SAMPLE_LINES * 4]) else groups:
        yield from splitter.by_stream(group)


class WholeLines:
    """Holds back the unfinished line at the end of each block."""

    def __init__(self) -> None:
        self._unfinished = b""

    def of(self, block: bytes) -> bytes:
        end = block.rfind(b"\n") + 1
        if not end:
            self._unfinished = (self._unfinished + block[: limits.LOG_LINE_BYTES])[: limits.LOG_LINE_BYTES]
            return b""
        lines = b"".join((self._unfinished, memoryview(block)[:end]))
        self._unfinished = block[end : end + limits.LOG_LINE_BYTES]
        return lines

    def rest(self) -> bytes:
        return self.of(b"\n") if self._unfinished else b""


def _whole_lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    lines, pending, size = WholeLines(), [], 0
    for block in blocks:
        pending.append(lines.of(block))
        size += len(pending[-1])
        if size >= BATCH_BYTES // 2:
            yield b"".join(pending)
            pending, size = [], 0
    if rest := b"".join([*pending, lines.rest()]):
        yield rest


class Splitter:
    """Takes the whole lines of one log in order, and sorts them by writer."""

    def __init__(self, first_line: int = 1) -> None:
        self.next_line = first_line
        self.wrapping: Wrapping | None = None
        self._envelopes: list[Envelope] = []
        self._streams: dict[Stream, None] = {}

    def batches(self, data: bytes) -> Iterator[Batch]:
        sample = self._detect(data)
        is_large = len(data) >= BATCH_BYTES // 2
        if self._envelopes and not (is_large and all(self._entry(line).text is line for line in sample)):
            yield from self._in_bulk(data, sample) if is_large else self.by_stream(self.entries(data))
        elif data:
            shapes = Counter(shapes_in(data))
            first, self.next_line = self.next_line, self.next_line + shapes.total()
            yield Batch(NO_STREAM, data, range(first, self.next_line), shapes)

    def entries(self, data: bytes, most: int | None = None) -> list[Numbered]:
        lines = _lines(data)[:most]
        numbered: Iterable[tuple[int, str]] = enumerate(lines, self.next_line)
        self.next_line += len(lines)
        if self.wrapping:
            numbered = self.wrapping.undo(numbered)
            data = "\n".join(line for _, line in numbered).encode()
        self._detect(data)
        return [(number, self._entry(line)) for number, line in numbered]

    def by_stream(self, entries: list[Numbered]) -> Iterator[Batch]:
        if entries:
            numbers, rows = zip(*entries, strict=True)
            yield from self._sorted(numbers, Columns(*map(list, zip(*rows, strict=True))))

    def _in_bulk(self, data: bytes, sample: list[str]) -> Iterator[Batch]:
        """The commonest envelope is taken off all lines at once. Only those without it are read one by one."""
        envelope = max(self._envelopes, key=lambda each: sum(bool(each.entry(line)) for line in sample))
        text = "\n" + data.decode(errors="replace").removesuffix("\n")
        if "\r" in text:
            text = text.replace("\r\n", "\n").removesuffix("\r")
        columns = envelope.columns(text)
        if columns.texts.count(None) > len(columns.texts) // 10 and (plain := without_colours(text)) != text:
            columns = envelope.columns(plain)
        if None in columns.texts:
            for row, line in enumerate(text[1:].split("\n")):
                if columns.texts[row] is None:
                    columns.streams[row], columns.stamps[row], columns.texts[row] = self._entry(without_colours(line))
        first, self.next_line = self.next_line, self.next_line + len(columns.texts)
        return self._sorted(range(first, self.next_line), columns)

    def _sorted(self, numbers: Sequence[int], columns: Columns) -> Iterator[Batch]:
        streams, stamps, texts = columns
        distinct = set(streams)
        if not distinct <= (self._streams.keys() or {NO_STREAM}):
            streams = list(self._writers(streams, texts))
            distinct = set(streams)
        rows_of: dict[Stream, list[int]] = defaultdict(list)
        if len(distinct) == 1:
            rows_of[streams[0]] = list(range(len(streams)))
        else:
            for row, stream in enumerate(streams):
                rows_of[stream].append(row)
        if any(stamps):
            texts = [
                f"{stamp} {text}" if stamp and "\n" not in text else _stamped(stamp, text)
                for stamp, text in zip(stamps, texts, strict=True)
            ]
        for stream, rows in rows_of.items():
            if stream.name not in _NOT_A_SERVICE:
                data = "\n".join([*[texts[row] for row in rows], ""]).encode(errors="replace")
                shapes = Counter(shapes_in(data))
                if shapes.total() > len(rows):
                    rows = [row for row in rows for _ in range(texts[row].count("\n") + 1)]
                yield Batch(stream, data, [numbers[row] for row in rows], shapes)

    def _writers(self, streams: list[Stream], texts: list[str]) -> Iterator[Stream]:
        # In an export, a line without a prefix is more of the entry above. Elsewhere a prefix may be a table's row.
        is_export = 2 * sum(bool(stream.name) for stream in streams) > len(streams)
        above = NO_STREAM
        for stream, text in zip(streams, texts, strict=True):
            above = stream if stream in self._streams else self._writer(stream, text, above if is_export else NO_STREAM)
            yield above

    def _detect(self, data: bytes) -> list[str]:
        """Returns its sample, which is spread over the whole since a paste can change its format halfway."""
        if len(data) > _GLANCE_BYTES:
            step = len(data) // 4
            lines = [line for at in range(0, len(data), step) for line in _lines(data[at : at + 1024])[1:-1]]
            lines = lines or _lines(data[:_GLANCE_BYTES])
        else:
            lines = _lines(data)
        sample = [line for line in lines[:: len(lines) // _SAMPLE_LINES + 1] if line.strip()]
        self._envelopes += [each for each in envelopes_in(sample) if each not in self._envelopes]
        return sample

    def _entry(self, line: str) -> Entry:
        for envelope in self._envelopes:
            if entry := envelope.entry(line):
                return entry
        return Entry(NO_STREAM, "", line)

    def _writer(self, stream: Stream, text: str, above: Stream) -> Stream:
        """What Compose or systemd says of a process belongs to that process."""
        if stream.name and stream.name not in _NOT_A_SERVICE:
            if len(self._streams) >= _MOST_STREAMS:
                return NO_STREAM
            self._streams[stream] = None
            return stream
        on_host = (each for each in self._streams if each.part == stream.part or not stream.name)
        services = [each for each in on_host if each.name != "kernel"]
        if about := _SUPERVISOR.match(text):
            named = [each for each in services if each.name.removesuffix(".service") == about[1]]
            return named[-1] if named else services[0] if stream.name and len(services) == 1 else stream
        return stream if stream.name else above


def _stamped(stamp: str, text: str) -> str:
    return f"{stamp} " + text.replace("\n", f"\n{stamp} ") if stamp else text


def _lines(data: bytes) -> list[str]:
    text = without_colours(data.decode(errors="replace")).replace("\r\n", "\n")
    return text.removesuffix("\n").split("\n") if text else []


def _is_newest_first(entries: list[Numbered]) -> bool:
    back, forward = _steps((entry.stream, entry.stamp) for _, entry in entries)
    if back or forward:
        return back > 3 * forward
    # Excerpts are pasted in any order, so a step or two back proves little.
    back, forward = _steps((entry.stream, entry.text) for _, entry in entries)
    return back > 2 and back > 3 * forward


def _steps(lines: Iterable[tuple[Stream, str]]) -> tuple[int, int]:
    """How often a stream's time goes back, and how often forward. Loggers differ in whether they show fractions."""
    latest: dict[Stream, float] = {}
    back = forward = 0
    for stream, text in lines:
        earlier = latest.get(stream)
        if (moment := time_in(text, earlier)) is None:
            continue
        latest[stream] = moment
        if earlier is not None and (int(moment) != int(earlier) or (moment % 1 and earlier % 1)):
            back, forward = back + (moment < earlier), forward + (moment > earlier)
        if forward > back + _ENOUGH_STEPS:
            break
    return back, forward


def _reversed(groups: Iterable[list[Numbered]]) -> Iterator[list[Numbered]]:
    """A large log waits in a temporary file. The lines of one entry keep their order."""
    import pickle
    from tempfile import SpooledTemporaryFile

    with SpooledTemporaryFile(16 * limits.MIB) as spool:
        starts = []
        for group in groups:
            starts.append(spool.tell())
            pickle.dump(group, spool)
        for start in reversed(starts):
            spool.seek(start)
            yield list(chain.from_iterable(reversed(_records(pickle.load(spool)))))


def _records(entries: list[Numbered]) -> list[list[Numbered]]:
    """Where a collector stamps its entries, a line without a stamp is more of the entry above."""
    stamped = [bool(entry.stamp or entry.text[:4].isdigit()) for _, entry in entries]
    by_collector = sum(stamped) > len(entries) // 2
    records: list[list[Numbered]] = []
    for (number, entry), has_stamp in zip(entries, stamped, strict=True):
        if records and by_collector and not has_stamp:
            records[-1].append((number, entry._replace(stream=records[-1][0][1].stream)))
        else:
            records.append([(number, entry)])
    return records
