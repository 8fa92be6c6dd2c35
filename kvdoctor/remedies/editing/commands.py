"""Adding to the command that a script starts a process with. Each function offers edits, the likeliest first."""

import re
import shlex
from collections.abc import Iterator

from kvdoctor.launch.programs import PROGRAMS
from kvdoctor.remedies.editing.lines import GAP, WORD, line_start, nearest, spliced

_PROGRAM = "|".join(re.escape(command).replace(r"\ ", GAP) for program in PROGRAMS for command in program.commands)
_DOCKER_RUN = rf"\b(?:docker|podman|nerdctl){GAP}(?:container{GAP})?run\b"
_ARGUMENTS = re.compile(rf"(?:{GAP}(?!#|\d*[<>]){WORD})*+")
_FIRST_FLAG = re.compile(r"(?<=\s)--\w")
_GOES_ON = ("\\", "&&", "||", "|")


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


def with_variable(text: str, line: int, name: str, value: str, is_makefile: bool) -> Iterator[str]:
    assignment = f"{name}={shlex.quote(value)}"
    start = _statement_start(text, line)
    indent = _indent(text, start)
    statement = text[start + len(indent) :]
    yield from with_docker_option(text, line, f"-e {assignment}")
    if entry_points := nearest(r"^(?:CMD|ENTRYPOINT)\s", text, line):
        last = max(each.start() for each in entry_points)
        yield spliced(text, (last, last), f"ENV {assignment}\n")
    elif statement.startswith("ExecStart="):
        yield spliced(text, (start, start), f"Environment={assignment}\n")
    elif not is_makefile:  # Each line of a recipe has a shell of its own.
        yield spliced(text, (start, start), f"{indent}export {assignment}\n")
    launcher = rf"(?:\bexec |\bnohup )?[\w./$(){{}}-]*(?:python[\d.]* -m )?(?:{_PROGRAM})"
    for command in nearest(launcher, text, line)[:1]:
        yield spliced(text, (command.start(), command.start()), f"{assignment} ")


def with_docker_option(text: str, line: int, option: str) -> Iterator[str]:
    for run in nearest(_DOCKER_RUN, text, line)[:1]:
        yield spliced(text, (run.end(), run.end()), f" {option}")


def _statement_start(text: str, line: int) -> int:
    lines = text.split("\n")
    index = max(0, min(line, len(lines)) - 1)
    while index and lines[index - 1].rstrip().endswith(_GOES_ON):
        index -= 1
    return sum(len(each) + 1 for each in lines[:index])


def _indent(text: str, offset: int) -> str:
    rest = text[line_start(text, offset) :]
    return rest[: len(rest) - len(rest.lstrip(" \t"))]
