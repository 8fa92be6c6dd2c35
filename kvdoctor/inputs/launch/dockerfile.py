"""What a Dockerfile puts into its image."""

import json
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.inputs.launch.processes import LaunchContext
from kvdoctor.inputs.launch.scripts import installed_by
from kvdoctor.model import Install, Mount, MountKind, Setting
from kvdoctor.syntax.flags import Argument
from kvdoctor.syntax.variables import interpolate, logical_lines, split_words

_INSTRUCTION = re.compile(r"\s*([A-Za-z]+)\s+((?:--[\w-]+(?:=\S*)?[\s\\]+)*+)(.*)", re.DOTALL)
_HEREDOC = re.compile(r"<<-?[\"']?(\w+)[\"']?")


class Image(Struct):
    base: Setting | None = None
    env: list[Setting] = []
    installs: list[Install] = []
    versions: dict[str, Setting] = {}
    copies: list[Mount] = []
    entrypoint: list[Argument] | None = None
    """None leaves the base image's."""
    command: list[Argument] = []


def build_image(
    dockerfile: Argument, arguments: dict[str, str], launch_context: LaunchContext, target: str = ""
) -> Image:
    """The last stage, or the one called `target`."""
    stages: dict[str, Image] = {}
    image, values = Image(), dict(arguments)
    for keyword, operand in _instructions(dockerfile):
        if keyword in ("RUN", "ENTRYPOINT", "CMD"):
            _apply_command(image, keyword, operand, values, launch_context)
        elif keyword in ("FROM", "ARG", "ENV", "COPY", "ADD"):
            words = [replace(word, text=interpolate(word.text, values)) for word in split_words(operand)]
            if keyword == "FROM" and words:
                parent = stages.get(words[0].text)
                image = replace(parent) if parent else Image(words[0].as_setting("image", "FROM"))
                stages[words[-1].text if len(words) > 1 else ""] = image
            elif words:
                _apply_words(image, keyword, words, values)
    return stages.get(target, image) if target else image


def _instructions(dockerfile: Argument) -> Iterator[tuple[str, Argument]]:
    lines = logical_lines(dockerfile)
    for line in lines:
        if not (match := _INSTRUCTION.fullmatch(line.text)):
            continue
        text, first = match[3], (line.origin.line or 1) + line.text.count("\n", 0, match.start(3))
        if heredoc := _HEREDOC.search(text):
            is_script = heredoc.start() == 0
            text = "" if is_script else text
            for inner in lines:
                ends = inner.text.strip() == heredoc[1]
                text += "" if ends and is_script else "\n" + inner.text
                if ends:
                    break
        yield match[1].upper(), Argument(text, replace(line.origin, line=first))


def _apply_command(
    image: Image, keyword: str, operand: Argument, values: dict[str, str], launch_context: LaunchContext
) -> None:
    listed = _exec_form(operand)
    if keyword == "RUN":
        script = operand if listed is None else replace(operand, text=" ".join(word.text for word in listed))
        installs, versions = installed_by(script, values, launch_context)
        image.installs, image.versions = [*image.installs, *installs], image.versions | versions
        return
    in_shell = [Argument("/bin/sh", operand.origin), Argument("-c", operand.origin), operand]
    if keyword == "CMD":
        image.command = in_shell if listed is None else listed
    else:
        image.entrypoint = in_shell if listed is None else listed


def _exec_form(operand: Argument) -> list[Argument] | None:
    try:
        words = json.loads(operand.text.replace("\\\n", ""))
    except (ValueError, RecursionError):
        return None
    return [Argument(str(word), operand.origin) for word in words] if isinstance(words, list) else None


def _apply_words(image: Image, keyword: str, words: list[Argument], values: dict[str, str]) -> None:
    if keyword in ("COPY", "ADD"):
        if len(words) == 2 and PurePosixPath(words[0].text).suffix and PurePosixPath(words[1].text).suffix:
            image.copies = [*image.copies, Mount(words[1].text, MountKind.CONFIG, words[0].origin, words[0].text)]
        return
    if keyword == "ENV" and "=" not in words[0].text:
        words = [replace(words[0], text=f"{words[0].text}={' '.join(word.text for word in words[1:])}")]
    for word in words:
        name, sign, value = word.text.partition("=")
        if keyword == "ENV":
            values[name] = value
            image.env = [*image.env, Setting(name, value, word.origin)]
        elif sign:
            values.setdefault(name, value)
