"""The backends that live components' settings name, and which of them may be contacted."""

from collections.abc import Callable
from functools import partial

from kvdoctor.live.urls import url_source
from kvdoctor.model import UNKNOWN, Component, Gap, Role, Snapshot
from kvdoctor.model.options import Access
from kvdoctor.model.source import Source
from kvdoctor.products.addresses import THIS_MACHINE, Address, find_links, parse_address
from kvdoctor.products.base import Protocol
from kvdoctor.products.lmcache.config import LMCacheConfig
from kvdoctor.products.redis.product import GROUP_SCHEMES
from kvdoctor.products.vllm.engine import EngineSettings

_SCHEMES = {Protocol.REDIS: ("redis", "rediss"), Protocol.LEGACY: ("lm",), Protocol.HTTP: ("http", "https")}


def backends(leads: Snapshot, access: Access) -> tuple[dict[str, Callable[[], Source]], list[Gap]]:
    """For each address that is not read already, a way to make its source."""
    read = {_place(parse_address(each.contact.address)) for each in leads.components if each.contact}
    wanted: dict[str, Callable[[], Source]] = {}
    gaps = []
    for component in leads.components:
        if component.role not in (Role.ENGINE, Role.MP_SERVER):
            continue
        engine = EngineSettings(component)
        for link in find_links(engine, LMCacheConfig(engine)):
            address, schemes = link.address, _SCHEMES.get(link.protocol)
            if not schemes or not _is_usable(address):
                continue
            secure = address.scheme in ("rediss", "valkeys", "https")
            url = f"{schemes[-1 if secure else 0]}://{address}"  # Without the credentials, which are the engine's own.
            if address.scheme in GROUP_SCHEMES:
                others = (each for each in link.alternatives if _is_local(each) == _is_local(address))
                url = f"{address.scheme}://{','.join(str(each) for each in (address, *others) if _is_usable(each))}"
            if _is_local(address) and component.network != THIS_MACHINE:
                why = "it is on that machine's loopback; run kvdoctor there"
            elif not read.isdisjoint(map(_place, (address, *link.alternatives))):
                continue
            elif _is_local(address) and not _runs_here(component):
                why = (
                    "it is on that server's loopback, and no process of that server is visible here, as behind a "
                    "port-forward; if this machine's is the same, name it with --url"
                )
            else:
                read.add(_place(address))
                wanted[url] = partial(url_source, url, access, component.name)
                continue
            gaps.append(Gap(f"{url}, named by {component.name}", why))
    return wanted, gaps


def _runs_here(component: Component) -> bool:
    """A port-forward gives a remote server a loopback address too."""
    if component.process:
        return True
    from kvdoctor.live.host.listeners import is_served_here

    port = parse_address(component.contact.address).port if component.contact else None
    return port is not None and is_served_here(port)


def _is_usable(address: Address) -> bool:
    return bool(address.port and address.host) and UNKNOWN not in address.host


def _is_local(address: Address) -> bool:
    return address.loopback or address.host in ("0.0.0.0", "::")


def _place(address: Address) -> tuple[str, int | None]:
    return THIS_MACHINE if address.host in ("localhost", "127.0.0.1", "::1", "0.0.0.0") else address.host, address.port
