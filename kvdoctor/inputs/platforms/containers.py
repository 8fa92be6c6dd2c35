"""A command with its variables and limits, wherever it stands in a tree and however its keys are spelt."""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from kvdoctor.inputs.intake import Document, Folder, Intake
from kvdoctor.inputs.kubernetes.containers import apply_resources
from kvdoctor.inputs.launch.processes import VLLM_ONLY_FLAG, launch_container
from kvdoctor.inputs.settings.env_files import is_stack_variable
from kvdoctor.inputs.signs import mentions_stack
from kvdoctor.model import UNKNOWN, Amount, Component, Container, Platform, Role, Setting
from kvdoctor.model.units import parse_binary_size
from kvdoctor.products.images import image_program
from kvdoctor.products.programs import LAUNCH_COMMAND, invoke
from kvdoctor.products.vllm.product import VLLM
from kvdoctor.syntax.flags import Argument
from kvdoctor.syntax.tree import Node
from kvdoctor.syntax.variables import split_words

_ENTRY_POINT = ("entrypoint", "entryPoint", "Entrypoint")
_COMMAND = ("command", "Command", "cmd", "run", "shell", "ansible.builtin.shell", "ansible.builtin.command")
_SCRIPT_LINES = ("commands", "script")
_ARGUMENTS = ("args", "arguments")
_EXTRA_ARGUMENTS = ("extraArgs", "extra_args", "additionalArgs")
_VARIABLES = (
    "env",
    "envs",
    "environment",
    "Environment",
    "env_vars",
    "envVars",
    "extraEnv",
    "extraEnvVars",
    "variables",
)
_STARTS = {*_ENTRY_POINT, *_COMMAND, *_SCRIPT_LINES, *_ARGUMENTS, *_EXTRA_ARGUMENTS}
_NO_SETTINGS = ("status", "openAPIV3Schema", "properties")
_DEEPEST = 16


def read(tree: Node, document: Document, intake: Intake) -> bool:
    """The tool that runs it is unknown and may add to it, so nothing follows from what is absent."""
    if not mentions_stack(text := tree.text) and not VLLM_ONLY_FLAG.search(text):
        return False
    if "{{" in text:
        from kvdoctor.inputs.platforms.ansible import filled

        tree = filled(tree, document, intake)
    components = []
    for node, parents in _holders(tree, ()):
        template = template_of(node, document, _name(node, document))
        template.env = [each for holder in (*parents, node) for each in variables_in(holder)]
        components += start(node, replace(template, env_complete=False), Folder(document, intake))
    # A store by itself, in a format that says nothing of who uses it, is most likely there for something else.
    if all(each.role is Role.STORE for each in components):
        return False
    intake.offer(document, components)
    return True


def template_of(node: Node, document: Document, name: str) -> Component:
    container = Container(image=_image(node["image"] or node["Image"]))
    apply_resources(container, node["resources"])
    limit = node["memory"] or node["mem_limit"]
    container.memory_limit = container.memory_limit or _memory(limit, "containerDefinitions" in node.path)
    template = replace(document.launch_template(), origin=node.origin, container=container, platform=Platform.UNKNOWN)
    return replace(template, name=name, workload=name, network=name, env=list(variables_in(node)))


def start(node: Node, template: Component, folder: Folder) -> list[Component]:
    entry_point, command = _first(node, _ENTRY_POINT), _first(node, _COMMAND) or node.at("image.command")
    arguments = _first(node, _ARGUMENTS)
    script = _script(_first(node, _SCRIPT_LINES))
    script = script or (None if entry_point and command else _script_in(entry_point or command, arguments))
    if script:
        from kvdoctor.inputs.launch.scripts import launch_script

        components = launch_script(template, script, folder, (), name_by_program=True)
    else:
        words = [*_words(entry_point), *_words(command), *_words(arguments)]
        # As in Docker, a command that names no program is the arguments of the image's entry point.
        is_arguments = not entry_point and (not command or words[0].text.startswith("-") if words else True)
        components = launch_container(template, [] if is_arguments else words, words if is_arguments else [], folder)
        if not components and not entry_point and "args" not in node:
            components = launch_container(template, [], words, folder)
    extra = _words(_first(node, _EXTRA_ARGUMENTS))
    if not components and any(VLLM_ONLY_FLAG.match(each.text) for each in extra):
        components, extra = launch_container(template, [], extra, folder), []
    for component in components:
        if component.program == VLLM.name:
            component.flags = [*component.flags, *invoke(VLLM, extra).flags]
        # A chart that takes its image in parts may add flags too.
        is_named = isinstance(node["image"].value, str) or LAUNCH_COMMAND.search(" ".join(component.command))
        component.flags_complete &= bool(component.flags and is_named) and not isinstance(node["image"].value, dict)
    return components


def variables_in(node: Node) -> Iterator[Setting]:
    for key in (each for each in _VARIABLES if each in node):
        yield from variables(node[key])


def variables(holder: Node) -> Iterator[Setting]:
    """A mapping, a list of `name` and `value`, or a list of `NAME=VALUE`."""
    entries = list(holder.items())
    for entry in holder:
        if name := (entry["name"] or entry["Name"] or entry["key"]).text:
            entries.append((name, entry["value"] or entry["Value"] or entry))
        elif isinstance(entry.value, str):
            name, sign, text = entry.value.partition("=")
            yield Setting(name, text if sign else UNKNOWN, entry.origin)
        else:
            entries += entry.items()
    for name, entry in entries:
        value = entry["value"] or entry
        is_literal = value and not isinstance(value.value, dict)
        yield value.setting(name) if is_literal else Setting(name, UNKNOWN, value.origin)


def flags_of(mapping: Node) -> list[Argument]:
    """Arguments from a mapping of flags' names to their values."""
    return [
        Argument(f"--{name}" if value.value is True else f"--{name}={value.text}", value.origin, label=name)
        for name, value in mapping.items()
        if value
    ]


def _holders(node: Node, parents: tuple[Node, ...]) -> Iterator[tuple[Node, tuple[Node, ...]]]:
    if _starts_program(node):
        yield node, parents
    elif len(parents) < _DEEPEST:
        for child in (*node, *(each for key, each in node.items() if key not in _NO_SETTINGS)):
            if isinstance(child.value, dict | list):
                yield from _holders(child, (*parents, node))


def _starts_program(node: Node) -> bool:
    if not isinstance(node.value, dict) or ("repository" in node and "image" not in node):
        return False
    parts = [node[key] for key in node.value if key in _STARTS] + [node.at("image.command")]
    text = " ".join(word.text for part in parts for word in (part, *part) if isinstance(word.value, str))
    if LAUNCH_COMMAND.search(text) or VLLM_ONLY_FLAG.search(text):
        return True
    image = _image(node["image"] or node["Image"])
    if not image:
        return False
    is_set_up = any(is_stack_variable(each.name) for each in variables_in(node))
    return is_set_up or bool(text and image_program(image.value))


def _name(node: Node, document: Document) -> str:
    own = node["name"].text if re.fullmatch(r"[\w.-]{1,63}", node["name"].text) and not node.path.count("[") > 1 else ""
    return ":".join(filter(None, (document.source, own or node.path or ("container" if node["image"] else ""))))


def _first(node: Node, keys: Sequence[str]) -> Node:
    return next((node[key] for key in keys if isinstance(node[key].value, str | list)), node[""])


def _words(node: Node) -> list[Argument]:
    return split_words(node.argument()) if isinstance(node.value, str) else [each.argument() for each in node]


def _script(lines: Node) -> Argument | None:
    """A list of commands as one script, with each on its own line of the file."""
    if isinstance(lines.value, str):
        return lines.argument()
    commands = [each for each in lines if isinstance(each.value, str)]
    text = ""
    for each in commands:
        text += "\n" * max(bool(text), (each.line or 0) - (commands[0].line or 0) - text.count("\n")) + each.text
    return Argument(text, commands[0].origin) if commands else None


def _script_in(command: Node, arguments: Node) -> Argument | None:
    """One string that names a program is a line for a shell."""
    given = [*([command] if isinstance(command.value, str) else command), *arguments]
    is_line = len(given) == 1 and " " in given[0].text and LAUNCH_COMMAND.search(given[0].text)
    return given[0].argument() if is_line else None


def _image(image: Node) -> Setting | None:
    if isinstance(image.value, str):
        return image.setting("image")
    if not (repository := (image["repository"] or image["name"]).text):
        return None
    return Setting("image", f"{repository}:{image['tag'].text or 'latest'}", image["tag"].origin, "image.tag")


def _memory(limit: Node, in_mebibytes: bool) -> Amount | None:
    """What a bare number means differs from tool to tool."""
    text = limit.text + "M" * (in_mebibytes and limit.text.isdecimal())
    size = None if text.isdecimal() else parse_binary_size(text)
    return Amount(size, limit.setting(limit.path.rpartition(".")[2])) if size else None
