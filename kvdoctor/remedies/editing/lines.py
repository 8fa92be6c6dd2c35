"""Settings in text that is no tree: scripts, variable files, and what is embedded in them.

Nothing here understands the text. Each function offers edits, the likeliest first, for the caller to read back.
"""

import re
import shlex
from collections.abc import Iterator

from kvdoctor.model import Setting
from kvdoctor.remedies.editing.statements import script_of
from kvdoctor.remedies.editing.yaml_writing import inline, typed

_PARENTHESES = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
WORD = rf"""(?:\\.|'[^']*'|"(?:\\[\s\S]|[^"\\])*"|\${_PARENTHESES}|\$\{{[^}}]*\}}|[^\s;&|<>()'"\\])++"""
GAP = r"(?:[ \t]|\\\n)++"
_QUOTE = r"""(?:\\*["'])?"""
_SEPARATOR = rf"""(?:{_QUOTE}[ \t]*[=:,][ \t]*|{GAP})"""
_END = r"(?![\w./:-])"
_REFERENCE = re.compile(r""""?\$(?:(\w+)|\{(\w+)(?::?[-=]([^}]*))?\})"?""")
_BARE_REFERENCE = re.compile(r"\$(?:\w+|\{[^{}]*\}|\(\w+\))")
_NEEDS_NO_QUOTES = re.compile(r"[\w@%+=:,./-]+", re.ASCII)
_MOST_REFERENCES = 4
_MOST_MATCHES = 12


def spliced(text: str, span: tuple[int, int], new: str) -> str:
    return text[: span[0]] + new + text[span[1] :]


def line_start(text: str, offset: int) -> int:
    return text.rfind("\n", 0, offset) + 1


def nearest(pattern: str, text: str, line: int) -> list[re.Match[str]]:
    """The matches outside comment lines, from the one closest to `line`."""
    start = len(text) - len(text.split("\n", max(line - 1, 0))[-1])
    end = start + len(text[start:].partition("\n")[0])
    matches = [
        match
        for match in re.finditer(pattern, text, re.MULTILINE)
        if not text[line_start(text, match.start()) : match.start() + 1].lstrip().startswith("#")
    ]
    # Lines are counted only for the few that are near, which keeps a long script cheap.
    near = sorted(matches, key=lambda match: max(start - match.start(), match.start() - end, 0))[:_MOST_MATCHES]
    return sorted(near, key=lambda match: abs(text.count("\n", 0, match.start()) + 1 - line))


def replaced(text: str, line: int, setting: Setting, value: str) -> Iterator[str]:
    name = _name(setting)
    for match in nearest(rf"{name}(?P<separator>{_SEPARATOR})(?P<word>{WORD})?", text, line):
        literal = re.compile(rf"{_QUOTE}({re.escape(setting.value)}){_END}").match(text, match.end("separator"))
        if literal and _NEEDS_NO_QUOTES.fullmatch(value):
            yield spliced(text, literal.span(1), value)
        if match["word"]:
            yield from _traced(text, match, setting.value, value, _MOST_REFERENCES)
            # Inside quotes, as in `-e "NAME=$SIZE"`, the word does not end where the variable does.
            if (use := _BARE_REFERENCE.match(text, match.start("word"))) and _NEEDS_NO_QUOTES.fullmatch(value):
                yield spliced(text, use.span(), value)
            quoted = inline(typed(value)) if ":" in match["separator"] else shlex.quote(value)
            yield spliced(text, match.span("word"), quoted)
    # A positional argument has no name beside it.
    if setting.value and _NEEDS_NO_QUOTES.fullmatch(value):
        for match in nearest(rf"""(?<![^\s"']){re.escape(setting.value)}{_END}""", text, line)[:1]:
            yield spliced(text, match.span(), value)


def renamed(text: str, line: int, setting: Setting, name: str) -> Iterator[str]:
    matches = nearest(_name(setting), text, line)
    yield from (spliced(text, match.span(), name) for match in matches[:1])
    if setting.title.isidentifier():  # With all of its uses.
        yield re.sub(rf"(?<!\w){setting.title}(?!\w)", name, text)
    yield from (spliced(text, match.span(), name) for match in matches[1:])


def removed(text: str, line: int, setting: Setting) -> Iterator[str]:
    name = _name(setting)
    word = rf"(?:(?:-e|--env){GAP})?{name}(?:=(?:{WORD})?|{GAP}(?![-#]){WORD}(?![<>]))?"
    if setting.value in ("true", "false") and setting.title.startswith("-"):
        word = rf"{name}(?:[= ](?i:{setting.value}))?"
    statement = rf"(?:export |ENV |Environment=)?{word}(?:[ \t]*\\|[ \t]+#.*|[ \t]*)"
    whole_lines = rf"^[ \t]*(?:{statement}|{name}:[ \t].*)(?:\n|\Z)"
    script = script_of(text)
    yield from (script.without(each) for each in script.at_line(line) if each.assigned == {setting.title})
    for pattern in (whole_lines, rf"{GAP}{word}", rf"{word}(?:{GAP})?"):
        for match in nearest(pattern, text, line)[:2]:
            continued = text[: match.start()].endswith("\\\n")
            if match[0].endswith("\n") and continued and not match[0].endswith("\\\n"):
                continue  # The line above would go on into the next command.
            yield spliced(text, match.span(), "")
    for match in nearest(rf"\bexport{GAP}{name}={WORD}", text, line)[:1]:  # In a script within a script.
        yield spliced(text, match.span(), ":")
    entry = rf"""{_QUOTE}{name}{_QUOTE}\s*:\s*{_QUOTE}{re.escape(setting.value)}(?:\\*")?"""
    for pattern in (rf",\s*{entry}", rf"{entry}\s*,\s*"):
        for match in nearest(pattern, text, line):
            yield spliced(text, match.span(), "")


def with_json_field(text: str, line: int, name: str, value: str) -> Iterator[str]:
    """A field beside `kv_role` or `kv_connector`, with its quotes escaped as theirs are."""
    for neighbour in ("kv_role", "kv_connector"):
        pattern = rf"""(?P<quote>\\*"){neighbour}(?P=quote)(?P<colon>\s*:\s*)(?P=quote)[^"\\]*(?P=quote)"""
        for match in nearest(pattern, text, line):
            quote, colon = match["quote"], match["colon"]
            indent = text[line_start(text, match.start()) : match.start()]
            gap = f"\n{indent}" if not indent.strip() else " " * colon.endswith(" ")
            field = f'"{name}"{colon}{inline(typed(value), flow=True)}'.replace('"', quote)
            yield spliced(text, (match.end(), match.end()), f",{gap}{field}")


def _name(setting: Setting) -> str:
    return rf"(?<![\w${{.-]){re.escape(setting.title)}(?![\w.-])"


def _traced(text: str, use: re.Match[str], old: str, new: str, references_left: int) -> Iterator[str]:
    """Change a value where it is assigned."""
    reference = _REFERENCE.fullmatch(text, *use.span("word"))
    if not reference or not references_left:
        return
    if reference[3] == old and _NEEDS_NO_QUOTES.fullmatch(new):
        yield spliced(text, reference.span(3), new)
    assignment = rf"(?<![\w$-]){reference[1] or reference[2]}=(?P<word>{WORD})"
    for match in nearest(assignment, text, text.count("\n", 0, use.start()) + 1):
        if match.start() != use.start():
            yield from _traced(text, match, old, new, references_left - 1)
            yield spliced(text, match.span("word"), shlex.quote(new))
