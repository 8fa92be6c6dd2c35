"""systemd units and supervisord programs."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from msgspec.structs import replace

from kvdoctor.inputs.intake import Document, Folder, Intake
from kvdoctor.inputs.launch.docker import amount
from kvdoctor.inputs.launch.processes import launch
from kvdoctor.model import UNKNOWN, Component, Setting
from kvdoctor.syntax.flags import Argument
from kvdoctor.syntax.variables import check_expansion, logical_lines, read_env_file, split_words

Section = list[tuple[str, Argument]]

_SECTION = re.compile(r"\s*\[([^\]]+)\]\s*")
_ENTRY = re.compile(r"\s*(\w+)\s*=[ \t]*(.*)", re.DOTALL)
_SPECIFIER = re.compile(r"%%|%\(\w+\)\d*[sd]|%[A-Za-z]")
_SUPERVISED_VARIABLE = re.compile(r"""\b(\w++)=(?:"([^"]*)"|'([^']*)'|([^,\s]*))""")
_BRACED = re.compile(r"\$\$|\$\{(\w+)\}")


def read(document: Document, intake: Intake) -> bool:
    folder = Folder(document, intake)
    components: list[Component] = []
    for title, section in _sections(document).items():
        if title == "Service":
            components += _unit(section, document, folder)
        elif title.startswith("program:"):
            components += _program(title.removeprefix("program:"), section, document, folder)
    intake.offer(document, components)
    return bool(components)


def _sections(document: Document) -> dict[str, Section]:
    """A section that comes again, as a drop-in does in `systemctl cat`, adds to the first."""
    sections: dict[str, Section] = {}
    section: Section = []
    supervised = False
    for line in logical_lines(document.file):
        text = _SPECIFIER.sub(lambda match: "%" if match[0] == "%%" else UNKNOWN, line.text)
        if title := _SECTION.fullmatch(text):
            section, supervised = sections.setdefault(title[1], []), title[1].startswith("program:")
        elif supervised and section and text[0].isspace() and not text.lstrip().startswith(";"):
            key, value = section.pop()
            section.append((key, replace(value, text=f"{value.text}\n{text}")))
        elif entry := _ENTRY.fullmatch(text):
            section.append((entry[1], Argument(entry[2].strip(), line.origin)))
    return sections


def _unit(section: Section, document: Document, folder: Folder) -> list[Component]:
    template = replace(document.launch_template(), hostnames=[document.filename.removesuffix(".service")])
    from_files: list[Setting] = []
    last = dict(section)
    for key, value in section:
        if key == "Environment":
            pairs = ((word, *word.text.partition("=")) for word in split_words(value))
            added = [Setting(name, text, word.origin) for word, name, sign, text in pairs if sign]
            template.env = [*template.env, *added] if value.text else []
        elif key == "EnvironmentFile":
            file = folder.file(value.text.removeprefix("-"))
            from_files += read_env_file(file) if file else []
            template.env_complete &= file is not None
        elif key in ("MemoryMax", "MemoryLimit"):
            template.container.memory_limit = amount(value.as_setting(key))
        elif key == "StandardOutput":
            template.output = PurePosixPath(value.text).name
    if "ExecStart" not in last:
        return []
    template.env += from_files  # They win, wherever they stand.
    template.origin = last["ExecStart"].origin
    words = split_words(replace(last["ExecStart"], text=last["ExecStart"].text.lstrip("-+!:")))
    return launch(template, list(_expanded(words, template)), folder)


def _expanded(words: list[Argument], unit: Component) -> Iterator[Argument]:
    """`$NAME` by itself is split into words. `${NAME}` is expanded anywhere."""
    length = 0

    def value(name: str) -> str:
        nonlocal length
        setting = unit.variable(name)
        length += len(setting.value) if setting else 0
        check_expansion(length)
        return setting.value if setting else UNKNOWN

    for word in words:
        if re.fullmatch(r"\$\w+", word.text):
            yield from split_words(replace(word, text=value(word.text[1:])))
        else:
            yield replace(word, text=_BRACED.sub(lambda match: value(match[1]) if match[1] else "$", word.text))


def _program(name: str, section: Section, document: Document, folder: Folder) -> list[Component]:
    last = dict(section)
    if "command" not in last:
        return []
    template = replace(document.launch_template(), origin=last["command"].origin, hostnames=[name])
    template.name = template.workload = f"{document.source}:{name}"
    # A program inherits whatever supervisord itself was started with.
    template.env_complete = False
    if variables := last.get("environment"):
        for match in _SUPERVISED_VARIABLE.finditer(variables.text):
            line = (variables.origin.line or 1) + variables.text.count("\n", 0, match.start())
            value = match[2] or match[3] or match[4] or ""
            template.env.append(Setting(match[1], value, replace(variables.origin, line=line)))
    if "stdout_logfile" in last:
        template.output = PurePosixPath(last["stdout_logfile"].text).name
    return launch(template, split_words(last["command"]), folder)
