"""A Docker container, whether `docker run` or a Compose service describes it."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from kvdoctor.inputs.launch.dockerfile import Image
from kvdoctor.inputs.launch.processes import LaunchContext, launch_container
from kvdoctor.model import UNKNOWN, Amount, Component, Container, Mount, MountKind, Platform, Setting
from kvdoctor.model.units import parse_binary_size
from kvdoctor.syntax.flags import Argument
from kvdoctor.syntax.variables import read_env_file

_SHARED_MEMORY = "/dev/shm"


class DockerContainer:
    """Collects a container's options. Each option is a setting named as the user's file names it."""

    def __init__(self, outside: Component, name: str, launch_context: LaunchContext) -> None:
        self._outside = outside
        self._surroundings = launch_context
        self.container = Container(name=name)
        self.template = replace(
            outside,
            name=f"{outside.name}:{name}" if name else outside.name,
            workload="",
            platform=Platform.DOCKER,
            network=f"{outside.network} container {name or outside.origin.line}",
            hostnames=[name] if name else [],
            env=[],
            env_complete=True,
            versions={},
            installs=[],
            container=self.container,
        )

    def set_variable(self, entry: Argument, inherited: str | None) -> None:
        """`NAME=VALUE`, or `NAME` to pass on the caller's value."""
        name, sign, value = entry.text.partition("=")
        if UNKNOWN in name:
            self.template.env_complete = False
        else:
            value = value if sign else UNKNOWN if inherited is None else inherited
            self.template.env.append(Setting(name, value, entry.origin, inputs=entry.inputs))

    def add_env_file(self, path: str, literal: bool, outer: Mapping[str, str] | None = None) -> None:
        if file := self._surroundings.file(path):
            self.template.env += read_env_file(file, literal, outer)
        else:
            self.template.env_complete = False

    def add_volume(self, option: Setting) -> None:
        """`SOURCE:TARGET[:MODE]`."""
        source, _, rest = option.value.partition(":")
        self.add_mount(option, source if rest else "", rest.partition(":")[0] or source)

    def add_mount(self, option: Setting, source: str, target: str) -> None:
        kind = MountKind.HOST if "/" in source or source.startswith((".", UNKNOWN)) else MountKind.DISK
        self.container.mounts.append(Mount(target.rstrip("/"), kind, option.origin, source.rstrip("/")))

    def add_tmpfs(self, target: str, size: Setting) -> None:
        mount = Mount(target.rstrip("/"), MountKind.MEMORY, size.origin, self.container.name, amount(size))
        self.container.mounts.append(mount)

    def add_tmpfs_option(self, option: Setting) -> None:
        """`TARGET[:size=SIZE,...]`."""
        target, _, rest = option.value.partition(":")
        self.add_tmpfs(target, replace(option, value=key_values(rest).get("size", "")))

    def set_shm_size(self, option: Setting) -> None:
        """Call it last: a shared IPC namespace or a mount takes the place of the container's own /dev/shm."""
        if not self.container.host_ipc and all(mount.path != _SHARED_MEMORY for mount in self.container.mounts):
            self.add_tmpfs(_SHARED_MEMORY, option)

    def set_ipc(self, option: Setting) -> None:
        self.container.host_ipc = option.value == "host"
        if owner := option.value.partition(":")[2]:
            self.container.mounts.append(Mount(_SHARED_MEMORY, MountKind.MEMORY, option.origin, owner))

    def set_network(self, option: Setting) -> None:
        if option.value == "host":
            self.container.host_network, self.template.network = True, self._outside.network
        elif option.value.startswith(("container:", "service:")):
            self.template.network = f"{self._outside.network} container {option.value.partition(':')[2]}"

    def publish(self, option: Setting) -> None:
        """`[[ADDRESS:]PUBLISHED:]PORT[/PROTOCOL]`."""
        parts = option.value.partition("/")[0].split(":")[-2:]
        if parts[-1].isdecimal() and len(parts[-1]) <= 5:
            self.container.ports[parts[0] or parts[-1]] = int(parts[-1])

    def set_gpus(self, option: Setting) -> None:
        """`all`, a count or `device=0,1`. Docker passes the devices on as NVIDIA_VISIBLE_DEVICES."""
        value = option.value.strip("\"'")
        if "device=" in value:
            devices = [each for each in value.partition("device=")[2].strip("\"'").split(",") if "=" not in each]
            value = ",".join(devices)
            self.container.gpus = len(devices) if UNKNOWN not in value else None
        elif value not in ("all", "-1"):
            self.container.gpus = replace(option, value=value.removeprefix("count=")).integer
            return
        visible = Setting("NVIDIA_VISIBLE_DEVICES", "all" if value == "-1" else value, option.origin, option.name)
        self.template.env.append(visible)

    def start(self, image: Image, entrypoint: list[Argument] | None, command: Sequence[Argument]) -> list[Component]:
        self.container.image = image.base
        self.container.mounts[:0] = image.copies
        template = replace(
            self.template, env=[*image.env, *self.template.env], installs=image.installs, versions=image.versions
        )
        if entrypoint is None:
            entrypoint, command = image.entrypoint, command or image.command
        components = launch_container(template, entrypoint or [], command, self._surroundings)
        if self.container.name and len({each.role for each in components}) > 1:
            for each in components:
                each.name = each.workload = f"{each.name}/{each.role}"
        return components


def amount(option: Setting) -> Amount | None:
    size = parse_binary_size(option.value)
    return Amount(size, option) if size else None


def key_values(text: str) -> dict[str, str]:
    return {key: value for pair in text.split(",") for key, _, value in [pair.partition("=")]}
