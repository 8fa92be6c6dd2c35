"""Whether a loopback port leads to a server on this machine, or through a port-forward or a tunnel."""

import os
import re
from functools import lru_cache

from kvdoctor.live.host.discovery import ProcessTable
from kvdoctor.live.host.endpoints import main_endpoint, worker_endpoints
from kvdoctor.live.host.launches import describe
from kvdoctor.live.host.procfs import Proc
from kvdoctor.live.host.sockets import listening_sockets, read_sockets
from kvdoctor.model.options import HostRoots
from kvdoctor.products.addresses import THIS_MACHINE

_STORE = re.compile(r"(?:\S*/)?(?:redis|valkey)-(?:server|sentinel)\b")


def is_served_here(port: int) -> bool:
    inodes = frozenset(each.inode for each in listening_sockets(Proc(HostRoots().proc), "self") if each.port == port)
    return bool(inodes) and _belongs_to_a_server(port, inodes)


@lru_cache(maxsize=64)
def _belongs_to_a_server(port: int, inodes: frozenset[str]) -> bool:
    proc = Proc(HostRoots().proc)
    if holders := [pid for pid in proc.pids() if inodes & (proc.socket_inodes(pid) or set())]:
        return all(_is_a_server(pid, proc) for pid in holders)
    # In a pod, a listener that cannot be seen is in another container of that pod.
    return "KUBERNETES_SERVICE_HOST" in os.environ or port in _declared_ports(proc)


def _is_a_server(pid: int, proc: Proc) -> bool:
    """Every engine and MP server has loaded torch, even inside a script of the user's own, and no forwarder has."""
    if _STORE.match("".join(proc.command(pid)[:1])):
        return True
    try:
        with proc.path(pid, "maps").open("rb") as maps:
            return any(b"/libtorch" in line for line in maps)
    except OSError:
        return False


def _declared_ports(proc: Proc) -> set[int]:
    """Another user's sockets are hidden, but not the command lines that name their ports."""
    ports: set[int] = set()
    for found in ProcessTable(proc).servers():
        sockets = read_sockets(found, proc)
        if sockets.network == THIS_MACHINE and sockets.own_ports is None:
            launch, _ = describe(found, None, proc)
            endpoints = (main_endpoint(launch, sockets), *worker_endpoints(launch, sockets))
            ports |= {endpoint.port for endpoint in endpoints if endpoint}
    return ports
