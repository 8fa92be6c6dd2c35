"""The addresses that a component connects to, and the ports that it listens on."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.model import UNKNOWN, Component, Role, Setting
from kvdoctor.model.units import parse_number
from kvdoctor.products.base import Protocol
from kvdoctor.products.lmcache.config import LMCacheConfig
from kvdoctor.products.redis.product import CLUSTER_SCHEME, PORT, REDIS_STORE, SENTINEL_PORT, SENTINEL_SCHEME
from kvdoctor.products.registry import program_of
from kvdoctor.products.vllm.engine import MP_CONNECTOR, EngineSettings, Mode
from kvdoctor.syntax.json_values import parse_object

THIS_MACHINE = "localhost"
"""The `network` of live components that share kvdoctor's own loopback."""

REDIS_SCHEMES = REDIS_STORE.schemes
_URL = re.compile(r"(?:([\w+-]+)://)?(?:[^/]*@)?(\[[^\]]*\]|[^:/?,]*)(?::([^/?,]*))?", re.ASCII)


class Address(Struct, frozen=True):
    scheme: str
    host: str
    port: int | None

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host

    @property
    def loopback(self) -> bool:
        return is_loopback(self.host)


class Link(Struct, frozen=True):
    protocol: Protocol
    address: Address
    setting: Setting
    alternatives: tuple[Address, ...] = ()
    """The other servers that the setting lists, any of which the client may ask first."""


class Listener(Struct, frozen=True):
    protocol: Protocol
    port: int
    host: str
    """The bind address."""
    flag: str
    host_flag: str
    setting: Setting | None
    """None when the port is the default."""


def is_loopback(host: str) -> bool:
    return host in ("localhost", "::1") or bool(re.fullmatch(r"(?:::ffff:)?127(?:\.\d+){3}", host))


def parse_address(url: str) -> Address:
    match = _URL.match(url.strip())
    assert match, "every part of the pattern is optional"
    port = int(match[3]) if re.fullmatch(r"[0-9]{1,5}", match[3] or "") else None
    return Address((match[1] or "").lower(), match[2].strip("[]").lower(), port)


def redis_addresses(url: str) -> list[Address]:
    """Each server of a list such as `redis-cluster://a:7000,b:7000`, with the default port where it names none."""
    scheme = parse_address(url).scheme
    default = SENTINEL_PORT if scheme == SENTINEL_SCHEME else PORT
    return [Address(scheme, each.host, each.port or default) for each in map(parse_address, listed_servers(url))]


def listed_servers(url: str) -> list[str]:
    """Each may repeat the scheme."""
    authority = re.sub(r"(^|,)[\w+-]+://", r"\1", url.strip()).partition("/")[0]
    return re.split("[?#]", authority.rpartition("@")[2])[0].split(",")


def find_links(engine: EngineSettings, config: LMCacheConfig) -> Iterator[Link]:
    component = engine.component
    if component.role is Role.MP_SERVER:
        yield from _server_links(component)
    elif connector := engine.connector(MP_CONNECTOR):
        host, port = connector.option("lmcache.mp.host"), connector.option("lmcache.mp.port")
        if connector.fields and not connector.option("lmcache.mp.server_urls"):
            name = parse_address(host.value).host if host else "localhost"
            yield Link(
                Protocol.MP, Address("tcp", name, port.integer if port else 5555), port or host or connector.setting
            )
    elif engine.mode is Mode.MP:
        mp_host, mp_port = config["mp_host"], config["mp_port"]
        if mp_host.value and mp_host.setting:
            address = Address("tcp", parse_address(mp_host.value).host, mp_port.value if mp_port.known else None)
            yield Link(Protocol.MP, address, mp_port.setting or mp_host.setting)
    elif component.role is Role.ENGINE and engine.mode is not Mode.NONE:
        yield from _in_process_links(config)


def _in_process_links(config: LMCacheConfig) -> Iterator[Link]:
    remote = config["remote_url"]
    if remote.value and remote.setting:
        address = parse_address(remote.value)
        if address.scheme in REDIS_SCHEMES:
            first, *others = redis_addresses(remote.value)
            if first.scheme == "valkey":
                is_cluster = config.extra("valkey_mode") == "cluster"
                first = replace(first, scheme=_valkey_scheme(config.extra("tls_enable"), is_cluster))
            yield Link(Protocol.REDIS, first, remote.setting, tuple(others))
        else:
            protocols = {"lm": Protocol.LEGACY, "sagemaker-hyperpod": Protocol.HYPERPOD}
            yield Link(protocols.get(address.scheme, Protocol.OTHER), address, remote.setting)
    if config["enable_controller"].value is True:
        for url in (config["controller_pull_url"], config["controller_reply_url"], config["controller_url"]):
            if url.value and url.setting:
                yield Link(Protocol.CONTROLLER, parse_address(url.value), url.setting)


def _valkey_scheme(tls: object, is_cluster: object) -> str:
    """Valkey's client takes from its options what the others take from the scheme."""
    return "valkeys" if str(tls).lower() == "true" else CLUSTER_SCHEME if is_cluster else "valkey"


def l2_adapters(server: Component) -> Iterator[tuple[dict[str, Any], Setting]]:
    for flag in server.declared_flags("l2-adapter") or filter(None, [server.flag("l2-adapter")]):
        yield parse_object(flag.value) or {}, flag


def _server_links(server: Component) -> Iterator[Link]:
    for adapter, flag in l2_adapters(server):
        if adapter.get("type") in REDIS_SCHEMES and "host" in adapter:
            port = parse_number(str(adapter.get("port", PORT)))
            yield Link(Protocol.REDIS, Address("redis", str(adapter["host"]), int(port) if port else None), flag)
        elif adapter.get("type") == "valkey" and isinstance(nodes := adapter.get("startup_nodes"), str):
            is_cluster = adapter.get("cluster_mode")
            first, *others = redis_addresses(f"{_valkey_scheme(adapter.get('tls_enable'), is_cluster)}://{nodes}")
            yield Link(Protocol.REDIS, first, flag, tuple(others if is_cluster else ()))
    if url := coordinator_url(server):
        yield Link(Protocol.HTTP, parse_address(url.value), url)


def coordinator_url(server: Component) -> Setting | None:
    url = server.flag("coordinator-url") or server.variable("LMCACHE_COORDINATOR_URL")
    return url if url and url.value not in ("", "null") else None


def find_listeners(component: Component) -> Iterator[Listener]:
    program = program_of(component)
    if not program or not program.sockets or (component.contact and not component.flags):
        return
    for socket in program.sockets(component):
        port, host = component.integer_flag(socket.port_flag, socket.default_port), component.flag(socket.host_flag)
        if port:
            bound = host.value if host else socket.default_host if component.flags_complete else UNKNOWN
            yield Listener(
                socket.protocol, port, bound, socket.port_flag, socket.host_flag, component.flag(socket.port_flag)
            )
