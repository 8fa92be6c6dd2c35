"""Jinja templates, filled in from known variables. They are never run, and what cannot be worked out is unknown."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from jinja2 import Environment, TemplateSyntaxError, nodes

from kvdoctor.model import UNKNOWN
from kvdoctor.syntax.variables import check_expansion

_TAG = re.compile(r"\{\{[^\n]{0,500}?\}\}")
_DEEPEST_VARIABLE = 20
_FILTERS: dict[str, Any] = {
    **dict.fromkeys(("int", "float", "string", "mandatory", "list", "trim"), lambda value: value),
    **dict.fromkeys(("to_json", "tojson"), lambda value: json.dumps(value, ensure_ascii=False)),
    "bool": lambda value: str(value).lower() in ("true", "yes", "on", "1"),
    "lower": lambda value: str(value).lower(),
    "quote": lambda value: "'" + str(value).replace("'", "'\"'\"'") + "'",
    "join": lambda value, between="": between.join(map(str, value)),
    "length": len,
}


class Template:
    """One rendering. Each line of the result has the number that it has in the template, as far as loops allow."""

    def __init__(self, variables: Mapping[str, Any]) -> None:
        self.complete = True
        """False once a condition or a loop had to be left out."""
        self._variables = variables
        self._depth = 0
        self._work = 0

    def render(self, text: str) -> str:
        if "{{" not in text and "{%" not in text:
            return text
        try:
            parsed = Environment(trim_blocks=True, keep_trailing_newline=True).parse(text)
        except (TemplateSyntaxError, RecursionError):
            self.complete &= "{%" not in text
            return _TAG.sub(UNKNOWN, text)
        written: list[str] = []
        line = 1
        for piece, wanted in self._pieces(parsed.body, {}):
            if wanted > line and (not written or written[-1].endswith("\n")):
                written.append(("\\\n" if written and written[-1].endswith("\\\n") else "\n") * (wanted - line))
                line = wanted
            written += [piece] if piece else []
            line += piece.count("\n")
        return "".join(written)

    def _pieces(self, body: list[nodes.Node], bound: dict[str, Any]) -> Iterable[tuple[str, int]]:
        for node in body:
            self._spend(1)
            if isinstance(node, nodes.Output):
                for each in node.nodes:
                    text = each.data if isinstance(each, nodes.TemplateData) else str(self._value(each, bound))
                    self._spend(len(text))
                    yield text, each.lineno
            elif isinstance(node, nodes.If):
                yield from self._pieces(self._chosen(node, bound), bound)
            elif isinstance(node, nodes.For) and isinstance(items := self._value(node.iter, bound), list):
                names = [
                    each.name for each in (node.target, *node.target.find_all(nodes.Name)) if hasattr(each, "name")
                ]
                for item in items:
                    self._spend(10)
                    values = item if len(names) > 1 and isinstance(item, list | tuple) else [item]
                    yield from self._pieces(node.body, bound | dict(zip(names, values, strict=False)))
            elif isinstance(node, nodes.Assign) and isinstance(node.target, nodes.Name):
                bound[node.target.name] = self._value(node.node, bound)
            else:
                self.complete = False

    def _chosen(self, node: nodes.If, bound: dict[str, Any]) -> list[nodes.Node]:
        for arm in (node, *node.elif_):
            holds = self._value(arm.test, bound)
            if holds == UNKNOWN:
                self.complete = False
                return []
            if holds:
                return arm.body
        return node.else_

    def _value(self, node: nodes.Node, bound: dict[str, Any]) -> Any:
        self._spend(10)
        match node:
            case nodes.Const():
                return node.value
            case nodes.Name():
                return bound[node.name] if node.name in bound else self._filled(self._variables.get(node.name, UNKNOWN))
            case nodes.Getattr() | nodes.Getitem():
                holder = self._value(node.node, bound)
                key = node.attr if isinstance(node, nodes.Getattr) else self._value(node.arg, bound)
                return holder.get(key, UNKNOWN) if isinstance(holder, dict) and isinstance(key, str) else UNKNOWN
            case nodes.Call(node=nodes.Getattr(attr="items", node=mapping)):
                holder = self._value(mapping, bound)
                return list(holder.items()) if isinstance(holder, dict) else UNKNOWN
            case nodes.Filter(node=nodes.Node() as subject):
                return self._filtered(node.name, [self._value(each, bound) for each in (subject, *node.args)])
            case nodes.Concat():
                self._spend(len(text := "".join(str(self._value(each, bound)) for each in node.nodes)))
                return text
        return self._condition(node, bound)

    def _condition(self, node: nodes.Node, bound: dict[str, Any]) -> Any:
        match node:
            case nodes.Test(name="defined") if self._value(node.node, bound) != UNKNOWN:
                return True
            case nodes.Not() if (value := self._value(node.node, bound)) != UNKNOWN:
                return not value
            case nodes.And() | nodes.Or() if (left := self._value(node.left, bound)) != UNKNOWN:
                return self._value(node.right, bound) if bool(left) is isinstance(node, nodes.And) else left
            case nodes.Compare(ops=[nodes.Operand(op="eq" | "ne" as operator, expr=other)]):
                sides = [self._value(each, bound) for each in (node.expr, other)]
                return UNKNOWN if UNKNOWN in sides else (sides[0] == sides[1]) is (operator == "eq")
        return UNKNOWN

    def _filtered(self, name: str, arguments: list[Any]) -> Any:
        if name in ("default", "d"):
            return next((each for each in arguments[:2] if each != UNKNOWN), UNKNOWN)
        try:
            value = UNKNOWN if UNKNOWN in arguments else _FILTERS[name](*arguments)
        except (KeyError, TypeError):
            return UNKNOWN
        self._spend(len(str(value)))
        return value

    def _filled(self, value: Any) -> Any:
        """A variable's value may use other variables."""
        self._spend(1)
        if isinstance(value, dict):
            return {key: self._filled(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self._filled(each) for each in value]
        if not isinstance(value, str):
            return value
        self._depth += 1
        text = self.render(value) if self._depth < _DEEPEST_VARIABLE else UNKNOWN
        self._depth -= 1
        return text

    def _spend(self, amount: int) -> None:
        self._work += amount
        check_expansion(self._work)
