"""Recognising the programs of a KV-cache stack by their command lines."""

import re
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.model import UNKNOWN, Setting
from kvdoctor.products.base import Program
from kvdoctor.products.registry import all_programs
from kvdoctor.syntax.flags import Argument, parse_flags

PROGRAMS = tuple(all_programs().values())
LAUNCH_COMMAND = re.compile(
    "|".join(re.escape(command).replace(r"\ ", r"[\s\\]+") for program in PROGRAMS for command in program.commands)
)
_BY_COMMAND = {tuple(command.split()): program for program in PROGRAMS for command in program.commands}
_PYTHON = re.compile(rf"python[\d.]*|{UNKNOWN}")


class Invocation(Struct, frozen=True):
    program: Program
    flags: list[Setting]
    complete: bool
    """False when an argument that cannot be resolved may stand for any flags."""


def executable_name(word: str) -> str:
    return word.rpartition("/")[2]


def find_program(words: Sequence[str]) -> tuple[Program, int] | None:
    """The program that a command line runs, and the index of its first argument."""
    start = 0
    if words and _PYTHON.fullmatch(executable_name(words[0])):
        start = 1
        while start < len(words) and words[start].startswith("-"):
            start += 2 if words[start] in ("-W", "-X") else 1
    if start >= len(words):
        return None
    head = executable_name(words[start])
    for command in ((head, *words[start + 1 : start + 2]), (head,)):
        if program := _BY_COMMAND.get(command):
            return program, start + len(command)
    return None


def _as_directives(arguments: Sequence[Argument]) -> list[Argument]:
    """Every word up to the next flag belongs to the directive, as in `--save 60 1`. None of them is a config file."""
    joined: list[Argument] = []
    for argument in arguments:
        follows_value = len(joined) > 1 and joined[-2].text.startswith("--") and not joined[-1].text.startswith("--")
        if follows_value and not argument.text.startswith("--") and argument.text != UNKNOWN:
            joined[-1] = replace(joined[-1], text=f"{joined[-1].text} {argument.text}")
        else:
            joined.append(argument)
    return joined


def invoke(program: Program, arguments: Sequence[Argument]) -> Invocation:
    if program.takes_directives:
        arguments = _as_directives(arguments)
    flags, loose = parse_flags(arguments, program.short_forms)
    given = {flag.name for flag in flags}
    expected = [name for name in program.positionals if name not in given]
    positional = [argument.as_setting(name) for name, argument in zip(expected, loose, strict=False)]
    complete = all(argument.text != UNKNOWN for argument in loose[len(expected) :])
    return Invocation(
        program, positional + flags, complete and not any(flag.name == "config" for flag in positional + flags)
    )
