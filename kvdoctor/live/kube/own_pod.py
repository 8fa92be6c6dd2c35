"""A sidecar sees each server twice: in its pod's spec, and as a process or a loopback address."""

from msgspec.structs import replace

from kvdoctor.live.kube.ownership import point_to_template
from kvdoctor.model import Component, Snapshot
from kvdoctor.products.addresses import THIS_MACHINE


def join_own_pod(live: Snapshot, scope: str) -> None:
    """`scope` is that of the pod's components. Each keeps its name, which so outlasts its process."""
    declared = [each for each in live.components if each.scope == scope]
    local = [each for each in live.components if each.scope != scope and each.network == THIS_MACHINE]
    for pod in declared:
        alike = [each for each in local if each.role is pod.role]
        if len(alike) > 1 or sum(each.role is pod.role for each in declared) > 1:
            alike = [each for each in alike if each.integer_flag("port") == pod.integer_flag("port")]
        if len(alike) != 1:
            continue
        running = alike[0]
        local.remove(running)
        live.components = [_joined(pod, running) if each is pod else each for each in live.components]
        live.components.remove(running)
        live.sources = [
            replace(state, components=[pod.name if name == running.name else name for name in state.components])
            for state in live.sources
        ]


def _joined(pod: Component, running: Component) -> Component:
    """A copy, since either reading may be given again. What runs outranks what was declared."""
    container = replace(pod.container, mounts=pod.container.mounts or running.container.mounts)
    joined = replace(
        pod,
        scope=running.scope,
        network=running.network,
        hostnames=[*pod.hostnames, *running.hostnames],
        container=container,
        versions=pod.versions | running.versions,
        config=pod.config if running.config is None else running.config,
        reported_flags=pod.reported_flags | running.reported_flags,
        reported_config=pod.reported_config | running.reported_config,
        process=running.process,
        contact=running.contact or pod.contact,
        pages=pod.pages | running.pages,
        events=pod.events or running.events,
        usage=running.usage or pod.usage,
    )
    if running.env_complete:
        joined.env, joined.env_complete = running.env, True
    if running.flags_complete and running.flags:
        joined.flags, joined.flags_complete = running.flags, True
    point_to_template(joined, pod)
    return joined
