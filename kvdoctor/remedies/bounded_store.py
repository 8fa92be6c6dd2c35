"""What replaces a legacy cache server, which grows until it is killed: a Redis that evicts."""

import json
import re
import shlex

import yaml

from kvdoctor.analysis.scene import Scene
from kvdoctor.model import Component, Platform
from kvdoctor.model.units import GIB, MIB
from kvdoctor.model.versions import within
from kvdoctor.products.base import Protocol

_IMAGE = "redis:7.4"
_PORT = 6379
_USUAL_LIMIT = 16 * GIB
_SHARE_FOR_ENTRIES = 0.7
"""Fragmentation and the buffers of multi-megabyte values lie outside `maxmemory`."""


def replacement(server: Component, scene: Scene) -> tuple[list[str], str]:
    """The steps, and the manifests that they refer to."""
    limit = server.container.memory_limit.size if server.container.memory_limit else _USUAL_LIMIT
    arguments = [
        *("--maxmemory", f"{int(limit * _SHARE_FOR_ENTRIES) // MIB}mb", "--maxmemory-policy", "allkeys-lru"),
        *("--save", "", "--appendonly", "no"),
    ]
    if server.platform in (Platform.KUBERNETES, Platform.HELM, Platform.OPERATOR):
        name = re.sub(r"[^a-z0-9]+", "-", re.split("[/:]", server.workload)[-1].lower())[:50].strip("-") + "-redis"
        host = f"{name}.{server.namespace}.svc" if server.namespace else name
        start = "Apply the manifests below. Like the old server, the store has no password."
        manifests = _manifests(name, server.namespace, arguments, limit)
    else:
        host, manifests = "HOST", ""
        command = " ".join(word or '""' for word in arguments)
        start = f"Start a store that the engines can reach: redis-server {command}"
    engines = [each for each in scene.clients(server) if server in scene.servers(each, Protocol.LEGACY)]
    steps = [start, f"Set LMCACHE_REMOTE_URL (or remote_url) to redis://{host}:{_PORT} on {_names(engines)}."]
    steps += _recompute(engines, scene)
    if server.platform is Platform.HELM or (server.owner and server.owner.platform is Platform.HELM):
        steps.append("Remove cacheserverSpec from the values, since the chart's URL wins over one in `env`.")
    return [*steps, f"Restart the engines, then remove {server.workload}."], manifests


def _names(engines: list[Component]) -> str:
    return ", ".join(dict.fromkeys(each.workload for each in engines)) or "each engine that uses it"


def _recompute(engines: list[Component], scene: Scene) -> list[str]:
    policy = {"kv_load_failure_policy": "recompute"}
    # Before 0.13 vLLM has no such field, and refuses to start with it.
    if engines and all(each.version("vllm") and within(each.version("vllm"), last="0.12.99") for each in engines):
        return []
    transfer = scene.engine(engines[0]).transfer if engines else None
    whole = (transfer or {"kv_connector": "LMCacheConnectorV1", "kv_role": "kv_both"}) | policy
    flag = shlex.join(["--kv-transfer-config", json.dumps(whole, separators=(",", ":"))])
    return [f"From vLLM 0.13, set kv_load_failure_policy: recompute so that an eviction fails no request: {flag}"]


def _manifests(name: str, namespace: str, arguments: list[str], limit: int) -> str:
    def metadata() -> dict[str, object]:
        return {"name": name, **({"namespace": namespace} if namespace else {}), "labels": {"app": name}}

    container = {
        "name": "redis",
        "image": _IMAGE,
        "args": ["redis-server", *arguments],
        "ports": [{"name": "redis", "containerPort": _PORT}],
        "resources": {part: {"memory": f"{limit // MIB}Mi"} for part in ("requests", "limits")},
        "readinessProbe": {"tcpSocket": {"port": _PORT}},
    }
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}}
    deployment = {"replicas": 1, "selector": {"matchLabels": {"app": name}}, "template": template}
    service = {"selector": {"app": name}, "ports": [{"name": "redis", "port": _PORT, "targetPort": _PORT}]}
    objects = [
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata(), "spec": deployment},
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata(), "spec": service},
    ]
    return str(yaml.safe_dump_all(objects, sort_keys=False))
