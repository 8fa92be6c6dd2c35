"""Which round trips can be run on a live component without asking anything more of the user."""

from collections.abc import Callable, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.analysis.scene import Scene
from kvdoctor.live.urls import checked_address
from kvdoctor.model import Component, Role
from kvdoctor.model.options import Access
from kvdoctor.probes.cache import probe_cache
from kvdoctor.probes.result import ProbeResult
from kvdoctor.probes.store import probe_store
from kvdoctor.products.addresses import REDIS_SCHEMES
from kvdoctor.products.base import Protocol
from kvdoctor.products.lmcache.series import STORED_TOKENS
from kvdoctor.products.meanings import Meaning
from kvdoctor.products.redis.product import is_sentinel
from kvdoctor.products.vllm.engine import Mode
from kvdoctor.redaction import Redactor

_STORE_SCHEMES = {Role.STORE: "redis", Role.LEGACY_SERVER: "lm"}


class RoundTrip(Struct, frozen=True):
    probe: str
    """`store` or `cache`."""
    subject: str
    description: str
    """What it will do, in a sentence that is safe to show."""
    run: Callable[..., ProbeResult]
    """`run()` or `run(on_leg=...)`."""


def round_trips_for(component: Component, scene: Scene, urls: Sequence[str], access: Access) -> list[RoundTrip]:
    """The round trips that exercise this component, its own first. Empty when it is not live, or did not answer.

    `urls` are the addresses that the user named. None of the trips resets a cache, and none needs torch.
    """
    exercised = [component, *scene.servers(component, Protocol.REDIS), *scene.servers(component, Protocol.LEGACY)]
    if component.role is Role.MP_SERVER and component.answered:
        engines = (each for each in scene.neighbours(component, Role.ENGINE) if _takes_prompts(each, scene))
        exercised[:1] = [each for each in engines if component in _mp_servers(each, scene)][:1]
    return [trip for each in dict.fromkeys(exercised) if (trip := own_round_trip(each, scene, urls, access))]


def own_round_trip(component: Component, scene: Scene, urls: Sequence[str], access: Access) -> RoundTrip | None:
    """The store probe for a store, and the cache probe for an engine."""
    if component.role in _STORE_SCHEMES and component.answered:
        takes_values = component.role is Role.LEGACY_SERVER or (
            "redis" in component.pages and not is_sentinel(component)
        )
        return _store_trip(component, urls, access) if takes_values else None
    return _cache_trip(component, scene, urls, access) if _takes_prompts(component, scene) else None


def _store_trip(store: Component, urls: Sequence[str], access: Access) -> RoundTrip:
    url = _url(store, _STORE_SCHEMES[store.role], urls)
    subject = Redactor().text(store.name)
    description = f"Write one value to {subject}, in its free room, then read it back and delete it."
    return RoundTrip("store", subject, description, partial(probe_store, url, access))


def _cache_trip(engine: Component, scene: Scene, urls: Sequence[str], access: Access) -> RoundTrip:
    shares = (
        engine.program != "sglang" or engine.switched_on("enable-lmcache") or engine.flag("hicache-storage-backend")
    )
    replica = _replica(engine, scene) if shares else None
    server = next((each for each in _mp_servers(engine, scene) if each.answered), None)
    if not all(_named_url(each, urls) for each in (engine, replica, server) if each):
        access = replace(access, token="")  # It was given for the addresses that the user named, and for no other.
    run = partial(
        probe_cache,
        _url(engine, "http", urls),
        access,
        replica=_url(replica, "http", urls) if replica else "",
        replica_may_miss=not (replica and _backends(engine, scene) & _backends(replica, scene)),
        mp_server=_url(server, "http", urls) if server else "",
    )
    subject = Redactor().text(engine.name)
    proof = "is stored, and then served to a second replica" if replica else "is stored"
    return RoundTrip("cache", subject, f"Send a fresh prompt to {subject} and prove that it {proof}.", run)


def _replica(engine: Component, scene: Scene) -> Component | None:
    """Another engine with the same model, for choice one that is known to share a backend."""
    others = [
        other
        for other in scene.snapshot.components
        if other is not engine and _takes_prompts(other, scene) and _models(other, scene) == _models(engine, scene)
    ]
    return max(others, key=lambda other: bool(_backends(engine, scene) & _backends(other, scene)), default=None)


def _models(engine: Component, scene: Scene) -> set[str]:
    running = scene.metrics(engine).samples(scene.metrics(engine).name(Meaning.RUNNING_REQUESTS))
    return {sample.labels.get("model_name", "") for _, sample in running}


def _backends(engine: Component, scene: Scene) -> set[Component]:
    protocols = (Protocol.MP, Protocol.REDIS, Protocol.LEGACY)
    return {server for protocol in protocols for server in scene.servers(engine, protocol)}


def _mp_servers(engine: Component, scene: Scene) -> list[Component]:
    """An engine known only by its address is taken to use the only MP server that there is."""
    if scene.engine(engine).mode in (Mode.IN_PROCESS, Mode.NONE) or scene.metrics(engine).has(STORED_TOKENS):
        return []
    candidates = scene.servers(engine, Protocol.MP) or scene.neighbours(engine, Role.MP_SERVER)
    return candidates if len(candidates) == 1 else []


def _takes_prompts(component: Component, scene: Scene) -> bool:
    """Whether it is a live engine that should store a prompt as soon as it has computed it."""
    if component.program == "sglang" and component.answered:
        return not component.flag("disaggregation-mode") and not component.switched_on("disable-radix-cache")
    if component.role is not Role.ENGINE or "vllm" not in component.pages or not component.answered:
        return False
    engine = scene.engine(component)
    lazy = (connector.option("lmcache.mp.lazy_offload") for connector in engine.connectors)
    only_loads = (engine.transfer or {}).get("kv_role") == "kv_consumer"
    return engine.mode is not Mode.NONE and not only_loads and not any(option and option.enabled for option in lazy)


def _url(component: Component, scheme: str, urls: Sequence[str]) -> str:
    """As the user wrote it, since that has the credentials; otherwise from where it was reached."""
    assert component.contact
    if named := _named_url(component, urls):
        return named
    if scheme == "http" and component.flag("ssl-certfile"):
        scheme = "https"
    return component.name if "://" in component.name else f"{scheme}://{component.contact.address}"


def _named_url(component: Component, urls: Sequence[str]) -> str:
    for url in urls:
        url = url if "://" in url else f"http://{url}"
        address = checked_address(url)
        speaks_alike = (address.scheme in (*REDIS_SCHEMES, "lm")) == (component.role in _STORE_SCHEMES)
        if component.contact and speaks_alike and str(address) == component.contact.address:
            return url
    return ""
