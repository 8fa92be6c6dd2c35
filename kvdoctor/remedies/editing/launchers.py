"""Adding what is not there yet, in the terms of each kind of YAML file that starts a process."""

from collections.abc import Iterator
from typing import Any

from kvdoctor.errors import InputError
from kvdoctor.inputs.charts.production_stack import ENGINE_FLAGS, LMCACHE_VARIABLES
from kvdoctor.model import Component, Platform
from kvdoctor.model.units import GIB, MIB
from kvdoctor.remedies.editing import commands
from kvdoctor.remedies.editing.declared import SHARED_MEMORY
from kvdoctor.remedies.editing.tree_settings import inside, removed
from kvdoctor.remedies.editing.yaml_document import YamlDocument
from kvdoctor.remedies.editing.yaml_parts import CONTAINER_LISTS
from kvdoctor.remedies.editing.yaml_spots import Path, Shape
from kvdoctor.remedies.editing.yaml_writing import Bare, typed

_POD_NAME = {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}
_PROBE_HANDLERS = ("exec", "httpGet", "grpc")
_CHART_SECTIONS = ("servingEngineSpec", "routerSpec", "cacheserverSpec")


def whole_units(size: int, gib: str, mib: str) -> str:
    return f"{size // GIB}{gib}" if size % GIB == 0 else f"{-(-size // MIB)}{mib}"


class Launcher:
    """The mapping at `path` starts `component`. A method raises InputError where the format cannot say it."""

    variables = "env"
    arguments = "args"

    def __init__(self, document: YamlDocument, path: Path, component: Component) -> None:
        self.document = document
        self.path = path
        self.component = component

    def with_variable(self, name: str, value: str) -> YamlDocument:
        return self._with_entry(name, {"value": value})

    def with_pod_name_in(self, name: str) -> YamlDocument:
        return self._with_entry(name, _POD_NAME)

    def with_flag(self, words: list[str]) -> Iterator[YamlDocument]:
        yield self.document.append((*self.path, self.arguments), *words)

    def with_shared_memory(self, size: int) -> YamlDocument:
        raise InputError(f"it has no setting for {SHARED_MEMORY}")

    def with_tcp_probe(self, purpose: str, port: str) -> YamlDocument:
        raise InputError("it has no setting for the kind of probe")

    def without_service_links(self) -> YamlDocument:
        raise InputError("it has no setting for enableServiceLinks")

    def _with_entry(self, name: str, source: dict[str, Any]) -> YamlDocument:
        document, listed = self.document, (*self.path, self.variables)
        entry = self._find(listed, "name", name)
        if not entry:
            return document.append(listed, {"name": name, **source})
        ((key, value),) = source.items()
        other = (*entry, "value" if key == "valueFrom" else "valueFrom")
        document = document.set((*entry, key), value)
        return document.remove(other) if document.get(other) else document

    def _find(self, listed: Path, key: str, value: str) -> Path | None:
        found = [each for each in self.document.items(listed) if self.document.value((*each, key)).rstrip("/") == value]
        return found[-1] if found else None

    def _in_command_text(self, words: list[str]) -> Iterator[YamlDocument]:
        return inside(self.document, self.component.origin, lambda text, line: commands.with_flag(text, line, words))

    def _with_memory_volume(self, mounts: Path, volumes: Path, size: int) -> YamlDocument:
        document, limit = self.document, whole_units(size, "Gi", "Mi")
        mount = self._find(mounts, "mountPath", SHARED_MEMORY)
        if not mount:
            taken = {document.value((*each, "name")) for each in document.items(volumes)}
            name = next(
                each for each in (f"shm{number or ''}" for number in range(len(taken) + 1)) if each not in taken
            )
            document = document.append(mounts, {"name": name, "mountPath": SHARED_MEMORY})
            return document.append(volumes, {"name": name, "emptyDir": {"medium": "Memory", "sizeLimit": limit}})
        volume = self._find(volumes, "name", document.value((*mount, "name")))
        if not volume or not document.get((*volume, "emptyDir")):
            raise InputError(f"its {SHARED_MEMORY} is not an emptyDir, so its size is set elsewhere")
        return document.set((*volume, "emptyDir", "medium"), "Memory").set((*volume, "emptyDir", "sizeLimit"), limit)


class PodContainer(Launcher):
    def with_flag(self, words: list[str]) -> Iterator[YamlDocument]:
        if self.document.locate(self.component.origin) != self.path:
            yield from self._in_command_text(words)
            return
        only_command = self.document.items((*self.path, "command")) and not self.document.items((*self.path, "args"))
        yield self.document.append((*self.path, "command" if only_command else "args"), *words)

    def with_shared_memory(self, size: int) -> YamlDocument:
        return self._with_memory_volume((*self.path, "volumeMounts"), (*self.path[:-2], "volumes"), size)

    def with_tcp_probe(self, purpose: str, port: str) -> YamlDocument:
        probe = (*self.path, f"{purpose}Probe")
        document = self.document.set((*probe, "tcpSocket", "port"), typed(port))
        for handler in _PROBE_HANDLERS:
            if document.get((*probe, handler)):
                document = document.remove((*probe, handler))
        return document

    def without_service_links(self) -> YamlDocument:
        return self.document.set((*self.path[:-2], "enableServiceLinks"), Bare("false"))


class ChartValues(Launcher):
    """A model, the router or the cache server in production-stack's values."""

    def with_variable(self, name: str, value: str) -> YamlDocument:
        # The chart's own variables come after `env`, and win.
        key = next((key for key, variable in LMCACHE_VARIABLES.items() if variable == name), None)
        if not key:
            return super().with_variable(name, value)
        return self.document.set((*self.path, "lmcacheConfig", key), Bare(value) if value == "true" else value)

    def with_pod_name_in(self, name: str) -> YamlDocument:
        if name != LMCACHE_VARIABLES["instanceId"]:
            return super().with_pod_name_in(name)
        return self.document.remove((*self.path, "lmcacheConfig", "instanceId"))  # The chart then uses the pod's name.

    def with_flag(self, words: list[str]) -> Iterator[YamlDocument]:
        if self.path[-1] == "routerSpec":
            yield self.document.append((*self.path, "extraArgs"), *words)
            return
        key = next((key for key, flag in ENGINE_FLAGS.items() if f"--{flag}" == words[0]), None)
        if key:
            yield self.document.set((*self.path, "vllmConfig", key), typed(words[1] if words[1:] else "true"))
        yield self.document.append((*self.path, "vllmConfig", "extraArgs"), *words)

    def with_shared_memory(self, size: int) -> YamlDocument:
        mounts, volumes = (*self.path, "extraVolumeMounts"), (*self.path, "extraVolumes")
        document, ranks = self.document, (*self.path, "vllmConfig", "tensorParallelSize")
        if self._find(mounts, "mountPath", SHARED_MEMORY):
            return self._with_memory_volume(mounts, volumes, size)
        if not document.get(ranks):  # The chart mounts shared memory only when this is set.
            flag = self.component.declared_flag("tensor-parallel-size")
            document = next(removed(document, flag), document) if flag else document
            document = document.set(ranks, typed(flag.value if flag else "1"))
        return document.set((*self.path, "shmSize"), whole_units(size, "Gi", "Mi"))

    def with_tcp_probe(self, purpose: str, port: str) -> YamlDocument:
        """The chart's probe can only be switched off."""
        return self.document.set((*self.path, f"{purpose}Probe"), Bare("null"))


class EndpointWorker(Launcher):
    variables = "environmentVariables"


class ComposeService(Launcher):
    def with_variable(self, name: str, value: str) -> YamlDocument:
        listed, value = (*self.path, "environment"), value.replace("$", "$$")
        spot = self.document.get(listed)
        if spot and spot.shape is Shape.LIST:
            entries = [each for each in self.document.items(listed) if self.document.value(each).split("=")[0] == name]
            entry = f"{name}={value}"
            return self.document.set(entries[-1], entry) if entries else self.document.append(listed, entry)
        return self.document.set((*listed, name), value)

    def with_pod_name_in(self, name: str) -> YamlDocument:
        raise InputError("only Kubernetes can give each replica its own name")

    def with_flag(self, words: list[str]) -> Iterator[YamlDocument]:
        words = [word.replace("$", "$$") for word in words]
        path = (*self.path, "command")
        spot = self.document.get(path)
        if spot and spot.shape is Shape.SCALAR:
            yield self.document.rewrite(path, commands.extended(self.document.written(path), words, spot.style))
        yield from self._in_command_text(words)
        if spot:
            yield self.document.append(path, *words)

    def with_shared_memory(self, size: int) -> YamlDocument:
        return self.document.set((*self.path, "shm_size"), whole_units(size, "gb", "mb"))


def launcher_of(document: YamlDocument, component: Component) -> Launcher | None:
    """None where a script starts it, as one in a ConfigMap does."""
    origin, image = component.origin, component.container.image
    image_path = document.locate(image.origin) if image and image.origin.source == origin.source else None
    if component.platform is Platform.OPERATOR and image_path and image_path[-2] == "worker":
        return EndpointWorker(document, image_path[:-1], component)
    path = (document.locate(origin) if origin.field else None) or ()
    for index, key in enumerate(path):
        if key in CONTAINER_LISTS:
            return PodContainer(document, path[: index + 2], component)
    if component.platform is Platform.HELM and path[1:] and path[1] in _CHART_SECTIONS:
        return ChartValues(document, path[: 4 if path[1] == "servingEngineSpec" else 2], component)
    for holder in (path[:length] for length in range(len(path), 0, -1)):
        if document.get((*holder, "image")) or document.get((*holder, "build")):
            kind = ComposeService if component.platform is Platform.DOCKER else Launcher
            return kind(document, holder, component)
    return None
