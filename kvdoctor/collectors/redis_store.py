"""A live Redis or Valkey, asked directly: LMCache reports itself healthy when its store is dead or full."""

import time
from typing import Any
from urllib.parse import unquote, urlsplit

import redis

from kvdoctor.collectors.network import LIVE_SCOPE, Target, Unreachable, unreachable
from kvdoctor.effective.addresses import Address, parse_address
from kvdoctor.model import Component, Outcome, Role, Snapshot
from kvdoctor.options import Options
from kvdoctor.readers.intake import Document
from kvdoctor.readers.redis_info import read_info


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
        # Older servers count CLIENT SETINFO as an error, and kvdoctor must not change what it measures.
        "lib_name": None,
        "lib_version": None,
    }
    if address.scheme in ("rediss", "valkeys"):
        return redis.SSLConnection(ssl_ca_certs=options.ca_file or None, ssl_check_hostname=True, **arguments)
    return redis.Connection(**arguments)  # type: ignore[no-untyped-call]


class RedisStore(Target):
    role = Role.STORE

    def __init__(self, url: str, address: Address, options: Options, named_by: str = "") -> None:
        super().__init__(address, options, named_by)
        self._connection = redis_connection(url, options)

    def read(self, snapshot: Snapshot) -> list[Component]:
        try:
            self._connection.send_command("INFO")  # type: ignore[no-untyped-call]
            info = self._connection.read_response()
        except redis.AuthenticationError:
            raise Unreachable(
                Outcome.DENIED, "it wants a valid password; name it as redis://:PASSWORD@HOST:PORT"
            ) from None
        except redis.ResponseError as error:
            raise Unreachable(Outcome.DENIED, f"it refuses INFO: {error}") from None
        except redis.InvalidResponse:
            raise Unreachable(Outcome.BROKEN, "it does not speak the Redis protocol") from None
        except (redis.RedisError, OSError) as error:
            raise unreachable(error) from None
        finally:
            self._connection.disconnect()  # type: ignore[no-untyped-call]
        text = info.decode(errors="replace") if isinstance(info, bytes) else ""
        return [read_info(Document(self.name, LIVE_SCOPE, text, first_line=0), time.time())]
