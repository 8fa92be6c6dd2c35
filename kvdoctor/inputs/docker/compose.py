"""Docker Compose files."""

import os
from pathlib import PurePath

from msgspec.structs import replace

from kvdoctor.inputs.docker.compose_merging import included_services, merged_services, one_or_many
from kvdoctor.inputs.intake import Document, Folder, Intake
from kvdoctor.inputs.launch.docker import DockerContainer, amount
from kvdoctor.inputs.launch.dockerfile import Image, build_image
from kvdoctor.inputs.settings.config_files import embedded_config_file
from kvdoctor.model import Component, Mount, MountKind, Platform, Role, Setting
from kvdoctor.syntax.flags import Argument
from kvdoctor.syntax.tree import Node
from kvdoctor.syntax.variables import interpolate, read_env_file, split_words


def read(tree: Node, document: Document, intake: Intake) -> bool:
    services = merged_services(tree, document, intake) if "services" in tree else _loose_services(tree)
    parts = [(services, Node(None, ""))]
    parts += [(included_services(entry, document, intake), entry["env_file"]) for entry in tree["include"]]
    if not any(found for found, _ in parts):
        return False
    components: list[Component] = []
    for found, env_files in parts:
        project = _Project(document, intake, [".env", *(each.text for each in reversed(one_or_many(env_files)))])
        project.add_configs(tree["configs"])
        components += [each for name, service in found.items() for each in project.start(name, service)]
    intake.offer(document, components)
    return bool(components)


def _loose_services(tree: Node) -> dict[str, Node]:
    """People also paste the services without `services:` above them, or the body of one."""
    if isinstance(tree["image"].value, str) and any(key in tree for key in ("environment", "shm_size", "ipc")):
        return {tree["container_name"].text or "service": tree}
    return {
        name: service
        for name, service in tree.items()
        if isinstance(service["image"].value, str)
        and any(key in service for key in ("environment", "command", "entrypoint"))
        and not any(key in service for key in ("env", "args", "resources"))
    }


class _Project:
    def __init__(self, document: Document, intake: Intake, env_files: list[str]) -> None:
        """Of `env_files`, the first that sets a variable wins."""
        self._outside = replace(document.launch_template(), platform=Platform.DOCKER)
        self._document = document
        self._folder = Folder(document, intake)
        files = filter(None, map(self._folder.file, reversed(env_files)))
        self._values = {
            each.name: each.value for file in files for each in read_env_file(file, outer=intake.assumptions.variables)
        }
        self._values |= intake.assumptions.variables
        self._configs: dict[str, str] = {}
        """The file of each config, or its own name for one that is written inline."""

    def add_configs(self, configs: Node) -> None:
        for name, config in configs.items():
            self._configs[name] = self._text(config["file"]) or name
            if content := config["content"]:
                self._folder.inline[name] = Argument(self._text(content), content.origin)
                if file := embedded_config_file(self._text(content), content.origin, name, self._document.scope):
                    file.volume = name
                    self._folder.snapshot.config_files.append(file)

    def start(self, name: str, service: Node) -> list[Component]:
        docker = DockerContainer(replace(self._outside, origin=service.origin), name, self._folder)
        aliases = [alias for _, network in service["networks"].items() for alias in network["aliases"]]
        names = (service["container_name"], service["hostname"], *aliases)
        docker.template.hostnames += [self._text(each) for each in names if each]
        docker.template.replicas = (service.at("deploy.replicas") or service["scale"]).integer
        if "extends" in service:
            # What it extends is not among the inputs, and may set anything.
            docker.template.env_complete, docker.template.platform = False, Platform.UNKNOWN
        self._add_variables(service, docker)
        self._add_resources(service, docker)
        self._add_mounts(service, docker)
        docker.set_network(self._option(service, "network_mode"))
        if service["profiles"] and docker.container.host_network:
            docker.template.network += f" with {service['profiles'].text}"
        for port in service["ports"]:
            long_form = f"{self._text(port['published'])}:{self._text(port['target'])}"
            docker.publish(Setting("ports", long_form if "target" in port else self._text(port), port.origin))
        entrypoint = self._words(service["entrypoint"]) if service["entrypoint"] else None
        components = docker.start(self._image(service), entrypoint, self._words(service["command"]))
        # Engines under different profiles are alternatives. A store's own profile is started beside theirs.
        profiles = " or ".join(sorted(each.text for each in service["profiles"]))
        for engine in (each for each in components if profiles and each.role is Role.ENGINE):
            engine.scenario = " and ".join(filter(None, (f"the profile is {profiles}", engine.scenario)))
        return components

    def _text(self, node: Node) -> str:
        return interpolate(node.text, self._values)

    def _path(self, node: Node, path: str) -> str:
        """A path starts at the file that states it, which `extends` may have taken from another folder."""
        if node.source == self._document.source:
            return path
        return str(PurePath(os.path.relpath(PurePath(node.source).parent, self._document.folder), path))

    def _option(self, parent: Node, path: str) -> Setting:
        return Setting(path, self._text(parent.at(path)), parent.at(path).origin)

    def _words(self, node: Node) -> list[Argument]:
        if isinstance(node.value, list):
            return [Argument(self._text(word), word.origin) for word in node]
        return split_words(Argument(self._text(node), node.origin))

    def _entries(self, node: Node) -> list[Argument]:
        """A mapping, or a list of `NAME=VALUE`."""
        listed = [Argument(self._text(entry), entry.origin) for entry in node]
        return listed or [
            Argument(f"{name}={self._text(value)}" if value else name, value.origin) for name, value in node.items()
        ]

    def _image(self, service: Node) -> Image:
        build = service["build"]
        dockerfile = None
        if build:
            context = (build["context"] if isinstance(build.value, dict) else build).text or "."
            dockerfile = self._folder.file(self._path(build, f"{context}/{build['dockerfile'].text or 'Dockerfile'}"))
        if inline := build["dockerfile_inline"]:
            dockerfile = Argument(self._text(inline), inline.origin)
        if not dockerfile:
            return Image(self._option(service, "image") if service["image"] else None)
        pairs = (entry.text.partition("=") for entry in self._entries(build["args"]))
        arguments = {name: value for name, sign, value in pairs if sign}
        return build_image(dockerfile, arguments, self._folder, build["target"].text)

    def _add_variables(self, service: Node, docker: DockerContainer) -> None:
        for file in one_or_many(service["env_file"]):
            is_raw = file["format"].text == "raw"
            path = self._path(file, self._text(file["path"] or file))
            docker.add_env_file(path, is_raw, None if is_raw else self._values)
        for entry in self._entries(service["environment"]):
            docker.set_variable(entry, self._values.get(entry.text))

    def _add_resources(self, service: Node, docker: DockerContainer) -> None:
        container = docker.container
        limits = (amount(self._option(service, path)) for path in ("deploy.resources.limits.memory", "mem_limit"))
        container.memory_limit = next(filter(None, limits), None)
        container.runtime_class, container.privileged = service["runtime"].text, service["privileged"].true
        if service["gpus"].text == "all":
            docker.set_gpus(self._option(service, "gpus"))
        for device in (*service.at("deploy.resources.reservations.devices"), *service["gpus"]):
            if ids := ",".join(self._text(each) for each in device["device_ids"]):
                docker.set_gpus(Setting("device_ids", f"device={ids}", device["device_ids"].origin))
            else:
                docker.set_gpus(Setting("count", self._text(device["count"]) or "all", device["count"].origin))

    def _add_mounts(self, service: Node, docker: DockerContainer) -> None:
        for volume in service["volumes"]:
            option, target = Setting("volumes", self._text(volume), volume.origin), self._text(volume["target"])
            if not target:
                docker.add_volume(option)
            elif volume["type"].text == "tmpfs":
                docker.add_tmpfs(target, self._option(volume, "tmpfs.size"))
            else:
                docker.add_mount(option, self._text(volume["source"]), target)
        for config in service["configs"]:
            name = (config["source"] or config).text
            kind = MountKind.CONFIG if name in self._folder.inline else MountKind.HOST
            target = self._text(config["target"]) or f"/{name}"
            docker.container.mounts.append(Mount(target, kind, config.origin, self._configs.get(name, name)))
        for tmpfs in one_or_many(service["tmpfs"]):
            docker.add_tmpfs_option(Setting("tmpfs", self._text(tmpfs), tmpfs.origin))
        docker.set_ipc(self._option(service, "ipc"))
        if service["shm_size"]:
            docker.set_shm_size(self._option(service, "shm_size"))
