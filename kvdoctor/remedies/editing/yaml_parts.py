"""A YAML file as the parts that can use a setting: each container, Compose service and ConfigMap, and the rest.

The parts are found whether or not kvdoctor knows the program that they run.
"""

from collections.abc import Iterator
from enum import Enum
from functools import cached_property, lru_cache
from typing import Any

from kvdoctor.remedies.editing.statements import names_in
from kvdoctor.remedies.editing.yaml_spots import Path, Spot, dotted, merged_data, parse_spots

CONTAINER_LISTS = ("containers", "initContainers")


class PartKind(Enum):
    CONTAINER = "container"
    SERVICE = "service"
    SETTINGS = "settings"
    """A ConfigMap, or one of Compose's `configs`."""
    REST = "rest"


class Part:
    def __init__(self, kind: PartKind, data: Any, path: Path, holder: "_Object", name: Any = "") -> None:
        self.kind = kind
        self.data = data
        """With aliases and merges resolved."""
        self.field = dotted((0, *path))
        self.name = str(name)
        self.lines = holder.lines
        """Those of the whole object."""
        self.namespace = holder.namespace
        self.volumes: list[Any] = []
        """What a container mounts."""

    @cached_property
    def texts(self) -> list[str]:
        return list(_texts([self.data, self.volumes], set()))

    @cached_property
    def mentions(self) -> set[str]:
        return names_in(" ".join(self.texts))

    @property
    def title(self) -> str:
        return self.name or self.field or "another object"


class _Object:
    def __init__(self, spot: Spot, lines: range, seen: dict[Spot, Any]) -> None:
        self.lines = lines
        self._data = merged_data(spot, seen)
        self.namespace = entry(self._data, "metadata", "namespace") or ""

    def parts(self) -> Iterator[Part]:
        data = self._data
        if entry(data, "kind") == "ConfigMap":
            yield Part(PartKind.SETTINGS, entry(data, "data"), (), self, entry(data, "metadata", "name"))
        elif isinstance(entry(data, "services"), dict):
            for key, kind in (("services", PartKind.SERVICE), ("configs", PartKind.SETTINGS)):
                for name, each in data[key].items() if isinstance(data.get(key), dict) else ():
                    yield Part(kind, each, (key, name), self, name)
        else:
            containers: list[Part] = []
            rest = self._without_containers(data, (), containers)
            yield from containers
            yield Part(PartKind.REST, rest, (), self, entry(data, "metadata", "name") or "")

    def _without_containers(self, data: Any, path: Path, found: list[Part]) -> Any:
        if not isinstance(data, dict):
            return data
        rest = {}
        for key, value in data.items():
            if key not in CONTAINER_LISTS:
                rest[key] = self._without_containers(value, (*path, key), found)
                continue
            for index, container in enumerate(_listed(value)):
                name = f"{entry(self._data, 'metadata', 'name')}/{entry(container, 'name')}"
                found.append(Part(PartKind.CONTAINER, container, (*path, key, index), self, name))
                mounted = [entry(each, "name") for each in _listed(entry(container, "volumeMounts"))]
                found[-1].volumes = [each for each in _listed(data.get("volumes")) if entry(each, "name") in mounted]
        return rest


@lru_cache(maxsize=256)
def parts_of(text: str) -> list[Part]:
    """Shared, and not to be changed. Raises InputError."""
    parts: list[Part] = []
    line, offset = 1, 0
    for document in parse_spots(text).children.values():
        items = document.children.get("items")
        for spot in items.children.values() if items else [document]:
            line, offset = line + text.count("\n", offset, spot.start), spot.start
            parts += _Object(spot, range(line, line + text.count("\n", spot.start, spot.end) + 1), {}).parts()
    return parts


def entry(data: Any, *keys: str) -> Any:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def _listed(data: Any) -> list[Any]:
    return data if isinstance(data, list) else []


def _texts(data: Any, seen: set[int]) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif data and id(data) not in seen:
        seen.add(id(data))
        for each in [*data, *data.values()] if isinstance(data, dict) else data:
            yield from _texts(each, seen)
