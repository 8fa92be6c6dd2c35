"""The components that one command line starts."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from kvdoctor.model import UNKNOWN, Component, MountKind, Platform, Role, Setting, Snapshot
from kvdoctor.products.images import image_program, image_versions
from kvdoctor.products.programs import Invocation, executable_name, find_program, invoke
from kvdoctor.products.redis.conf import read_directives
from kvdoctor.products.vllm.product import VLLM
from kvdoctor.syntax.flags import Argument, flag_name

SHELLS = ("sh", "bash", "dash", "ash", "zsh")
CONTAINER_TOOLS = ("docker", "podman", "nerdctl", "nvidia-docker")
VLLM_ONLY_FLAG = re.compile(
    r"--(?:kv[-_](?:transfer[-_]config|offloading[-_]size)|gpu[-_]memory[-_]util|max[-_]model[-_]len)"
)
_ELISION = re.compile(r"[\[(]?(?:\.\.\.+|\u2026)[\])]?|\[[A-Za-z][A-Za-z_-]*+(?:\.\.\.)?\]")
"""What a guide writes for the arguments that it leaves out: `...` or `[OPTIONS]`."""
_SAGEMAKER_PREFIX = "SM_VLLM_"


class LaunchContext:
    """What a command can see beyond its own arguments. Config files that it writes, and gaps, go to `snapshot`."""

    def __init__(self, snapshot: Snapshot, assumed: dict[str, str]) -> None:
        self.snapshot = snapshot
        self.assumed = assumed
        self.brief = False
        """Whether its script is one of a repository's many, and is followed for a shorter time."""
        self.depth = 0
        """How many scripts are being followed, one inside another."""
        self.builds: dict[str, list[Setting]] = {}
        """The flags of each `docker build` so far, by the image's name."""

    def file(self, path: str) -> Argument | None:
        """The text of a file that a command names, with the origin of its first line."""
        return None


def launch(template: Component, arguments: Sequence[Argument], launch_context: LaunchContext) -> list[Component]:
    """Copies of `template`, one for each known program that the command line runs, directly or through a shell."""
    words = [argument.text for argument in arguments]
    if found := find_program(words):
        program, start = found
        return [
            running(template, _with_store_config(invoke(program, arguments[start:]), template, launch_context), words)
        ]
    if not words:
        return []
    from kvdoctor.inputs.launch.docker_run import launch_docker
    from kvdoctor.inputs.launch.scripts import launch_script, launch_wrapped

    if executable_name(words[0]) in CONTAINER_TOOLS:
        return launch_docker(template, arguments, launch_context)
    if path := python_file(words):
        return _launch_python(template, path, launch_context)
    if executable_name(words[0]) not in SHELLS:
        script = launch_context.file(outside_path(template, words[0]))
        if script:
            return launch_script(template, script, launch_context, words[1:])
        return launch_wrapped(template, arguments, launch_context)
    position = next((i for i, word in enumerate(words) if i and not _is_shell_option(word, words[i - 1])), None)
    if position is None:
        return []
    inline = any(word[1:].isalpha() and "c" in word for word in words[1:position] if word.startswith("-"))
    script = arguments[position] if inline else launch_context.file(outside_path(template, words[position]))
    return launch_script(template, script, launch_context, words[position + 1 + inline :]) if script else []


def launch_container(
    template: Component, command: Sequence[Argument], arguments: Sequence[Argument], launch_context: LaunchContext
) -> list[Component]:
    """As `launch`, where an empty `command` means the entry point of the template's image."""
    image = template.container.image
    if image:
        template = replace(template, versions=image_versions(image) | template.versions)
    everything = [*command, *arguments]
    if components := launch(template, everything, launch_context):
        return components
    words = [argument.text for argument in everything]
    program = image_program(image.value) if image else None
    if not command and not program and (flags := sagemaker_flags(template)):
        return [running(template, Invocation(VLLM, flags, template.env_complete), words)]
    if not command and not program and any(VLLM_ONLY_FLAG.match(word) for word in words):
        program = VLLM
    if program and not command:
        return [running(template, _with_store_config(invoke(program, arguments), template, launch_context), words)]
    if any(setting.name.startswith(("LMCACHE_", "SM_VLLM_")) for setting in template.env) and (
        program or template.container.gpus or template.variable("NVIDIA_VISIBLE_DEVICES")
    ):
        # An entry point of the user's own: it is an engine, but its flags cannot be seen.
        return [running(replace(template, env_complete=False), Invocation(program or VLLM, [], False), words)]
    return []


def running(template: Component, invocation: Invocation, words: list[str]) -> Component:
    program = invocation.program
    is_elided = any(_ELISION.fullmatch(word) for word in words)
    flags = [replace(flag, value=UNKNOWN) if _ELISION.fullmatch(flag.value) else flag for flag in invocation.flags]
    return replace(
        template,
        role=program.role,
        program=program.name,
        command=words,
        flags=flags,
        flags_complete=invocation.complete and not is_elided,
        env_complete=template.env_complete and not is_elided,
    )


def outside_path(component: Component, path: str) -> str:
    """Where a file that is mounted or copied into a container comes from."""
    for mount in reversed(component.container.mounts):
        if key := dict(mount.keys).get(path):
            return key
        if mount.kind is MountKind.HOST and f"{path}/".startswith(f"{mount.path}/"):
            return mount.source + path.removeprefix(mount.path)
        if mount.kind is MountKind.CONFIG and mount.path == path and component.platform is not Platform.KUBERNETES:
            return mount.source
    return path


def python_file(words: Sequence[str]) -> str:
    candidates = words[:3] if executable_name(words[0]).startswith("python") else words[:1]
    return next((word for word in candidates if word.endswith(".py")), "")


def _launch_python(template: Component, path: str, launch_context: LaunchContext) -> list[Component]:
    file = launch_context.file(outside_path(template, path))
    if not file:
        return []
    from kvdoctor.inputs.launch.python_scripts import PythonScript

    return PythonScript(file).engines(template)


def _with_store_config(invocation: Invocation, template: Component, launch_context: LaunchContext) -> Invocation:
    """The command line wins over the redis.conf that it names."""
    named = next((flag for flag in invocation.flags if flag.name == "config"), None)
    is_store = invocation.program.role is Role.STORE
    file = launch_context.file(outside_path(template, named.value)) if named and is_store else None
    if not file:
        return invocation
    directives, complete = read_directives(file)
    return Invocation(
        invocation.program, directives + [flag for flag in invocation.flags if flag is not named], complete
    )


def sagemaker_flags(template: Component) -> list[Setting]:
    """SageMaker's vLLM image makes a flag of each SM_VLLM_ variable, and ignores the container's arguments."""
    flags = [
        replace(
            each,
            name=flag_name(each.name.removeprefix(_SAGEMAKER_PREFIX).lower(), VLLM.short_forms),
            value=each.value or "true",
            label=each.name,
        )
        for each in template.env
        if each.name.startswith(_SAGEMAKER_PREFIX)
    ]
    return [Setting("port", "8080", template.origin, "the image's --port"), *flags] if flags else []


def _is_shell_option(word: str, previous: str) -> bool:
    return word.startswith("-") or (previous.startswith("-") and previous.endswith("o"))
