"""Pods and pod templates as components."""

import re
from collections import ChainMap
from collections.abc import Mapping
from datetime import datetime
from pathlib import PurePosixPath

from msgspec.structs import replace

from kvdoctor.inputs.kubernetes.containers import quantity, read_container
from kvdoctor.inputs.kubernetes.environment import Environment
from kvdoctor.inputs.launch.processes import LaunchContext, launch_container
from kvdoctor.model import Basis, Component, Instance, Platform, Role, Setting, Snapshot, Termination
from kvdoctor.model.units import parse_quantity
from kvdoctor.syntax.flags import Argument
from kvdoctor.syntax.tree import Node

_GENERATED_SUFFIX = re.compile(r"-[bcdfghjklmnpqrstvwxz2-9]{6,10}-[a-z0-9]{5}$")
_LAUNCH_FIELDS = ("name", "image", "command", "args", "env", "envFrom", "resources")


def qualified(namespace: str, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name


def workload_of_name(pod_name: str) -> str:
    return _GENERATED_SUFFIX.sub("", pod_name)


def workload_name(metadata: Node) -> str:
    """The Deployment, StatefulSet or DaemonSet behind a pod or a ReplicaSet."""
    labels = metadata["labels"]
    if group := labels["leaderworkerset.sigs.k8s.io/name"].text:
        return group
    for owner in metadata["ownerReferences"]:
        name = owner["name"].text
        if owner["kind"].text == "ReplicaSet":
            return name.rpartition("-")[0] or name
        if owner["kind"].text in ("Deployment", "StatefulSet", "DaemonSet", "Job"):
            return name
    return workload_of_name(metadata["name"].text)


def parse_time(node: Node) -> float | None:
    try:
        return datetime.fromisoformat(node.text).timestamp()
    except ValueError:
        return None


class _MountedFiles(LaunchContext):
    def __init__(self, snapshot: Snapshot, assumed: dict[str, str], files: Mapping[str, Node]) -> None:
        super().__init__(snapshot, assumed)
        self._files = files

    def file(self, path: str) -> Argument | None:
        found = self._files.get(PurePosixPath(path).name)
        return found.argument() if found else None


class PodReader:
    """Reads the pods of one scope. Those that are launched alike share one component, with an instance each."""

    def __init__(self, snapshot: Snapshot, scope: str, assumed: dict[str, str]) -> None:
        self.config_maps: dict[str, dict[str, Node]] = {}
        """The `data` of each ConfigMap, by namespace and name."""
        self.in_own_file: dict[str, dict[str, Node]] = {}
        """The same by source. Alternatives that lie side by side give theirs the same names."""
        self._snapshot = snapshot
        self._scope = scope
        self._assumed = assumed
        self._read: dict[tuple[str, str, str], list[Component]] = {}

    def read(
        self, pod: Node, namespace: str, workload: str, replicas: int | None = None, variant: str = ""
    ) -> list[Component]:
        """`pod` is a Pod or a pod template. Those of different variants never share a component."""
        spec = pod["spec"]
        sidecars = [each for each in spec["initContainers"] if each["restartPolicy"].text == "Always"]
        found: list[Component] = []
        new: list[Component] = []
        for container in (*spec["containers"], *sidecars):
            fields = [variant, *(container[field].value for field in _LAUNCH_FIELDS), _resized(container, pod).text]
            launched_as = (namespace, workload, repr(fields))
            if launched_as not in self._read:
                self._read[launched_as] = self._launch(container, pod, namespace, workload, replicas)
                new += self._read[launched_as]
            found += self._read[launched_as]
        for component in new:
            if len(found) > 1:
                part = (
                    component.container.name
                    if len({each.container.name for each in found}) == len(found)
                    else component.role
                )
                component.name = component.workload = f"{component.name}/{part}"
        self._snapshot.components += new
        if pod["kind"].text == "Pod":
            for component in found:
                component.instances.append(read_instance(pod, component.container.name))
        return found

    def config_maps_in(self, namespace: str) -> dict[str, Node]:
        if namespace:
            return self.config_maps.get("", {}) | self.config_maps.get(namespace, {})
        return {name: data for in_namespace in self.config_maps.values() for name, data in in_namespace.items()}

    def _launch(
        self, container: Node, pod: Node, namespace: str, workload: str, replicas: int | None
    ) -> list[Component]:
        config_maps = ChainMap(self.in_own_file.get(container.source, {}), self.config_maps_in(namespace))
        environment = Environment(container, config_maps, self._assumed)
        if container.line and "status" not in pod:
            environment.fill_placeholders()
        name = qualified(namespace, workload)
        template = Component(
            name=name,
            role=Role.UNKNOWN,
            basis=Basis.LAUNCH,
            origin=container.origin,
            platform=Platform.KUBERNETES,
            scope=self._scope,
            network=name,
            namespace=namespace,
            labels=pod.at("metadata.labels").strings,
            annotations={
                key: text for key, text in pod.at("metadata.annotations").strings.items() if "last-applied" not in key
            },
            replicas=replicas,
            env=environment.settings,
            env_complete=environment.complete,
            container=read_container(container, pod["spec"]),
        )
        template.nodes = pod.at("metadata.annotations")["leaderworkerset.sigs.k8s.io/size"].integer
        if limit := quantity(_resized(container, pod), "the limits.memory in effect"):
            template.container.memory_limit = limit
        chart = pod.at("metadata.labels")["helm.sh/chart"]
        if chart.text.startswith("vllm-stack-"):
            template.versions["chart"] = Setting("chart", chart.text.removeprefix("vllm-stack-"), chart.origin)
        mounted = {
            filename: text
            for mount in template.container.mounts
            if mount.source in config_maps
            for filename, text in config_maps[mount.source].items()
        }
        command, arguments = (
            [Argument(environment.expand(word.text), word.origin) for word in container[field]]
            for field in ("command", "args")
        )
        components = launch_container(
            template, command, arguments, _MountedFiles(self._snapshot, self._assumed, mounted)
        )
        if not container["image"]:
            # It is a patch or an excerpt, and the rest of the pod is elsewhere.
            return [
                replace(each, instances=[], platform=Platform.UNKNOWN, env_complete=False, flags_complete=False)
                for each in components
            ]
        return [replace(component, instances=[]) for component in components]


def _resized(container: Node, pod: Node) -> Node:
    """The memory limit that the kubelet holds it to, where a resize in place has not reached the spec's."""
    for status in pod.at("status.containerStatuses"):
        actual, wanted = status.at("resources.limits.memory"), container.at("resources.limits.memory")
        if status["name"].text == container["name"].text and parse_quantity(actual.text) != parse_quantity(wanted.text):
            return actual
    return container[""]


def read_instance(pod: Node, container_name: str) -> Instance:
    status = pod["status"]
    statuses = (*status["containerStatuses"], *status["initContainerStatuses"])
    state = next((each for each in statuses if each["name"].text == container_name), status["containerStatuses"][""])
    ended = state.at("state.terminated") or state.at("lastState.terminated")
    readiness = next((each for each in status["conditions"] if each["type"].text == "Ready"), status[""])
    return Instance(
        name=pod.at("metadata.name").text,
        origin=(state["restartCount"] or pod).origin,
        node=pod.at("spec.nodeName").text,
        address=status["podIP"].text,
        ready=state["ready"].true if state["ready"] else None,
        restarts=state["restartCount"].integer or 0,
        waiting=state.at("state.waiting.reason").text,
        started=parse_time(state.at("state.running.startedAt")),
        ready_since=parse_time(readiness["lastTransitionTime"]) if readiness["status"].true else None,
        last_termination=Termination(
            ended["reason"].text, ended["exitCode"].integer, ended["reason"].origin, parse_time(ended["finishedAt"])
        )
        if ended
        else None,
    )
