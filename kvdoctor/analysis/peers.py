"""Which engines are meant to share cached chunks."""

from collections import defaultdict
from pathlib import PurePosixPath

from kvdoctor.analysis.scene import Scene
from kvdoctor.model import UNKNOWN, Component, Role
from kvdoctor.products.base import Protocol

_ROLES = {"kv_producer": "prefill", "kv_consumer": "decode", "sender": "prefill", "receiver": "decode"}
_TRANSFER_CONNECTORS = ("Nixl", "MooncakeConnector", "P2pNccl", "MoRIIO")


def transfers_directly(component: Component, scene: Scene) -> bool:
    """Whether it sends or receives blocks as one half of a prefill/decode pair."""
    connectors = scene.engine(component).connectors
    by_lmcache = scene.in_process(component) and scene.config(component)["enable_pd"].value is True
    return bool(
        by_lmcache
        or component.flag("disaggregation-mode")
        or any(c.name.startswith(_TRANSFER_CONNECTORS) for c in connectors)
    )


def disaggregation_role(component: Component, scene: Scene) -> str:
    """`prefill`, `decode`, or empty. NIXL's role is kv_both on either side, so names and labels count too."""
    if not transfers_directly(component, scene):
        return ""
    mode = component.flag("disaggregation-mode")
    stated = [each.fields.get("kv_role") for each in scene.engine(component).connectors]
    stated += [scene.config(component)["pd_role"].value, mode.value if mode else None]
    for words in (
        {_ROLES.get(word, word) for word in stated if isinstance(word, str)},
        {"prefill"} if component.flag("is-prefill-worker") else set(),
        set(component.labels.values()),
        {
            word
            for word in ("prefill", "decode")
            if word in f"{PurePosixPath(component.name).name} {component.output}".lower()
        },
    ):
        if len(roles := words & {"prefill", "decode"}) == 1:
            return roles.pop()
    return ""


def sharing_peers(component: Component, scene: Scene) -> list[Component]:
    """The engines, itself among them, that serve its model through its store or as its other half."""
    return scene.once(_groups).get(_group_of(component, scene), [])


def _groups(scene: Scene) -> dict[tuple[str, ...], list[Component]]:
    groups = defaultdict(list)
    for component in scene.snapshot.components:
        if component.role is Role.ENGINE and (group := _group_of(component, scene)):
            groups[group].append(component)
    return groups


def _group_of(component: Component, scene: Scene) -> tuple[str, ...]:
    model = component.flag("model")
    name = PurePosixPath(model.value).name.lower() if model else ""
    served = component.flag("served-model-name")
    # Many deployments mount every model at one path, which then says nothing of which it is.
    if name in ("model", "models", "weights"):
        name = served.value if served else component.workload
    if not name or UNKNOWN in name:
        return ()
    place = (component.scope, component.namespace, component.scenario, name)
    if transfers_directly(component, scene):
        return (*place, "transfer")
    stores = [route.link for route in scene.routes(component) if route.link.protocol is not Protocol.CONTROLLER]
    if not stores:
        return ()
    link = stores[0]
    return (*place, link.protocol, str(link.address), component.network if link.address.loopback else "")
