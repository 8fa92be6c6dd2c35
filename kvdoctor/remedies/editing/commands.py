"""Adding to the command that a script starts a process with. Each function offers edits, the likeliest first."""

import re
import shlex
from collections.abc import Iterator

from kvdoctor.products.programs import PROGRAMS
from kvdoctor.remedies.editing.lines import GAP, WORD, line_start, nearest, spliced
from kvdoctor.remedies.editing.statements import Statement, script_of

_PROGRAM = "|".join(re.escape(command).replace(r"\ ", GAP) for program in PROGRAMS for command in program.commands)
_DOCKER_RUN = rf"\b(?:docker|podman|nerdctl){GAP}(?:container{GAP})?run\b"
_ARGUMENTS = re.compile(rf"(?:{GAP}(?!#|\d*[<>]){WORD})*+")
_EXPANDED_WORD = re.compile(r"""(?<=\s)(?:"\$\{\w+\[@\]\}"|\$\w+|\$[{(]\w+(?:\[@\])?[})])(?=\s)""")
_FIRST_FLAG = re.compile(r"(?<=\s)--\w")


def with_flag(text: str, line: int, words: list[str]) -> Iterator[str]:
    written = shlex.join(words)
    for command in nearest(rf"(?:{_PROGRAM})(?=\s|$)|{_DOCKER_RUN}", text, line)[:3]:
        arguments = _ARGUMENTS.match(text, command.end())
        end = arguments.end() if arguments else command.end()
        gap = f" \\\n{_indent(text, end)}" if "\n" in text[command.end() : end] else " "
        yield spliced(text, (end, end), gap + written)
        if flag := _FIRST_FLAG.search(text, command.end()):
            yield spliced(text, (flag.start(), flag.start()), f"{written} ")


def extended(written: str, words: list[str], style: str) -> str:
    """A command line that is one YAML scalar, with more words at its end."""
    if style in ("'", '"'):
        return f"{written[:-1]} {shlex.join(words)}{style}"
    gap = f"\n{_indent(written, len(written))}" if style != "|" and "\n" in written else " "
    return written + gap + shlex.join(words)


def with_variable(text: str, line: int, name: str, value: str) -> Iterator[str]:
    """For the command on this line alone: an `export` would reach those after it."""
    assignment = f"{name}={shlex.quote(value)}"
    if entry_points := nearest(r"^(?:CMD|ENTRYPOINT)\s", text, line):
        last = max(each.start() for each in entry_points)
        yield spliced(text, (last, last), f"ENV {assignment}\n")
        return
    for statement in script_of(text).at_line(line):
        start = statement.start
        if statement.arguments[0].startswith("ExecStart="):
            yield spliced(text, (start, start), f"Environment={assignment}\n")
            yield from _through_env(text, statement, assignment)  # An EnvironmentFile wins over Environment.
        elif run := re.compile(_DOCKER_RUN).search(text, start, statement.end):
            yield spliced(text, (run.end(), run.end()), f" -e {assignment}")
            for options in _EXPANDED_WORD.finditer(text, run.end(), statement.end):  # A later -e would win.
                yield spliced(text, (options.end(), options.end()), f" -e {assignment}")
        elif "sudo" in statement.arguments or statement.arguments[0].startswith("command="):
            yield from _through_env(text, statement, assignment)
        else:
            start += text.startswith(("@", "-"), start)  # A Makefile's marks.
            yield spliced(text, (start, start), f"{assignment} ")


def without_variable(text: str, line: int, name: str) -> Iterator[str]:
    for statement in script_of(text).at_line(line):
        yield from _through_env(text, statement, f"-u {name}")


def _through_env(text: str, statement: Statement, words: str) -> Iterator[str]:
    program = statement.command and re.compile(rf"(?<![\w/-]){re.escape(statement.command[0])}(?=\s)")
    if program and (found := program.search(text, statement.start, statement.end)):
        env = "/usr/bin/env" if statement.arguments[0].startswith("ExecStart=") else "env"
        yield spliced(text, (found.start(), found.start()), f"{env} {words} ")


def with_docker_option(text: str, line: int, option: str) -> Iterator[str]:
    for run in nearest(_DOCKER_RUN, text, line)[:1]:
        yield spliced(text, (run.end(), run.end()), f" {option}")


def _indent(text: str, offset: int) -> str:
    rest = text[line_start(text, offset) :]
    return rest[: len(rest) - len(rest.lstrip(" \t"))]
