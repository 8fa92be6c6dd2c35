"""Trees that are put together from others, in which each value keeps the file and the line that it came from."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from kvdoctor.syntax.tree import Node


class Merged(Node):
    """A mapping or a list whose entries stand in different places."""

    def __init__(self, entries: Mapping[str, Node] | list[Node], place: Node) -> None:
        self._named = {} if isinstance(entries, list) else entries
        self._listed = entries if isinstance(entries, list) else []
        super().__init__([each.value for each in self._listed], place.source, place.line, place.path)
        if not isinstance(entries, list):
            self.value = {key: each.value for key, each in entries.items()}

    def __getitem__(self, key: str) -> Node:
        return self._named[key] if key in self._named else super().__getitem__(key)

    def __iter__(self) -> Iterator[Node]:
        return iter(self._listed)


def at_place_of(node: Node, value: Any) -> Node:
    return Node(value, node.source, node.line, node.path)


def with_entry(node: Node, path: str, entry: Node) -> Node:
    """A copy in which the dotted path leads to `entry`."""
    key, _, rest = path.partition(".")
    return Merged({**dict(node.items()), key: with_entry(node[key], rest, entry) if rest else entry}, node)


def overlaid(base: Node, over: Node) -> Node:
    """Mappings are merged, a null removes an entry, and anything else replaces what was there."""
    if not (isinstance(base.value, dict) and isinstance(over.value, dict)):
        return over
    entries = dict(base.items()) | {key: overlaid(base[key], each) for key, each in over.items()}
    return Merged({key: each for key, each in entries.items() if each}, base)


def rewritten(node: Node, change: Callable[[str, Node], Node | None], key: str = "") -> Node:
    """A copy in which `change` has replaced some values. It is given each with its key, and returns None to go on."""
    if (changed := change(key, node)) is not None:
        return changed
    if isinstance(node.value, dict):
        return Merged({name: rewritten(each, change, name) for name, each in node.items()}, node)
    return Merged([rewritten(each, change, key) for each in node], node) if isinstance(node.value, list) else node
