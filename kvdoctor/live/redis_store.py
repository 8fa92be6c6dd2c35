"""A live Redis or Valkey, asked directly: LMCache reports itself healthy when its store is dead or full."""

import socket
import ssl
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import redis

from kvdoctor.errors import KvdoctorError
from kvdoctor.inputs.intake import Document
from kvdoctor.inputs.readings.redis_info import read_info
from kvdoctor.live.network import LIVE_SCOPE, WANTS_CERTIFICATE, Target, Unreachable, unreachable
from kvdoctor.model import Component, Outcome, Role, Sample, Scrape, Setting, Snapshot
from kvdoctor.model.metrics import total
from kvdoctor.model.options import Access
from kvdoctor.model.units import MIB, format_bytes, parse_number
from kvdoctor.products.addresses import Address, redis_addresses
from kvdoctor.products.redis import series
from kvdoctor.products.redis.info import DATA_COMMANDS
from kvdoctor.products.redis.product import SENTINEL_SCHEME, TLS_SCHEMES

WANTS_PASSWORD = "it wants a valid password; put it in the address, between a colon and an @ before the host"
MOST_MEMBERS = 64
_INFO_BYTES = 4 * MIB
_HANDSHAKE_SECONDS = 0.5
_RECENT_SECONDS = 120
_SHORT_RUN_SECONDS = 600
_SETTLED_SECONDS = 30


def redis_connection(url: str, access: Access) -> redis.Connection:
    """One connection to the first server of the URL, with no pool and no retries. It connects at its first command."""
    parts, address = urlsplit(url), redis_addresses(url)[0]
    database, query = parts.path.strip("/"), dict(parse_qsl(parts.query))
    arguments: dict[str, Any] = {
        "host": address.host,
        "port": address.port,
        "db": int(database) if database.isdecimal() else 0,
        "username": unquote(parts.username or "") or None,
        "password": unquote(parts.password or "") or None,
        "socket_timeout": access.timeout,
        "socket_connect_timeout": access.timeout,
        "protocol": 2,
    }
    connection: redis.Connection
    if address.scheme in TLS_SCHEMES:
        connection = redis.SSLConnection(ssl_check_hostname=True, **_certificates(query, access), **arguments)
    else:
        connection = redis.Connection(**arguments)  # type: ignore[no-untyped-call]
    # Older servers count CLIENT SETINFO as an error, and kvdoctor must not change what it measures.
    # No constructor argument turns it off in every release of redis-py.
    vars(connection).update(lib_name=None, lib_version=None, driver_info=None)
    return connection


def _certificates(query: dict[str, str], access: Access) -> dict[str, Any]:
    """Named as in the URLs of redis-py, which LMCache uses. Raises KvdoctorError."""
    files = {name: query[name] for name in ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile") if query.get(name)}
    for name, path in files.items():
        if not Path(path).is_file():
            raise KvdoctorError(f"{name}={path}: there is no such file")
    if "ssl_certfile" in files or "ssl_keyfile" in files:
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.load_cert_chain(files.get("ssl_certfile", ""), files.get("ssl_keyfile"), password=b"")
        except OSError:
            raise KvdoctorError(
                "ssl_certfile and ssl_keyfile must be a PEM certificate and its unencrypted key"
            ) from None
    return {"ssl_ca_certs": access.ca_file or None} | files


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

    def __init__(self, url: str, address: Address, access: Access, named_by: str = "") -> None:
        super().__init__(address, access, named_by)
        # The password in a list of Sentinels is the primary's. They need not have one.
        bare = [f"{address.scheme}://{address}"] if address.scheme == SENTINEL_SCHEME else []
        self._connections = [_bounded_connection(each, access) for each in dict.fromkeys([*bare, url])]
        self._restarts = _Restarts()

    def read(self, snapshot: Snapshot) -> list[Component]:
        try:
            for connection in self._connections[:-1]:
                with suppress(redis.AuthenticationError):
                    return [self._read(connection)]
            return [self._read(self._connections[-1])]
        except redis.AuthenticationError:
            raise Unreachable(Outcome.DENIED, WANTS_PASSWORD) from None
        except redis.ResponseError as error:
            raise Unreachable(Outcome.DENIED, f"it refuses INFO: {error}") from None
        except (redis.InvalidResponse, ValueError, RecursionError):
            raise Unreachable(Outcome.BROKEN, "it does not speak the Redis protocol") from None
        except (redis.RedisError, OSError) as error:
            raise connection_failure(error, self.address, self.access) from None

    def _read(self, connection: Any) -> Component:
        try:
            connection.connect()
            sent = time.monotonic()
            text = _text(_ask(connection, "INFO", "all"))
            round_trip = time.monotonic() - sent
            if "\ncluster_enabled:1" in text:
                text += "".join(
                    f"\n{_text(_ask_if_allowed(connection, 'CLUSTER', each))}" for each in ("INFO", "NODES")
                )
            store = read_info(Document(self.name, LIVE_SCOPE, text, first_line=0), time.time())
            page = store.pages["redis"][-1]
            more = {
                series.ROUND_TRIP: [Sample({}, round_trip)],
                series.RESTARTS: self._restarts.count(page),
                series.NO_QUORUM: list(_lost_quorums(connection, page)),
                series.DENIALS: list(_recent_denials(connection, page)),
            }
            page.series |= {name: samples for name, samples in more.items() if samples}
            store.reported_flags |= _write_conditions(connection, store)
        finally:
            connection.disconnect()
        return store


def connection_failure(error: BaseException, address: Address, access: Access) -> Unreachable:
    """A sound server also hangs up on a client that lacks TLS or a certificate, often before its alert is read."""
    failure = unreachable(error)
    if failure.outcome is Outcome.BROKEN and "max number of clients" not in failure.detail:
        secure, handshake = address.scheme in TLS_SCHEMES, _try_tls(address, min(access.timeout, _HANDSHAKE_SECONDS))
        if handshake and not secure:
            return Unreachable(Outcome.DENIED, "it speaks TLS; name it with rediss://")
        if handshake == WANTS_CERTIFICATE:
            failure = Unreachable(Outcome.DENIED, WANTS_CERTIFICATE)
    if failure.detail == WANTS_CERTIFICATE:
        return Unreachable(Outcome.DENIED, f"{failure.detail}; add ?ssl_certfile=FILE&ssl_keyfile=FILE to its address")
    return failure


def _try_tls(address: Address, seconds: float) -> str:
    """Empty if it does not speak TLS. Nothing is sent beyond the handshake, so any certificate will do."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    result = ""
    try:
        with (
            socket.create_connection((address.host, address.port), seconds) as plain,
            context.wrap_socket(plain, server_hostname=address.host) as secure,
        ):
            result = "accepted"
            secure.recv(1)  # Under TLS 1.3 the refusal of a client comes after the handshake.
    except OSError as error:
        return WANTS_CERTIFICATE if unreachable(error).detail == WANTS_CERTIFICATE else result
    return result


def _bounded_connection(url: str, access: Access) -> Any:
    connection: Any = redis_connection(url, access)
    connect = connection._connect
    vars(connection)["_connect"] = lambda: _BoundedSocket(connect(), access.timeout)
    return connection


def _ask(connection: Any, *command: str) -> Any:
    connection.send_command(*command)
    return connection.read_response()


def _ask_if_allowed(connection: Any, *command: str) -> Any:
    """An ACL or a managed service may refuse anything but INFO."""
    with suppress(redis.ResponseError):
        return _ask(connection, *command)
    return None


def _text(reply: Any) -> str:
    return reply.decode(errors="replace") if isinstance(reply, bytes) else str(reply) if type(reply) is int else ""


def _table(reply: Any) -> dict[str, str]:
    words = list(map(_text, reply)) if isinstance(reply, list) else []
    return dict(zip(words[::2], words[1::2], strict=False))


def _lost_quorums(connection: Any, page: Scrape) -> Iterator[Sample]:
    for primary in page.series.get(series.PRIMARY, [])[:MOST_MEMBERS]:
        try:
            _ask(connection, "SENTINEL", "CKQUORUM", primary.labels["primary"])
        except redis.ResponseError as error:
            if str(error).startswith("NOQUORUM"):
                yield Sample({"primary": primary.labels["primary"], "reply": str(error)}, 1)


def _recent_denials(connection: Any, page: Scrape) -> Iterator[Sample]:
    """INFO counts them since the start. The ACL log says when, and to whom."""
    if not any(total(page, series.ERRORS, kind=kind) for kind in ("NOPERM", "WRONGPASS")):
        return
    entries = _ask_if_allowed(connection, "ACL", "LOG", "20")
    for entry in map(_table, entries if isinstance(entries, list) else []):
        reason, age = entry.get("reason", ""), parse_number(entry.get("age-seconds", ""))
        command = entry.get("object", "") if reason == "command" else ""
        if age is not None and age < _RECENT_SECONDS and (reason in ("auth", "key") or command in DATA_COMMANDS):
            # What a client sent as its name in a failed login may be a password.
            user = "" if reason == "auth" else entry.get("username", "")
            yield Sample(
                {"reason": reason, "user": user, "command": command}, parse_number(entry.get("count", "")) or 1
            )


def _write_conditions(connection: Any, store: Component) -> dict[str, Setting]:
    """The settings that say whether a state in INFO stops writes. They are asked for only in that state."""
    saved = store.flag("last-save-status")
    names = ["save", "stop-writes-on-bgsave-error"] if saved and saved.value == "err" else []
    names += ["min-replicas-to-write"] if series.GOOD_REPLICAS in store.pages["redis"][-1].series else []
    values = {name: _table(_ask_if_allowed(connection, "CONFIG", "GET", name)).get(name) for name in names}
    return {name: Setting(name, value, store.origin) for name, value in values.items() if value is not None}


class _Restarts:
    """Counts the short runs that came before the present one, until that has lasted much longer than they did."""

    def __init__(self) -> None:
        self._run = ""
        self._started = 0.0
        self._lengths: deque[float] = deque(maxlen=100)

    def count(self, page: Scrape) -> list[Sample]:
        if series.RUN not in page.series:
            return []
        run, uptime = page.series[series.RUN][0].labels["id"], total(page, series.UPTIME)
        started = time.monotonic() - uptime
        if self._run and run != self._run and started - self._started < _SHORT_RUN_SECONDS:
            self._lengths.append(started - self._started)
        if uptime > max(_SETTLED_SECONDS, 2 * max(self._lengths, default=0)):
            self._lengths.clear()
        self._run, self._started = run, started
        return [Sample({}, len(self._lengths))] if self._lengths else []
