"""Glob patterns, in which a backslash makes the next character literal.

Matching tracks the set of reachable positions, so no pattern can make it backtrack.
"""

import re
from functools import lru_cache

from kvdoctor.syntax.shell import limits

_ELEMENT = re.compile(r"\\.|\[[!^]?\]?(?:\[:\w+:\]|\\.|[^\]\\]){0,100}+\]|.", re.DOTALL)
_MEMBER = re.compile(r"\[:(\w+):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_GROUP = re.compile(r"(?<!\\)[@+?*!]\(")
_CLASSES = {
    "alnum": str.isalnum,
    "alpha": str.isalpha,
    "blank": str.isspace,
    "digit": str.isdigit,
    "lower": str.islower,
    "space": str.isspace,
    "upper": str.isupper,
}


def escape(text: str) -> str:
    return re.sub(r"[\\*?\[\](!^-]", r"\\\g<0>", text)


def is_supported(pattern: str) -> bool:
    """Extended groups such as `@(a|b)` are left undecided."""
    return not _GROUP.search(pattern)


def literal(pattern: str) -> str | None:
    """The only text that `pattern` matches, if there is just one."""
    elements = _elements(pattern)
    if not is_supported(pattern) or any(element in "*?" or len(element) > 2 for element in elements):
        return None
    return "".join(element.removeprefix("\\") or element for element in elements)


def matches(pattern: str, text: str) -> bool:
    return len(text) in prefix_lengths(pattern, text)


def prefix_lengths(pattern: str, text: str) -> list[int]:
    """The lengths of the prefixes of `text` that match, shortest first."""
    return _reach(_elements(pattern), text, 0)


def suffix_lengths(pattern: str, text: str) -> list[int]:
    return _reach(_elements(pattern)[::-1], text[::-1], 0)


def substitute(pattern: str, text: str, replacement: str, everywhere: bool) -> str:
    elements = _elements(pattern)
    result = []
    position = 0
    while position < len(text):
        end = max(_reach(elements, text, position), default=position)
        if end == position:
            result.append(text[position])
            position += 1
        elif everywhere:
            result.append(replacement)
            position = end
        else:
            return text[:position] + replacement + text[end:]
    limits.check_characters(sum(map(len, result)))
    return "".join(result)


@lru_cache(maxsize=256)
def _elements(pattern: str) -> tuple[str, ...]:
    return tuple(_ELEMENT.findall(pattern))


def _reach(elements: tuple[str, ...], text: str, start: int) -> list[int]:
    positions = [start]
    for element in elements:
        if not positions:
            break
        if element == "*":
            positions = list(range(positions[0], len(text) + 1))
        else:
            positions = [place + 1 for place in positions if place < len(text) and _accepts(element, text[place])]
    return positions


def _accepts(element: str, character: str) -> bool:
    if len(element) == 1:
        return element in ("?", character)
    if element[0] == "\\":
        return element[1] == character
    negated = element[1] in "!^"
    for class_name, low, high in _MEMBER.findall(element[1 + negated : -1]):
        if class_name in _CLASSES and _CLASSES[class_name](character):
            return not negated
        if low and low <= character <= (high or low):
            return not negated
    return negated
