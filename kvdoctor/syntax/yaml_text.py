"""Parsing YAML and JSON into trees that keep their line numbers."""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from kvdoctor.errors import InputError
from kvdoctor.model import limits
from kvdoctor.syntax.tree import LinedDict, LinedList, Node

LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS = {
    spelling: value
    for value, words in ((True, "true yes on"), (False, "false no off"), (None, "null ~"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,30}")
_COMMENTS_ABOVE_JSON = re.compile(r"(?:\s*+//.*\n)++(?=\s*[{[])")
_NOT_BLANK = re.compile(r"\S")
_DECIMAL = re.compile(r"-?[0-9]+\.[0-9]+")
_JSON_WITH_LINES_BYTES = 2 * limits.MIB  # Beyond this, YAML's parser costs more than the line numbers are worth.


def parse_trees(text: str, source: str, first_line: int = 1) -> list[Node]:
    """One node for each document. Raises InputError."""
    if above := _COMMENTS_ABOVE_JSON.match(text):
        text = "\n" * above[0].count("\n") + text[above.end() :]
    if text.lstrip().startswith(("{", "[")):
        try:
            value = json.loads(text)
        except RecursionError:
            raise InputError(f"nested more than {limits.NESTING_DEPTH} levels deep") from None
        except json.JSONDecodeError as error:
            if error.msg == "Extra data" and text[error.pos] in "{[":
                return list(_json_sequence(text, source, first_line))
            return _parse_yaml(text, source, first_line)
        except ValueError:
            return _parse_yaml(text, source, first_line)
        if len(text) > _JSON_WITH_LINES_BYTES or "\n" not in text.strip():
            return [Node(value, source, None if "\n" in text.strip() else first_line)]
        try:
            return _parse_yaml(text, source, first_line)
        except InputError:
            return [Node(value, source)]
    return _parse_yaml(text, source, first_line)


def _json_sequence(text: str, source: str, line: int) -> Iterator[Node]:
    """JSON lines, or the output of several commands one after another."""
    decoder, start, end = json.JSONDecoder(), 0, 0
    while value := _NOT_BLANK.search(text, end):
        line, start = line + text.count("\n", start, value.start()), value.start()
        try:
            parsed, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise InputError(f"not valid JSON lines: {getattr(error, 'msg', error)}", line) from None
        yield Node(parsed, source, line)


def _parse_yaml(text: str, source: str, first_line: int) -> list[Node]:
    try:
        return list(_Builder(text, first_line).documents(source))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        kind = "JSON" if text.lstrip().startswith(("{", "[")) else "YAML"
        reason = " ".join(filter(None, (error.problem, error.context)))
        raise InputError(f"not valid {kind}: {reason}", mark.line + first_line if mark else None) from None
    except yaml.YAMLError as error:
        raise InputError(f"not valid YAML: {str(error).splitlines()[0]}") from None


class _Builder:
    """Builds from the parser's events, so that depth and aliases are limited before they cost anything."""

    def __init__(self, text: str, first_line: int) -> None:
        self._events: Iterator[Any] = yaml.parse(text, Loader=LOADER)
        self._first_line = first_line
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._shared: dict[Any, Any] = {}
        """One copy of each text and of each table of offsets: the objects of a large list repeat both."""
        self._built = 0
        self._aliased = 0

    def documents(self, source: str) -> Iterator[Node]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (value := self._value(event, 0)) is not None:
                yield Node(value, source, self._line(event))

    def _line(self, event: Any) -> int:
        """The line of a value's text: for a `|` block, the one after the indicator."""
        return int(event.start_mark.line) + self._first_line + (getattr(event, "style", "") in ("|", ">"))

    def _value(self, event: Any, depth: int) -> Any:
        if depth > limits.NESTING_DEPTH:
            raise InputError(f"nested more than {limits.NESTING_DEPTH} levels deep", self._line(event))
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        before = self._built
        self._built += 1
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
            value = self._shared.setdefault(value, value) if isinstance(value, str) else value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = LinedList()
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                value.add(self._value(item, depth + 1), self._line(item))
        else:
            value = self._mapping(depth + 1)
        if isinstance(value, LinedDict | LinedList):
            value.offsets = self._shared.setdefault((*value.offsets, *value.offsets.values()), value.offsets)
        if event.anchor:
            self._anchors[event.anchor] = value, self._built - before
        return value

    def _mapping(self, depth: int) -> LinedDict:
        mapping = LinedDict()
        tags: dict[str, str] = {}
        while not isinstance(key_event := next(self._events), yaml.MappingEndEvent):
            parsed_key = self._value(key_event, depth)
            key = key_event.value if isinstance(key_event, yaml.ScalarEvent) else str(parsed_key)
            key, event = self._shared.setdefault(key, key), next(self._events)
            value = self._value(event, depth)
            if key == "managedFields":
                continue  # Kubernetes' record of who wrote what, which can be most of an object.
            if key != "<<":
                mapping.put(key, value, self._line(event if isinstance(value, str) else key_event))
                if tag := getattr(event, "tag", None):
                    tags[key] = tag
                    mapping.tags = tags
                continue
            for merged in value if isinstance(value, list) else [value]:
                for name in merged if isinstance(merged, LinedDict) else ():
                    if name not in mapping:
                        mapping.put(name, merged[name], merged.first + merged.offsets[name])
        return mapping

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise InputError(f"the alias *{event.anchor} has no anchor before it", self._line(event))
        value, size = self._anchors[event.anchor]
        self._built += size
        self._aliased += size
        if self._aliased > limits.YAML_ALIAS_NODES:
            raise InputError(f"its aliases expand to more than {limits.YAML_ALIAS_NODES:,} values", self._line(event))
        return value


def _scalar(event: Any) -> Any:
    """A number is converted only if it prints back the same, so that an image tag of 0.10 keeps its zero."""
    text = event.value
    if event.style or event.tag:
        return text
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _DECIMAL.fullmatch(text) and repr(float(text)) == text else text
