"""Brace expansion: `{a,b}` and `{1..4}`."""

import re
from collections.abc import Iterator

from kvdoctor.syntax.shell import limits
from kvdoctor.syntax.shell.parsing.syntax import Literal, Part, Parts

_RANGE = re.compile(r"(-?[0-9]{1,18}|[a-zA-Z])\.\.(-?[0-9]{1,18}|[a-zA-Z])(?:\.\.-?([0-9]{1,18}))?")
_OPEN, _CLOSE, _COMMA = Literal("{"), Literal("}"), Literal(",")


def expand_braces(parts: Parts) -> Iterator[Parts]:
    if _OPEN not in parts:
        yield parts
        return
    pending = [tuple(piece for part in parts for piece in _split_at_commas(part))]
    words = size = 0
    while pending:
        word = pending.pop()
        variants = _expand_one(word)
        if not variants:
            yield word
        words += len(variants)
        size += len(variants) * len(word)
        limits.check_words(words)
        limits.check_characters(size)
        pending.extend(reversed(variants))


def _split_at_commas(part: Part) -> list[Part]:
    if isinstance(part, Literal) and not part.quoted:
        return [Literal(text) for text in re.split("(,)", part.text) if text]
    return [part]


def _expand_one(word: Parts) -> list[Parts]:
    """Expand the leftmost group."""
    open_groups: list[list[int]] = []  # the places of each group's brace and commas
    groups = []
    for place, part in enumerate(word):
        if part == _OPEN:
            open_groups.append([place])
            limits.check_nesting(len(open_groups))
        elif part == _COMMA and open_groups:
            open_groups[-1].append(place)
        elif part == _CLOSE and open_groups:
            groups.append([*open_groups.pop(), place])
    for marks in sorted(groups):
        choices = [word[marks[number] + 1 : marks[number + 1]] for number in range(len(marks) - 1)]
        if len(choices) == 1:
            choices = [(Literal(text),) for text in _sequence(choices[0])]
        if choices:
            limits.check_characters(len(choices) * len(word))
            return [(*word[: marks[0]], *choice, *word[marks[-1] + 1 :]) for choice in choices]
    return []


def _sequence(inside: Parts) -> list[str]:
    if len(inside) != 1 or not isinstance(inside[0], Literal) or inside[0].quoted:
        return []
    match = _RANGE.fullmatch(inside[0].text)
    if not match or match[1].isalpha() != match[2].isalpha():
        return []
    ends = match[1], match[2]
    first, last = (ord(end) if end.isalpha() else int(end) for end in ends)
    direction = 1 if last >= first else -1
    numbers = range(first, last + direction, (int(match[3] or 1) or 1) * direction)
    limits.check_words(len(numbers))
    if match[1].isalpha():
        return [chr(number) for number in numbers]
    width = max(map(len, ends)) if any(re.match("-?0.", end) for end in ends) else 0
    return [str(number).zfill(width) for number in numbers]
