"""What each release of vLLM, SGLang and LMCache accepts and exports, as scripts/build_catalogue.py wrote it.

A version covers that release's post releases. One that was never published counts as the nearest earlier release (or
the oldest). None means unknown: every name that any release has had, with its newest facts.
"""

from bisect import bisect_right
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, Literal

import msgspec

from kvdoctor.model.versions import Version, format_version

TITLES = {"vllm": "vLLM", "sglang": "SGLang", "lmcache": "LMCache"}
"""The packages that have a catalogue."""


class _Span(msgspec.Struct, array_like=True):
    """Consecutive releases in which a name has one value. `last` is empty for the newest release."""

    name: str
    first: str
    last: str
    value: Any = None


class _File(msgspec.Struct):
    format: Literal[2]
    releases: list[str]
    sections: dict[str, msgspec.Raw]


class Catalogue:
    """A section is decoded when it is first asked for."""

    def __init__(self, package: str, content: bytes) -> None:
        file = msgspec.json.decode(content, type=_File)
        self.package, self.title = package, TITLES[package]
        self.releases = [tuple(map(int, release.split("."))) for release in file.releases]
        self.oldest, self.newest = self.releases[0], self.releases[-1]
        self._positions = {release: position for position, release in enumerate(file.releases)}
        self._positions[""] = len(self.releases) - 1
        self._undecoded = file.sections
        self._spans = cache(self._decode)
        self._at = cache(self._values_at)

    def covers(self, version: Version | None) -> bool:
        return bool(version and self.oldest <= version <= self.newest)

    def name(self, version: Version | None) -> str:
        """`vLLM 0.32.0`, or `vLLM` where the version is unknown."""
        return f"{self.title} {format_version(version)}" if version else self.title

    def section(self, section: str, version: Version | None) -> Mapping[str, Any]:
        # Pad, so that (0, 5) means 0.5.0 and does not sort before it.
        return self._at(section, max(bisect_right(self.releases, (*version, 0, 0)) - 1, 0) if version else None)

    def releases_with(self, section: str, name: str) -> list[Version]:
        """Oldest first."""
        spans, at = self._spans(section).get(name, ()), self._positions
        return [each for span in spans for each in self.releases[at[span.first] : at[span.last] + 1]]

    def values_of(self, section: str, name: str) -> list[Any]:
        """Every value that the name has had, oldest first."""
        return [span.value for span in self._spans(section).get(name, ())]

    def _decode(self, section: str) -> dict[str, list[_Span]]:
        by_name: dict[str, list[_Span]] = {}
        for span in msgspec.json.decode(self._undecoded.get(section, b"[]"), type=list[_Span]):
            by_name.setdefault(span.name, []).append(span)
        return by_name

    def _values_at(self, section: str, position: int | None) -> dict[str, Any]:
        return {
            name: span.value
            for name, spans in self._spans(section).items()
            for span in spans
            if position is None or self._positions[span.first] <= position <= self._positions[span.last]
        }


@cache
def catalogue(package: str) -> Catalogue:
    return Catalogue(package, Path(__file__).with_name(f"{package}.json").read_bytes())
