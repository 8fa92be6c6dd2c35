"""Sorting Kubernetes objects by kind, and reading each."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from kvdoctor.errors import InputError
from kvdoctor.inputs.intake import Document, Intake
from kvdoctor.inputs.kubernetes import (
    autoscalers,
    dynamo,
    embedded_pods,
    hyperpod,
    kserve,
    llmkube,
    lmcache_operator,
    stack_operator,
)
from kvdoctor.inputs.kubernetes.pods import PodReader, qualified, workload_name
from kvdoctor.inputs.logs.scanning import scan
from kvdoctor.inputs.settings.config_files import embedded_config_file
from kvdoctor.model import Component, Service, ServicePort
from kvdoctor.syntax.merged import Merged
from kvdoctor.syntax.tree import LinedDict, Node

# Where each kind of workload keeps its pod templates.
TEMPLATES = {
    "Deployment": ("spec.template",),
    "StatefulSet": ("spec.template",),
    "DaemonSet": ("spec.template",),
    "ReplicaSet": ("spec.template",),
    "Rollout": ("spec.template",),
    "Job": ("spec.template",),
    "CronJob": ("spec.jobTemplate.spec.template",),
    "LeaderWorkerSet": ("spec.leaderWorkerTemplate.leaderTemplate", "spec.leaderWorkerTemplate.workerTemplate"),
}
CUSTOM_RESOURCES: dict[str, Callable[[Node, str, Intake], Iterable[Component]]] = {
    "InferenceEndpointConfig": hyperpod.declare,
    "VLLMRuntime": stack_operator.declare_runtime,
    "CacheServer": stack_operator.declare_cache_server,
    "VLLMRouter": stack_operator.declare_router,
    "LMCacheEngine": lmcache_operator.declare,
    "InferenceService": lambda resource, scope, intake: (
        llmkube.declare if "llmkube" in resource["apiVersion"].text else kserve.declare_service
    )(resource, scope, intake),
    "LLMInferenceService": kserve.declare_llm_service,
    "DynamoGraphDeployment": dynamo.declare,
    "StormService": embedded_pods.declare,
    "RayClusterFleet": embedded_pods.declare,
}
"""For each kind, what it asks its operator to run. The arguments are the object, its scope and the intake."""


def read(tree: Node, document: Document, intake: Intake) -> bool:
    found = list(_objects(tree))
    intake.kubernetes[document.scope] += found
    return bool(found)


def _objects(tree: Node) -> Iterator[Node]:
    kind = tree["kind"].text
    if kind.endswith("List") and "items" in tree:
        for item in tree["items"]:
            if isinstance(item.value, dict) and "kind" not in item:
                item.value["kind"] = kind.removesuffix("List")  # The API leaves it out of a typed list's items.
            yield from _objects(item)
    elif kind and "metadata" in tree:
        yield tree if isinstance(tree, Merged) else Node(tree.value, tree.source, tree.line)
    else:
        yield from (found for item in tree for found in _objects(item))


def drained(objects: list[Node]) -> Iterator[Node]:
    """Empties the list, in its order."""
    objects.reverse()
    while objects:
        yield objects.pop()


def read_objects(objects: Iterable[Node], scope: str, intake: Intake) -> None:
    """Add the components, Services and config files of one folder or cluster to the intake's snapshot."""
    by_kind: dict[str, list[Node]] = defaultdict(list)
    for each in objects:
        by_kind[each["kind"].text].append(each)
    sources = {each.source: None for found in by_kind.values() for each in found if isinstance(each.value, LinedDict)}
    snapshot = intake.snapshot
    before = len(snapshot.components), len(snapshot.config_files)
    pods = PodReader(snapshot, scope, intake.assumptions.variables)
    for config_map in by_kind["ConfigMap"]:
        _read_config_map(config_map, scope, pods, intake)
    snapshot.services += [read_service(service, scope) for service in by_kind["Service"]]
    for kind in TEMPLATES:
        seen = set()
        for workload in by_kind[kind]:
            name = (workload.at("metadata.namespace").text, workload.at("metadata.name").text)
            read_workload(workload, pods, workload.source if name in seen and "status" not in workload else "")
            seen.add(name)
    by_pod: dict[tuple[str, str], list[Component]] = {}
    for pod in drained(by_kind["Pod"]):
        namespace = pod.at("metadata.namespace").text
        by_pod[namespace, pod.at("metadata.name").text] = pods.read(pod, namespace, workload_name(pod["metadata"]))
    for event in by_kind["Event"]:
        target = event["involvedObject"] or event["regarding"]
        attach_event(event, by_pod.get((target["namespace"].text, target["name"].text), []))
    for kind, declare in CUSTOM_RESOURCES.items():
        for resource in by_kind[kind]:
            intake.add(*declare(resource, scope, intake))
    autoscalers.attach((each for kind in autoscalers.KINDS for each in by_kind[kind]), snapshot.components[before[0] :])
    if before == (len(snapshot.components), len(snapshot.config_files)):
        for source in sources:
            intake.skip(source, "its Kubernetes objects run no engine, cache server or store that kvdoctor knows")


def read_workload(workload: Node, pods: PodReader, variant: str = "") -> None:
    metadata, kind = workload["metadata"], workload["kind"].text
    replicas = workload.at("spec.replicas").integer
    if kind == "ReplicaSet" and replicas == 0:
        return  # An earlier revision of a Deployment.
    name = workload_name(metadata) if kind in ("ReplicaSet", "StatefulSet") else metadata["name"].text
    for path in TEMPLATES[kind]:
        for component in pods.read(workload.at(path), metadata["namespace"].text, name, replicas, variant):
            component.nodes = workload.at("spec.leaderWorkerTemplate.size").integer or component.nodes
            own = {key: text for key, text in metadata["annotations"].strings.items() if "last-applied" not in key}
            component.annotations = own | component.annotations


def read_service(service: Node, scope: str) -> Service:
    spec = service["spec"]
    return Service(
        name=service.at("metadata.name").text,
        namespace=service.at("metadata.namespace").text,
        origin=service.at("metadata.name").origin,
        scope=scope,
        selector=spec["selector"].strings,
        ports=[
            ServicePort(number, port["targetPort"].text or str(number), port.origin)
            for port in spec["ports"]
            if (number := port["port"].integer)
        ],
        headless=spec["clusterIP"].text == "None",
    )


def attach_event(event: Node, components: list[Component]) -> None:
    """The kubelet's messages are matched against the same signatures as log lines."""
    message = event["message"] or event["note"]
    if not components or event["type"].text == "Normal":
        return
    field_path = (event["involvedObject"] or event["regarding"])["fieldPath"].text
    component = next((each for each in components if f"{{{each.container.name}}}" in field_path), components[0])
    for found in scan(
        [message.text.replace("\n", " ").encode(errors="replace")], message.source, "", message.line or 0
    ):
        seen = {each.signature for each in component.events}
        component.events = [*component.events, *(each for each in found.events if each.signature not in seen)]


def _read_config_map(config_map: Node, scope: str, pods: PodReader, intake: Intake) -> None:
    namespace, name = config_map.at("metadata.namespace").text, config_map.at("metadata.name").text
    pods.config_maps.setdefault(namespace, {})[name] = config_map["data"]
    if isinstance(config_map.value, LinedDict) and "resourceVersion" not in config_map["metadata"]:
        pods.in_own_file.setdefault(config_map.source, {})[name] = config_map["data"]
    for filename, text in config_map["data"].items():
        if ":" not in text.text or ("\n" not in text.text and not filename.endswith((".yaml", ".yml"))):
            continue
        try:
            file = embedded_config_file(text.text, text.origin, filename, scope)
        except InputError as error:
            intake.skip(f"{text.source}: ConfigMap {qualified(namespace, name)}", str(error))
            continue
        if file:
            file.volume, file.namespace = name, namespace
            intake.snapshot.config_files.append(file)
