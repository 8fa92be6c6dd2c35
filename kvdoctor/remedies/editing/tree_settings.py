"""A setting that is written in a YAML or JSON file: as a value of its own, or inside a longer text."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from kvdoctor.errors import InputError
from kvdoctor.model import Origin, Setting
from kvdoctor.remedies.editing import lines
from kvdoctor.remedies.editing.yaml_document import YamlDocument
from kvdoctor.remedies.editing.yaml_spots import Path, Shape, plain_data, walk
from kvdoctor.remedies.editing.yaml_writing import typed

TextEdits = Callable[[str, int], Iterator[str]]
"""From a text and the line of interest in it, to edited texts."""

_ALWAYS_TEXT = ("value", "tag", "image")
_VARIABLE_TABLES = ("data", "environment", "configs", "env")


def replaced(document: YamlDocument, setting: Setting, value: str) -> Iterator[YamlDocument]:
    path = document.locate(setting.origin)
    spot = document.get(path) if path else None
    if path and spot:
        if path[-1] == "tag" and setting.name == "image":
            yield document.set(path, value.rpartition(":")[2])
        elif spot.text == f"{setting.title}={setting.value}":
            yield document.set(path, f"{setting.title}={value}")
        elif spot.text == setting.title and isinstance(path[-1], int) and spot.text != setting.value:
            yield document.set(path, f"{setting.title}={value}")  # A switch.
        elif spot.text.endswith(default := f"-{setting.value}}}"):  # Compose's ${NAME:-default}.
            yield document.set(path, f"{spot.text.removesuffix(default)}-{value}}}")
        elif _stands_alone(document, path, setting):
            yield document.set(path, value if spot.style or _must_be_text(path) else typed(value))
    yield from inside(document, setting.origin, lambda text, line: lines.replaced(text, line, setting, value))


def renamed(document: YamlDocument, setting: Setting, name: str) -> Iterator[YamlDocument]:
    if path := document.locate(setting.origin):
        if holder := _named_entry(document, path, setting):
            yield document.set((*holder, "name"), name)
        elif path[-1] == setting.title:
            yield document.rename(path, name)
        elif flag := _flag_before(document, path, setting):
            yield document.set(flag, name)
    yield from inside(document, setting.origin, lambda text, line: lines.renamed(text, line, setting, name))


def removed(document: YamlDocument, setting: Setting) -> Iterator[YamlDocument]:
    if path := document.locate(setting.origin):
        if holder := _named_entry(document, path, setting):
            yield document.remove(holder)
        elif flag := _flag_before(document, path, setting):
            yield document.remove(path).remove(flag)
        elif document.value(path) in (setting.title, f"{setting.title}={setting.value}") or _stands_alone(
            document, path, setting
        ):
            yield document.remove(path)
    yield from inside(document, setting.origin, lambda text, line: lines.removed(text, line, setting))


def moved(document: YamlDocument, path: Path, to: Path) -> YamlDocument:
    spot = document[path]
    if path[:-1] == to[:-1] and not document.get(to):
        return document.rename(path, str(to[-1]))
    value = plain_data(spot, {})
    is_typed = isinstance(value, str) and not spot.style and not _must_be_text(to)
    repository, new_repository = (*path[:-1], "repository"), (*to[:-1], "repository")
    # A tag means something only in its own repository.
    if path[-1] == "tag" and document.get(repository) and not document.get(new_repository):
        document = moved(document, repository, new_repository)
    return document.set(to, typed(value) if is_typed else value).remove(path)


def inside(document: YamlDocument, origin: Origin, edits: TextEdits) -> Iterator[YamlDocument]:
    """Edit the text that holds an origin: a script in `args`, JSON in a flag, a config file in a ConfigMap."""
    path = document.locate(origin)
    if not path or document[path].shape is not Shape.SCALAR:
        path = _text_at(document, origin.line or 0)
    if not path:
        return
    spot = document[path]
    line = (origin.line or 0) - document.line_of(spot.start) + 1
    for written in edits(document.written(path), line):
        with suppress(InputError):
            yield document.rewrite(path, written)
    # Escapes can hide a setting in the written form. Writing the text anew costs its line breaks, so it comes last.
    if spot.style not in ("|", ">"):
        for text in edits(spot.text, line):
            yield document.set(path, text)


def path_of(field: str, document: Path) -> Path:
    """The path of a dotted field whose keys hold no dots."""
    parts = re.findall(r"\[(\d+)\]|([^.\[]+)", field)
    return (*document, *(int(index) if index else key for index, key in parts))


def _text_at(document: YamlDocument, line: int) -> Path | None:
    texts = [path for path, spot in walk(document.root) if "\n" in spot.text and document.line_of(spot.start) <= line]
    return texts[-1] if texts else None


def _stands_alone(document: YamlDocument, path: Path, setting: Setting) -> bool:
    """Whether the value at `path` is the setting's whole value, and not a script or JSON with the setting in it."""
    return document.value(path) == setting.value or path[-1] == setting.title.rpartition(".")[2]


def _must_be_text(path: Path) -> bool:
    return isinstance(path[-1], int) or path[-1] in _ALWAYS_TEXT or path[-2] in _VARIABLE_TABLES


def _named_entry(document: YamlDocument, path: Path, setting: Setting) -> Path | None:
    """The `{name, value}` or `{name, valueFrom}` of a variable."""
    return next((each for each in (path[:-1], path) if document.value((*each, "name")) == setting.name), None)


def _flag_before(document: YamlDocument, path: Path, setting: Setting) -> Path | None:
    before = (*path[:-1], path[-1] - 1) if isinstance(path[-1], int) else None
    return before if before and document.value(before) == setting.title else None
