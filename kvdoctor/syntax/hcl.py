"""Terraform's language, evaluated as far as a module's own literals go."""

import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import tree_sitter
import tree_sitter_hcl
from msgspec import Struct

from kvdoctor.errors import InputError
from kvdoctor.model import UNKNOWN, limits
from kvdoctor.syntax.json_values import as_text
from kvdoctor.syntax.merged import Merged, at_place_of
from kvdoctor.syntax.tree import Node
from kvdoctor.syntax.variables import check_expansion

_PUNCTUATION = ("_start", "_end", "comment", "ellipsis", "heredoc_identifier", "strip_marker")
_ESCAPE = re.compile(r'\\([nt"\\])')
_UNCHANGED = ("tostring", "tonumber", "tolist", "toset", "tomap", "sensitive", "nonsensitive", "trimspace", "chomp")


class Syntax(Struct, frozen=True):
    node: tree_sitter.Node
    source: str
    first_line: int

    @property
    def text(self) -> str:
        return (self.node.text or b"").decode(errors="replace")

    @property
    def parts(self) -> list["Syntax"]:
        named = (each for each in self.node.named_children if not each.type.endswith(_PUNCTUATION))
        return [Syntax(each, self.source, self.first_line) for each in named]

    def holding(self, value: Any) -> Node:
        return Node(value, self.source, self.first_line + self.node.start_point[0])


class Block(Struct, frozen=True):
    kind: str
    labels: list[str]
    place: Node
    attributes: dict[str, Syntax]
    blocks: list["Block"]


def parse(text: str, source: str, first_line: int = 1) -> Block:
    """The file as one block. Raises InputError."""
    root = tree_sitter.Parser(tree_sitter.Language(tree_sitter_hcl.language())).parse(text.encode()).root_node
    if root.has_error:
        while damaged := next((each for each in root.children if each.has_error), None):
            root = damaged
        raise InputError("not valid Terraform", first_line + root.start_point[0])
    return _block(Syntax(root, source, first_line), 0)


def _block(syntax: Syntax, depth: int) -> Block:
    if depth > limits.NESTING_DEPTH:
        raise InputError(f"nested more than {limits.NESTING_DEPTH} levels deep")
    names = [each.text.strip('"') for each in syntax.parts if each.node.type != "body"] or [""]
    entries = [entry for each in syntax.parts if each.node.type == "body" for entry in each.parts]
    attributes = {each.parts[0].text: each.parts[1] for each in entries if each.node.type == "attribute"}
    blocks = [_block(each, depth + 1) for each in entries if each.node.type == "block"]
    return Block(names[0], names[1:], syntax.holding(None), attributes, blocks)


class Module:
    """`files` are its .tf files, and `inputs` what its .tfvars files set. Whatever else it uses is unknown."""

    def __init__(self, files: Iterable[Block], inputs: Mapping[str, Syntax]) -> None:
        self.blocks = [block for file in files for block in file.blocks]
        self._names: dict[tuple[str, ...], Syntax] = {}
        self._depth = 0
        self._work = 0
        for block in self.blocks:
            if block.kind == "variable" and block.labels and "default" in block.attributes:
                self._names["var", block.labels[0]] = block.attributes["default"]
            elif block.kind == "locals":
                self._names |= {("local", name): each for name, each in block.attributes.items()}
            elif block.kind == "resource":
                named = (each.attributes for each in block.blocks if each.kind == "metadata")
                if name := next(named, {}).get("name"):
                    self._names[*block.labels, "metadata", "0", "name"] = name
        self._names |= {("var", name): each for name, each in inputs.items()}

    def body(self, block: Block, bound: Mapping[str, Node] | None = None) -> Node:
        """Its attributes, and a list for each kind of block in it. A block that cannot be expanded is unknown."""
        bound = bound or {}
        nested: dict[str, list[Node]] = {}
        for each in block.blocks:
            if each.kind == "dynamic" and each.labels:
                nested.setdefault(each.labels[0], []).extend(self._expanded(each, bound))
            else:
                nested.setdefault(each.kind, []).append(self.body(each, bound))
        attributes = {name: self._value(each, bound) for name, each in block.attributes.items()}
        return Merged(attributes | {name: Merged(each, block.place) for name, each in nested.items()}, block.place)

    def _expanded(self, dynamic: Block, bound: Mapping[str, Node]) -> Iterator[Node]:
        over = self._value(dynamic.attributes["for_each"], bound) if "for_each" in dynamic.attributes else dynamic.place
        if not isinstance(over.value, dict | list):
            yield at_place_of(over, UNKNOWN)
        name = dynamic.attributes["iterator"].text if "iterator" in dynamic.attributes else dynamic.labels[0]
        for key, value in (*over.items(), *enumerate(over)):
            item = Merged({"key": at_place_of(value, key), "value": value}, value)
            yield from (self.body(content, {**bound, name: item}) for content in dynamic.blocks)

    def _value(self, syntax: Syntax, bound: Mapping[str, Node]) -> Node:
        if self._depth > limits.NESTING_DEPTH:
            return syntax.holding(UNKNOWN)
        self._depth += 1
        try:
            value = self._evaluate(syntax, syntax.parts, bound)
        finally:
            self._depth -= 1
        self._work += 10 + len(value.value if isinstance(value.value, str | list) else "") // 10
        check_expansion(self._work)
        return value

    def _evaluate(self, syntax: Syntax, parts: list[Syntax], bound: Mapping[str, Node]) -> Node:
        match syntax.node.type:
            case "expression" if parts[0].node.type == "variable_expr":
                return self._reference(syntax, bound)
            case "expression" | "literal_value" | "template_expr" | "collection_value" if len(parts) == 1:
                return self._value(parts[0], bound)
            case "numeric_lit" | "bool_lit" | "null_lit" | "operation" if re.fullmatch(
                r"-?(?:0|[1-9]\d{0,20})(?:\.\d+)?|true|false|null", syntax.text
            ):
                return syntax.holding(json.loads(syntax.text))
            case "string_lit" | "quoted_template" | "heredoc_template":
                return self._template(syntax, bound)
            case "tuple":
                return Merged([self._value(each, bound) for each in parts], syntax.holding(None))
            case "object":
                pairs = [each.parts for each in parts]
                keys = [key.text if key.text.isidentifier() else self._value(key, bound).text for key, _ in pairs]
                values = [self._value(value, bound) for _, value in pairs]
                return Merged(dict(zip(keys, values, strict=True)), syntax.holding(None))
            case "conditional" if isinstance(holds := self._value(parts[0], bound).value, bool):
                return self._value(parts[1 if holds else 2], bound)
            case "function_call":
                arguments = [self._value(each, bound) for given in parts[1:] for each in given.parts]
                return _called(parts[0].text, arguments, syntax.holding(UNKNOWN))
        return syntax.holding(UNKNOWN)

    def _reference(self, syntax: Syntax, bound: Mapping[str, Node]) -> Node:
        steps = [
            self._value(each.parts[0].parts[0], bound).text if each.text.startswith("[") and each.node.type == "index"
            else each.text.lstrip(".")
            for each in syntax.parts
        ]  # fmt: skip
        length = next((count for count in (2, 5) if tuple(steps[:count]) in self._names), 1)
        found = self._value(self._names[tuple(steps[:length])], {}) if length > 1 else bound.get(steps[0])
        for step in steps[length:]:
            entries = {} if found is None else {**dict(found.items()), **{str(at): it for at, it in enumerate(found)}}
            found = entries.get(step)
        return syntax.holding(UNKNOWN) if found is None else found

    def _template(self, syntax: Syntax, bound: Mapping[str, Node]) -> Node:
        data, start, is_heredoc = syntax.node.text or b"", syntax.node.start_byte, syntax.text.startswith("<<")

        def literal(begin: int, end: int | None) -> str:
            text = data[begin:end].decode(errors="replace").replace("$${", "${").replace("%%{", "%{")
            return text if is_heredoc else _ESCAPE.sub(lambda each: {"n": "\n", "t": "\t"}.get(each[1], each[1]), text)

        text, done = "", 0
        for part in (each for each in syntax.parts if each.node.type != "template_literal"):
            is_value = part.node.type == "template_interpolation" and part.parts
            text += literal(done, part.node.start_byte - start)
            text += self._value(part.parts[0], bound).text if is_value else UNKNOWN
            done = part.node.end_byte - start
        text += literal(done, None)
        if not is_heredoc:
            return syntax.holding(text[1:-1])
        body = textwrap.dedent(text.partition("\n")[2].rstrip().rpartition("\n")[0]) + "\n"
        return Node(body, syntax.source, syntax.first_line + syntax.node.start_point[0] + 1)


def _called(name: str, arguments: list[Node], unknown: Node) -> Node:
    if name in _UNCHANGED and arguments:
        return arguments[0]
    if name == "jsonencode" and arguments:
        check_expansion(len(text := as_text(arguments[0].value)))
        return at_place_of(unknown, text)
    if name == "yamlencode" and arguments:
        return arguments[0]  # Whoever is given it would parse it again.
    if name == "concat":
        return Merged([item for each in arguments for item in (each if each.value != UNKNOWN else [each])], unknown)
    if name == "merge" and all(isinstance(each.value, dict) for each in arguments):
        return Merged({key: item for each in arguments for key, item in each.items()}, unknown)
    if name == "join" and len(arguments) == 2 and isinstance(arguments[1].value, list):
        return at_place_of(unknown, arguments[0].text.join(each.text for each in arguments[1]))
    return unknown
