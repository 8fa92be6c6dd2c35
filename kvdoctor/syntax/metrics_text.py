"""Prometheus's text format. Names are filtered first, since most of a page is buckets that no check reads."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from kvdoctor.model import Sample
from kvdoctor.model.units import is_in_range

_LABELS = r"""[^"}\n]*+(?:"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"[^"}\n]*+)*+"""
_EXEMPLAR = r"(?:[ \t]+#[ \t]*\{.*)?"
WHOLE_PAGE = re.compile(
    rf"(?:(?:# (?:HELP|TYPE|UNIT) .*+|# EOF|(?:[a-zA-Z_][\w:]*+(?:\{{.*\}})?|\{{\".*\}})"
    rf" [-+.\deINanf]++(?: -?[\d.]++)?{_EXEMPLAR})(?:[\r\n]++|\Z))++",
    re.ASCII,
)
_QUOTED_NAME = re.compile(r'\n[ \t]*\{[ \t]*"([^"\\\n]+)"[ \t]*(?:,|(?=\}))')
_NOT_IN_A_NAME = re.compile(r"[^\w:]", re.ASCII)
_LABEL = re.compile(r'(\w+|"[^"\\]+")\s*=\s*"((?:[^"\\]|\\.)*)"')
_ESCAPE = re.compile(r"\\(.)")

Series = dict[str, list[Sample]]


class SeriesFilter:
    def __init__(self, prefixes: Iterable[str], histograms: Iterable[str]) -> None:
        """Keeps the series that start with one of `prefixes`, but of the buckets only those of `histograms`."""
        buckets = "".join(f"|(?<={re.escape(name)})" for name in histograms)
        # A pattern that starts with a newline is searched for many times faster than one that starts with `^`.
        self._sample = re.compile(
            rf"\n[ \t]*+(?!#)((?:{'|'.join(map(re.escape, prefixes))})[\w:]*+)(?<!_created)(?:(?<!_bucket){buckets})"
            rf"[ \t]*(?:\{{({_LABELS})\}}[ \t]*|(?<=[ \t]))([^\s{{}}]+)(?:[ \t]+-?[\d.]+)?{_EXEMPLAR}[ \t\r]*$",
            re.MULTILINE | re.ASCII,
        )

    def parse(self, parts: Iterable[str], first_line: int | None) -> Series:
        """Each part ends where a line does. Samples know their lines only where `first_line` is given."""
        series: Series = defaultdict(list)
        line = first_line
        for part in parts:
            text, counted = _with_plain_names(f"\n{part}"), 1
            for match in self._sample.finditer(text):
                name, labels, number = match.groups("")
                try:
                    value = float(number)
                except ValueError:
                    continue
                if is_in_range(value):
                    if line is not None:
                        line += text.count("\n", counted, match.start(1))
                        counted = match.start(1)
                    series[name].append(Sample(_labels(labels), value, line))
            if line is not None:
                line += text.count("\n", counted)
        return {sys.intern(name): samples for name, samples in series.items()}


def _with_plain_names(text: str) -> str:
    """`{"a.b",c="d"}` becomes `a_b{c="d"}`, as it does for a scraper that does not take quoted names."""
    return _QUOTED_NAME.sub(lambda match: f"\n{_NOT_IN_A_NAME.sub('_', match[1])}{{", text)


@lru_cache(maxsize=4096)
def _labels(text: str) -> dict[str, str]:
    """Shared between the samples that have the same labels, so never changed."""
    return {sys.intern(name.strip('"')): sys.intern(_unescaped(value)) for name, value in _LABEL.findall(text)}


def _unescaped(value: str) -> str:
    return _ESCAPE.sub(lambda match: "\n" if match[1] == "n" else match[1], value) if "\\" in value else value
