"""Which of a server's ports may be asked for numbers.

Only those that its settings say speak HTTP, Redis or lm://. An engine also listens for ZMQ and for its own ranks, and
a stray request there can stall it.
"""

import re

from msgspec import Struct

from kvdoctor.live.host.sockets import Sockets
from kvdoctor.model import Component, Role
from kvdoctor.products.addresses import find_listeners
from kvdoctor.products.base import Protocol
from kvdoctor.products.lmcache.config import LMCacheConfig
from kvdoctor.products.vllm.engine import EngineSettings

_SCHEMES = {Protocol.HTTP: "http", Protocol.REDIS: "redis", Protocol.LEGACY: "lm"}
_TITLE_PORT = re.compile(r"\S+ \S*:(\d+)(?: .*)?")
_MP_HTTP_DEFAULTS = (8080, 8000)
_MP_METRICS_DEFAULT = 9090
_MOST_RANKS = 16


class Endpoint(Struct, frozen=True):
    scheme: str
    port: int


def main_endpoint(component: Component, sockets: Sockets) -> Endpoint | None:
    """Where the server answers, or will once it has started."""
    if component.program in ("redis", "valkey") and (title := _TITLE_PORT.fullmatch(component.command[0])):
        return Endpoint("redis", int(title[1]))
    own = sockets.own_ports or []
    if component.role is Role.MP_SERVER and not component.flag("http-port"):
        # The default depends on the release, and one entry point serves only a metrics page.
        metrics = component.integer_flag("prometheus-port", _MP_METRICS_DEFAULT) or _MP_METRICS_DEFAULT
        zmq = component.integer_flag("port")
        if port := next((port for port in (*_MP_HTTP_DEFAULTS, metrics) if port in own and port != zmq), None):
            return Endpoint("http", port)
    for listener in find_listeners(component):
        if scheme := _SCHEMES.get(listener.protocol):
            return Endpoint("https" if component.flag("ssl-certfile") else scheme, listener.port)
    if component.program in ("redis", "valkey") and own:
        return Endpoint("redis", own[0])
    return Endpoint("http", own[0]) if len(own) == 1 and component.command[0].startswith("VLLM::") else None


def worker_endpoints(component: Component, sockets: Sockets) -> list[Endpoint]:
    """LMCache's internal API, on which the scheduler takes the first port and each rank one after it."""
    if component.role is not Role.ENGINE:
        return []
    engine = EngineSettings(component)
    config = LMCacheConfig(engine)
    first = config["internal_api_server_port_start"].value
    if config["internal_api_server_enabled"].value is not True or not isinstance(first, int):
        return []
    ports = range(first, first + 1 + (engine.world_size or _MOST_RANKS))
    return [Endpoint("http", port) for port in ports if port in sockets.bound]
