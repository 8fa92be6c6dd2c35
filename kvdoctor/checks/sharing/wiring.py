"""Every address in a setting needs a listener of the right protocol, on that port, bound where it can be reached."""

import difflib
import re
from collections import defaultdict

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import PROCESSES, Problem, Verdicts, check
from kvdoctor.checks.wording import evidence_for, from_helm, release
from kvdoctor.model import Action, Certainty, Change, Component, Effect, Evidence, Gap, Role, Service, Severity
from kvdoctor.model.units import listing
from kvdoctor.model.versions import within
from kvdoctor.products.addresses import Listener, is_loopback
from kvdoctor.products.base import Protocol
from kvdoctor.topology import Route

_CLIENTS = (Role.ENGINE, Role.MP_SERVER)
_SERVED_BY = {
    Protocol.MP: Role.MP_SERVER,
    Protocol.LEGACY: Role.LEGACY_SERVER,
    Protocol.REDIS: Role.STORE,
    Protocol.CONTROLLER: Role.ROUTER,
    Protocol.HTTP: Role.COORDINATOR,
}

_REFUSED = re.compile(r"(?i)refused|NewConnectionError|Connect call failed")
_CALLED = re.compile(r"(?:host='|//|\('| to | at )([\w.-]+)(?:', (?:port=)?|:)(\d{2,5})\b")


def _routes(component: Component, scene: Scene) -> list[Route]:
    return [route for route in scene.routes(component) if route.link.protocol in _SERVED_BY and route.link.address.port]


def _listening(server: Component, listener: Listener) -> Evidence:
    return (
        listener.setting.evidence
        if listener.setting
        else server.origin.shows(f"--{listener.flag} defaults to {listener.port}")
    )


@check(
    "link-protocol-mismatch",
    title="An address leads to a server that speaks another protocol",
    severity=Severity.CRITICAL,
    roles=_CLIENTS,
    needs="The settings of the client and of the server.",
    why=(
        "`lmcache server` (MP, over ZMQ) and `lmcache_server` (lm://) are different programs. The connection opens, "
        "and is then dropped."
    ),
    remedy="Use LMCacheMPConnector with `lmcache server`, and lm:// only with lmcache_server.",
    effects=(Effect.WRONG_ADDRESS,),
)
def protocol_mismatch(component: Component, scene: Scene) -> Verdicts:
    for route in _routes(component, scene):
        link = route.link
        wrong = [
            (server, listener) for server, listener in route.ends if listener and listener.protocol is not link.protocol
        ]
        if not wrong or len(wrong) < len(route.ends):
            continue
        server, listener = wrong[0]
        right = next((each for each in scene.topology.listeners(server) if each.protocol is link.protocol), None)
        if right:
            fix = f"Point it at the server's --{right.flag}, {right.port}."
        elif server.role is Role.MP_SERVER:
            fix = (
                "Use LMCacheMPConnector with lmcache.mp.host and lmcache.mp.port, in place of the in-process "
                "connector and its remote URL."
            )
        else:
            fix = f"Point it at a {link.protocol} server, or use the scheme that this one speaks."
        yield Problem(
            summary=(
                f"{link.setting.title} expects the {link.protocol} protocol at {link.address}, but {server.name} "
                f"speaks {listener.protocol} there, so nothing is cached through it."
            ),
            fix=fix,
            certainty=Certainty.PREDICTED,
            evidence=[link.setting.evidence, _listening(server, listener)],
            key=link.setting.name,
        )


@check(
    "link-has-no-listener",
    title="Nothing listens where a setting points",
    severity=Severity.CRITICAL,
    roles=_CLIENTS,
    needs="The settings of the client and of the server, and any Service between them.",
    why="LMCache logs a connection as made before it has tried it, and then misses quietly or waits out its time-out.",
    remedy="Make the address, the Service's ports and the server's port agree.",
    effects=(Effect.WRONG_ADDRESS,),
    caused_by=("kv-aware-routing-not-enabled", "connector-setting-ignored"),
)
def no_listener(component: Component, scene: Scene) -> Verdicts:
    for route in _routes(component, scene):
        link, service = route.link, route.service
        if route.ends or component.contact:
            continue
        servers = [each for each in route.candidates if each.role is _SERVED_BY[link.protocol] and each.flags_complete]
        offered = [
            (each, one) for each in servers for one in scene.topology.listeners(each) if one.protocol is link.protocol
        ]
        said = f"{link.setting.title} points to {link.address}"
        if service and not service.headless and all(port.port != link.address.port for port in service.ports):
            exposed = listing([str(port.port) for port in service.ports]) or "no port"
            where = (
                "routerSpec.extraPorts"
                if from_helm(component) and link.protocol is Protocol.CONTROLLER
                else "the Service"
            )
            summary, fix = (
                f"{said}, but that Service exposes only {exposed}.",
                f"Add port {link.address.port} to {where}, or correct the address.",
            )
            evidence = service.origin.shows(f"Service {service.name}: ports {exposed}")
        elif offered:
            server, listener = offered[0]
            ports = listing([str(one.port) for _, one in offered])
            summary = (
                f"{said}, but {server.name} listens on "
                f"{ports}{', which is not the targetPort of its Service' if service else ''}."
            )
            fix, evidence = (
                f"Make the {'targetPort' if service else 'address'} and --{listener.flag} agree.",
                _listening(server, listener),
            )
        elif server_elsewhere := _in_another_container(component, route, scene):
            summary = f"{said}, which is this container's own loopback, while {server_elsewhere.name} runs in another."
            fix, evidence = (
                "Use the server's own host name or node address, and have it listen there.",
                server_elsewhere.origin.shows(" ".join(server_elsewhere.command)),
            )
        elif lookalike := _service_of_similar_name(component, route, scene):
            name = f"{lookalike.name}.{lookalike.namespace}" if lookalike.name == link.address.host else lookalike.name
            yield Problem(
                summary=f"{said}, but the inputs have no Service of that name in its namespace, only {name}.",
                fix=f"Point it at {name}, unless the other Service is defined elsewhere.",
                certainty=Certainty.POSSIBLE,
                evidence=[link.setting.evidence, lookalike.origin.shows(f"Service {lookalike.name}")],
                key=link.setting.name,
            )
            continue
        else:
            if link.protocol in (Protocol.MP, Protocol.REDIS) and not any(
                scene.topology.each_in_scope(component, _SERVED_BY[link.protocol])
            ):
                yield Gap(f"{link.protocol} server", f"what runs at {link.address} is not among the inputs")
            continue
        yield Problem(
            summary=summary,
            fix=fix,
            certainty=Certainty.PREDICTED,
            evidence=[link.setting.evidence, evidence],
            key=link.setting.name,
        )


def _service_of_similar_name(component: Component, route: Route, scene: Scene) -> Service | None:
    """Helm puts the release's name before a Service's, and a short name resolves only within one namespace."""
    address = route.link.address
    if route.service or route.candidates or address.loopback or "." in address.host or not route.link.setting.known:
        return None
    offered = {
        service.name: service
        for service in scene.snapshot.services
        if service.scope == component.scope and any(port.port == address.port for port in service.ports)
    }
    close = difflib.get_close_matches(address.host, offered, 1, 0.5)
    return offered[close[0]] if close else None


def _in_another_container(component: Component, route: Route, scene: Scene) -> Component | None:
    container = component.container
    if not route.link.address.loopback or route.candidates or not container.image or container.host_network:
        return None
    if component.scope.startswith("cluster") or not component.flags_complete:
        return None
    servers = scene.topology.each_in_scope(component, _SERVED_BY[route.link.protocol])
    return next((each for each in servers if each.container.image and each.network != component.network), None)


def _refused_callers(scene: Scene) -> dict[tuple[str, int], list[tuple[str, Evidence]]]:
    """By scope and port, the processes whose logs show that another machine refused them there."""
    callers = defaultdict(list)
    for component in scene.snapshot.components:
        for event in component.events:
            called = _REFUSED.search(event.text) and _CALLED.search(event.text)
            if called and not event.cleared_by and not is_loopback(called[1]) and called[1] != "0.0.0.0":
                callers[component.scope, int(called[2])].append((f"a client that calls {called[1]}", event.evidence))
    return callers


@check(
    "listener-on-loopback",
    title="A server listens on loopback, and is called from elsewhere",
    severity=Severity.CRITICAL,
    roles=PROCESSES,
    needs="The server's command line, and its clients' settings or logs, or its probes.",
    why=(
        "`lmcache server` binds ZMQ to localhost by default, and from 0.5.6 its HTTP port too. Other pods and the "
        "kubelet cannot reach that."
    ),
    remedy="Pass --host or --http-host an address that the caller can reach.",
    effects=(Effect.WRONG_ADDRESS, Effect.TRANSFERS_FAIL),
    explains=("unexplained-error",),
)
def listener_on_loopback(component: Component, scene: Scene) -> Verdicts:
    for listener in scene.topology.listeners(component):
        if not is_loopback(listener.host) or not component.command:
            continue
        callers = [
            (client.name, route.link.setting.evidence)
            for client in scene.clients(component)
            for route in scene.routes(client)
            if (component, listener) in route.ends
            and not route.link.address.loopback
            and route.link.address.host != "0.0.0.0"
            if route.link.setting.known or client.container.image
        ]
        callers += scene.once(_refused_callers).get((component.scope, listener.port), [])
        probes = [each for each in component.container.probes if each.port == listener.port]
        callers += [
            (f"the kubelet's {probe.purpose} probe", probe.origin.shows(f"{probe.method} probe")) for probe in probes
        ]
        if callers:
            flag = listener.host_flag
            bound = component.flag(flag)
            yield Problem(
                summary=(
                    f"Port {listener.port} is bound to {listener.host}{'' if bound else ' by default'}, so "
                    f"{callers[0][0]} cannot reach it."
                ),
                fix=f"Pass --{flag} 0.0.0.0, or the address that it is called on.",
                certainty=Certainty.PREDICTED,
                evidence=[bound.evidence if bound else _listening(component, listener), callers[0][1]],
                key=listener.flag,
                changes=[Change(Action.SET_FLAG, flag, "0.0.0.0")] if listener.protocol is Protocol.MP else [],
            )


@check(
    "probe-cannot-pass",
    title="An HTTP probe asks for something that the server does not serve",
    severity=Severity.CRITICAL,
    roles=(Role.MP_SERVER, Role.LEGACY_SERVER),
    needs="The server's manifest.",
    why="The lm:// and ZMQ ports do not speak HTTP, and the MP server's route is /healthcheck, not /health.",
    remedy="Use a TCP probe, or /healthcheck on the MP server's HTTP port.",
    effects=(Effect.KILLED_BY_PROBE,),
)
def probe_cannot_pass(component: Component, scene: Scene) -> Verdicts:
    protocols = {listener.port: listener.protocol for listener in scene.topology.listeners(component)}
    route = "/api/healthcheck" if within(component.version("lmcache"), last="0.4.4") else "/healthcheck"
    for probe in component.container.probes:
        protocol = protocols.get(probe.port or 0)
        moved = component.version("lmcache") and probe.target.endswith("/healthcheck") and probe.target != route
        if probe.method != "http" or not protocol:
            continue
        if protocol is not Protocol.HTTP:
            reason, fix = f"port {probe.port} speaks {protocol}, not HTTP", "Use a TCP probe."
        elif moved or probe.target in ("/health", "/healthz"):
            reason, fix = f"{release(component)} has no route {probe.target}", f"Probe {route}."
        else:
            continue
        yield Problem(
            summary=f"The {probe.purpose} probe can never succeed: {reason}.",
            fix=fix,
            certainty=Certainty.PREDICTED,
            evidence=[probe.origin.shows(f"httpGet {probe.target} on port {probe.port}")],
            key=probe.purpose,
            changes=[Change(Action.USE_TCP_PROBE, probe.purpose, str(probe.port), probe.origin)],
        )


@check(
    "service-link-overrides-setting",
    title="Kubernetes injects a variable that the engine reads as its own",
    severity=Severity.CRITICAL,
    roles=(Role.ENGINE,),
    needs="The engine's manifest and the Services of its namespace.",
    why=(
        "A Service named vllm gives every pod in the namespace VLLM_PORT=tcp://..., which vLLM reads as a port "
        "number and crashes on."
    ),
    remedy="Set enableServiceLinks: false on the pod, or rename the Service.",
    effects=(Effect.CRASH,),
)
def service_link(component: Component, scene: Scene) -> Verdicts:
    name = f"{component.program.upper()}_PORT"
    variable = component.variable(name)
    service = scene.topology.service(component, component.program) if component.container.service_links else None
    if variable and variable.value.startswith("tcp://"):
        evidence = variable.evidence
    elif service and not service.headless and not variable and component.program == "vllm":
        evidence = service.origin.shows(f"Service {service.name}")
    else:
        return
    yield Problem(
        summary=(
            f"A Service named {component.program} makes Kubernetes inject {name}=tcp://... into the pod. The engine "
            "reads it as its internal port number, and crashes at start."
        ),
        fix="Set enableServiceLinks: false on the pod, or rename the Service.",
        certainty=Certainty.PREDICTED,
        evidence=[evidence],
        changes=[Change(Action.DISABLE_SERVICE_LINKS)],
    )


@check(
    "too-few-rank-ports",
    title="A list of ports is shorter than the number of ranks",
    severity=Severity.CRITICAL,
    roles=(Role.ENGINE,),
    needs="The engine's LMCache settings and its parallelism.",
    why="P2P and prefill/decode index these lists by rank, so the later ranks fail with an IndexError.",
    remedy="List one port for each rank.",
    effects=(Effect.CACHE_START_FAILS,),
)
def too_few_rank_ports(component: Component, scene: Scene) -> Verdicts:
    config, engine = scene.in_process(component), scene.engine(component)
    if not config or not engine.world_size or engine.latent_attention:
        return
    keys = ["p2p_init_ports", "p2p_lookup_ports"] if config["enable_p2p"].value is True else []
    keys += ["pd_peer_init_port", "pd_peer_alloc_port"] if config["enable_pd"].value is True else []
    short = [
        ports
        for key in keys
        if (ports := config[key]).known and isinstance(ports.value, list) and len(ports.value) < engine.world_size
    ]
    if short:
        yield Problem(
            summary=(
                f"The engine has {engine.world_size} ranks, and "
                f"{listing([f'{ports.title} lists {len(ports.value)}' for ports in short])}."
            ),
            fix=f"List {engine.world_size} distinct ports in each.",
            certainty=Certainty.PREDICTED if engine.latent_attention is False else Certainty.POSSIBLE,
            evidence=[
                *(line for ports in short for line in ports.evidence),
                *evidence_for(component.flag("tensor-parallel-size")),
            ],
        )
