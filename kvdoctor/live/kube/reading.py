"""A cluster's objects as components, through the same readers as files."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.errors import InputError
from kvdoctor.inputs.intake import Intake
from kvdoctor.inputs.joining.assembly import assemble
from kvdoctor.inputs.kubernetes.objects import CUSTOM_RESOURCES, TEMPLATES, attach_event, read_objects
from kvdoctor.inputs.kubernetes.pods import PodReader, qualified
from kvdoctor.live.kube.api import Json
from kvdoctor.live.kube.digests import Pod, Shape, as_node, source_of
from kvdoctor.live.kube.ownership import Workloads, controlling_owner, note_operator, point_to_template
from kvdoctor.live.kube.resources import Resource
from kvdoctor.live.kube.unused_stores import leave_out_unused_stores
from kvdoctor.model import Basis, Component, Controller, Gap, MountKind, Snapshot
from kvdoctor.model.options import Assumptions, ClusterSelection
from kvdoctor.syntax.tree import Node


class Group(Struct):
    """Pods that are launched alike, and the components that they run."""

    pods: list[Pod]
    components: list[Component]


class ClusterReading:
    """One pass over what the mirrors hold. `groups` and `snapshot` share their components."""

    def __init__(
        self,
        pods: list[Pod],
        objects: Mapping[Resource, list[Json]],
        scope: str,
        selection: ClusterSelection,
        assumptions: Assumptions,
    ) -> None:
        self._scope = scope
        self._all_namespaces = selection.all_namespaces
        self._intake = Intake(assumptions)
        self._workloads = Workloads(objects)
        self._by_kind = defaultdict(list, {resource.kind: items for resource, items in objects.items()})
        self._config_maps: dict[str, dict[str, Node]] = defaultdict(dict)
        for item in self._by_kind["ConfigMap"]:
            self._config_maps[item["metadata"]["namespace"]][item["metadata"]["name"]] = as_node(item)["data"]
        self._started: set[tuple[str, str, str]] = set()
        self._narrowed = bool(selection.selector or selection.pod)

        self.groups = self._read_pods(pods)
        if not self._narrowed:
            self._read_workloads_without_pods()
        self._read_the_rest()
        self.snapshot = assemble(self._intake.snapshot, assumptions)
        self._finish()

    def attach_events(self) -> None:
        """The kubelet's warnings. A message that many replicas share is read once."""
        by_uid = {pod.uid: group.components for group in self.groups for pod in group.pods}
        seen = set()
        for event in self._by_kind["Event"]:
            target = event["involvedObject"]
            components = by_uid.get(target.get("uid"))
            if components and (key := (components[0], target.get("fieldPath"), event["message"])) not in seen:
                seen.add(key)
                attach_event(as_node(event), components)

    def _read_pods(self, pods: list[Pod]) -> list[Group]:
        by_shape: dict[Shape, list[Pod]] = defaultdict(list)
        for pod in pods:
            by_shape[pod.shape].append(pod)
        groups = [Group(alike, self._read_shape(shape, alike)) for shape, alike in by_shape.items()]
        return [group for group in groups if group.components]

    def _read_shape(self, shape: Shape, pods: list[Pod]) -> list[Component]:
        controller = self._workloads.controller_of_pod(pods[0])
        identity = controller.kind, controller.namespace, controller.name
        self._started.add(identity)
        node = Node({"metadata": shape.metadata, "spec": shape.spec}, source_of("Pod", shape.namespace, pods[0].name))
        components = self._launch(node, shape.namespace, shape.workload)
        item = self._workloads.objects.get(identity)
        templates = self._read_template(item, controller) if item and components else []
        for component in components:
            component.controller = controller
            component.network = qualified(shape.namespace, pods[0].name)
            component.instances = [pod.instances[component.container.name] for pod in pods]
            for template in templates:
                if (template.container.name, template.role) == (component.container.name, component.role):
                    point_to_template(component, template)
                    component.annotations = template.annotations | component.annotations
                    component.replicas = template.replicas
                    break
        self._intake.add(*components)
        return components

    def _read_workloads_without_pods(self) -> None:
        """A quota or an admission policy may keep a workload's pods from being created at all."""
        for identity, item in self._workloads.objects.items():
            owner = controlling_owner(item["metadata"])
            nested = owner and owner["kind"] in (*TEMPLATES, "Pod")
            if identity in self._started or nested or (item["spec"] or {}).get("replicas") == 0:
                continue
            for template in TEMPLATES[item["kind"]]:
                self._intake.add(*self._read_template(item, self._workloads.controller(item, template)))

    def _read_template(self, item: Json, controller: Controller) -> list[Component]:
        node = as_node(item)
        components = self._launch(node.at(controller.template), controller.namespace, controller.name)
        for component in components:
            component.controller = controller
            component.replicas = node.at("spec.replicas").integer
            component.annotations = node.at("metadata.annotations").strings | component.annotations
        return components

    def _launch(self, pod: Node, namespace: str, workload: str) -> list[Component]:
        found = Snapshot()
        reader = PodReader(found, self._scope, self._intake.assumptions.variables)
        reader.config_maps = self._config_maps
        try:
            components = reader.read(pod, namespace, workload)
        except InputError as error:
            self._intake.skip(qualified(namespace, workload), str(error))
            return []
        if components:  # The scripts of a cluster's other workloads are none of kvdoctor's business.
            self._intake.snapshot.gaps += found.gaps
        return components

    def _read_the_rest(self) -> None:
        mounted = {
            (component.namespace, mount.source)
            for component in self._intake.snapshot.components
            for mount in component.container.mounts
            if mount.kind is MountKind.CONFIG
        }
        config_maps = (item for item in self._by_kind["ConfigMap"] if _place(item) in mounted)
        read_objects(map(as_node, [*config_maps, *self._by_kind["Service"]]), self._scope, self._intake)
        for resource in (as_node(item) for kind in CUSTOM_RESOURCES for item in self._by_kind[kind]):
            try:
                read_objects([resource], self._scope, self._intake)
            except InputError as error:
                self._intake.skip(resource.source, str(error))

    def _finish(self) -> None:
        snapshot = self.snapshot
        # A config file that no process reads is not an engine, and a selector hides a declaration's pods.
        kept = (Basis.LAUNCH,) if self._narrowed else (Basis.LAUNCH, Basis.DECLARATION)
        snapshot.components = [each for each in snapshot.components if each.basis in kept]
        for component in snapshot.components:
            note_operator(component)
        ready: Counter[tuple[str, str]] = Counter()
        for item in self._by_kind["EndpointSlice"]:
            name = item["metadata"].get("labels", {}).get("kubernetes.io/service-name")
            ready[item["metadata"]["namespace"], name] += item["ready"]
        snapshot.services = [
            replace(service, ready_endpoints=ready.get((service.namespace, service.name)))
            for service in snapshot.services
        ]
        if not self._narrowed:
            leave_out_unused_stores(snapshot, self._all_namespaces)
            self._forget_groups_outside(set(snapshot.components))
        if not snapshot.components:
            where = "the selected pods" if self._narrowed else "its pods and workloads"
            hint = "" if self._all_namespaces else "; try -n or -A"
            # A gap in the source's own name would say that it could not be read, and keep its findings open.
            why = f"none of {where} runs an engine, cache server or store{hint}"
            snapshot.gaps.append(Gap(f"servers in {self._scope}", why))

    def _forget_groups_outside(self, kept: set[Component]) -> None:
        groups = (Group(group.pods, [each for each in group.components if each in kept]) for group in self.groups)
        self.groups = [group for group in groups if group.components]


def _place(item: Json) -> tuple[str, str]:
    return item["metadata"]["namespace"], item["metadata"]["name"]
