"""Mooncake's commands and ports."""

from kvdoctor.model import Component, Role
from kvdoctor.products.base import Page, Program, Protocol, Socket, Store
from kvdoctor.products.mooncake import series

METRICS_PORT = 9003


def _sockets(master: Component) -> list[Socket]:
    rpc_flag = "port" if master.flag("port") and not master.flag("rpc-port") else "rpc-port"
    sockets = [
        Socket(Protocol.OTHER, rpc_flag, 50051, "rpc-address"),
        Socket(Protocol.HTTP, "metrics-port", METRICS_PORT, "metrics-host"),
    ]
    # Its config file can move any of them.
    return [] if master.flag("config-path") else sockets


MASTER = Program("mooncake", Role.STORE, ("mooncake_master",), sockets=_sockets)
MOONCAKE = Store(
    title="Mooncake",
    programs=(MASTER,),
    pages=tuple(Page(name, "mooncake", MASTER) for name in series.NAMES),
    series=series.SERIES,
    schemes=("mooncakestore",),
)
