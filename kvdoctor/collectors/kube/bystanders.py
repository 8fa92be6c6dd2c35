"""Leaving out a cluster's other Redis servers: a session store or a queue is not kvdoctor's to contact or page for."""

from kvdoctor.effective.addresses import Protocol
from kvdoctor.effective.scene import Scene
from kvdoctor.model import UNKNOWN, Component, Gap, Role, Snapshot
from kvdoctor.options import Options
from kvdoctor.units import listing

_GENERAL_PURPOSE = ("redis", "valkey")


def leave_out_unused_stores(snapshot: Snapshot, options: Options) -> None:
    stores = [each for each in snapshot.components if each.role is Role.STORE and each.program in _GENERAL_PURPOSE]
    clients = [each for each in snapshot.components if each.role in (Role.ENGINE, Role.MP_SERVER)]
    # In a namespace of stores alone, they are what the user is asking about.
    if not stores or not (clients or options.all_namespaces):
        return
    scene = Scene(snapshot, options)
    used = {end.workload for client in clients for route in scene.routes(client) for end in route.candidates}
    in_doubt = {namespace for client in clients for namespace in _may_use_a_store_in(client, scene)}
    unused = {store for store in stores if store.workload not in used and store.namespace not in in_doubt}
    if unused:
        snapshot.components = [each for each in snapshot.components if each not in unused]
        names = listing(sorted({store.workload for store in unused}))
        snapshot.gaps.append(Gap(names, "no engine or MP server uses this Redis; select it with -l to check it"))


def _may_use_a_store_in(client: Component, scene: Scene) -> list[str]:
    """The namespaces to which an address may lead that is unknown, such as a Secret's, or cannot be traced."""
    routes = [route for route in scene.routes(client) if route.link.protocol in (Protocol.REDIS, Protocol.OTHER)]
    untraced = [route.link.address.host for route in routes if not route.candidates]
    config, adapter = scene.in_process(client), client.flag("l2-adapter")
    if untraced or (config and not config["remote_url"].known) or (adapter and UNKNOWN in adapter.value):
        return [client.namespace, *(label for host in untraced for label in host.split(".")[1:])]
    return []
