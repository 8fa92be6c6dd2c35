"""A line of a user's file, as a diff may show it. The name of its value may stand on another line."""

import re
from collections.abc import Container

from kvdoctor.redaction.free_text import scrub
from kvdoctor.redaction.names import is_secret_name, without_opaque_words
from kvdoctor.redaction.values import judged

_YAML = re.compile(
    r"""(?P<start>\s*+(?:- +)?(?:["']?(?P<key>[\w./-]+)["']?:(?:\s+|$))?)(?P<value>.*?)(?P<end>[,\s\\]*)"""
)
_VALUE = r"""(?P<value>'[^']*'|"(?:[^"\\]|\\.)*"|(?:\$\(\w+\)|\$\(|[^\s"';|&()])+)"""
_ON_THE_LINE = (
    rf"(?<![\w$.-])(?P<name>[A-Z_][A-Z\d_]*)[?:+]?={_VALUE}",
    rf"(?<![\w-])--(?P<name>[\w.-]+)(?:=| +(?![-\\#<>]|2>)){_VALUE}",
    r"""name["']?:\s*["']?(?P<name>\w+)["']?,\s*["']?value["']?:\s*(?P<value>'[^']*'|"(?:[^"\\]|\\.)*"|[^\s,}]+)""",
)
_LOOK_BACK_LINES = 200


def shown_line(lines: list[str], index: int, public: Container[str]) -> str:
    """`public` holds the values that are shown as some other setting's anyway."""

    def listed(name: str, written: str) -> str:
        quote = written[0] if written[0] in "'\"" and written.endswith(written[0]) else ""
        value = written[len(quote) : len(written) - len(quote)]
        is_computed = re.match(r"\$[({]|.*\$\{?\w|\{\\\"", value) or value in public
        each = judged(name, value)
        return quote + (each.kept if is_computed else each.listed) + quote

    def in_place(match: re.Match[str]) -> str:
        return match[0][: match.start("value") - match.start()] + listed(match["name"], match["value"])

    line = lines[index]
    parts = _parts(line)
    value = parts["value"]
    if value and value[0] not in "#|>]}" and (name := _name_of_value(lines, index)):
        line = parts["start"] + listed(name, value) + parts["end"]
    else:
        line = scrub(line)
        for pattern in _ON_THE_LINE:
            line = re.sub(pattern, in_place, line)
    return re.sub(
        r"[\w./-]+", lambda word: word[0] if word[0] in public else without_opaque_words(word[0]), scrub(line)
    )


def _parts(line: str) -> re.Match[str]:
    parts = _YAML.fullmatch(line[:4000].replace("\r", "").replace("\n", " "))
    assert parts, "every part of the pattern is optional"
    return parts


def _name_of_value(lines: list[str], index: int) -> str:
    """The variable, flag or key whose value is the whole of this line's. Empty for any other line."""
    parts = _parts(lines[index])
    key, value = parts["key"] or "", parts["value"].lstrip("'\"")
    if _is_in_secret(lines, index):
        return "secret"
    if key == "value":
        return _variable_beside(lines, index)
    if key and (key.isupper() or is_secret_name(key)):
        return key
    if not key and not value.startswith("-") and (flag := _flag_above(lines, index)):
        return flag
    # A line of a block of text, or an item of a list, under a secret's name.
    indent = _indent(lines[index]) + lines[index].lstrip().startswith("- ")
    for above in range(index - 1, max(-1, index - _LOOK_BACK_LINES), -1):
        if lines[above].strip() and _indent(lines[above]) < indent:
            parent = _parts(lines[above])["key"] or ""
            parent = _variable_beside(lines, above) if parent == "value" else parent
            return parent if is_secret_name(parent) and key not in ("name", "key", "secretName") else ""
    return ""


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _variable_beside(lines: list[str], index: int) -> str:
    step = 1 if lines[index].lstrip().startswith("-") else -1
    for direction in (step, 1):
        for other in range(index + direction, index + 4 * direction, direction):
            if not 0 <= other < len(lines):
                break
            starts_item = lines[other].lstrip().startswith(("-", "{", "}"))
            if (parts := _parts(lines[other]))["key"] == "name" and not (starts_item and direction > 0):
                return parts["value"].partition("#")[0].strip("'\" ")
            if starts_item:
                break
    return "unknown"


def _flag_above(lines: list[str], index: int) -> str:
    """The flag on a line of its own before this word. A secret's flag may take several."""
    for above in range(index - 1, max(-1, index - 9), -1):
        parts = _parts(lines[above])
        word = parts["value"].partition(" #")[0].strip("'\" ")
        if flag := re.search(r"(?:^| )--([\w.-]+)$", word):
            is_switch = flag[1].startswith(("enable", "disable", "no-", "enforce", "trust"))
            is_one_word = " " not in _parts(lines[index])["value"]
            return flag[1] if is_secret_name(flag[1]) or (above == index - 1 and is_one_word and not is_switch) else ""
        if parts["key"] or not word or " " in word or word.startswith("-"):
            break
    return ""


def _is_in_secret(lines: list[str], index: int) -> bool:
    first = next((each for each in range(index, 0, -1) if lines[each].startswith("---")), 0)
    last = next((each for each in range(index + 1, len(lines)) if lines[each].startswith("---")), len(lines))
    return lines[index].startswith(" ") and any(
        re.fullmatch(r"""kind: +["']?Secret["']?\s*""", each) for each in lines[first:last] if each.startswith("kind")
    )
