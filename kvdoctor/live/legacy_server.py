"""A live `lm://` server, which has no metrics: all that can be asked is whether it answers."""

import socket
import struct
from enum import IntEnum

from kvdoctor.live.network import Target, Unreachable, unreachable
from kvdoctor.model import Basis, Component, Origin, Outcome, Role, Snapshot
from kvdoctor.products.addresses import Address

KEY_BYTES = 150
SUCCESS = 200
_REQUEST = struct.Struct(f"=9i{KEY_BYTES}s")
_REPLY = struct.Struct("=9i")
# The server parses the key even of a health check, and drops the connection on a form that its release does not use.
KEY_FORMS = ("kvdoctor@1@0@0@half", "vllm@kvdoctor@1@0@0@half", "vllm@kvdoctor@1@0@0")


class Command(IntEnum):
    PUT = 1
    GET = 2
    HEALTH = 5


class LegacyConnection:
    """Raises OSError, or EOFError when the server hangs up."""

    def __init__(self, address: Address, timeout: float) -> None:
        self.socket = socket.create_connection((address.host, address.port or 0), timeout)

    def send(self, command: Command, key: str, payload: bytes = b"") -> None:
        memory_format, float16 = 1, 2
        header = _REQUEST.pack(
            command, len(payload), memory_format, float16, 0, 0, 0, 0, 0, key.encode().ljust(KEY_BYTES)
        )
        self.socket.sendall(header + payload)

    def reply(self) -> tuple[int, int]:
        """The status code, and the length of the payload that follows."""
        code, length, *_ = _REPLY.unpack(self.receive(_REPLY.size))
        return code, length

    def receive(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not (chunk := self.socket.recv(min(size - len(data), 2**20))):
                raise EOFError
            data += chunk
        return bytes(data)


def accepted_key(address: Address, timeout: float) -> str:
    """The form of key that this server's release takes. Raises Unreachable."""
    for key in KEY_FORMS:
        try:
            connection = LegacyConnection(address, timeout)
            with connection.socket:
                connection.send(Command.HEALTH, key)
                if connection.reply()[0] == SUCCESS:
                    return key
        except (EOFError, ConnectionResetError):
            continue
        except OSError as error:
            raise unreachable(error) from None
    raise Unreachable(Outcome.BROKEN, "it does not speak the lm:// protocol")


class LegacyServer(Target):
    role = Role.LEGACY_SERVER

    def read(self, snapshot: Snapshot) -> list[Component]:
        accepted_key(self.address, self.access.timeout)
        return [
            Component(
                name=self.name, role=self.role, basis=Basis.SIGNALS, origin=Origin(self.name), program="lmcache_server"
            )
        ]
