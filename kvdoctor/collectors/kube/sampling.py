"""Choosing the pods whose log and metrics are read, and giving each a component of its own."""

from collections import Counter, defaultdict

from msgspec.structs import replace

from kvdoctor.collectors.kube.digests import Pod
from kvdoctor.collectors.kube.reading import Group
from kvdoctor.model import Component, Gap, Snapshot
from kvdoctor.readers.kubernetes.pods import qualified


def single_out(groups: list[Group], snapshot: Snapshot, most: int) -> list[Group]:
    """Split up to `most` pods off their groups, which stay in `groups` with the new ones. Returns those of one pod.

    Workloads take turns, and in each the pods in trouble go first, so the number of requests does not grow with
    the cluster and a small workload is not crowded out by a large one.
    """
    by_workload: dict[str, list[tuple[bool, Pod, Group]]] = defaultdict(list)
    for group in groups:
        for pod in group.pods:
            instances = [pod.instances[component.container.name] for component in group.components]
            if instances[0].node:
                calm = all(instance.ready is not False and not instance.restarts for instance in instances)
                by_workload[qualified(pod.shape.namespace, pod.shape.workload)].append((calm, pod, group))
    turns = [
        (turn, calm, pod, group)
        for pods in by_workload.values()
        for turn, (calm, pod, group) in enumerate(sorted(pods, key=lambda entry: entry[0]))
    ]
    chosen = [_split(pod, group, groups, snapshot) for *_, pod, group in sorted(turns, key=lambda t: t[:2])[:most]]
    if len(turns) > most:
        what = f"logs and metrics of {len(turns) - most:,} of {len(turns):,} pods"
        snapshot.gaps.append(Gap(what, f"only {most} pods are read; narrow with -n or -l, or raise --max-pods"))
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
