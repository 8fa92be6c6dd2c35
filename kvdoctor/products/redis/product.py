"""The commands and ports of Redis and Valkey."""

from msgspec.structs import replace

from kvdoctor.model import Component, Role
from kvdoctor.products.base import Program, Protocol, Socket, Store
from kvdoctor.products.redis.series import SERIES

CLUSTER_SCHEME = "redis-cluster"
SENTINEL_SCHEME = "redis-sentinel"
GROUP_SCHEMES = (CLUSTER_SCHEME, SENTINEL_SCHEME)
"""Their URLs list several servers, any of which leads to the rest."""
TLS_SCHEMES = ("rediss", "valkeys")
PORT = 6379
SENTINEL_PORT = 26379


def is_sentinel(store: Component) -> bool:
    """A Sentinel holds no data: it tells clients which server is the primary."""
    # A running one rewrites its command line to `redis-server *:26379 [sentinel]`.
    return bool(store.flag("sentinel") or (store.command and store.command[0].endswith(("-sentinel", "[sentinel]"))))


def _sockets(store: Component) -> list[Socket]:
    sockets = [Socket(Protocol.REDIS, "port", SENTINEL_PORT if is_sentinel(store) else PORT, "bind")]
    return [*sockets, Socket(Protocol.REDIS, "tls-port", None, "bind")]


REDIS = Program(
    "redis",
    Role.STORE,
    ("redis-server", "redis-stack-server", "redis-sentinel"),
    ("config",),
    takes_directives=True,
    image="redis|redis-stack-server",
    sockets=_sockets,
)
VALKEY = replace(REDIS, name="valkey", commands=("valkey-server", "valkey-sentinel"), image="valkey")
REDIS_STORE = Store(
    title="Redis",
    programs=(REDIS, VALKEY),
    series=SERIES,
    schemes=("redis", "rediss", "valkey", "valkeys", "resp", *GROUP_SCHEMES),
    general_purpose=True,
)
