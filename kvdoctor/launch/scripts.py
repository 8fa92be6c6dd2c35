"""The components that a shell script starts, on each way through it."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

from msgspec.structs import replace

from kvdoctor.errors import InputError
from kvdoctor.launch.flags import Argument
from kvdoctor.launch.packages import is_pip_install, read_pip_install
from kvdoctor.launch.processes import CONTAINER_TOOLS, SHELLS, Surroundings, launch, outside_path, python_file
from kvdoctor.launch.programs import LAUNCH_COMMAND, executable_name, find_program
from kvdoctor.launch.unexported import idle_assignments
from kvdoctor.model import UNKNOWN, Component, Gap, Install, Origin, Setting
from kvdoctor.shell import Command, Run, ShellError, Word, WrittenFile, interpret, unwrap

_MOST_NESTED_SCRIPTS = 4
# By name, so that a function such as stop_server counts too.
_STOPPING = re.compile(r"[ \t]*+(?:sudo +)?(?:docker +)?(?:p?kill|stop|shutdown|clean_?up|tear_?down)[\w-]*+(?!=| *\()")


def launch_wrapped(template: Component, arguments: Sequence[Argument], surroundings: Surroundings) -> list[Component]:
    """What `env A=1 program`, `numactl ... program` and the like run."""
    words, variables = unwrap([Word(argument.text) for argument in arguments], {})
    if len(words) >= len(arguments):
        return []
    added = [Setting(name, word.text, arguments[0].origin) for name, word in variables.items()]
    return launch(replace(template, env=[*template.env, *added]), arguments[-len(words) :], surroundings)


def launch_script(
    template: Component,
    script: Argument,
    surroundings: Surroundings,
    positionals: Sequence[str] | None,
    name_by_program: bool = False,
) -> list[Component]:
    """`positionals` of None means that the script's arguments are unknown. Raises InputError past a limit."""
    if surroundings.depth >= _MOST_NESTED_SCRIPTS:
        return []

    def sourced(path: str) -> str | None:
        file = surroundings.file(path)
        return file.text if file else None

    exported = surroundings.assumed | {setting.name: setting.value for setting in template.env}
    first_line = script.origin.line or 1
    try:
        result = interpret(
            script.text, env=exported, args=positionals, first_line=first_line, sourced=sourced, wanted=_matters
        )
    except ShellError as error:
        raise InputError(str(error), error.line) from None
    surroundings.depth += 1
    try:
        components = [
            each
            for run in result.runs
            for each in _ScriptRun(template, script.origin, surroundings).start(run, name_by_program)
        ]
    finally:
        surroundings.depth -= 1
    if not components and not LAUNCH_COMMAND.search(script.text):
        return []  # What could not be followed starts nothing of interest either.
    _note_unexported(components, script, result.runs)
    _note_stops(components, script)
    if result.truncated:
        surroundings.snapshot.gaps.append(
            Gap(script.origin.source, "it has more branches than are followed; choose with --set NAME=VALUE")
        )
    if result.syntax_error_line:
        why = f"line {result.syntax_error_line}: shell syntax that cannot be parsed; the rest was read"
        surroundings.snapshot.gaps.append(Gap(script.origin.source, why))
    return components


def installed_by(
    script: Argument, env: dict[str, str], surroundings: Surroundings
) -> tuple[list[Install], dict[str, Setting]]:
    """What a script installs on its first way through. Raises InputError past a limit."""
    installs: list[Install] = []
    versions: dict[str, Setting] = {}
    if "pip" not in script.text:
        return installs, versions
    try:
        runs = interpret(script.text, env=env, first_line=script.origin.line or 1, wanted=_matters).runs
    except ShellError as error:
        raise InputError(str(error), error.line) from None
    for command in runs[0].commands if runs else ():
        if is_pip_install([word.text for word in command.words]):
            source = script.origin.source
            arguments = [Argument(word.text, Origin(source, max(word.line, command.line))) for word in command.words]
            more, pinned = read_pip_install(arguments, surroundings.file)
            installs, versions = installs + more, versions | pinned
    return installs, versions


def _note_unexported(components: list[Component], script: Argument, runs: list[Run]) -> None:
    """A line of a file that the script writes only looks like an assignment."""
    passed = {name for run in runs for command in run.commands for name in command.env}
    written = "".join({file.text for run in runs for file in run.files.values()})
    source, first_line = script.origin.source, script.origin.line
    idle = [
        Setting(name, UNKNOWN, Origin(source, first_line and first_line + offset, script.origin.field))
        for name, offset in idle_assignments(script.text)
        if name.startswith(("LMCACHE_", "PYTHON")) and name not in passed and f"{name}=" not in written
    ]
    for component in components:
        component.unexported = [*component.unexported, *idle]


def _note_stops(components: list[Component], script: Argument) -> None:
    lines = enumerate(script.text.split("\n"), script.origin.line or 1)
    stops = [number for number, line in lines if _STOPPING.match(line)]
    for component in components:
        if component.origin.source == script.origin.source:
            component.stops_before = bisect_left(stops, component.origin.line or 0)


def _matters(command: Command) -> bool:
    words = [word.text for word in command.words]
    if not words:
        return False
    runs_script = (
        words[0].endswith(".sh") or bool(python_file(words)) or executable_name(words[0]) in (*SHELLS, *CONTAINER_TOOLS)
    )
    return bool(find_program(words)) or is_pip_install(words) or runs_script


class _ScriptRun:
    def __init__(self, template: Component, origin: Origin, surroundings: Surroundings) -> None:
        self._template = template
        self._origin = origin
        self._surroundings = surroundings
        self._inherited = {setting.name: setting.value for setting in template.env}

    def start(self, run: Run, name_by_program: bool) -> list[Component]:
        scenario = " and ".join(filter(None, (self._template.scenario, *run.conditions)))
        network = f"{self._template.network} when {scenario}" if run.conditions else self._template.network
        template = replace(self._template, scenario=scenario, network=network)
        components: list[Component] = []
        for command in run.commands:
            arguments = [
                Argument(word.text, self._at(word.line or command.line), word.inputs) for word in command.words
            ]
            if is_pip_install([argument.text for argument in arguments]):
                installs, versions = read_pip_install(arguments, self._surroundings.file)
                template = replace(
                    template, installs=[*template.installs, *installs], versions=template.versions | versions
                )
                continue
            process = replace(
                template,
                origin=self._at(command.line),
                env=[*template.env, *self._variables(command)],
                env_complete=template.env_complete and command.env_complete,
                output=PurePosixPath(command.output).name,
            )
            components += launch(process, arguments, self._surroundings)
        self._keep_written_files(run, components)
        if name_by_program:
            _name_by_program([each for each in components if each.name == template.name])
        return components

    def _at(self, line: int) -> Origin:
        return Origin(self._origin.source, line if self._origin.line else None, self._origin.field)

    def _variables(self, command: Command) -> list[Setting]:
        return [
            Setting(name, word.text, self._at(word.line or command.line), inputs=word.inputs)
            for name, word in command.env.items()
            if self._inherited.get(name) != word.text
        ]

    def _keep_written_files(self, run: Run, components: list[Component]) -> None:
        """A config file that the script writes belongs to this way through it alone."""
        from kvdoctor.readers.config_files import attach_config, embedded_config_file, named_config_files

        for component in components:
            for program, path in named_config_files(component):
                if (written := _written(run, outside_path(component, path))) and written.text.strip() != UNKNOWN:
                    file = embedded_config_file(written.text, self._at(written.line), path, component.scope)
                    if file and file.program == program:
                        attach_config(component, file)


def _written(run: Run, path: str) -> WrittenFile | None:
    """A script often writes a file by a relative path and names it by an absolute one."""
    alike = [file for name, file in run.files.items() if PurePosixPath(name).name == PurePosixPath(path).name]
    return run.files.get(path) or (alike[0] if len(alike) == 1 else None)


def _name_by_program(components: list[Component]) -> None:
    seen: Counter[str] = Counter()
    for component in components:
        word = component.role.value if component.program.startswith("lmcache") else component.program
        seen[word] += 1
        suffix = f"-{seen[word]}" if seen[word] > 1 else ""
        component.name = component.workload = f"{component.name}:{word}{suffix}"
