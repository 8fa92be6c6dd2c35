"""Settings that work on one machine, in a deployment that spans several."""

from collections.abc import Iterator

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.settings.mp_launch import uses_cuda_ipc
from kvdoctor.checks.wording import on_kubernetes, predicted_if
from kvdoctor.model import Component, Effect, Role, Severity
from kvdoctor.products.addresses import is_loopback, parse_address
from kvdoctor.products.base import Protocol
from kvdoctor.products.lmcache.config import Layer, LMCacheConfig, Value
from kvdoctor.products.mooncake.settings import mooncake_setting
from kvdoctor.products.vllm.engine import MP_CONNECTOR


def _on_loopback(value: object) -> bool:
    return isinstance(value, str) and is_loopback(parse_address(value).host)


def _advertised(component: Component, config: LMCacheConfig, scene: Scene) -> Iterator[tuple[str, Value, str, bool]]:
    """Each own address that is loopback: its name, its setting, who must call it, and whether they are elsewhere."""
    isolated = bool(component.container.image) and not component.container.host_network
    engines = (component, *scene.topology.on_network(component))
    alone = isolated and sum(each.role is Role.ENGINE for each in engines) == 1
    peer, p2p, remote = config["pd_peer_host"], config["p2p_host"], config["remote_url"].value or ""
    if config["enable_pd"].value is True and config["pd_role"].value == "receiver" and _on_loopback(peer.value):
        yield peer.title, peer, "the prefiller", alone
    if config["enable_p2p"].value is True and _on_loopback(p2p.value):
        yield p2p.title, p2p, "its peers", alone
    own = mooncake_setting(component, config, "local_hostname")
    if own and _on_loopback(own.value) and not _on_loopback(remote):
        yield own.title, Value("extra_config", own.value, Layer.FILE, own), "Mooncake's other clients", True


@check(
    "peer-address-is-loopback",
    title="An engine offers its peers a loopback address",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The engine's LMCache settings, and how its container is run.",
    why="LMCache's examples use localhost, which peers in another pod, container or machine cannot reach.",
    remedy="Use the pod's or the machine's own address.",
    effects=(Effect.TRANSFERS_FAIL, Effect.NO_HITS),
)
def peer_address_is_loopback(component: Component, scene: Scene) -> Verdicts:
    config = scene.in_process(component)
    for name, value, callers, elsewhere in _advertised(component, config, scene) if config else ():
        if elsewhere:
            own = "the pod's IP (fieldRef status.podIP)" if on_kubernetes(component) else "an address that they reach"
            yield Problem(
                summary=f"{name} is localhost or loopback, where {callers} on another pod or host cannot reach it.",
                fix=f"Set {name} to {own}.",
                # Mooncake may find a routable interface by itself.
                certainty=predicted_if(value.key != "extra_config"),
                evidence=value.evidence,
                key=value.key,
            )


@check(
    "mp-server-on-another-node",
    title="The MP server does not run on the engine's node",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The manifests of the engine and of the MP server, or their pods.",
    why="The server maps the engine's GPU memory over CUDA IPC, which works only within one machine.",
    remedy="Run the server as a DaemonSet or a sidecar, and share chunks between nodes through an L2 adapter.",
    effects=(Effect.MP_SERVER_UNUSABLE,),
)
def mp_server_on_another_node(component: Component, scene: Scene) -> Verdicts:
    if not uses_cuda_ipc(scene.engine(component).connector(MP_CONNECTOR), component):
        return
    for route in scene.routes(component):
        servers = [end for end, _ in route.ends if end.network != component.network]
        # A DaemonSet has no replica count, and its gaps are the concern of daemon-absent-from-node.
        placed_freely = all(
            each.replicas or (each.controller and each.controller.kind != "DaemonSet") for each in servers
        )
        if route.link.protocol is not Protocol.MP or not route.service or not servers or not placed_freely:
            continue
        theirs = {pod.node for server in servers for pod in server.instances} - {""}
        ours = {pod.node for pod in component.instances} - {""}
        if ours and ours <= theirs:
            continue
        known = bool(ours and theirs)
        yield Problem(
            summary=(
                f"The MP server {servers[0].workload} is behind a Service, and {'runs' if known else 'may run'} on "
                "another node than the engine. CUDA IPC works only on the same node, so the engine cannot register."
            ),
            fix="Run the server as a DaemonSet or a sidecar, and point lmcache.mp.host at the engine's own node.",
            certainty=predicted_if(known),
            evidence=[route.link.setting.evidence, route.service.origin.shows(f"Service {route.service.name}")],
        )
