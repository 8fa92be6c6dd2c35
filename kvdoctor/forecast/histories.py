"""Reading a saved memory history: a CSV, or the reply to a Prometheus range query."""

import csv
import io
import json
from collections import defaultdict
from typing import Any

from msgspec import Struct

from kvdoctor.errors import InputError
from kvdoctor.units import listing, parse_number

_USE_COLUMNS = ("anon_bytes", "working_set_bytes", "usage_bytes")
"""The first that is there is used: each counts more reclaimable memory than the one before."""
_USE_SERIES = ("container_memory_working_set_bytes", "container_memory_rss", "container_memory_usage_bytes")
"""The working set comes first, since cAdvisor's RSS leaves out shared memory."""
_LIMIT_SERIES = ("container_spec_memory_limit_bytes", "kube_pod_container_resource_limits", "redis_memory_max_bytes")
_SUBJECT_LABELS = ("namespace", "pod", "container")
_LARGEST = 2.0**70
_NO_LIMIT = 2.0**60


class Row(Struct, frozen=True):
    time: float
    used: float | None
    """None where the reading is missing."""
    limit: float


def read_history(text: str, limit: float | None = None) -> list[Row]:
    """`limit` replaces the file's own. Raises InputError."""
    rows = _range_query(text, limit) if text.lstrip().startswith(("{", "[")) else _table(text, limit)
    if all(row.used is None for row in rows):
        raise InputError("it has no readings")
    return rows


def _table(text: str, limit: float | None) -> list[Row]:
    reader = csv.DictReader(io.StringIO(text, newline=""), skipinitialspace=True)
    rows: list[Row] = []
    try:
        columns = reader.fieldnames or []
        use = next((name for name in _USE_COLUMNS if name in columns), None)
        if "t_s" not in columns or not use:
            raise InputError(f"a CSV needs the column t_s, and one of {', '.join(_USE_COLUMNS)}", 1)
        for record in reader:
            line = reader.line_num
            time, used = _cell(record, "t_s", line), _cell(record, use, line)
            if time is None:
                raise InputError("t_s is empty", line)
            if rows and time < rows[-1].time:
                raise InputError("t_s goes back; sort the rows by time", line)
            if used is not None and use == "anon_bytes":
                used += _cell(record, "shmem_bytes", line) or 0
            row_limit = limit or _limit_cell(record, line) or (rows[-1].limit if rows else None)
            if not row_limit:
                raise InputError("there is no limit in limit_bytes; pass --limit", line)
            rows.append(Row(time, used, row_limit))
    except csv.Error as error:
        raise InputError(f"not a CSV: {error}", reader.line_num) from None
    return rows


def _cell(record: dict[str, str], column: str, line: int) -> float | None:
    text = (record.get(column) or "").strip()
    number = parse_number(text)
    if text and (number is None or abs(number) > _LARGEST or (number < 0 and column != "t_s")):
        raise InputError(f"{column} is {text[:40]!r}, which is not a {'time' if column == 't_s' else 'size'}", line)
    return number


def _limit_cell(record: dict[str, str], line: int) -> float | None:
    limit = None if record.get("limit_bytes") == "max" else _cell(record, "limit_bytes", line)
    return limit if limit and limit < _NO_LIMIT else None


def _range_query(text: str, limit: float | None) -> list[Row]:
    uses, limits = defaultdict(list), []
    for labels, points in _series(text):
        name = labels.get("__name__", "")
        if name not in _LIMIT_SERIES:
            uses[name].append((labels, points))
        elif labels.get("resource", "memory") == "memory":
            limits += [(time, value) for time, value in points if value and 0 < value < _NO_LIMIT]
    chosen = next(
        (uses[name] for name in _USE_SERIES if name in uses), [each for found in uses.values() for each in found]
    )
    # cAdvisor starts a new series for a container each time that it restarts.
    subjects = {"/".join(filter(None, map(labels.get, _SUBJECT_LABELS))) or str(labels) for labels, _ in chosen}
    if len(subjects) > 1:
        raise InputError(f"it holds several histories ({listing(sorted(subjects), 3)}); narrow the query to one")
    if not limit and not limits:
        raise InputError(f"it holds no limit; pass --limit, or also query {_LIMIT_SERIES[0]}")
    lives = sorted((points for _, points in chosen if points), key=lambda points: points[0][0])
    readings = {time: value for points in lives for time, value in points}
    rows, waiting = [], sorted(limits, reverse=True)
    in_force = limit or waiting[-1][1]
    for time, value in sorted(readings.items()):
        while not limit and waiting and waiting[-1][0] <= time:
            in_force = waiting.pop()[1]
        rows.append(Row(time, value if value is not None and 0 <= value < _LARGEST else None, in_force))
    return rows


def _series(text: str) -> list[tuple[dict[str, str], list[tuple[float, float | None]]]]:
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
