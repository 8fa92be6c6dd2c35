"""Leaving out a cluster's other Redis servers: a session store or a queue is not kvdoctor's to contact or page for."""

from kvdoctor.model import UNKNOWN, Component, Gap, Role, Snapshot
from kvdoctor.model.units import listing
from kvdoctor.products.base import Protocol, Store
from kvdoctor.products.lmcache.config import LMCacheConfig
from kvdoctor.products.registry import product_of
from kvdoctor.products.vllm.engine import EngineSettings
from kvdoctor.topology import Route, Topology


def leave_out_unused_stores(snapshot: Snapshot, all_namespaces: bool) -> None:
    stores = [
        each for each in snapshot.components if isinstance(store := product_of(each), Store) and store.general_purpose
    ]
    clients = [each for each in snapshot.components if each.role in (Role.ENGINE, Role.MP_SERVER)]
    # In a namespace of stores alone, they are what the user is asking about.
    if not stores or not (clients or all_namespaces):
        return
    topology, used, in_doubt = Topology(snapshot), set[str](), set[str]()
    for client in clients:
        config = LMCacheConfig(EngineSettings(client))
        routes = topology.routes(config)
        used.update(end.workload for route in routes for end in route.candidates)
        in_doubt.update(_may_use_a_store_in(client, config, routes))
    unused = {store for store in stores if store.workload not in used and store.namespace not in in_doubt}
    if unused:
        snapshot.components = [each for each in snapshot.components if each not in unused]
        names = listing(sorted({store.workload for store in unused}))
        snapshot.gaps.append(Gap(names, "no engine or MP server uses this Redis; select it with -l to check it"))


def _may_use_a_store_in(client: Component, config: LMCacheConfig, routes: list[Route]) -> list[str]:
    """The namespaces to which an address may lead that is unknown, such as a Secret's, or cannot be traced."""
    routes = [route for route in routes if route.link.protocol in (Protocol.REDIS, Protocol.OTHER)]
    untraced = [route.link.address.host for route in routes if not route.candidates]
    adapter = client.flag("l2-adapter")
    if (
        untraced
        or (config.engine.may_read_lmcache_config and not config["remote_url"].known)
        or (adapter and UNKNOWN in adapter.value)
    ):
        return [client.namespace, *(label for host in untraced for label in host.split(".")[1:])]
    return []
