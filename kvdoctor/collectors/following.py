"""The backends that live components' settings name, and which of them may be contacted."""

from collections.abc import Callable
from functools import partial

from kvdoctor.collectors.urls import url_source
from kvdoctor.effective.addresses import THIS_MACHINE, Address, Protocol, find_links, parse_address
from kvdoctor.effective.engine import Engine
from kvdoctor.effective.lmcache import LMCacheConfig
from kvdoctor.model import UNKNOWN, Gap, Role, Snapshot
from kvdoctor.options import Options
from kvdoctor.source import Source

_SCHEMES = {Protocol.REDIS: ("redis", "rediss"), Protocol.LEGACY: ("lm",), Protocol.HTTP: ("http", "https")}


def backends(leads: Snapshot, options: Options) -> tuple[dict[str, Callable[[], Source]], list[Gap]]:
    """For each address that is not read already, a way to make its source."""
    read = {_place(parse_address(each.contact.address)) for each in leads.components if each.contact}
    wanted: dict[str, Callable[[], Source]] = {}
    gaps = []
    for component in leads.components:
        if component.role not in (Role.ENGINE, Role.MP_SERVER):
            continue
        engine = Engine(component)
        for link in find_links(engine, LMCacheConfig(engine)):
            address, schemes = link.address, _SCHEMES.get(link.protocol)
            if not schemes or not address.port or not address.host or UNKNOWN in address.host:
                continue
            secure = address.scheme in ("rediss", "valkeys", "https")
            url = f"{schemes[-1 if secure else 0]}://{address}"  # Without the credentials, which are the engine's own.
            if _is_local(address) and component.network != THIS_MACHINE:
                gaps.append(
                    Gap(f"{url}, named by {component.name}", "it is on that machine's loopback; run kvdoctor there")
                )
            elif _place(address) not in read:
                read.add(_place(address))
                wanted[url] = partial(url_source, url, options, component.name)
    return wanted, gaps


def _is_local(address: Address) -> bool:
    return address.loopback or address.host in ("0.0.0.0", "::")


def _place(address: Address) -> tuple[str, int | None]:
    return THIS_MACHINE if address.host in ("localhost", "127.0.0.1", "::1", "0.0.0.0") else address.host, address.port
