"""What is kept of each object. A pod's JSON takes some 50 KiB as Python objects, so replicas share one spec."""

import hashlib
import re
from typing import Any
from weakref import WeakValueDictionary

import msgspec
from msgspec import Struct

from kvdoctor.inputs.kubernetes.pods import read_instance, workload_name
from kvdoctor.live.kube.api import Json
from kvdoctor.model import Instance
from kvdoctor.syntax.tree import Node

REPORTER = "kvdoctor"
_LARGEST_FILE = 256 * 1024
_METADATA = ("name", "namespace", "uid", "labels", "annotations", "ownerReferences")
_PER_POD_FIELDS = ("nodeName", "hostname", "subdomain", "affinity", "tolerations")
_PER_POD_LABELS = re.compile(r"(?:pod-name|-index|group-key)$")
_PER_POD_NAMES = re.compile(rb'kube-api-access-\w+|"claimName":"[^"]*"')


def source_of(kind: str, namespace: str, name: str) -> str:
    return f"{kind}/{namespace}/{name}"


def as_node(item: Json) -> Node:
    return Node(item, source_of(item["kind"], item["metadata"].get("namespace", ""), item["metadata"]["name"]))


class Shape(Struct, eq=False, weakref=True):
    """What the pods of one workload that are launched alike have in common."""

    namespace: str
    workload: str
    metadata: Json
    spec: Json


class Pod(Struct, frozen=True):
    name: str
    uid: str
    shape: Shape
    instances: dict[str, Instance]
    """By container."""


class PodDigester:
    def __init__(self) -> None:
        self._shapes: WeakValueDictionary[bytes, Shape] = WeakValueDictionary()

    def __call__(self, item: Json) -> Pod | None:
        metadata, spec, phase = item["metadata"], item["spec"], item.get("status", {}).get("phase")
        replaced = phase == "Failed" and metadata.get("ownerReferences")
        if phase == "Succeeded" or replaced or metadata.get("deletionTimestamp"):
            return None
        node = as_node(item)
        containers = (*spec["containers"], *spec.get("initContainers", ()))
        instances = {each["name"]: read_instance(node, each["name"]) for each in containers}
        return Pod(metadata["name"], metadata.get("uid", ""), self._shape(node), instances)

    def _shape(self, pod: Node) -> Shape:
        metadata, workload = pod.value["metadata"], workload_name(pod["metadata"])
        spec = {name: value for name, value in pod.value["spec"].items() if name not in _PER_POD_FIELDS}
        labels = {name: text for name, text in metadata.get("labels", {}).items() if not _PER_POD_LABELS.search(name)}
        alike = msgspec.json.encode([metadata["namespace"], workload, labels, spec])
        key = hashlib.sha256(_PER_POD_NAMES.sub(b"", alike)).digest()
        return self._shapes.setdefault(key, Shape(metadata["namespace"], workload, _metadata(metadata), spec))


def digest(item: Json) -> Any:
    """Any kind but a pod."""
    kept = {"kind": item["kind"], "metadata": _metadata(item["metadata"])}
    match item["kind"]:
        case "ConfigMap":
            data = item.get("data") or {}
            return kept | {"data": {name: text for name, text in data.items() if len(text) <= _LARGEST_FILE}}
        case "EndpointSlice":
            endpoints = item.get("endpoints") or []
            return kept | {"ready": sum(each.get("conditions", {}).get("ready") is not False for each in endpoints)}
        case "Event" if (item.get("source") or {}).get("component") == REPORTER:
            return None  # Its own Events must not come back as evidence.
        case "Event":
            return kept | {name: item.get(name) for name in ("type", "message", "involvedObject")}
    return kept | {"spec": item.get("spec"), "apiVersion": item.get("apiVersion")}


def _metadata(metadata: Json) -> Json:
    kept = {name: metadata[name] for name in _METADATA if name in metadata}
    kept.get("annotations", {}).pop("kubectl.kubernetes.io/last-applied-configuration", None)
    return kept
