"""What a process listens on, and by which address kvdoctor reaches it."""

import ipaddress
import re
import sys

from msgspec import Struct

from kvdoctor.live.host.discovery import Found
from kvdoctor.live.host.procfs import Proc, link_target, read_text
from kvdoctor.products.addresses import THIS_MACHINE, is_loopback

_LISTENING = re.compile(r"^ *\d+: ([0-9A-F]{8}|[0-9A-F]{32}):([0-9A-F]{4}) \S+ 0A (?:\S+ +){5}(\d+)", re.MULTILINE)
_LOCAL_ADDRESS = re.compile(r"([\d.]+)\n\s+/32 host LOCAL")
_EVERYWHERE = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Socket(Struct, frozen=True):
    host: str
    port: int
    inode: str


class Sockets(Struct, frozen=True):
    network: str
    """THIS_MACHINE where it shares kvdoctor's network namespace."""
    addresses: list[str]
    """The IPv4 addresses of its namespace, without loopback."""
    bound: dict[int, str]
    """The bind address of each port. Where ownership cannot be seen, of every port of the namespace."""
    own_ports: list[int] | None
    """Those of the main process. None where ownership cannot be seen."""

    def host_for(self, port: int) -> str | None:
        """None when it listens only on a loopback that is not kvdoctor's."""
        host = self.bound.get(port, "0.0.0.0")
        if self.network == THIS_MACHINE:
            return _EVERYWHERE.get(host, host)
        if host in _EVERYWHERE:
            return next(iter(self.addresses), None)
        return None if is_loopback(host) else host


def read_sockets(found: Found, proc: Proc) -> Sockets:
    listening = listening_sockets(proc, str(found.pid))
    addresses = _LOCAL_ADDRESS.findall(read_text(proc.path(found.pid, "net/fib_trie")) or "")
    addresses = [address for address in dict.fromkeys(addresses) if not is_loopback(address)]
    theirs, ours = link_target(proc.path(found.pid, "ns/net")), link_target(proc.root / "self/ns/net")
    if theirs and ours:
        network = THIS_MACHINE if theirs == ours else theirs
    else:
        # Another user's namespace cannot be named, but a socket is listed in only one.
        shared = not listening or set(listening) & set(listening_sockets(proc, "self"))
        network = THIS_MACHINE if shared else next(iter(addresses), f"network of pid {found.pid}")
    own, own_ports = proc.socket_inodes(found.pid), None
    if own is not None:
        own_ports = sorted({each.port for each in listening if each.inode in own})
        held = own.union(*(proc.socket_inodes(pid) or () for pid in found.family[1:]))
        listening = [each for each in listening if each.inode in held]
    return Sockets(network, addresses, {each.port: each.host for each in reversed(listening)}, own_ports)


def listening_sockets(proc: Proc, process: str) -> list[Socket]:
    """IPv4 first."""
    tables = (read_text(proc.root / process / "net" / name) or "" for name in ("tcp", "tcp6"))
    rows = (row for table in tables for row in _LISTENING.findall(table))
    return [Socket(_address(host), int(port, 16), inode) for host, port, inode in rows]


def _address(digits: str) -> str:
    """The kernel prints each 32-bit word in the machine's own byte order."""
    words = (int(digits[start : start + 8], 16) for start in range(0, len(digits), 8))
    address = ipaddress.ip_address(b"".join(word.to_bytes(4, sys.byteorder) for word in words))
    return str(getattr(address, "ipv4_mapped", None) or address)
