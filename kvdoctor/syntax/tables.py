"""Tables as spreadsheets and dashboards export them: any common separator, number format and date spelling."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime

from kvdoctor.errors import InputError
from kvdoctor.model.units import parse_number

Record = tuple[int, list[str]]
"""A line number, and the cells on that line."""

_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 30
_GROUPED = re.compile(r"\d{1,3}(?P<mark>[,.' _\u202f])\d{3}(?:(?P=mark)\d{3})*(?P<fraction>(?!(?P=mark))[.,]\d+)?")
_DATES = ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%d-%m-%Y", "%d/%m/%y", "%m/%d/%y", "%d %b %Y", "%b %d %Y")
_CLOCKS = ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M:%S %p", "%I:%M %p")
_LATEST_SECONDS = 1e11
"""A larger number is a time in milliseconds, microseconds or nanoseconds."""


def read_table(text: str, is_header: Callable[[list[str]], bool]) -> tuple[list[str], list[Record], str] | None:
    """The header, the rows below it and the separator, or None if no line near the top is a header."""
    for number, line in enumerate(text.split("\n", _LINES_ABOVE_HEADER)[:_LINES_ABOVE_HEADER]):
        for separator in _SEPARATORS:
            if separator in line and is_header(header := next(_records(line, separator, number))[1]):
                rows = list(_records(text.split("\n", number)[-1], separator, number))[1:]
                return header, [_regrouped(row, len(header), separator) for row in rows if any(row[1])], separator
    return None


def _records(text: str, separator: str, lines_above: int) -> Iterator[Record]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            yield lines_above + reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise InputError(f"not a CSV: {error}", lines_above + reader.line_num) from None


def _regrouped(row: Record, columns: int, separator: str) -> Record:
    """Unquoted thousands separators make extra cells. Only a cell of three digits can continue a number."""
    line, cells = row
    if not any(cells[columns:]):
        return line, cells + [""] * (columns - len(cells))
    joined = cells[:1]
    for cell in cells[1:]:
        if re.fullmatch(r"\d{3}(?:\.\d+)?", cell) and re.fullmatch(r"\d{1,3}(?:,\d{3})*", joined[-1]):
            joined[-1] += f",{cell}"
        else:
            joined.append(cell)
    if separator != "," or len(joined) != columns:
        raise InputError(
            f"it has {len(cells)} cells under {columns} columns; if those commas separate thousands, quote the numbers "
            "or leave the separators out",
            line,
        )
    return line, joined


def parse_cell(text: str, separator: str) -> float | None:
    """A number with thousands separators or a decimal comma. Raises ValueError where it could be either."""
    grouped = _GROUPED.fullmatch(text)
    if grouped and (grouped["fraction"] or grouped["mark"] not in ",." or text.count(grouped["mark"]) > 1):
        return parse_number(text.replace(grouped["mark"], "").replace(",", "."))
    if grouped and grouped["mark"] == "," and not text.startswith("0"):
        if separator not in ",;":
            raise ValueError("its comma may separate thousands or decimals")
        return parse_number(text.replace(",", "" if separator == "," else "."))
    return parse_number(text.replace(",", "."))


def parse_times(cells: list[Record], separator: str) -> list[float]:
    """Seconds, from the one cell of each record. A date with no zone is in UTC."""
    if not cells or re.fullmatch(r"[-+\d][\d,.' eE+]*", cells[0][1][0]):
        times = [_number(line, text, separator) for line, (text,) in cells]
        scale = 1
        while max(map(abs, times), default=0) / scale > _LATEST_SECONDS:
            scale *= 1000
        return [time / scale for time in times]
    # Day and month can swap places without changing the gaps between readings, which are all that matters.
    readings: list[list[float]] = []
    furthest = 0
    for spelling in ("", *(f"{date} {clock}" for date in _DATES for clock in _CLOCKS)):
        times = []
        with suppress(ValueError):
            for _, (text,) in cells:
                times.append(_date(text, spelling))
        furthest = max(furthest, len(times))
        readings += [times] if len(times) == len(cells) else []
    if not readings:
        line, (text,) = cells[furthest]
        raise InputError(f"{text[:40]!r} is not a time such as 1798538400 or 2026-12-29 10:00:00", line)
    if len({tuple(time - times[0] for time in times) for times in readings}) > 1:
        raise InputError("the dates can be read day first or month first; write them as 2026-12-29", cells[0][0])
    return readings[0]


def _number(line: int, text: str, separator: str) -> float:
    with suppress(ValueError):
        if (number := parse_cell(text, separator)) is not None and abs(number) < _LATEST_SECONDS * 1e9:
            return number
    raise InputError(f"{text[:40]!r} is not a time", line)


def _date(text: str, spelling: str) -> float:
    text = text.removesuffix(" UTC")
    moment = datetime.strptime(text.replace(",", ""), spelling) if spelling else datetime.fromisoformat(text)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
