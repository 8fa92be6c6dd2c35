"""Reading a saved memory history: a table, or the reply to a Prometheus range query."""

import json
import re
from collections import defaultdict
from typing import Any

from msgspec import Struct

from kvdoctor.errors import InputError
from kvdoctor.model.units import listing, parse_number
from kvdoctor.model.usage import Expiry, HistoryRow
from kvdoctor.syntax.tables import parse_cell, parse_times, read_table

_TIME_COLUMN = re.compile(r"t|t_m?s|ts|(?:date_?)?time(?:_?stamp)?(?:_\w+)?|date|(?:elapsed_)?seconds")
_USE_COLUMNS = ("anon", "working_?set", "rss", "usage|used")
"""The first that is there is used: each counts more reclaimable memory than the one before."""
_OTHER_COLUMNS = re.compile(r"limit|shmem|(?:^|_)(?:file|requests?|ttl|expired)(?:_|$)")
_SIZE = re.compile(r"(.*?) ?(?:([kmgt])(i?)b?|b|bytes)?", re.IGNORECASE)
_COLUMN_UNIT = re.compile(r"(?:^|_)([kmgt]i?b)$")
_USE_SERIES = ("container_memory_working_set_bytes", "container_memory_rss", "container_memory_usage_bytes")
"""The working set comes first, since cAdvisor's RSS leaves out shared memory."""
_LIMIT_SERIES = ("container_spec_memory_limit_bytes", "kube_pod_container_resource_limits", "redis_memory_max_bytes")
_CHANGING_LABELS = re.compile(
    r"__name__|id|name|image|uid|container_id|job|endpoint|service|metrics_path|resource|unit|prometheus.*|.*replica"
)
"""They differ between the runs of one container, or between the exporters that see it."""
_PLACE_LABELS = ("instance", "node")
_LARGEST = 2.0**70
_NO_LIMIT = 2.0**60

Labels = dict[str, str]
Points = list[tuple[float, float | None]]


class _Column(Struct, frozen=True):
    title: str
    name: str
    position: int


def read_history(text: str, limit: float | None = None) -> list[HistoryRow]:
    """`limit` replaces the file's own. Raises InputError."""
    rows = _range_query(text, limit) if text.lstrip().startswith(("{", "[")) else _table(text, limit)
    if all(row.used is None for row in rows):
        raise InputError("it has no readings")
    return rows


def _plain(title: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", title.lower()).strip("_")


def _table(text: str, limit: float | None) -> list[HistoryRow]:
    table = read_table(text, lambda titles: any(_TIME_COLUMN.fullmatch(_plain(title)) for title in titles))
    if not table:
        raise InputError("a CSV needs the column t_s or time, and one such as usage_bytes")
    header, records, separator = table
    columns = [_Column(title, _plain(title), position) for position, title in enumerate(header) if title]
    clock = next(each for each in columns if _TIME_COLUMN.fullmatch(each.name))
    columns = [each for each in columns if not _TIME_COLUMN.fullmatch(each.name)]
    use = _use_column(columns)
    limits, shared, ttl, expired = (_column(columns, name) for name in ("limit", "shmem", r"\bttl_", "expired"))
    times = parse_times([(line, [cells[clock.position]]) for line, cells in records], separator)
    timed = list(zip(times, records, strict=True))
    if len(times) > 2 and times[0] > times[-1] and times == sorted(times, reverse=True):
        timed.reverse()
    rows: list[HistoryRow] = []
    for time, (line, cells) in timed:
        if rows and time < rows[-1].time:
            raise InputError(f"{clock.title} goes back; sort the rows by time", line)
        used, stated, pool, mean_ttl, count = (
            _size(cells[each.position], each, separator, line) if each else None
            for each in (use, limits, shared, ttl, expired)
        )
        row_limit = limit or (stated if stated and stated < _NO_LIMIT else None) or (rows[-1].limit if rows else None)
        if not row_limit:
            raise InputError("there is no limit in a column such as limit_bytes; pass --limit", line)
        if used is not None and "anon" in use.name:
            used += pool or 0
        rows.append(HistoryRow(time, used, row_limit, pool, Expiry(mean_ttl, count or 0) if mean_ttl else None))
    return rows


def _use_column(columns: list[_Column]) -> _Column:
    candidates = [each for each in columns if not _OTHER_COLUMNS.search(each.name)]
    named = next(filter(None, (_column(candidates, pattern) for pattern in _USE_COLUMNS)), None)
    if use := named or _column(candidates, "mem") or _column(candidates, ""):
        return use
    raise InputError("a CSV needs a column of memory use, such as usage_bytes")


def _column(columns: list[_Column], pattern: str) -> _Column | None:
    found = [each for each in columns if re.search(pattern, each.name)]
    if len(found) > 1:
        raise InputError(f"it holds several histories ({listing([each.title for each in found], 3)}); keep one")
    return found[0] if found else None


def _size(text: str, column: _Column, separator: str, line: int) -> float | None:
    """MB is a million bytes, as Grafana writes it. The unit may stand in the column's title."""
    if text.lower() in ("", "null", "undefined", "-", "n/a") or (text == "max" and "limit" in column.name):
        return None
    unit = _COLUMN_UNIT.search(column.name)
    size = _SIZE.fullmatch(f"{text} {unit[1]}" if unit and text[-1].isdigit() else text)
    try:
        number = parse_cell(size[1], separator) if size else None
    except ValueError as error:
        raise InputError(f"{column.title} is {text[:40]!r}: {error}", line) from None
    if not size or number is None or not 0 <= number <= _LARGEST:
        raise InputError(f"{column.title} is {text[:40]!r}, which is not a size", line)
    return number * (1024.0 if size[3] else 1000.0) ** (" kmgt".index(size[2].lower()) if size[2] else 0)


def _subject(labels: Labels) -> Labels:
    """The labels that say whose series it is. A pod keeps its name when it moves."""
    ignored = _PLACE_LABELS if "pod" in labels else ()
    kept = {key: value for key, value in labels.items() if value and key not in ignored}
    return {key: value for key, value in kept.items() if not _CHANGING_LABELS.fullmatch(key)}


def _only_subject(series: list[tuple[Labels, Points]], what: str) -> Labels:
    subjects = [_subject(labels) for labels, _ in series]
    names = sorted({"/".join(subject.values()) for subject in subjects})
    if any(subject != subjects[0] for subject in subjects):
        raise InputError(f"it holds several {what} ({listing(names, 3)}); narrow the query to one")
    return subjects[0] if subjects else {}


def _limits_of(subject: Labels, series: list[tuple[Labels, Points]]) -> list[tuple[float, float]]:
    """cAdvisor also gives the limit of the whole pod, with no container's name."""
    own = [
        (labels, points)
        for labels, points in series
        if all(subject.get(key, value) == value for key, value in _subject(labels).items())
        and (labels.get("container") or "pod" not in labels or "container" not in subject)
    ]
    if len({points[-1][1] for _, points in own if points}) > 1:
        _only_subject(own, "limits")
    return [(time, value) for _, points in own for time, value in points if value and 0 < value < _NO_LIMIT]


def _range_query(text: str, limit: float | None) -> list[HistoryRow]:
    uses, stated = defaultdict(list), []
    for labels, points in _series(text):
        name = labels.get("__name__", "")
        if name not in _LIMIT_SERIES:
            uses[name].append((labels, points))
        elif labels.get("resource", "memory") == "memory":
            stated.append((labels, points))
    chosen = next(
        (uses[name] for name in _USE_SERIES if name in uses), [each for found in uses.values() for each in found]
    )
    chosen = [each for each in chosen if each[0].get("container") not in (None, "", "POD")] or chosen
    subject = _only_subject(chosen, "histories")
    limits = [] if limit else _limits_of(subject, stated)
    if not limit and not limits:
        raise InputError(f"it holds no limit; pass --limit, or also query {_LIMIT_SERIES[0]}")
    # cAdvisor starts a new series for a container each time that it restarts.
    lives = sorted((points for _, points in chosen if points), key=lambda points: points[0][0])
    readings = {time: value for points in lives for time, value in points}
    rows, waiting = [], sorted(limits, reverse=True)
    in_force = limit or waiting[-1][1]
    for time, value in sorted(readings.items()):
        while not limit and waiting and waiting[-1][0] <= time:
            in_force = waiting.pop()[1]
        rows.append(HistoryRow(time, value if value is not None and 0 <= value < _LARGEST else None, in_force))
    return rows


def _series(text: str) -> list[tuple[Labels, Points]]:
    try:
        reply: Any = json.loads(text)
        if reply.get("status") == "error":
            raise InputError(f"Prometheus answered with an error: {reply.get('error')}")
        return [
            (
                {name: str(value) for name, value in each["metric"].items()},
                [(_time(time), parse_number(str(value))) for time, value in each["values"]],
            )
            for each in reply["data"]["result"]
        ]
    except json.JSONDecodeError as error:
        raise InputError(f"not valid JSON: {error.msg}", error.lineno) from None
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
        raise InputError("not a reply from Prometheus's /api/v1/query_range") from None


def _time(value: object) -> float:
    time = parse_number(str(value))
    if time is None or abs(time) > _LARGEST:
        raise ValueError(value)
    return time
