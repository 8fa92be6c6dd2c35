"""What collectors put around each line: who wrote it and when, as a prefix or as a JSON object."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache
from itertools import repeat
from typing import Any, NamedTuple, Protocol

import msgspec

from kvdoctor.syntax.logs.times import as_stamp, as_stamps


class Stream(NamedTuple):
    """The writer of some lines, as far as a collector tells writers apart."""

    name: str = ""
    """A pod, a service or a unit."""
    part: str = ""
    """What tells apart the writers that share a name: a container or a host."""


class Entry(NamedTuple):
    stream: Stream
    stamp: str
    """In RFC 3339, or empty."""
    text: str


class Columns(NamedTuple):
    """Many entries, without the cost of an object for each. A text of None marks a line to be read by itself."""

    streams: list[Stream]
    stamps: list[str]
    texts: list[Any]


class Envelope(Protocol):
    def entry(self, line: str) -> Entry | None: ...

    def columns(self, text: str) -> Columns:
        """Of lines with a line break before each."""


NO_STREAM = Stream()
_ISO = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
_SYSLOG = r"[A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d(?:\.\d+)?"
_POD = r"[a-z][a-z0-9.]*-[a-z0-9.-]*[a-z0-9]"
_LABEL = r"[a-z][a-z0-9-]*"
_LEVEL = r"(?!(?i:debug|info|warn|warning|error|critical|fatal|stdout|stderr)\b)"

_UNMISTAKABLE = (
    r"\[pod/(?P<name>[\w.-]+)/(?P<part>[\w.-]+)\] ",  # kubectl logs --prefix
    rf"{_LEVEL}(?P<name>[A-Za-z][\w.-]*)(?:@[\w.-]+)? +\|(?: |$)",  # Compose and Swarm
    rf"(?P<time>{_ISO}) (?P<labels>\{{(?:\w+=\"[^\"]*\",? ?)*\}}) ",  # logcli
    rf"(?:[A-Z][a-z]{{2}} )?(?P<time>{_SYSLOG}|{_ISO})(?: [A-Z]{{3,4}})? {_LEVEL}(?P<part>[\w.-]+) "
    rf"{_LEVEL}(?P<name>[\w.@-]+)(?:\[\d+\]|(?<=kernel)):(?: |$)",  # journalctl
    rf"(?:\d{{13,19}}\t)?(?P<time>{_ISO}|\d{{13,19}})\t(?![A-Za-z]+\t)",  # Grafana's and CloudWatch's downloads
    r"EVENTS\t(?:\d{20,}\t\d{13}\t(?P<name>[^\t]+)|\d{13})\t(?P<text>.*)\t(?P<time>\d{13})$",  # aws --output text
)
_AMBIGUOUS = (
    rf"(?P<time>{_SYSLOG}|{_ISO}) {_LEVEL}(?P<part>[\w.-]+) {_LEVEL}(?P<name>[a-z][\w.@-]*):(?: |$)",  # syslog
    rf"{_LABEL} (?P<name>{_POD}) (?P<part>{_LABEL})(?: |$)",  # stern --all-namespaces
    rf"(?P<name>{_POD}) (?P<part>{_LABEL})(?: |$)",  # stern
    # aws logs tail
    rf"(?P<time>{_ISO}) {_LEVEL}(?P<name>[a-z0-9][\w.\[\]$]*[/_-][\w./\[\]$-]+|[0-9a-f]{{12,64}})(?: |$)",
    r" *(?P<task>\d{1,5}):(?: |$)",  # srun --label
    r"\[(?:\d+,|default)(?P<task>\d+)\](?:<std(?:out|err)>)?:",  # mpirun and torchrun
    rf"\[(?P<name>{_POD})(?:[ :/](?P<part>{_LABEL}))?\] ",  # kubetail
)
"""Ordinary lines can begin so too. One counts only if nearly every line has it."""
_NEARLY_ALL = 0.8

_TEXT_KEYS = ("log", "MESSAGE", "message", "@message", "line", "textPayload", "msg", "_raw")
_LOGGERS_KEYS = ("message", "msg")
_TIME_KEYS = ("time", "timestamp", "@timestamp", "__realtime_timestamp", "ts", "date", "asctime", "_time")
_LEVEL_KEYS = ("levelname", "level")
_TRACEBACK_KEYS = ("exc_info", "exception", "stack_trace")
_NAME_KEYS = (
    *("pod", "pod_name", "podname", "k8s_pod_name", "logstreamname", "logstream", "syslog_identifier"),
    *("_systemd_unit", "instance", "unit", "container_name", "container", "service_name", "app", "job", "filename"),
)
_PART_KEYS = ("container", "container_name", "containername", "k8s_container_name", "_hostname", "hostname", "host")
_NESTED_KEYS = {"kubernetes", "labels", "fields", "resource", "resources", "attributes", "jsonPayload", "_source"}
_DECODER = msgspec.json.Decoder(dict[str, Any])
_HAS_LEVEL = re.compile(r"\b(?:DEBUG|INFO|WARNING|WARN|ERROR|CRITICAL|FATAL)\b")


def envelopes_in(sample: Sequence[str]) -> list[Envelope]:
    """The envelopes to try on each line of a log that has these lines, none of them blank."""
    found: list[Envelope] = [_JSON] if any(map(_json_entry, sample)) else []
    if prefixed := [line for line in sample if _any_of(_UNMISTAKABLE).match(line)]:
        found += [each for each in map(_prefix, _UNMISTAKABLE) if any(map(each.entry, prefixed))]
    # stern announces each container on a line of its own.
    sample = [line for line in sample if not line.startswith(("+ ", "- "))]
    needed = max(2, _NEARLY_ALL * len(sample))
    if found or sum(bool(_any_of(_AMBIGUOUS).match(line)) for line in sample) < needed:
        return found
    for envelope in map(_prefix, _AMBIGUOUS):
        streams = [entry.stream for line in sample if (entry := envelope.entry(line))]
        # Numbered lines and sentences do not begin twice in the same way.
        if len(streams) >= needed and len(set(streams)) <= 0.75 * len(streams):
            return [envelope]
    return []


def has_envelope(line: str) -> bool:
    return line.startswith('{"') or bool(_any_of(_UNMISTAKABLE).match(line) or _any_of(_AMBIGUOUS).match(line))


class _Keys(NamedTuple):
    """Which keys of a record hold what, the most telling first."""

    texts: list[str]
    times: list[str]
    levels: list[str]
    tracebacks: list[str]
    names: list[str]
    parts: list[str]


def entry_of(record: dict[str, Any]) -> Entry | None:
    """A JSON object or a row of a table, if it has a message."""
    record = _flattened(record)
    keys = _keys_of(tuple(record))
    text = record[keys.texts[0]] if keys.texts else None
    if isinstance(text, list) and "MESSAGE" in record and all(isinstance(each, int) for each in text):
        text = bytes(each % 256 for each in text).decode(errors="replace")  # journald, for a line with colours
    if not isinstance(text, str):
        return None
    stamp = as_stamp(record[keys.times[0]]) if keys.times else ""
    # Collectors guess the level of a raw line, so only that of a logger's own record counts.
    is_loggers = keys.texts[0] in _LOGGERS_KEYS
    text = _with_level(text, _first_text(record, keys.levels) if is_loggers else "").removesuffix("\n")
    if traceback := _first_text(record, keys.tracebacks):
        text = f"{text}\n{traceback}"
    return _innermost(_stream(record, keys), stamp, text)


def _with_level(text: str, level: str) -> str:
    is_said = not level or text.startswith("{") or _HAS_LEVEL.search(text, 0, 120)
    return text if is_said else f"{level.upper()}: {text}"


def _innermost(stream: Stream, stamp: str, text: str) -> Entry:
    """A collector's text is often a forwarder's or a logger's JSON, which logcli pads."""
    if "{" in text[:80] and (inner := _json_entry(text.lstrip())):
        return Entry(inner.stream if inner.stream.name else stream, stamp or inner.stamp, inner.text)
    return Entry(stream, stamp, text)


def _flattened(record: dict[str, Any], depth: int = 0) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key in sorted(_NESTED_KEYS.intersection(record)):
        if isinstance(record[key], dict) and depth < 3:
            nested |= _flattened(record[key], depth + 1)
    return nested | record


@lru_cache(maxsize=64)
def _keys_of(keys: tuple[str, ...]) -> _Keys:
    plain = {key.lower().removeprefix("@").rpartition("kubernetes.")[2]: key for key in keys}
    kinds = (_TIME_KEYS, _LEVEL_KEYS, _TRACEBACK_KEYS, _NAME_KEYS, _PART_KEYS)
    labels = ([plain[name] for name in names if name in plain] for names in kinds)
    return _Keys([key for key in _TEXT_KEYS if key in keys], *labels)


def _first_text(record: Mapping[str, Any], keys: list[str]) -> str:
    for key in keys:
        value = record[key].get("name") if isinstance(record[key], dict) else record[key]
        if isinstance(value, str):
            return value
    return ""


def _stream(record: Mapping[str, Any], keys: _Keys) -> Stream:
    return _named_stream(_first_text(record, keys.names), _first_text(record, keys.parts))


@lru_cache(maxsize=1024)
def _named_stream(name: str, part: str) -> Stream:
    return Stream(name, part) if name else Stream(part)


def _json_entry(line: str) -> Entry | None:
    return entry_of(record) if (record := _json_record(line)) else None


def _json_record(line: str) -> dict[str, Any]:
    try:
        return _DECODER.decode(line.rstrip().removesuffix(",")) if line.startswith("{") else {}
    except (ValueError, msgspec.DecodeError, RecursionError):
        return {}


def _labelled_stream(labels: str) -> Stream:
    values = dict(re.findall(r'(\w+)="([^"]*)"', labels))
    return _stream(values, _keys_of(tuple(values)))


@cache
def _any_of(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(re.sub(r"\?P<\w+>", "?:", "|".join(patterns)))


class _Prefix:
    def __init__(self, pattern: str) -> None:
        self._pattern = re.compile(pattern)

    def entry(self, line: str) -> Entry | None:
        if not (match := self._pattern.match(line)):
            return None
        said = match.groupdict("")
        stream = _prefix_stream(*(said.get(name) for name in _STREAM_GROUPS))
        stamp = as_stamp(said["time"]) if "time" in said else ""
        return _innermost(stream, stamp, said.get("text", line[match.end() :]))

    def columns(self, text: str) -> Columns:
        within_a_line = self._pattern.pattern.replace("[^", r"[^\n")
        pattern = re.compile(rf"\n(?P<prefix>{within_a_line})?", re.MULTILINE)
        pieces, step = pattern.split(text), pattern.groups + 1
        said = {name: pieces[index::step] for name, index in pattern.groupindex.items()}
        texts = said.get("text") or pieces[step::step]
        if None in said["prefix"]:
            texts = [prefix and each for prefix, each in zip(said["prefix"], texts, strict=True)]
        streams = map(_prefix_stream, *(said.get(name) or repeat(None, len(texts)) for name in _STREAM_GROUPS))
        stamps = as_stamps(said["time"]) if "time" in said else [""] * len(texts)
        return _innermost_columns(Columns(list(streams), stamps, texts))


_prefix = cache(_Prefix)
_STREAM_GROUPS = ("name", "part", "task", "labels")


@lru_cache(maxsize=1024)
def _prefix_stream(name: str | None, part: str | None, task: str | None, labels: str | None) -> Stream:
    return _labelled_stream(labels) if labels else Stream(f"task-{task}" if task else name or "", part or "")


class _Json:
    def entry(self, line: str) -> Entry | None:
        return _json_entry(line)

    def columns(self, text: str) -> Columns:
        try:
            records = _DECODER.decode_lines(text)
        except (ValueError, msgspec.DecodeError, RecursionError):
            records = []
        if len(records) != text.count("\n"):
            records = list(map(_json_record, text[1:].split("\n")))
        return _record_columns(records)


_JSON = _Json()


def _record_columns(records: list[dict[str, Any]]) -> Columns:
    """What `entry_of` gives, for the records that have plain text under the most telling keys of any of them."""
    holders = _holders(records)
    keys, irregular = _keys_of(tuple(holders)), set[int]()
    if not keys.texts:
        return Columns([NO_STREAM] * len(records), [""] * len(records), [None] * len(records))

    def column(keys: list[str], kinds: tuple[type, ...] = (str,)) -> list[Any]:
        values = list(map(dict.get, holders[keys[0]], repeat(keys[0]))) if keys else [""] * len(records)
        if not set(map(type, values)).issubset(kinds):
            for row in [row for row, value in enumerate(values) if type(value) not in kinds]:
                values[row] = ""
                irregular.add(row)
        return values

    texts: Iterable[str] = column(keys.texts)
    if keys.levels and keys.texts[0] in _LOGGERS_KEYS:
        texts = map(_with_level, texts, column(keys.levels))
    columns = Columns(
        list(map(_named_stream, column(keys.names), column(keys.parts))),
        as_stamps(column(keys.times, (str, int, float))),
        list(map(str.removesuffix, texts, repeat("\n"))),
    )
    for key in keys.tracebacks:
        irregular.update(row for row, holder in enumerate(holders[key]) if holder.get(key))
    for row in irregular:
        columns.texts[row] = None
    return _innermost_columns(columns)


def _holders(records: list[dict[str, Any]], depth: int = 0) -> dict[str, list[dict[str, Any]]]:
    """For each key that `_flattened` gives, the object in each record that would hold it."""
    holders = dict.fromkeys(sorted(set[str]().union(*records)), records)
    nested: dict[str, list[dict[str, Any]]] = {}
    for key in sorted(_NESTED_KEYS.intersection(holders)) if depth < 3 else ():
        values = map(dict.get, records, repeat(key))
        nested |= _holders([value if isinstance(value, dict) else {} for value in values], depth + 1)
    return nested | holders


def _innermost_columns(outer: Columns) -> Columns:
    streams, stamps, texts = outer
    rows = [row for row, text in enumerate(texts) if text and "{" in text and text[:80].lstrip().startswith("{")]
    if rows:
        inner = _record_columns([_json_record(texts[row].lstrip()) for row in rows])
        for row, stream, stamp, text in zip(rows, *inner, strict=True):
            streams[row], stamps[row], texts[row] = stream if stream.name else streams[row], stamps[row] or stamp, text
    return outer
