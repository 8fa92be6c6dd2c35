"""Giving a pod or a process that a table or the kernel mentions to the component that it is a copy of."""

import re
from collections import defaultdict
from pathlib import PurePath

from msgspec.structs import replace

from kvdoctor.inputs.joining.signals import merge
from kvdoctor.inputs.kubernetes.pods import qualified, workload_of_name
from kvdoctor.model import Basis, Component, Instance, Platform, Role
from kvdoctor.topology import same_namespace

_COPY_SUFFIX = re.compile(r"(?:[-_]\d+)+$|-[bcdfghjklmnpqrstvwxz2-9]{5}$")
_ROLES = (
    (re.compile(r"operator|controller|exporter|prometheus|grafana|gateway"), None),
    (re.compile(r"router"), Role.ROUTER),
    (re.compile(r"redis|valkey"), Role.STORE),
    (re.compile(r"deployment-cache-server"), Role.LEGACY_SERVER),
    (re.compile(r"vllm|sglang|prefill|decode"), Role.ENGINE),
    (re.compile(r"lmcache"), Role.UNKNOWN),
)


def join_sightings(sightings: list[Component], processes: list[Component]) -> list[Component]:
    """Returns components for those that belong to none of `processes`. Pods of other software are left out."""
    by_name: dict[str, list[Component]] = defaultdict(list)
    for process in sorted(processes, key=lambda each: each.role is not Role.ENGINE):
        for name in _names(process):
            by_name[name].append(process)
    unplaced: dict[str, Component] = {}
    for sighting in sightings:
        instance = sighting.instances[0]
        workload = _workload(instance.name)
        owner = _named(sighting, workload, by_name) or _only_candidate(sighting, workload, processes)
        if not owner and _is_relevant(sighting, workload, processes):
            name = qualified(sighting.namespace, workload)
            role = sighting.role if sighting.program else _role(workload) or Role.UNKNOWN
            new = replace(sighting, name=name, workload=name, role=role, instances=[], events=[])
            owner = unplaced.setdefault(name, new)
        if owner:
            owner.instances = _with_instance(owner.instances, instance)
            merge(owner, replace(sighting, program=""))
    return list(unplaced.values())


def _with_instance(instances: list[Instance], seen: Instance) -> list[Instance]:
    """What a manifest or `describe` says of an instance is fuller than a row of a table."""
    known = next((each for each in instances if each.name == seen.name), None)
    if known and (known.ready is not None or known.last_termination):
        return instances
    return [*(each for each in instances if each is not known), seen]


def _workload(instance_name: str) -> str:
    deployment = workload_of_name(instance_name)
    return deployment if deployment != instance_name else _COPY_SUFFIX.sub("", instance_name)


def _names(process: Component) -> set[str]:
    names = {*process.hostnames, *(each.name for each in process.instances)}
    if process.platform is Platform.HELM:
        part = process.name.rpartition(":")[2]
        names.add(f"{part}-deployment-vllm" if process.role is Role.ENGINE else f"deployment-{part}")
    elif process.platform in (Platform.KUBERNETES, Platform.OPERATOR):
        names.add(process.workload.removeprefix(f"{process.namespace}/").partition("/")[0])
    elif process.basis is Basis.SIGNALS:
        names.add(PurePath(process.origin.source).stem)
    return names


def _named(sighting: Component, workload: str, by_name: dict[str, list[Component]]) -> Component | None:
    exact = [*by_name.get(sighting.instances[0].name, []), *by_name.get(workload, [])]
    # Helm puts the release's name in front, Compose the project's, and an operator adds its own words behind.
    breaks = [match.start() for match in re.finditer(r"[-_]", workload)]
    prefixed = [each for at in breaks for each in by_name.get(workload[at + 1 :], [])]
    suffixed = [each for at in reversed(breaks) for each in by_name.get(workload[:at], [])]
    found = [
        *exact,
        *(each for each in prefixed if each.platform in (Platform.HELM, Platform.DOCKER)),
        *(each for each in suffixed if each.platform is Platform.OPERATOR and _role(workload) is not Role.ROUTER),
    ]
    return next((each for each in found if same_namespace(each.namespace, sighting.namespace)), None)


def _only_candidate(sighting: Component, workload: str, processes: list[Component]) -> Component | None:
    """The kernel names a program. A pod can belong only to a log or a page, which do not say where they ran."""
    if sighting.program == "python":
        candidates = [each for each in processes if each.role not in (Role.STORE, Role.DAEMON)]
    elif sighting.program:
        candidates = [each for each in processes if each.role is sighting.role]
    else:
        role = _role(workload)
        candidates = [each for each in processes if each.role is role and each.basis is not Basis.LAUNCH]
        candidates = [each for each in candidates if all(_workload(one.name) == workload for one in each.instances)]
    return candidates[0] if len({each.workload for each in candidates}) == 1 else None


def _is_relevant(sighting: Component, workload: str, processes: list[Component]) -> bool:
    """A failing pod of unknown purpose counts when no manifest says which pods are the user's concern."""
    instance = sighting.instances[0]
    failing = instance.last_termination or instance.waiting or sighting.events
    launched = any(each.basis in (Basis.LAUNCH, Basis.DECLARATION) for each in processes)
    return bool(sighting.program or _role(workload) or (failing and not launched))


def _role(workload: str) -> Role | None:
    return next((role for pattern, role in _ROLES if pattern.search(workload)), None)
