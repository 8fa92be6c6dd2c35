"""Choosing the pods whose log and metrics are read, and giving each a component of its own."""

from collections import Counter

from msgspec.structs import replace

from kvdoctor.inputs.kubernetes.pods import qualified
from kvdoctor.live.kube.digests import Pod
from kvdoctor.live.kube.reading import Group
from kvdoctor.live.rotation import Candidate, Rotation
from kvdoctor.model import Component, Gap, Snapshot


def choose_pods_to_read(groups: list[Group], snapshot: Snapshot, rotation: Rotation) -> list[Group]:
    """Split the pods whose turn it is off their groups, which stay in `groups` with the new ones. Returns those."""
    scheduled: dict[str, tuple[Pod, Group]] = {}
    candidates = []
    for group in groups:
        for pod in group.pods:
            instances = [pod.instances[component.container.name] for component in group.components]
            if instances[0].node:
                name, workload = (qualified(pod.shape.namespace, each) for each in (pod.name, pod.shape.workload))
                suspect = any(instance.ready is False or instance.restarts for instance in instances)
                scheduled[name] = pod, group
                candidates.append(Candidate(name, workload, suspect))
    chosen = [_split(*scheduled.pop(name), groups, snapshot) for name in rotation.choose(candidates)]
    if scheduled:
        snapshot.unread += scheduled
        what = f"logs and metrics of {len(scheduled):,} of {len(candidates):,} pods"
        snapshot.gaps.append(Gap(what, f"{rotation.why_unread()}; narrow with -n or -l, or raise --max-pods"))
    _name_apart(snapshot.components, {component for group in chosen for component in group.components})
    return chosen


def _split(pod: Pod, group: Group, groups: list[Group], snapshot: Snapshot) -> Group:
    if len(group.pods) == 1:
        return group
    group.pods = [each for each in group.pods if each is not pod]
    copies = []
    for component in group.components:
        own = pod.instances[component.container.name]
        copies.append(replace(component, instances=[own], network=qualified(component.namespace, pod.name)))
        component.instances = [instance for instance in component.instances if instance is not own]
        component.network = qualified(component.namespace, group.pods[0].name)
    snapshot.components += copies
    groups.append(Group([pod], copies))
    return groups[-1]


def _name_apart(components: list[Component], singled_out: set[Component]) -> None:
    """History and remedies find a component by its name. The one component of a workload keeps the workload's."""
    shared = Counter(component.name for component in components)
    taken: Counter[str] = Counter()
    for component in components:
        if shared[component.name] > 1 and component.instances:
            alone = component in singled_out or len(component.instances) == 1
            component.name += f" ({component.instances[0].name})" if alone else " (other pods)"
        taken[component.name] += 1
        if taken[component.name] > 1:
            component.name += f" #{taken[component.name]}"
