"""Command-line arguments as settings."""

import re
from collections.abc import Mapping, Sequence

from msgspec import Struct

from kvdoctor.model import Origin, Setting

_FLAG = re.compile(r"--?[A-Za-z][\w.-]*(?==|$)")


class Argument(Struct, frozen=True):
    text: str
    origin: Origin
    inputs: frozenset[str] = frozenset()
    label: str = ""
    """What the user's file calls the value, when it is not written as a flag there."""

    def as_setting(self, name: str, label: str = "") -> Setting:
        return Setting(name, self.text, self.origin, self.label or label, self.inputs)


def flag_name(written: str, short_forms: Mapping[str, str]) -> str:
    """`--max_model_len` is `max-model-len`. What follows a dot is a JSON key, and keeps its spelling."""
    head, dot, key = written.lstrip("-").partition(".")
    head = head.replace("_", "-")
    return short_forms.get(head, head) + dot + key


def parse_flags(arguments: Sequence[Argument], short_forms: Mapping[str, str]) -> tuple[list[Setting], list[Argument]]:
    """The flags, and the arguments that belong to none."""
    flags: list[Setting] = []
    loose: list[Argument] = []
    position = 0
    while position < len(arguments):
        argument = arguments[position]
        position += 1
        match = _FLAG.match(argument.text)
        if not match:
            loose.append(argument)
            continue
        written, name = match[0], flag_name(match[0], short_forms)
        label = argument.label or written
        if written != argument.text:
            flags.append(Setting(name, argument.text[match.end() + 1 :], argument.origin, label, argument.inputs))
        elif name.startswith("no-"):
            flags.append(Setting(name.removeprefix("no-"), "false", argument.origin, label))
        elif (
            position < len(arguments)
            and not _is_flag(arguments[position])
            and not _is_switch(name, arguments[position])
        ):
            flags.append(arguments[position].as_setting(name, label))
            position += 1
        else:
            flags.append(Setting(name, "true", argument.origin, label))
    return flags, loose


def _is_flag(argument: Argument) -> bool:
    return bool(_FLAG.match(argument.text))


def _is_switch(name: str, following: Argument) -> bool:
    takes_no_value = name.startswith(("enable-", "disable-", "enforce-", "trust-"))
    return takes_no_value and following.text.lower() not in ("true", "false", "0", "1")
