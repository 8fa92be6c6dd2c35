"""YAML or JSON as a tree in which every value knows the characters that it is written with."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum
from functools import lru_cache
from typing import Any

import yaml

from kvdoctor.errors import InputError
from kvdoctor.model import limits
from kvdoctor.syntax.yaml_text import LOADER

Path = tuple[str | int, ...]
"""The index of a document, then keys and indexes."""

MERGE_KEY = "<<"


class Shape(Enum):
    SCALAR = "scalar"
    LIST = "list"
    MAPPING = "mapping"


class Spot:
    """One written value. An alias has its own place, and the content of its anchor."""

    def __init__(self, shape: Shape, start: int, end: int) -> None:
        self.shape = shape
        self.start = start
        self.end = end
        self.text = ""
        self.style = ""
        self.flow = False
        self.key: Spot | None = None
        self.children: dict[str | int, Spot] = {}
        self.anchor: Spot | None = None

    @property
    def head(self) -> int:
        """Where its entry starts: at its key, if it has one."""
        return self.key.start if self.key else self.start

    @property
    def is_null(self) -> bool:
        return self.shape is Shape.SCALAR and not self.style and self.text in ("", "~", "null")

    def entries(self) -> dict[str | int, Spot]:
        """Its children, with those that `<<` brings in."""
        merged = self.children.get(MERGE_KEY)
        if not merged:
            return self.children
        entries: dict[str | int, Spot] = {}
        for source in reversed(merged.children.values()) if merged.shape is Shape.LIST else [merged]:
            entries |= source.entries()
        return entries | {key: child for key, child in self.children.items() if key != MERGE_KEY}


@lru_cache(maxsize=4)
def parse_spots(text: str) -> Spot:
    """A list of the documents, which is shared and must not be changed. Raises InputError."""
    root = Spot(Shape.LIST, 0, len(text))
    events = yaml.parse(text, Loader=LOADER)
    anchors: dict[str, Spot] = {}
    try:
        for event in events:
            if isinstance(event, yaml.NodeEvent):
                root.children[len(root.children)] = _spot(event, events, text, anchors, 0)
    except (yaml.YAMLError, UnicodeError, KeyError):
        raise InputError("it is not YAML or JSON") from None
    return root


def walk(spot: Spot, path: Path = ()) -> Iterator[tuple[Path, Spot]]:
    for key, child in spot.entries().items():
        yield (*path, key), child
        yield from walk(child, (*path, key))


def dotted(path: Path) -> str:
    """As `Origin.field` writes it."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path[1:]).removeprefix(".")


def plain_data(spot: Spot, seen: dict[Spot, Any]) -> Any:
    """Scalars stay text. `seen` gets the data of each collection, which an alias shares with its anchor."""
    spot = spot.anchor or spot
    if spot.shape is Shape.SCALAR:
        return spot.text
    if spot not in seen:
        children = {key: plain_data(child, seen) for key, child in spot.children.items()}
        seen[spot] = children if spot.shape is Shape.MAPPING else list(children.values())
    return seen[spot]


def merged_data(spot: Spot, seen: dict[Spot, Any]) -> Any:
    """As `plain_data`, with what `<<` brings in, and None for null."""
    spot = spot.anchor or spot
    if spot.shape is Shape.SCALAR:
        return None if spot.is_null else spot.text
    if spot not in seen:
        children = {key: merged_data(child, seen) for key, child in spot.entries().items()}
        seen[spot] = children if spot.shape is Shape.MAPPING else list(children.values())
    return seen[spot]


def _spot(event: Any, events: Iterator[Any], text: str, anchors: dict[str, Spot], depth: int) -> Spot:
    if depth > limits.NESTING_DEPTH:
        raise InputError("it is nested too deeply")
    spot = Spot(Shape.SCALAR, event.start_mark.index, event.end_mark.index)
    if isinstance(event, yaml.AliasEvent):
        spot.anchor = anchor = anchors[event.anchor or ""]
        spot.shape, spot.text, spot.style, spot.children = anchor.shape, anchor.text, anchor.style, anchor.children
        return spot
    if isinstance(event, yaml.ScalarEvent):
        spot.text, spot.style = event.value, event.style or ""
        if spot.style in ("|", ">"):
            spot.end = spot.start + len(text[spot.start : spot.end].rstrip())
    else:
        spot.shape = Shape.LIST if isinstance(event, yaml.SequenceStartEvent) else Shape.MAPPING
        spot.flow = bool(event.flow_style)
        while not isinstance(inner := next(events), yaml.CollectionEndEvent):
            child = _spot(inner, events, text, anchors, depth + 1)
            if spot.shape is Shape.MAPPING:
                key, child = child, _spot(next(events), events, text, anchors, depth + 1)
                child.key = key
                spot.children.pop(key.text, None)  # Of two entries with one key, the last counts.
            spot.children[child.key.text if child.key else len(spot.children)] = child
            spot.end = child.end
        # A block's own end mark lies past the comments that follow it.
        spot.end = inner.end_mark.index if spot.flow and inner.end_mark else spot.end
    if event.anchor:
        anchors[event.anchor] = spot
    return spot
