"""How a live process was started: its flags, variables, config files and installed versions."""

import re
from collections.abc import Iterator

from kvdoctor.errors import InputError
from kvdoctor.inputs.launch.processes import running
from kvdoctor.inputs.settings.config_files import attach_config, embedded_config_file, named_config_files
from kvdoctor.live.host.discovery import Found
from kvdoctor.live.host.procfs import Proc, read_text
from kvdoctor.live.network import LIVE_SCOPE
from kvdoctor.model import Basis, Component, Gap, Instance, Origin, Platform, Role, Setting
from kvdoctor.products.lmcache.replies import is_relevant_variable
from kvdoctor.products.programs import Invocation, invoke
from kvdoctor.syntax.flags import Argument

AS_ITS_USER = "run kvdoctor as its user, or as root with CAP_SYS_PTRACE"
_PACKAGE_FOLDER = re.compile(r" (/\S*?/(?:site|dist)-packages)/")
_INSTALLED = re.compile(r"(lmcache|vllm|sglang|torch)(?:_cpu)?-([^-]+)\.dist-info")
_CONFIGURED_BY_VARIABLES = (Role.ENGINE, Role.MP_SERVER, Role.COORDINATOR, Role.LEGACY_SERVER)


def describe(found: Found, environment: dict[str, str] | None, proc: Proc) -> tuple[Component, list[Gap]]:
    origin = Origin(str(proc.path(found.pid, "cmdline")))
    variables = Origin(str(proc.path(found.pid, "environ")))
    template = Component(
        name=f"process {found.pid}",
        role=found.program.role,
        basis=Basis.LAUNCH,
        origin=origin,
        platform=Platform.PROCESS,
        scope=LIVE_SCOPE,
        env=[
            Setting(name, value, variables) for name, value in (environment or {}).items() if is_relevant_variable(name)
        ],
        env_complete=environment is not None and found.first_argument is not None,
        instances=[Instance(f"pid {found.pid}", origin, started=proc.start_time(found.status))],
    )
    if found.first_argument is None:
        invocation = Invocation(found.program, [], complete=False)
    else:
        invocation = invoke(found.program, [Argument(word, origin) for word in found.words[found.first_argument :]])
    component = running(template, invocation, found.words)
    gaps = list(_attach_config_files(component, found.pid, proc))
    if environment is None and component.role in _CONFIGURED_BY_VARIABLES:
        gaps.append(Gap("variables", f"{variables} is unreadable or overwritten; {AS_ITS_USER}"))
    return component, gaps


def installed_versions(
    pid: int, environment: dict[str, str], proc: Proc, assumed: dict[str, str]
) -> dict[str, Setting]:
    """From the folders that the process has loaded libraries from. PYTHONPATH comes first, as it does for Python."""
    loaded = _PACKAGE_FOLDER.findall(read_text(proc.path(pid, "maps")) or "")
    versions: dict[str, Setting] = {}
    for folder in dict.fromkeys(filter(None, [*environment.get("PYTHONPATH", "").split(":"), *loaded])):
        try:
            names = [entry.name for entry in proc.inside(pid, folder).iterdir()]
        except OSError:
            continue
        for match in filter(None, map(_INSTALLED.fullmatch, names)):
            versions.setdefault(match[1], Setting(match[1], match[2], Origin(f"{folder}/{match[0]}")))
    for package, given in assumed.items():
        versions.setdefault(package, Setting(package, given, Origin(f"--{package}-version")))
    return versions


def _attach_config_files(component: Component, pid: int, proc: Proc) -> Iterator[Gap]:
    for program, path in named_config_files(component):
        text = proc.file_text(pid, path)
        if text is None:
            yield Gap(f"config file {path}", "it is missing, or cannot be read")
            continue
        try:
            file = embedded_config_file(text, Origin(path, 1), path, LIVE_SCOPE)
        except InputError as error:
            yield Gap(f"config file {path}", str(error))
            continue
        if file and file.program == program:
            attach_config(component, file)
