"""Following a pod up to the object that holds its template, and to whoever manages that object."""

from collections.abc import Mapping
from typing import TypeVar

from msgspec.structs import replace

from kvdoctor.inputs.kubernetes.objects import TEMPLATES
from kvdoctor.live.kube.api import Json
from kvdoctor.live.kube.digests import Pod
from kvdoctor.live.kube.resources import PODS, Resource
from kvdoctor.model import Component, Controller, Manager, Mount, Probe, Setting

T = TypeVar("T", Setting, Mount, Probe)
_GROUP_LABEL = "leaderworkerset.sigs.k8s.io"


class Workloads:
    def __init__(self, objects: Mapping[Resource, list[Json]]) -> None:
        self._resources = {resource.kind: resource for resource in objects}
        self.objects = {
            (resource.kind, item["metadata"]["namespace"], item["metadata"]["name"]): item
            for resource, items in objects.items()
            if resource.kind in TEMPLATES
            for item in items
        }

    def controller_of_pod(self, pod: Pod) -> Controller:
        shape = pod.shape
        labels, owner = shape.metadata.get("labels", {}), controlling_owner(shape.metadata)
        if not owner:
            path = PODS.path(shape.namespace, pod.name)
            return Controller("Pod", shape.namespace, pod.name, path, "", *_manager(shape.metadata), pod.uid)
        kind, name = owner["kind"], owner["name"]
        if f"{_GROUP_LABEL}/name" in labels:
            kind, name = "LeaderWorkerSet", shape.workload
        elif kind == "ReplicaSet" and "rollouts-pod-template-hash" in labels:
            kind, name = "Rollout", shape.workload
        elif kind == "ReplicaSet" and "pod-template-hash" in labels:
            kind, name = "Deployment", shape.workload
        item = self.objects.get((kind, shape.namespace, name))
        if not item:
            manager = _manager(shape.metadata if kind not in TEMPLATES else {"labels": labels})
            return Controller(kind, shape.namespace, name, self._path(kind, shape.namespace, name), "", *manager)
        # A group's leader runs the workers' template unless it has its own.
        templates = TEMPLATES[kind]
        leads = labels.get(f"{_GROUP_LABEL}/worker-index") == "0"
        own = leads and "leaderTemplate" in item["spec"].get("leaderWorkerTemplate", {})
        return self.controller(item, templates[0 if own else -1])

    def controller(self, item: Json, template: str) -> Controller:
        kind, namespace, name = item["kind"], item["metadata"]["namespace"], item["metadata"]["name"]
        path = self._path(kind, namespace, name)
        return Controller(
            kind, namespace, name, path, template, *_manager(item["metadata"]), item["metadata"].get("uid", "")
        )

    def _path(self, kind: str, namespace: str, name: str) -> str:
        return self._resources[kind].path(namespace, name) if kind in self._resources else ""


def controlling_owner(metadata: Json) -> Json | None:
    owners = metadata.get("ownerReferences") or []
    return next((owner for owner in owners if owner.get("controller")), owners[0] if owners else None)


def _manager(metadata: Json) -> tuple[Manager | None, str]:
    labels, annotations = metadata.get("labels", {}), metadata.get("annotations", {})
    if owner := controlling_owner(metadata):
        return Manager.OPERATOR, f"{owner['kind']}/{owner['name']}"
    if application := annotations.get("argocd.argoproj.io/tracking-id") or labels.get("argocd.argoproj.io/instance"):
        return Manager.ARGO_CD, application.partition(":")[0]
    if release := labels.get("helm.toolkit.fluxcd.io/name") or labels.get("kustomize.toolkit.fluxcd.io/name"):
        return Manager.FLUX, release
    if "meta.helm.sh/release-name" in annotations or labels.get("app.kubernetes.io/managed-by", "").lower() == "helm":
        return Manager.HELM, annotations.get("meta.helm.sh/release-name") or labels.get(
            "app.kubernetes.io/instance", ""
        )
    return None, ""


def note_operator(component: Component) -> None:
    """Some operators, HyperPod's among them, leave no owner reference on what they render."""
    if component.owner and component.controller and component.controller.manager is not Manager.OPERATOR:
        kind, _, rest = component.owner.origin.source.partition("/")
        name = f"{kind}/{rest.rpartition('/')[2]}"
        component.controller = replace(component.controller, manager=Manager.OPERATOR, manager_name=name)


def point_to_template(running: Component, template: Component) -> None:
    """A pod cannot be edited, so each of its settings that the template shares points there instead.

    The rest, which a webhook added or an earlier revision left, still point to the pod.
    """
    running.origin = template.origin
    running.env = _shared(running.env, template.env)
    running.flags = _shared(running.flags, template.flags)
    running.versions = dict(
        zip(running.versions, _shared([*running.versions.values()], [*template.versions.values()]), strict=True)
    )
    actual, asked = running.container, template.container
    actual.mounts = _shared(actual.mounts, asked.mounts)
    actual.probes = _shared(actual.probes, asked.probes)
    if actual.image and asked.image and actual.image.value == asked.image.value:
        actual.image = asked.image
    if actual.memory_limit and asked.memory_limit and actual.memory_limit.size == asked.memory_limit.size:
        actual.memory_limit = asked.memory_limit
    if actual.memory_request and asked.memory_request and actual.memory_request.size == asked.memory_request.size:
        actual.memory_request = asked.memory_request


def _shared(actual: list[T], asked: list[T]) -> list[T]:
    waiting: dict[object, list[T]] = {}
    for each in asked:
        waiting.setdefault(_identity(each), []).append(each)
    return [same.pop(0) if (same := waiting.get(_identity(each))) else each for each in actual]


def _identity(item: Setting | Mount | Probe) -> object:
    if isinstance(item, Setting):
        return item.name, item.value
    if isinstance(item, Mount):
        return item.path, item.kind, item.source, item.host_type, item.size.size if item.size else None
    return item.purpose, item.method, item.target, item.port, item.patience
