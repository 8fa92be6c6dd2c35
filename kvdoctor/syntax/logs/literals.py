"""The Python reprs in which engines log their settings."""

import ast
import re
from typing import Any

_OBJECT_REPR = re.compile(r"<[^<>]*>")
_SIMPLE_PAIR = re.compile(r"'(\w+)': ('[^']*'|[\w.-]+)(?=[,}])")


def parse_settings(text: str) -> tuple[dict[str, Any], bool]:
    """The entries of `{'a': 1}` or `Args(a=1)`, and whether all could be read. Nothing is evaluated."""
    try:
        value = _value(ast.parse(_OBJECT_REPR.sub("None", text), mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        value = None
    if isinstance(value, dict):
        return value, True
    # The line was cut short, as log viewers do.
    words = {"True": True, "False": False, "None": None}
    return {name: words.get(item, item.strip("'")) for name, item in _SIMPLE_PAIR.findall(text)}, False


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value=str() | int() | float() as constant):
            return constant
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.Dict(keys=keys, values=values):
            return {str(_value(key)): _value(value) for key, value in zip(keys, values, strict=True)}
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            return [_value(item) for item in items]
        case ast.Call(keywords=keywords):
            return {keyword.arg: _value(keyword.value) for keyword in keywords if keyword.arg}
    return None
