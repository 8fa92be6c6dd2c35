"""Changing one value of a YAML or JSON text, and no other character of it."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from kvdoctor.errors import InputError
from kvdoctor.model import Origin
from kvdoctor.remedies.editing.yaml_spots import (
    MERGE_KEY,
    Path,
    Shape,
    Spot,
    dotted,
    merged_data,
    parse_spots,
    plain_data,
    walk,
)
from kvdoctor.remedies.editing.yaml_writing import Bare, block, inline

_PROPERTIES = re.compile(r"(?:[&!]\S+\s+)*")
_UNINDENTED_LIST = re.compile(r"^( *)\w+:\n\1- ", re.MULTILINE)


class YamlDocument:
    """Each change gives a new document. It raises InputError unless that parses to exactly the intended data."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.root = parse_spots(text)

    def get(self, path: Path) -> Spot | None:
        spot = self.root
        for key in path:
            if not (child := spot.entries().get(key)):
                return None
            spot = child
        return spot

    def __getitem__(self, path: Path) -> Spot:
        if spot := self.get(path):
            return spot
        raise InputError(f"it has no {dotted(path)}")

    def value(self, path: Path) -> str:
        spot = self.get(path)
        return spot.text if spot else ""

    def items(self, path: Path) -> list[Path]:
        spot = self.get(path)
        return [(*path, key) for key in spot.entries()] if spot else []

    def line_of(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1

    def locate(self, origin: Origin) -> Path | None:
        """The value that an origin names. Its field starts at an object, which may stand in a list of them."""

        def distance(found: tuple[Path, Spot]) -> int:
            spot, line = found[1], origin.line or 0
            return max(self.line_of(spot.head) - line, line - self.line_of(spot.end), 0) if line else 0

        suffix = f".{origin.field}"
        matches = [
            (path, spot)
            for path, spot in walk(self.root)
            if suffix.removesuffix("]").endswith(str(path[-1])) and f".{dotted(path)}".endswith(suffix)
        ]
        return min(matches, key=distance)[0] if matches else None

    def set(self, path: Path, value: Any) -> YamlDocument:
        """Replace a value, or add it with the mappings that lead to it."""
        parent, key = self.get(path[:-1]), path[-1]
        if not parent or parent.is_null:
            return self.set(path[:-1], {key: value})
        spot = self.get(path)
        if not spot and parent.shape is not Shape.MAPPING:
            raise InputError(f"{dotted(path[:-1])} is not a mapping")
        if key in parent.children:
            text = self._replaced(parent.children[key], value, (parent.anchor or parent).flow)
        else:
            text = self._extended(parent, {key: value})
        return self._checked(text, parent, lambda data: data.__setitem__(key, value))

    def append(self, path: Path, *values: Any) -> YamlDocument:
        spot = self.get(path)
        if not spot or spot.is_null or not spot.children:
            return self.set(path, list(values))
        if spot.shape is not Shape.LIST:
            raise InputError(f"{dotted(path)} is not a list")
        return self._checked(self._extended(spot, list(values)), spot, lambda data: data.extend(values))

    def remove(self, path: Path) -> YamlDocument:
        parent, key = self._owner(path), path[-1]
        if len(parent.children) == 1 and not parent.flow:
            # An empty block would read as null.
            return self.set(path[:-1], [] if parent.shape is Shape.LIST else {})
        return self._checked(self._without(parent, key), parent, lambda data: data.pop(key))

    def rename(self, path: Path, name: str) -> YamlDocument:
        parent, key = self._owner(path), self[path].key
        if not key or name in parent.children:
            raise InputError(f"{name} is set already")
        text = self._spliced(key.start, key.end, inline(name, key.style))
        return self._checked(text, parent, lambda data: data.update({name: data.pop(path[-1])}))

    def written(self, path: Path) -> str:
        """A scalar with its quotes, indentation and line breaks."""
        spot = self[path]
        return self.text[spot.start : spot.end]

    def rewrite(self, path: Path, written: str) -> YamlDocument:
        spot = self[path]
        text = self._spliced(spot.start, spot.end, written)
        value = YamlDocument(text).value(path)
        return self._checked(text, self._owner(path), lambda data: data.__setitem__(path[-1], value))

    def _owner(self, path: Path) -> Spot:
        """The collection in which a value is written, which for a merged one is the anchor's."""
        spot = self[path]
        parent = next(each for _, each in walk(self.root) if each.children.get(path[-1]) is spot)
        return parent.anchor or parent

    def _checked(self, text: str, changed: Spot, change: Callable[[Any], object]) -> YamlDocument:
        collections: dict[Spot, Any] = {}
        expected = plain_data(self.root, collections)
        change(collections[changed.anchor or changed])
        edited = type(self)(text)
        if plain_data(edited.root, {}) != expected:
            raise InputError("the edit would change other values too")
        return edited

    def _replaced(self, spot: Spot, value: Any, in_flow: bool) -> str:
        is_block = spot.shape is not Shape.SCALAR and not spot.flow and not spot.anchor
        wants_block = isinstance(value, dict | list) and value and not in_flow
        if spot.key and (is_block or wants_block):
            lines = block({"key": value}, self._list_indent())
            first = lines[0].removeprefix("key")
            # A comment after a short value stays on the key's line.
            comment = "" if is_block else self.text[spot.end : self._line_end(spot.end)]
            rest = self._indented(lines[1:], self._column(spot.head))
            return self._spliced(spot.key.end, spot.end + len(comment), first + comment + rest)
        properties = _PROPERTIES.match(self.text, spot.start, spot.end)
        stays_plain = not spot.style and inline(spot.text) == spot.text and not re.search(r"[,{}\[\]]", str(value))
        written = inline(value, spot.style if spot.style in ("'", '"') else "", in_flow and not stays_plain)
        gap = " " if spot.start == spot.end else ""
        return self._spliced(properties.end() if properties else spot.start, spot.end, gap + written)

    def _extended(self, collection: Spot, added: Any) -> str:
        collection = collection.anchor or collection
        children = list(collection.children.values())
        if not collection.flow:
            end = self._line_end(collection.end)
            column = self._column(self._entry_start(children[-1]))
            return self._spliced(end, end, self._indented(block(added, self._list_indent()), column))
        written = inline(added)[1:-1]
        if not children:
            return self._spliced(collection.end - 1, collection.end - 1, written)
        last = children[-1]
        own_line = not self.text[self._line_start(last.head) : last.head].strip()
        gap = "\n" + self.text[self._line_start(last.head) : last.head] if own_line else " "
        return self._spliced(last.end, last.end, f",{gap}{written}")

    def _without(self, parent: Spot, key: str | int) -> str:
        spot, siblings = parent.children[key], list(parent.children.values())
        index = siblings.index(spot)
        following = siblings[index + 1] if index + 1 < len(siblings) else None
        if parent.flow:
            if following:
                return self._spliced(spot.head, following.head, "")
            return self._spliced(siblings[index - 1].end if index else spot.head, spot.end, "")
        start = self._entry_start(spot)
        line_start = self._line_start(start)
        if following and self.text[line_start:start].strip():
            return self._spliced(start, self._entry_start(following), "")  # It shares its line with a dash.
        end = self._line_end(spot.end)
        return self._spliced(line_start - 1, end, "") if line_start else self._spliced(0, end + 1, "")

    def _entry_start(self, spot: Spot) -> int:
        """The key of a block mapping's entry, or the dash of a block list's item."""
        return spot.head if spot.key else self.text.rfind("-", 0, spot.start)

    def _list_indent(self) -> int:
        return 0 if _UNINDENTED_LIST.search(self.text) else 2

    def _line_start(self, offset: int) -> int:
        return self.text.rfind("\n", 0, offset) + 1

    def _line_end(self, offset: int) -> int:
        end = self.text.find("\n", offset)
        return len(self.text) if end < 0 else end

    def _column(self, offset: int) -> int:
        return offset - self._line_start(offset)

    def _indented(self, lines: list[str], column: int) -> str:
        return "".join(f"\n{' ' * column}{line}" for line in lines)

    def _spliced(self, start: int, end: int, text: str) -> str:
        return self.text[:start] + text + self.text[end:]


class OverridingDocument(YamlDocument):
    """Changes a value at its path alone. What an alias or a merge brings there is first given a place of its own."""

    def set(self, path: Path, value: Any) -> YamlDocument:
        return YamlDocument.set(self._unshared(path[:-1]), path, value)

    def append(self, path: Path, *values: Any) -> YamlDocument:
        return YamlDocument.append(self._unshared(path), path, *values)

    def remove(self, path: Path) -> YamlDocument:
        return YamlDocument.remove(self._unshared(path, by_copy=True), path)

    def rename(self, path: Path, name: str) -> YamlDocument:
        return YamlDocument.rename(self._unshared(path, by_copy=True), path, name)

    def rewrite(self, path: Path, written: str) -> YamlDocument:
        if self._unshared(path[:-1]) is self and path[-1] in self[path[:-1]].children and not self[path].anchor:
            return super().rewrite(path, written)
        changed = YamlDocument(self.text).rewrite(path, written)
        return self.set(path, changed.value(path))

    def _unshared(self, path: Path, by_copy: bool = False) -> YamlDocument:
        document: YamlDocument = self
        for length in range(2, len(path) + 1):
            spot, key = document.get(path[:length]), path[length - 1]
            if not spot or spot.shape is Shape.SCALAR:
                break
            parent = document[path[: length - 1]]
            if key in parent.children and not spot.anchor:
                continue
            is_mergeable = spot.anchor and spot.shape is Shape.MAPPING and not by_copy
            value = {Bare(MERGE_KEY): Bare(document.text[spot.start : spot.end])} if is_mergeable else _copy_of(spot)
            if key in parent.children:
                document = type(self)(document._replaced(spot, value, parent.flow))
            else:
                document = type(self)(document._extended(parent, {key: value}))
        if merged_data(document.root, {}) != merged_data(self.root, {}):
            raise InputError("the edit would change other values too")
        return document


def _copy_of(spot: Spot) -> Any:
    """A plain scalar keeps its spelling, which decides its type."""
    if spot.shape is Shape.SCALAR:
        return Bare(spot.text or "null") if not spot.style and re.fullmatch(r"[\w.+~-]*", spot.text) else spot.text
    children = {key: _copy_of(child) for key, child in spot.entries().items()}
    return children if spot.shape is Shape.MAPPING else list(children.values())
