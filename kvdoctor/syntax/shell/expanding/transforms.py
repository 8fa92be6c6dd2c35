"""The `${name<operator>...}` forms that rewrite a known text."""

import shlex

from kvdoctor.syntax.shell.expanding import patterns


def transform(text: str, operator: str, pattern: str, replacement: str) -> str | None:
    """None for an operator that is not understood."""
    if operator in ("#", "##", "/#"):
        lengths = patterns.prefix_lengths(pattern, text)
        return replacement + text[lengths[0 if operator == "#" else -1] :] if lengths else text
    if operator in ("%", "%%", "/%"):
        lengths = patterns.suffix_lengths(pattern, text)
        return text[: len(text) - lengths[0 if operator == "%" else -1]] + replacement if lengths else text
    if operator in ("/", "//"):
        return patterns.substitute(pattern, text, replacement, everywhere=operator == "//")
    match operator + pattern:
        case "^^" | "@U":
            return text.upper()
        case ",," | "@L":
            return text.lower()
        case "^" | "@u":
            return text[:1].upper() + text[1:]
        case ",":
            return text[:1].lower() + text[1:]
        case "@Q":
            return shlex.quote(text)
    return None


def window(size: int, offset: int, count: int | None) -> slice:
    """The slice for `${name:offset:count}`."""
    start = offset if offset >= 0 else size + offset
    if start < 0:
        return slice(0, 0)
    if count is None:
        return slice(start, None)
    return slice(start, count if count < 0 else start + count)
