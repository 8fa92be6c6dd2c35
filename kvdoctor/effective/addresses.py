"""The addresses that a component connects to, and the ports that it listens on."""

import re
from collections.abc import Iterator
from enum import StrEnum

from msgspec import Struct

from kvdoctor.effective.engine import MP_CONNECTOR, Engine, Mode
from kvdoctor.effective.json_values import parse_object
from kvdoctor.effective.lmcache import LMCacheConfig
from kvdoctor.model import UNKNOWN, Component, Role, Setting
from kvdoctor.units import parse_number
from kvdoctor.versions import within

THIS_MACHINE = "localhost"
"""The `network` of live components that share kvdoctor's own loopback."""

REDIS_SCHEMES = ("redis", "rediss", "valkey", "valkeys", "resp")
_URL = re.compile(r"(?:([\w+-]+)://)?(?:[^/]*@)?(\[[^\]]*\]|[^:/?]*)(?::([^/?]*))?", re.ASCII)


class Protocol(StrEnum):
    HTTP = "HTTP"
    MP = "LMCache MP (ZMQ)"
    LEGACY = "lm://"
    REDIS = "Redis"
    CONTROLLER = "LMCache controller"
    HYPERPOD = "sagemaker-hyperpod"
    OTHER = "other"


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


class Listener(Struct, frozen=True):
    protocol: Protocol
    port: int
    host: str
    """The bind address."""
    flag: str
    setting: Setting | None
    """None when the port is the default."""


def is_loopback(host: str) -> bool:
    return host in ("localhost", "::1") or bool(re.fullmatch(r"(?:::ffff:)?127(?:\.\d+){3}", host))


def parse_address(url: str) -> Address:
    match = _URL.match(url.strip())
    assert match, "every part of the pattern is optional"
    port = int(match[3]) if re.fullmatch(r"[0-9]{1,5}", match[3] or "") else None
    return Address((match[1] or "").lower(), match[2].strip("[]").lower(), port)


def find_links(engine: Engine, config: LMCacheConfig) -> Iterator[Link]:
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
    elif component.role is Role.ENGINE and engine.mode is not Mode.NONE:
        yield from _in_process_links(config)


def _in_process_links(config: LMCacheConfig) -> Iterator[Link]:
    remote = config["remote_url"]
    if remote.value and remote.setting:
        address = parse_address(remote.value)
        if address.scheme in REDIS_SCHEMES:
            yield Link(Protocol.REDIS, Address(address.scheme, address.host, address.port or 6379), remote.setting)
        else:
            protocols = {"lm": Protocol.LEGACY, "sagemaker-hyperpod": Protocol.HYPERPOD}
            yield Link(protocols.get(address.scheme, Protocol.OTHER), address, remote.setting)
    if config["enable_controller"].value is True:
        for url in (config["controller_pull_url"], config["controller_reply_url"], config["controller_url"]):
            if url.value and url.setting:
                yield Link(Protocol.CONTROLLER, parse_address(url.value), url.setting)


def _server_links(server: Component) -> Iterator[Link]:
    adapters = server.declared_flags("l2-adapter")
    for flag in adapters or filter(None, [server.flag("l2-adapter")]):
        adapter = parse_object(flag.value) or {}
        if adapter.get("type") in REDIS_SCHEMES and "host" in adapter:
            port = parse_number(str(adapter.get("port", 6379)))
            yield Link(Protocol.REDIS, Address("redis", str(adapter["host"]), int(port) if port else None), flag)
    if url := coordinator_url(server):
        yield Link(Protocol.HTTP, parse_address(url.value), url)


def coordinator_url(server: Component) -> Setting | None:
    url = server.flag("coordinator-url") or server.variable("LMCACHE_COORDINATOR_URL")
    return url if url and url.value not in ("", "null") else None


def find_listeners(component: Component) -> Iterator[Listener]:
    if component.contact and not component.flags:
        return
    for protocol, port_flag, default_port, host_flag, default_host in _sockets(component):
        port = component.integer_flag(port_flag, default_port)
        host = component.flag(host_flag)
        if port:
            bound = host.value if host else default_host if component.flags_complete else UNKNOWN
            yield Listener(protocol, port, bound, port_flag, component.flag(port_flag))


def _sockets(component: Component) -> list[tuple[Protocol, str, int | None, str, str]]:
    """Protocol, port flag and its default, host flag and its default."""
    everywhere = "0.0.0.0"
    version = component.version("lmcache")
    match component.role, component.program:
        case Role.ENGINE, "vllm" if "dynamo.vllm" not in component.command and not component.flag("headless"):
            return [(Protocol.HTTP, "port", None if component.flag("uds") else 8000, "host", everywhere)]
        case Role.ENGINE, "sglang" if "dynamo.sglang" not in component.command:
            return [(Protocol.HTTP, "port", 30000, "host", "127.0.0.1")]
        case Role.MP_SERVER, _:
            zmq = (Protocol.MP, "port", 5555, "host", "localhost")
            if "lmcache.v1.multiprocess.server" in component.command:
                return [zmq]
            http_host = {True: "127.0.0.1", False: everywhere, None: UNKNOWN}[within(version, "0.5.6")]
            return [
                zmq,
                (Protocol.HTTP, "http-port", 8000 if within(version, last="0.4.2") else 8080, "http-host", http_host),
            ]
        case Role.LEGACY_SERVER, _:
            return [(Protocol.LEGACY, "port", None, "host", everywhere)]
        case Role.COORDINATOR, _:
            return [(Protocol.HTTP, "port", 9300, "host", everywhere)]
        case Role.STORE, "redis" | "valkey":
            return [(Protocol.REDIS, "port", 6379, "bind", everywhere)]
        case Role.ROUTER, "vllm-router":
            logic = component.flag("routing-logic")
            controller = [
                (Protocol.CONTROLLER, "lmcache-controller-port", 9000, "", everywhere),
                (Protocol.CONTROLLER, "lmcache-controller-reply-port", None, "", everywhere),
                (Protocol.CONTROLLER, "lmcache-controller-heartbeat-port", None, "", everywhere),
            ]
            return [
                (Protocol.HTTP, "port", 8001, "host", everywhere),
                *(controller if logic and logic.value == "kvaware" else []),
            ]
    return []
