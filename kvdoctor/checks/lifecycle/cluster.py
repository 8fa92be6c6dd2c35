"""Faults that show only where pods' nodes, start times and endpoints are known."""

import time
from collections.abc import Iterator

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.model import UNKNOWN, Action, Certainty, Change, Component, Effect, Instance, Role, Severity
from kvdoctor.model.units import format_duration, listing
from kvdoctor.model.versions import within
from kvdoctor.products.base import Protocol
from kvdoctor.topology import Route

_LONGEST_START = 900.0
"""Seconds after which an engine that is ready has surely connected to its cache server."""


def _runs(instance: Instance) -> bool:
    return bool(instance.ready or instance.started)


@check(
    "daemon-absent-from-node",
    title="An engine's node does not run the daemon that it needs",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The pods of the engine and of the daemon, with their nodes",
    why="An engine shares memory with the MP server or HyperPod's ai-toolkit on its own node. A DaemonSet whose "
    "selector or tolerations miss that node leaves the engine without its cache.",
    remedy="Give the DaemonSet the node selector and tolerations of the engines, or keep the engines off those nodes.",
    reports=(Effect.SERVER_DOWN,),
    effects=(Effect.SERVER_DOWN, Effect.DAEMON_ABSENT, Effect.CACHE_OFF),
    caused_by=("declared-backend-ignored",),
)
def daemon_absent_from_node(engine: Component, scene: Scene) -> Verdicts:
    for route in scene.routes(engine):
        daemons = _node_daemons(engine, route, scene)
        if not daemons and route.link.protocol is Protocol.HYPERPOD:
            yield from _no_toolkit_anywhere(engine, route, scene)
        pods = [pod for daemon in daemons for pod in daemon.instances]
        # Files hold whichever pods somebody saved, so only a live cluster shows that one is absent.
        if not daemons or not daemons[0].controller:
            continue
        served = {pod.node for pod in pods if not pod.waiting}
        stranded = [pod for pod in engine.instances if pod.node and pod.node not in served]
        if not stranded:
            continue
        name, nodes = daemons[0].workload, sorted({pod.node for pod in stranded})
        stuck = next((pod for pod in pods if pod.node in nodes), None)
        yield Problem(
            summary=f"{engine.workload} needs {name} on its own node, and none is running on {listing(nodes)}.",
            fix=f"Find out why {stuck.name} is in {stuck.waiting}."
            if stuck
            else f"Give {name} the node selector and tolerations of {engine.workload}, or keep the engine off "
            "the nodes that lack it.",
            certainty=Certainty.OBSERVED if any(map(_runs, stranded)) else Certainty.PREDICTED,
            evidence=[
                route.link.setting.evidence,
                stranded[0].origin.shows(f"{stranded[0].name} is on {stranded[0].node}"),
                daemons[0].origin.shows(f"{name} runs on {listing(sorted(served - {''})) if served else 'no node'}"),
            ],
        )


def _no_toolkit_anywhere(engine: Component, route: Route, scene: Scene) -> Iterator[Problem]:
    """A worker's log settles it either way, so this speaks only where no replica's log was read."""
    logs_read = any(replica.events for replica in scene.replicas[engine.workload])
    if engine.scope in scene.snapshot.whole_scopes and engine.instances and not logs_read:
        yield Problem(
            summary=f"{engine.workload} uses HyperPod's tiered storage, and no pod in the cluster runs the "
            "ai-toolkit daemon.",
            fix="Enable tiered storage (aws sagemaker update-cluster --tiered-storage-config Mode=Enable), "
            "and restart the pods.",
            certainty=Certainty.PREDICTED,
            evidence=[route.link.setting.evidence],
        )


def _node_daemons(engine: Component, route: Route, scene: Scene) -> list[Component]:
    """The per-node servers that a link means, on whichever nodes they run."""
    protocol, address = route.link.protocol, route.link.address
    by_node_address = UNKNOWN in address.host or (address.loopback and engine.container.host_network)
    if protocol is Protocol.HYPERPOD and by_node_address:
        return scene.topology.in_scope(engine, Role.DAEMON)
    if protocol is not Protocol.MP:
        return []
    servers = [end for end, _ in route.ends]
    if by_node_address and not any(server.network == engine.network for server in servers):
        servers = [
            server
            for server in scene.topology.in_scope(engine, Role.MP_SERVER)
            if any(listener.port == address.port for listener in scene.topology.listeners(server))
        ]
    per_node = all(server.controller and server.controller.kind == "DaemonSet" for server in servers)
    return servers if per_node else []


@check(
    "service-without-endpoints",
    title="A Service that the cache depends on has no ready endpoint",
    severity=Severity.CRITICAL,
    roles=(Role.ENGINE, Role.MP_SERVER),
    needs="A live cluster's Services and EndpointSlices",
    why="Connections to such a Service are refused. The engine goes on answering, without that cache tier.",
    remedy="Make the pods behind the Service ready, or correct its selector.",
    reports=(Effect.SERVER_DOWN,),
    effects=(Effect.SERVER_DOWN, Effect.CACHE_OFF, Effect.STORE_WRITES_FAIL),
)
def service_without_endpoints(client: Component, scene: Scene) -> Verdicts:
    # While a release is being installed nothing is ready, and nothing is lost yet.
    if not any(pod.ready for pod in client.instances):
        return
    for route in scene.routes(client):
        service = route.service
        pods = [pod for candidate in route.candidates for pod in candidate.instances]
        if not service or service.ready_endpoints != 0 or any(pod.ready for pod in pods):
            continue
        name = f"{service.namespace}/{service.name}"
        selector = ",".join(f"{key}={value}" for key, value in service.selector.items())
        yield Problem(
            summary=f"{client.workload} reaches its {route.link.protocol} backend through the Service {name}, "
            "which has no ready endpoint.",
            fix=f"Find out why {listing([pod.name for pod in pods], 2)} is not ready."
            if pods
            else f"Start the pods that it selects ({selector or 'it has no selector'}), or correct the selector.",
            certainty=Certainty.OBSERVED,
            severity=None
            if route.link.protocol in (Protocol.MP, Protocol.REDIS, Protocol.LEGACY)
            else Severity.WARNING,
            evidence=[route.link.setting.evidence, service.origin.shows("0 ready endpoints")],
            key=service.name,
        )


@check(
    "engine-older-than-cache-server",
    title="An engine has outlived the cache server that it connected to",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The start times of the engine's and the cache server's pods",
    why="The lm:// client holds one socket and never reconnects. An MP worker registers again only from LMCache "
    "0.4.5, and only if a heartbeat failed while the server was away. Both sides still report health.",
    remedy="Restart the engines once the cache server is stable.",
    reports=(Effect.SERVER_DOWN,),
    effects=(Effect.NO_HITS,),
    caused_by=("cache-server-unbounded",),
)
def engine_older_than_cache_server(engine: Component, scene: Scene) -> Verdicts:
    for route in scene.routes(engine):
        if route.link.protocol not in (Protocol.LEGACY, Protocol.MP):
            continue
        servers = [end for end, _ in route.ends] or _node_daemons(engine, route, scene)
        pairs = list(_outlived(engine, servers, same_node=route.link.protocol is Protocol.MP))
        if not pairs:
            continue
        pod, server, server_pod = pairs[0]
        gap = (server_pod.started or 0) - (pod.started or 0)
        if route.link.protocol is Protocol.LEGACY:
            # A first connection that fails is tried again, so a server that merely came up late does no harm.
            certain = bool(server_pod.restarts) or gap > _LONGEST_START
            effect = "the lm:// client never reconnects, so it stores and finds nothing there"
        else:
            certain = within(engine.version("lmcache"), last="0.4.4") is True
            effect = "its workers do not register again" if certain else "its workers may not have registered again"
        yield Problem(
            summary=f"{server.workload} last started {format_duration(gap)} after "
            f"{listing([each.name for each, _, _ in pairs], 2)}: {effect}.",
            fix=f"Restart {engine.workload} once {server.workload} is stable"
            + ("." if certain else ", if it has had no external hits since."),
            certainty=Certainty.PREDICTED if certain else Certainty.POSSIBLE,
            evidence=[
                route.link.setting.evidence,
                pod.origin.shows(f"{pod.name} started at {_clock(pod.started)}"),
                server_pod.origin.shows(f"{server_pod.name} started at {_clock(server_pod.started)}"),
            ],
            changes=[Change(Action.RESTART)] if certain else [],
        )


def _outlived(
    engine: Component, servers: list[Component], same_node: bool
) -> Iterator[tuple[Instance, Component, Instance]]:
    """Each engine pod that was serving before even the oldest server that it can be using started."""
    oldest: dict[str, tuple[Component, Instance]] = {}
    running = [(server, pod) for server in servers for pod in server.instances if pod.started]
    for server, pod in sorted(running, key=lambda pair: pair[1].started or 0):
        beside = server.network == engine.network
        oldest.setdefault(pod.name if beside else pod.node if same_node else "", (server, pod))
    for pod in engine.instances:
        found = oldest.get(pod.name) or oldest.get(pod.node if same_node else "")
        if found and pod.started and pod.ready is not False:
            connected = min(pod.ready_since or pod.started, pod.started + _LONGEST_START)
            if (found[1].started or 0) > max(connected, pod.started):
                yield pod, *found


def _clock(moment: float | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(moment))
