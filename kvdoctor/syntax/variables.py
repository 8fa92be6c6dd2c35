"""Variable files, and `${NAME}` as Compose, Dockerfiles and systemd expand it without a shell."""

import re
import shlex
from collections import ChainMap
from collections.abc import Iterator, Mapping

from kvdoctor.errors import InputError
from kvdoctor.model import UNKNOWN, Origin, Setting, limits
from kvdoctor.syntax.flags import Argument

ASSIGNMENT = re.compile(r"[ \t]*(?:export +|declare -x +)?([A-Za-z_]\w*)=(.*)")
_SPACED_ASSIGNMENT = re.compile(r"[ \t]*(?:export +)?([A-Za-z_][\w.-]*+)(?:[ \t]*+=|[ \t]*+:)(.*)")
_QUOTED = re.compile(r"""(?:"((?:[^"\\]|\\.)*+)"|'([^']*+)')\s*(?:#.*)?""")
_REFERENCE = re.compile(r"\$\$|\$([A-Za-z_]\w*)|\$\{(\w+)(?:(:?[-+?])((?:\$\{[^{}]*+\}|[^}])*+))?\}")
_WORD = re.compile(r"""(?:[^\s"'\\]|\\.|"(?:[^"\\]|\\.)*+"|'[^']*+')++|\S""", re.DOTALL)


def numbered_lines(file: Argument) -> Iterator[tuple[Origin, str]]:
    for number, line in enumerate(file.text.split("\n"), file.origin.line or 1):
        yield Origin(file.origin.source, number), line


def logical_lines(file: Argument) -> Iterator[Argument]:
    """Lines joined where one ends in a backslash. Line breaks are kept, and comment lines are blanked."""
    pending: list[str] = []
    start = file.origin
    for origin, line in numbered_lines(file):
        start = start if pending else origin
        if line.lstrip().startswith("#") or not line.strip():
            pending += ["\\"] if pending else []
        elif line.rstrip().endswith("\\"):
            pending.append(line.rstrip())
        else:
            yield Argument("\n".join([*pending, line]), start)
            pending = []
    if pending:
        yield Argument("\n".join(pending).rstrip("\\\n"), start)


def read_env_file(file: Argument, literal: bool = False, outer: Mapping[str, str] | None = None) -> list[Setting]:
    """`literal` is `docker run --env-file`, for which quotes and `$` are part of the value.

    `outer` is for Compose: its project's variables. It also takes `A = 1`, `A: 1`, a bare name, and a quoted value of
    several lines.
    """
    settings: list[Setting] = []
    values: dict[str, str] = {}
    lines = numbered_lines(file)
    for origin, line in lines:
        match = ASSIGNMENT.fullmatch(line) or _SPACED_ASSIGNMENT.fullmatch(line)
        if match and (outer is not None or match.re is ASSIGNMENT or (not literal and "=" in line[: match.start(2)])):
            name, written = match[1], match[2] if literal else match[2].strip()
            if outer is not None and written.startswith(("'", '"')) and written.count(written[0]) == 1:
                written = "\n".join([written, *_through(lines, written[0])])
            values[name] = written if literal else _value(written, ChainMap(values, dict(outer or {})))
            settings.append(Setting(name, values[name], origin))
        elif (literal or outer is not None) and (name := line.strip()).isidentifier():
            settings.append(Setting(name, (outer or {}).get(name, UNKNOWN), origin))
    return settings


def _through(lines: Iterator[tuple[Origin, str]], quote: str) -> Iterator[str]:
    for _, line in lines:
        yield line
        if quote in line.replace(f"\\{quote}", ""):
            return


def _value(written: str, values: Mapping[str, str]) -> str:
    quoted = _QUOTED.fullmatch(written)
    if quoted and quoted[2] is not None:
        return quoted[2]
    text = quoted[1].replace('\\"', '"') if quoted else written.partition(" #")[0].rstrip()
    before, command, _ = text.partition("$(")
    return interpolate(before, values) + UNKNOWN * bool(command)


def interpolate(text: str, values: Mapping[str, str]) -> str:
    """A variable that is not in `values` takes its default, if it has one, and is otherwise unknown."""
    length = 0

    def expansion(match: re.Match[str]) -> str:
        nonlocal length
        name, operator = match[1] or match[2], match[3] or ""
        if not name:
            return "$"
        value = values.get(name)
        is_set = bool(value) if operator.startswith(":") else value is not None
        if operator.endswith("+"):
            value = interpolate(match[4], values) if is_set else ""
        elif operator.endswith("-") and not is_set:
            value = interpolate(match[4], values)
        length += len(value or "")
        check_expansion(length)
        return UNKNOWN if value is None else value

    return _REFERENCE.sub(expansion, text) if "$" in text else text


def check_expansion(length: int) -> None:
    if length > limits.EXPANSION_CHARACTERS:
        raise InputError(f"its variables expand to more than {limits.EXPANSION_CHARACTERS:,} characters")


def split_words(line: Argument) -> list[Argument]:
    """Words as a shell would split and unquote them, with nothing expanded, each on its own line of the file."""
    text = line.text.replace("\\\n", " \n")
    words: list[Argument] = []
    number, counted = line.origin.line, 0
    for match in _WORD.finditer(text):
        if number:
            number, counted = number + text.count("\n", counted, match.start()), match.start()
        try:
            word = "".join(shlex.split(match[0]))
        except ValueError:
            raise InputError("a quotation mark is not closed", number) from None
        words.append(Argument(word, Origin(line.origin.source, number, line.origin.field)))
    return words
