"""A container's resources, mounts and probes."""

import re

from kvdoctor.model import Amount, Container, Mount, MountKind, Probe
from kvdoctor.model.units import parse_quantity
from kvdoctor.syntax.tree import Node

_GPU = re.compile(r"/gpu(?:\.shared)?$|^nvidia\.com/mig-")
_OTHER_ACCELERATOR = re.compile(r"/(?:neuron\w*|tpu|gaudi|hpu|npu|spyre\w*|ascend.*)$", re.IGNORECASE)


def quantity(node: Node, label: str) -> Amount | None:
    size = parse_quantity(node.text)
    return Amount(size, node.setting(label)) if size else None


def read_container(container: Node, pod: Node) -> Container:
    """`pod` is the pod's spec."""
    ports = {
        port["name"].text or port["containerPort"].text: number
        for port in container["ports"]
        if (number := port["containerPort"].integer)
    }
    result = Container(
        name=container["name"].text,
        image=container["image"].setting("image") if container["image"] else None,
        runtime_class=pod["runtimeClassName"].text,
        privileged=container.at("securityContext.privileged").true,
        host_ipc=pod["hostIPC"].true,
        host_network=pod["hostNetwork"].true,
        service_links=pod["enableServiceLinks"].text.lower() != "false",
        mounts=read_mounts(container["volumeMounts"], pod["volumes"]),
        probes=[
            _probe(purpose, probe, ports)
            for purpose in ("startup", "liveness", "readiness")
            if (probe := container[f"{purpose}Probe"])
        ],
        ports=ports,
    )
    apply_resources(result, container["resources"])
    shared = quantity(pod.at("resources.limits.memory"), "the pod's limits.memory")
    if shared and not result.memory_limit:
        result.memory_limit, result.shares_limit = shared, True
    return result


def apply_resources(container: Container, resources: Node, prefix: str = "") -> None:
    container.memory_limit = quantity(resources.at("limits.memory"), f"{prefix}limits.memory")
    container.memory_request = quantity(resources.at("requests.memory"), f"{prefix}requests.memory")
    counts = (count for part in ("limits", "requests") for name, count in resources[part].items() if _GPU.search(name))
    container.gpus = next((count.integer for count in counts), None)
    asked = (name for part in ("limits", "requests") for name, _ in resources[part].items())
    container.accelerator = next((name for name in asked if _OTHER_ACCELERATOR.search(name)), "")


def read_mounts(mounts: Node, volumes: Node) -> list[Mount]:
    by_name = {volume["name"].text: volume for volume in volumes}
    return [_mount(mount, by_name.get(mount["name"].text, mount)) for mount in mounts]


def _mount(mount: Node, volume: Node) -> Mount:
    path, name = mount["mountPath"].text.rstrip("/"), volume["name"].text
    if host := volume["hostPath"]:
        return Mount(
            path, MountKind.HOST, host["path"].origin, host["path"].text.rstrip("/"), host_type=host["type"].text
        )
    projected = (each["configMap"] for each in volume.at("projected.sources"))
    if config_map := next(filter(None, (volume["configMap"], *projected)), None):
        keys = {item["path"].text: item["key"].text for item in config_map["items"]}
        files = [(f"{path}/{name}", key) for name, key in keys.items()]
        if part := mount["subPath"].text:
            files = [(path, keys.get(part, part))]
        return Mount(path, MountKind.CONFIG, volume.origin, config_map["name"].text, keys=tuple(files))
    kind = MountKind.MEMORY if volume.at("emptyDir.medium").text == "Memory" else MountKind.DISK
    return Mount(path, kind, volume.origin, name, quantity(volume.at("emptyDir.sizeLimit"), "sizeLimit"))


def _probe(purpose: str, probe: Node, ports: dict[str, int]) -> Probe:
    attempts = probe["failureThreshold"].number or 3
    patience = (probe["initialDelaySeconds"].number or 0) + attempts * (probe["periodSeconds"].number or 10)
    if command := probe.at("exec.command"):
        return Probe(purpose, "exec", probe.origin, " ".join(word.text for word in command), patience=patience)
    method, action = next(
        ((m, probe[key]) for m, key in (("http", "httpGet"), ("tcp", "tcpSocket")) if probe[key]),
        ("grpc", probe["grpc"]),
    )
    port = action["port"].integer or ports.get(action["port"].text)
    return Probe(purpose, method, probe.origin, action["path"].text, port, patience)
