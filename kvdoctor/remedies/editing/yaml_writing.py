"""New values, written in the style of the text around them."""

import json
import re
from typing import Any

import yaml

_PLAIN = re.compile(r"(?:--?)?[\w/$][\w./:@+=,$(){}-]*(?<!:)", re.ASCII)
_NUMBER = re.compile(r"[-+]?[\d._]+(?:[eE][-+]?\d+)?|0[xo]\w+")
_TYPED = re.compile(r"true|false|-?(?:0|[1-9]\d*)(?:\.\d+)?")


class Bare(str):
    """A number or a boolean that is written without quotes, with its digits as given."""


def typed(text: str) -> str:
    return Bare(text) if _TYPED.fullmatch(text) else text


def inline(value: Any, style: str = "", flow: bool = False) -> str:
    """On one line. Inside brackets it is JSON, so that a JSON file stays one."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{inline(key, flow=True)}: {inline(v, flow=True)}" for key, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(inline(item, flow=True) for item in value) + "]"
    if isinstance(value, Bare):
        return str(value)
    if style == "'" or (not style and not flow and '"' in value):
        if value.isprintable():
            return "'" + str(value).replace("'", "''") + "'"
    elif not style and not flow and _stays_text(value):
        return str(value)
    return json.dumps(value, ensure_ascii=not value.isprintable())


def block(value: Any, list_indent: int) -> list[str]:
    """The lines of a mapping's entries or a list's items, not yet indented."""
    if not isinstance(value, dict | list) or not value:
        return [inline(value)]
    lines: list[str] = []
    if isinstance(value, list):
        for item in value:
            first, *rest = block(item, list_indent)
            lines += [f"- {first}", *(f"  {line}" for line in rest)]
        return lines
    for key, item in value.items():
        if isinstance(item, dict | list) and item:
            indent = " " * (list_indent if isinstance(item, list) else 2)
            lines += [f"{inline(key)}:", *(indent + line for line in block(item, list_indent))]
        else:
            lines.append(f"{inline(key)}: {inline(item)}")
    return lines


def _stays_text(text: str) -> bool:
    """Go's parser, which Kubernetes and Helm use, takes a few more words for numbers and booleans than PyYAML."""
    if not _PLAIN.fullmatch(text) or _NUMBER.fullmatch(text) or text.lower() in ("y", "n"):
        return False
    tag: str = yaml.resolver.Resolver().resolve(yaml.ScalarNode, text, (True, False))  # type: ignore[no-untyped-call]
    return tag.endswith(":str")
