"""Which round trips can be run on a live component without asking anything more of the user."""

from collections.abc import Callable
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.collectors.urls import checked_address
from kvdoctor.effective.addresses import REDIS_SCHEMES, Protocol
from kvdoctor.effective.engine import Mode
from kvdoctor.effective.scene import Scene
from kvdoctor.model import Component, Outcome, Role, Snapshot
from kvdoctor.options import Options
from kvdoctor.probes.cache import probe_cache
from kvdoctor.probes.result import ProbeResult
from kvdoctor.probes.store import probe_store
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


def round_trips_for(component: Component, snapshot: Snapshot, options: Options) -> list[RoundTrip]:
    """The round trips that exercise this component, its own first. Empty when it is not live, or did not answer.

    None of them resets a cache, and none needs torch.
    """
    scene = Scene(snapshot, options)
    engines = [component] if component.role is Role.ENGINE else []
    if component.role is Role.MP_SERVER:
        engines = scene.clients(component) or scene.neighbours(component, Role.ENGINE)
    stores = [component, *scene.servers(component, Protocol.REDIS), *scene.servers(component, Protocol.LEGACY)]
    trips = [_cache_trip(engine, scene) for engine in [each for each in engines if _takes_prompts(each, scene)][:1]]
    trips += [_store_trip(each, options) for each in dict.fromkeys(stores) if each.role in _STORE_SCHEMES and _up(each)]
    return trips


def _store_trip(store: Component, options: Options) -> RoundTrip:
    url = _url(store, _STORE_SCHEMES[store.role], options)
    subject = Redactor().text(store.name)
    description = f"Write a value to {subject}, read it back and compare it."
    return RoundTrip("store", subject, description, partial(probe_store, url, options))


def _cache_trip(engine: Component, scene: Scene) -> RoundTrip:
    options = scene.options
    # Only a replica of the same workload is known to share the cache: a miss on any other engine is no fault.
    replicas = [each for each in scene.replicas[engine.workload] if each is not engine and _takes_prompts(each, scene)]
    replicas = [each for each in replicas if _shared_backends(engine, scene) & _shared_backends(each, scene)][:1]
    servers = [each for each in scene.servers(engine, Protocol.MP) if _up(each)][:1]
    if not all(_named_url(each, options) for each in (engine, *replicas, *servers)):
        options = replace(options, token="")  # It was given for the addresses that the user named, and for no other.
    run = partial(
        probe_cache,
        _url(engine, "http", options),
        options,
        replica=next((_url(each, "http", options) for each in replicas), ""),
        mp_server=next((_url(each, "http", options) for each in servers), ""),
    )
    subject = Redactor().text(engine.name)
    proof = "is stored, and then served to a second replica" if replicas else "is stored"
    return RoundTrip("cache", subject, f"Send a fresh prompt to {subject} and prove that it {proof}.", run)


def _shared_backends(engine: Component, scene: Scene) -> set[Component]:
    protocols = (Protocol.MP, Protocol.REDIS, Protocol.LEGACY)
    return {server for protocol in protocols for server in scene.servers(engine, protocol)}


def _takes_prompts(engine: Component, scene: Scene) -> bool:
    is_vllm = engine.role is Role.ENGINE and "vllm" in engine.pages
    return is_vllm and _up(engine) and scene.engine(engine).mode is not Mode.NONE


def _up(component: Component) -> bool:
    return bool(component.contact and component.contact.outcome is Outcome.ANSWERED)


def _url(component: Component, scheme: str, options: Options) -> str:
    """As the user wrote it, since that has the credentials; otherwise from where it was reached."""
    assert component.contact
    if named := _named_url(component, options):
        return named
    return component.name if "://" in component.name else f"{scheme}://{component.contact.address}"


def _named_url(component: Component, options: Options) -> str:
    for url in options.urls:
        url = url if "://" in url else f"http://{url}"
        address = checked_address(url)
        speaks_alike = (address.scheme in (*REDIS_SCHEMES, "lm")) == (component.role in _STORE_SCHEMES)
        if component.contact and speaks_alike and str(address) == component.contact.address:
            return url
    return ""
