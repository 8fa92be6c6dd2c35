"""The LMCacheEngine of LMCache's operator, which runs one MP server on each node."""

import math

from msgspec.structs import replace

from kvdoctor.inputs.intake import Intake
from kvdoctor.inputs.kubernetes.containers import apply_resources
from kvdoctor.inputs.kubernetes.declarations import Declaration, flags_from, literal
from kvdoctor.model import Amount, Component, Container, Mount, MountKind, Setting
from kvdoctor.model.units import GIB
from kvdoctor.syntax.flags import Argument
from kvdoctor.syntax.json_values import as_text
from kvdoctor.syntax.tree import Node

_FLAGS = {
    "l1.sizeGB": "l1-size-gb",
    "server.port": "port",
    "server.httpPort": "http-port",
    "server.chunkSize": "chunk-size",
    "server.maxWorkers": "max-workers",
    "server.hashAlgorithm": "hash-algorithm",
    "eviction.policy": "eviction-policy",
    "eviction.triggerWatermark": "eviction-trigger-watermark",
    "eviction.evictionRatio": "eviction-ratio",
    "prometheus.port": "prometheus-port",
    "coordinator.url": "coordinator-url",
}
_HEADROOM_GIB = 5
_LIMIT_OVER_REQUEST = 1.5


def declare(resource: Node, scope: str, intake: Intake) -> list[Component]:
    spec = resource["spec"]
    declaration = Declaration(resource, scope, intake, spec, spec)
    declaration.selects({"app.kubernetes.io/instance": declaration.name})
    _describe_container(declaration.template.container, spec)
    command = literal(spec, "lmcache server --host=0.0.0.0 --eviction-policy=LRU") + flags_from(spec, _FLAGS)
    if spec["isolatedIPC"].true:
        command += literal(spec["isolatedIPC"], "--isolated-ipc=true")
    command += _adapters(spec) + [word.argument() for word in spec["extraArgs"]]
    visible = Setting("NVIDIA_VISIBLE_DEVICES", "all", spec.origin, "the operator's NVIDIA_VISIBLE_DEVICES")
    # The operator's releases differ in the flags that they add.
    return [replace(each, flags_complete=False) for each in declaration.start(command, [visible])]


def _describe_container(container: Container, spec: Node) -> None:
    repository, tag = spec.at("image.repository").text or "lmcache/vllm-openai", spec.at("image.tag")
    container.image = Setting("image", f"{repository}:{tag.text or 'latest'}", tag.origin, "image.tag")
    container.privileged = spec["privileged"].true
    container.runtime_class = spec["runtimeClassName"].text if "runtimeClassName" in spec else "nvidia"
    own_mount = any(mount.path == "/dev/shm" for mount in container.mounts)
    if not (own_mount or container.host_ipc or spec["isolatedIPC"].true):
        container.mounts.append(Mount("/dev/shm", MountKind.HOST, spec.origin, "/dev/shm"))
    size = spec.at("l1.sizeGB")
    if spec["resourceOverrides"]:
        apply_resources(container, spec["resourceOverrides"], "resourceOverrides.")
    elif size.number and size.number < GIB:
        limit = math.ceil(math.ceil(size.number + _HEADROOM_GIB) * _LIMIT_OVER_REQUEST)
        container.memory_limit = Amount(limit * GIB, Setting("the operator's memory limit", f"{limit}Gi", size.origin))


def _adapters(spec: Node) -> list[Argument]:
    backends = [(each, each["type"].text, each["config"]) for each in (*spec["l2Backends"], spec.at("l2Backend.raw"))]
    resp = spec.at("l2Backend.resp")
    arguments = []
    for backend, kind, config in (*backends, (resp, "resp", resp)):
        if backend:
            fields = {key: value.value for key, value in config.items() if kind != "resp" or key in ("host", "port")}
            arguments.append(Argument(f"--l2-adapter={as_text({'type': kind} | fields)}", backend.origin))
    return arguments
