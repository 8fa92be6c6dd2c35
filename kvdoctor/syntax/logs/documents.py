"""Logs that were downloaded as one JSON document or as a table, such as CloudWatch's and Grafana's."""

import csv
import io
import json
import re
from collections.abc import Iterator

from kvdoctor.syntax.logs.envelopes import Entry, entry_of

_LIST = r'"(?:events|results|entries|logEvents)"\s*:\s*\[\s*(?=[{\[])'
_LIST_START = re.compile(rf"\s*(?:\{{[^{{]{{0,1000}}?{_LIST}|\[\s*(?=[{{\[]))")
_NEXT_PAGE = re.compile(_LIST)
_BETWEEN_ITEMS = re.compile(r"\s*,?\s*")
_MESSAGE_COLUMNS = {"@message", "message", "line", "log", "textpayload", "_raw"}
_TITLE_LINES = 5

Numbered = tuple[int, Entry]
"""An entry, and how many lines of the file precede it."""


def is_document(start: str) -> bool:
    return next(entries_in(start), None) is not None


def entries_in(text: str) -> Iterator[Numbered]:
    """As many as can be read: downloads are often cut short."""
    opening = _LIST_START.match(text)
    return _listed(text, opening.end()) if opening else _tabled(text)


def _listed(text: str, position: int) -> Iterator[Numbered]:
    decoder, line, counted = json.JSONDecoder(), 0, 0
    while True:
        try:
            item, end = decoder.raw_decode(text, position)
        except (ValueError, RecursionError):
            if not (page := _NEXT_PAGE.search(text, position)):
                return
            position = page.end()
            continue
        if isinstance(item, list):  # A row of CloudWatch Logs Insights
            item = {str(cell.get("field")): cell.get("value") for cell in item if isinstance(cell, dict)}
        line, counted = line + text.count("\n", counted, position), position
        if isinstance(item, dict) and (entry := entry_of(item)):
            yield line, entry
        between = _BETWEEN_ITEMS.match(text, end)
        position = between.end() if between else end


def _tabled(text: str) -> Iterator[Numbered]:
    for skipped, header in enumerate(text[:2000].split("\n")[:_TITLE_LINES]):
        for separator in ",;\t":
            columns = [name.strip('" \r').lower() for name in header.split(separator)]
            if _MESSAGE_COLUMNS.intersection(columns) and any("time" in name or name == "date" for name in columns):
                yield from _rows(text, skipped + 1, separator, columns)
                return


def _rows(text: str, above: int, separator: str, columns: list[str]) -> Iterator[Numbered]:
    rows = csv.reader(io.StringIO("".join(text.split("\n", above)[above:]), newline=""), delimiter=separator)
    names = ["log" if name == "textpayload" else name for name in columns]
    while True:
        line = above + rows.line_num
        try:
            row = next(rows)
        except StopIteration:
            return
        except csv.Error:
            continue
        if entry := entry_of(dict(zip(names, row, strict=False))):
            yield line, entry
