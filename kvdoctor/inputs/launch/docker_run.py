"""The command lines of Docker, Podman and nerdctl."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from kvdoctor.inputs.launch.docker import DockerContainer, amount, key_values
from kvdoctor.inputs.launch.dockerfile import Image, build_image
from kvdoctor.inputs.launch.processes import LaunchContext, launch
from kvdoctor.model import UNKNOWN, Component, Setting
from kvdoctor.syntax.flags import Argument, parse_flags
from kvdoctor.syntax.variables import split_words

_SWITCH = re.compile(
    r"-[ditPq]+|--(?:rm|detach|interactive|tty|privileged|init|read-only|publish-all|no-healthcheck|quiet|replace"
    r"|oom-kill-disable|sig-proxy|disable-content-trust|use-api-socket|env-host|no-hosts|rmi)"
)
_SHORT_WITH_VALUE = re.compile(r"-[ditPq]*([a-zA-Z])=?(.*)", re.DOTALL)
_LONG_FORMS = {"-e": "--env", "-v": "--volume", "-p": "--publish", "-m": "--memory", "--net": "--network"}
_DOCKER_ONLY = re.compile(r"-[edvp]$|-it|--(?:env|name|gpus|ipc|net|rm|shm-size|volume|entrypoint)\b|[\w./-]+/[\w.-]+:")


def launch_docker(template: Component, arguments: Sequence[Argument], launch_context: LaunchContext) -> list[Component]:
    rest = [each for each in arguments[1:3] if each.text not in ("container", "buildx", "image")] + [*arguments[3:]]
    action = rest[0].text if rest else ""
    if action == "build":
        _remember_build(rest[1:], launch_context)
    if action not in ("run", "create", "exec"):
        return []
    options, operands = _split_options(rest[1:])
    if not operands:
        return []
    if action == "exec":
        return _execute(template, options, operands[1:], launch_context)
    last = {option.name: option for option in options}
    name = last["--name"].value if "--name" in last and last["--name"].known else ""
    docker = DockerContainer(template, name, launch_context)
    # Containers that a loop starts from one line differ in what they are given.
    docker.template.network += "" if name else " " + " ".join(option.value for option in options)
    for option in sorted(options, key=lambda each: (each.name != "--env-file", each.name == "--shm-size")):
        _apply(option, docker, template)
    entrypoint = last.get("--entrypoint")
    replaced = split_words(Argument(entrypoint.value, entrypoint.origin)) if entrypoint else None
    return docker.start(_image(operands[0], launch_context), replaced, operands[1:])


def _split_options(arguments: Sequence[Argument]) -> tuple[list[Setting], Sequence[Argument]]:
    options: list[Setting] = []
    position = 0
    while position < len(arguments):
        argument = arguments[position]
        following = arguments[position + 1] if position + 1 < len(arguments) else replace(argument, text="")
        name, sign, value = argument.text.partition("=")
        if argument.text == UNKNOWN and _DOCKER_ONLY.match(following.text):
            name, value = "--env", UNKNOWN  # It may stand for any options.
        elif not name.startswith("-"):
            break
        elif _SWITCH.fullmatch(name):
            value = value or "true"
        else:
            if short := _SHORT_WITH_VALUE.fullmatch(argument.text):
                name, sign, value = f"-{short[1]}", short[2], short[2]
            if not sign:
                position, argument, value = position + 1, following, following.text
        options.append(Setting(_LONG_FORMS.get(name, name), value, argument.origin, inputs=argument.inputs))
        position += 1
    return options, arguments[position:]


def _apply(option: Setting, docker: DockerContainer, outside: Component) -> None:
    match option.name:
        case "--env":
            inherited = outside.variable(option.value)
            entry = Argument(option.value, option.origin, option.inputs)
            docker.set_variable(entry, inherited.value if inherited else None)
        case "--env-file":
            docker.add_env_file(option.value, literal=True)
        case "--volume":
            docker.add_volume(option)
        case "--mount":
            _mount(option, docker)
        case "--tmpfs":
            docker.add_tmpfs_option(option)
        case "--shm-size":
            docker.set_shm_size(option)
        case "--ipc":
            docker.set_ipc(option)
        case "--network":
            docker.set_network(option)
        case "--publish":
            docker.publish(option)
        case "--gpus":
            docker.set_gpus(option)
        case "--memory":
            docker.container.memory_limit = amount(option)
        case "--runtime":
            docker.container.runtime_class = option.value
        case "--privileged":
            docker.container.privileged = option.enabled
        case "--hostname" | "--network-alias" | "--ip":
            docker.template.hostnames.append(option.value)


def _mount(option: Setting, docker: DockerContainer) -> None:
    fields = key_values(option.value)
    target = fields.get("target") or fields.get("dst") or fields.get("destination", "")
    if fields.get("type") == "tmpfs":
        docker.add_tmpfs(target, replace(option, value=fields.get("tmpfs-size", "")))
    else:
        docker.add_mount(option, fields.get("source") or fields.get("src", ""), target)


def _execute(
    template: Component, options: list[Setting], command: Sequence[Argument], launch_context: LaunchContext
) -> list[Component]:
    """A command in a container that was made elsewhere, whose own variables cannot be seen."""
    pairs = [(option, *option.value.partition("=")) for option in options if option.name == "--env"]
    env = [Setting(name, value, option.origin) for option, name, sign, value in pairs if sign]
    return launch(replace(template, env=env, env_complete=False), command, launch_context)


def _remember_build(arguments: Sequence[Argument], launch_context: LaunchContext) -> None:
    flags, _ = parse_flags(arguments, {"t": "tag", "f": "file"})
    for tag in (flag for flag in flags if flag.name == "tag"):
        launch_context.builds[tag.value.removesuffix(":latest")] = flags


def _image(name: Argument, launch_context: LaunchContext) -> Image:
    flags = launch_context.builds.get(name.text.removesuffix(":latest"), [])
    last = {flag.name: flag.value for flag in flags}
    dockerfile = launch_context.file(last.get("file", "Dockerfile")) if flags else None
    if not dockerfile:
        return Image(name.as_setting("image"))
    arguments = key_values(",".join(flag.value for flag in flags if flag.name == "build-arg"))
    return build_image(dockerfile, arguments, launch_context, last.get("target", ""))
