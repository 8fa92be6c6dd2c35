"""Walking parsed YAML or JSON without a type test at each step, and without losing where a value stands."""

from collections.abc import Iterator, Mapping
from typing import Any

from kvdoctor.model import Origin, Setting
from kvdoctor.model.units import parse_number
from kvdoctor.syntax.flags import Argument
from kvdoctor.syntax.json_values import as_text

_NO_TAGS: Mapping[str, str] = {}


class LinedDict(dict[str, Any]):
    """A mapping that knows the line of each entry, as an offset from the first. Alike mappings share their offsets."""

    __slots__ = ("first", "offsets", "tags")

    def __init__(self) -> None:
        self.first = 0
        self.offsets: dict[str | int, int] = {}
        self.tags: Mapping[str, str] = _NO_TAGS
        """The YAML tags of the entries that have one."""

    def put(self, key: str, value: Any, line: int) -> None:
        if not self.offsets:
            self.first = line
        self[key] = value
        self.offsets[key] = line - self.first


class LinedList(list[Any]):
    __slots__ = ("first", "offsets")

    def __init__(self) -> None:
        self.first = 0
        self.offsets: dict[str | int, int] = {}

    def add(self, value: Any, line: int) -> None:
        if not self.offsets:
            self.first = line
        self.offsets[len(self)] = line - self.first
        self.append(value)


class Node:
    """A value in a tree. A missing or wrongly typed one is a node too, and is empty."""

    __slots__ = ("line", "path", "source", "value")

    def __init__(self, value: Any, source: str, line: int | None = None, path: str = "") -> None:
        self.value = value
        self.source = source
        self.line = line
        self.path = path

    def __getitem__(self, key: str) -> "Node":
        value = self.value.get(key) if isinstance(self.value, dict) else None
        return Node(value, self.source, self._line_of(key), f"{self.path}.{key}" if self.path else key)

    def __contains__(self, key: str) -> bool:
        return isinstance(self.value, dict) and key in self.value

    def __bool__(self) -> bool:
        return self.value is not None

    def __iter__(self) -> Iterator["Node"]:
        for index, item in enumerate(self.value if isinstance(self.value, list) else ()):
            yield Node(item, self.source, self._line_of(index), f"{self.path}[{index}]")

    def at(self, dotted: str) -> "Node":
        node = self
        for key in dotted.split("."):
            node = node[key]
        return node

    def items(self) -> Iterator[tuple[str, "Node"]]:
        for key in self.value if isinstance(self.value, dict) else ():
            yield key, self[key]

    def children(self) -> Iterator["Node"]:
        yield from self
        yield from (child for _, child in self.items())

    def walk(self) -> Iterator["Node"]:
        """Itself and everything below it, parents first."""
        pending = [self]
        while pending:
            yield (node := pending.pop())
            if isinstance(node.value, dict | list):
                pending += reversed(list(node.children()))

    @property
    def text(self) -> str:
        return "" if self.value is None else as_text(self.value)

    @property
    def number(self) -> float | None:
        return parse_number(self.text)

    @property
    def integer(self) -> int | None:
        number = self.number
        return None if number is None else int(number)

    @property
    def true(self) -> bool:
        return self.text.lower() == "true"

    @property
    def strings(self) -> dict[str, str]:
        return {key: value.text for key, value in self.items()}

    @property
    def origin(self) -> Origin:
        return Origin(self.source, self.line, self.path)

    def setting(self, name: str, label: str = "") -> Setting:
        return Setting(name, as_text(self.value), self.origin, label)

    def argument(self, label: str = "") -> Argument:
        return Argument(self.text, self.origin, label=label)

    def _line_of(self, key: Any) -> int | None:
        value = self.value
        return value.first + value.offsets[key] if key in getattr(value, "offsets", ()) else self.line
