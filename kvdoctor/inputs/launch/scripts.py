"""The components that a shell script starts, on each way through it."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

from msgspec.structs import replace

from kvdoctor.errors import InputError
from kvdoctor.inputs.launch.packages import is_pip_install, read_pip_install
from kvdoctor.inputs.launch.processes import CONTAINER_TOOLS, SHELLS, LaunchContext, launch, outside_path, python_file
from kvdoctor.inputs.launch.unexported import idle_assignments
from kvdoctor.model import UNKNOWN, Component, Container, Gap, Install, Origin, Platform, Role, Setting
from kvdoctor.products.programs import LAUNCH_COMMAND, executable_name, find_program
from kvdoctor.syntax.flags import Argument
from kvdoctor.syntax.shell import Command, Run, ShellError, Word, WrittenFile, interpret, unwrap

_MOST_NESTED_SCRIPTS = 4
_LONGEST_PREFIX = 30
_ONLY_MENTIONS = re.compile(r"kill|grep|log|echo|print|info|warn|error|die|usage|man$|^[A-Z]")
# By name, so that a function such as stop_server counts too.
_STOPPING = re.compile(r"[ \t]*+(?:sudo +)?(?:docker +)?(?:p?kill|stop|shutdown|clean_?up|tear_?down)[\w-]*+(?!=| *\()")


def launch_wrapped(
    template: Component, arguments: Sequence[Argument], launch_context: LaunchContext
) -> list[Component]:
    """What `env A=1 program`, `numactl ... program` and the like run."""
    words, variables = unwrap([Word(argument.text) for argument in arguments], {})
    if len(words) >= len(arguments):
        return []
    added = [Setting(name, word.text, arguments[0].origin) for name, word in variables.items()]
    return launch(replace(template, env=[*template.env, *added]), arguments[-len(words) :], launch_context)


def launch_script(
    template: Component,
    script: Argument,
    launch_context: LaunchContext,
    positionals: Sequence[str] | None,
    name_by_program: bool = False,
) -> list[Component]:
    """`positionals` of None means that the script's arguments are unknown. Raises InputError past a limit."""
    if launch_context.depth >= _MOST_NESTED_SCRIPTS:
        return []

    def sourced(path: str) -> str | None:
        file = launch_context.file(path)
        return file.text if file else None

    exported = launch_context.assumed | {setting.name: setting.value for setting in template.env}
    first_line = script.origin.line or 1
    try:
        result = interpret(
            script.text,
            env=exported,
            args=positionals,
            first_line=first_line,
            sourced=sourced,
            wanted=_matters,
            brief=launch_context.brief,
        )
    except ShellError as error:
        raise InputError(str(error), error.line) from None
    launch_context.depth += 1
    try:
        components = [
            each
            for run in result.runs
            for each in _ScriptRun(template, script.origin, launch_context).start(run, name_by_program)
        ]
    finally:
        launch_context.depth -= 1
    if not components and not LAUNCH_COMMAND.search(script.text):
        return []  # What could not be followed starts nothing of interest either.
    _note_unexported(components, script, result.runs)
    _note_stops(components, script)
    if result.truncated:
        remedy = "name it by itself, or choose" if launch_context.brief else "choose"
        why = f"it has more branches than are followed; {remedy} with --set NAME=VALUE"
        launch_context.snapshot.gaps.append(Gap(script.origin.source, why))
    if result.syntax_error_line:
        why = f"line {result.syntax_error_line}: shell syntax that cannot be parsed; the rest was read"
        launch_context.snapshot.gaps.append(Gap(script.origin.source, why))
    return components


def installed_by(
    script: Argument, env: dict[str, str], launch_context: LaunchContext
) -> tuple[list[Install], dict[str, Setting]]:
    """What a script installs on its first way through. Raises InputError past a limit."""
    installs: list[Install] = []
    versions: dict[str, Setting] = {}
    if "pip" not in script.text:
        return installs, versions
    try:
        runs = interpret(
            script.text, env=env, first_line=script.origin.line or 1, wanted=_matters, brief=launch_context.brief
        ).runs
    except ShellError as error:
        raise InputError(str(error), error.line) from None
    for command in runs[0].commands if runs else ():
        if is_pip_install([word.text for word in command.words]):
            source = script.origin.source
            arguments = [Argument(word.text, Origin(source, max(word.line, command.line))) for word in command.words]
            more, pinned = read_pip_install(arguments, launch_context.file)
            installs, versions = installs + more, versions | pinned
    return installs, versions


def _start_of_inner_command(words: Sequence[str]) -> int | None:
    """Where a launch starts among the arguments of another program, such as `ssh` or `docker exec`."""
    if not LAUNCH_COMMAND.search(" ".join(words)) or _ONLY_MENTIONS.search(executable_name(words[0])):
        return None
    found = ((at, find_program(words[at : at + 6])) for at in range(1, min(len(words), _LONGEST_PREFIX)))
    starts = (at for at, program in found if program and program[0].role is Role.ENGINE)
    return next((at for at in starts if any(word.startswith("--") for word in words[at:])), None)


def _handed_over(template: Component, arguments: list[Argument], launch_context: LaunchContext) -> list[Component]:
    """It runs somewhere else, with variables and limits that the script does not show."""
    start = _start_of_inner_command([each.text for each in arguments])
    if start is None:
        return []
    elsewhere = replace(template, platform=Platform.UNKNOWN, container=Container(), env=[], env_complete=False)
    return launch(replace(elsewhere, network=str(template.origin)), arguments[start:], launch_context)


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
    return bool(find_program(words)) or is_pip_install(words) or runs_script or bool(_start_of_inner_command(words))


class _ScriptRun:
    def __init__(self, template: Component, origin: Origin, launch_context: LaunchContext) -> None:
        self._template = template
        self._origin = origin
        self._surroundings = launch_context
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
            components += launch(process, arguments, self._surroundings) or _handed_over(
                process, arguments, self._surroundings
            )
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
        from kvdoctor.inputs.settings.config_files import attach_config, embedded_config_file, named_config_files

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
