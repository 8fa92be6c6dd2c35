"""A live Redis or Valkey, asked directly: LMCache reports itself healthy when its store is dead or full."""

import socket
import time
from typing import Any
from urllib.parse import unquote, urlsplit

import redis

from kvdoctor.collectors.network import LIVE_SCOPE, Target, Unreachable, unreachable
from kvdoctor.effective.addresses import Address, parse_address
from kvdoctor.errors import KvdoctorError
from kvdoctor.model import Component, Outcome, Role, Snapshot
from kvdoctor.options import Options
from kvdoctor.readers.intake import Document
from kvdoctor.readers.redis_info import read_info
from kvdoctor.units import MIB, format_bytes

_INFO_BYTES = 4 * MIB


def redis_connection(url: str, options: Options) -> redis.Connection:
    """One connection, with no pool and no retries. It connects at its first command."""
    parts, address = urlsplit(url), parse_address(url)
    database = parts.path.strip("/")
    arguments: dict[str, Any] = {
        "host": address.host,
        "port": address.port or 6379,
        "db": int(database) if database.isdecimal() else 0,
        "username": unquote(parts.username or "") or None,
        "password": unquote(parts.password or "") or None,
        "socket_timeout": options.timeout,
        "socket_connect_timeout": options.timeout,
        "protocol": 2,
    }
    connection: redis.Connection
    if address.scheme in ("rediss", "valkeys"):
        connection = redis.SSLConnection(ssl_ca_certs=options.ca_file or None, ssl_check_hostname=True, **arguments)
    else:
        connection = redis.Connection(**arguments)  # type: ignore[no-untyped-call]
    # Older servers count CLIENT SETINFO as an error, and kvdoctor must not change what it measures.
    # No constructor argument turns it off in every release of redis-py.
    vars(connection).update(lib_name=None, lib_version=None, driver_info=None)
    return connection


class _BoundedSocket:
    """redis-py reads a reply of any size, for as long as its bytes keep coming."""

    def __init__(self, connected: socket.socket, seconds: float) -> None:
        self._socket = connected
        self._deadline = time.monotonic() + seconds
        self._received = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._socket, name)

    def recv(self, *arguments: Any) -> bytes:
        data = self._socket.recv(*arguments)
        self._count(len(data))
        return data

    def recv_into(self, *arguments: Any) -> int:
        size = self._socket.recv_into(*arguments)
        self._count(size)
        return size

    def _count(self, size: int) -> None:
        self._received += size
        if self._received > _INFO_BYTES:
            raise KvdoctorError(f"its reply is larger than {format_bytes(_INFO_BYTES)}")
        if time.monotonic() > self._deadline:
            raise Unreachable(Outcome.TIMED_OUT, "its reply came too slowly")


class RedisStore(Target):
    role = Role.STORE

    def __init__(self, url: str, address: Address, options: Options, named_by: str = "") -> None:
        super().__init__(address, options, named_by)
        connection: Any = redis_connection(url, options)
        connect = connection._connect
        vars(connection)["_connect"] = lambda: _BoundedSocket(connect(), options.timeout)
        self._connection = connection

    def read(self, snapshot: Snapshot) -> list[Component]:
        try:
            self._connection.send_command("INFO")
            info = self._connection.read_response()
        except redis.AuthenticationError:
            raise Unreachable(
                Outcome.DENIED, "it wants a valid password; name it as redis://:PASSWORD@HOST:PORT"
            ) from None
        except redis.ResponseError as error:
            raise Unreachable(Outcome.DENIED, f"it refuses INFO: {error}") from None
        except (redis.InvalidResponse, ValueError, RecursionError):
            raise Unreachable(Outcome.BROKEN, "it does not speak the Redis protocol") from None
        except (redis.RedisError, OSError) as error:
            raise unreachable(error) from None
        finally:
            self._connection.disconnect()
        text = info.decode(errors="replace") if isinstance(info, bytes) else ""
        return [read_info(Document(self.name, LIVE_SCOPE, text, first_line=0), time.time())]
