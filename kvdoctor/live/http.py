"""Requests that are bounded in time and size, follow no redirect and use no proxy.

On http.client, since an agent makes hundreds in each cycle, and larger clients cost several times its CPU.
"""

import base64
import contextlib
import http.client
import json
import socket
import ssl
import time
from collections.abc import Callable
from urllib.parse import SplitResult, quote, unquote, urlsplit

from msgspec import Struct

from kvdoctor import __version__
from kvdoctor.errors import KvdoctorError
from kvdoctor.live.network import Unreachable, unreachable
from kvdoctor.model import Outcome, limits
from kvdoctor.model.units import format_bytes

_CHUNK_BYTES = 256 * 1024
_KEPT_IN_A_PATH = "%/?&=:@+,;[]!$'()*"


class Reply(Struct, frozen=True):
    status: int
    text: str
    began: float = 0.0
    """When the first byte of the body came, on the monotonic clock."""


Transport = Callable[[str], Reply]
"""Fetches a path by another way than a connection to the server."""


class Client:
    """For one server. Threads may share it, and `close` ends the requests that they wait for."""

    def __init__(self, context: ssl.SSLContext | None, transport: Transport | None) -> None:
        # No compression is asked for, so that a reply cannot inflate past its limit.
        self.headers = {"User-Agent": f"kvdoctor/{__version__}", "Accept": "*/*", "Accept-Encoding": "identity"}
        self._context = context
        self._transport = transport
        self._idle: list[http.client.HTTPConnection] = []
        self._busy: set[socket.socket] = set()

    def send(self, method: str, url: SplitResult, deadline: float, body: bytes | None) -> Reply:
        if self._transport:
            return self._transport(url.path)
        # The server may have closed an idle connection, so one carries only a request that can be made again.
        if method == "GET":
            with contextlib.suppress(IndexError, ConnectionError, ssl.SSLEOFError):
                return self._exchange(self._idle.pop(), method, url, deadline, body)
        return self._exchange(self._connection(url), method, url, deadline, body)

    def close(self) -> None:
        for waiting in list(self._busy):
            with contextlib.suppress(OSError):
                waiting.shutdown(socket.SHUT_RDWR)
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()

    def _connection(self, url: SplitResult) -> http.client.HTTPConnection:
        if self._context:
            return http.client.HTTPSConnection(url.hostname or "", url.port or 443, context=self._context)
        return http.client.HTTPConnection(url.hostname or "", url.port or 80)

    def _exchange(
        self, connection: http.client.HTTPConnection, method: str, url: SplitResult, deadline: float, body: bytes | None
    ) -> Reply:
        headers = self.headers | _basic_authorization(url) | ({"Content-Type": "application/json"} if body else {})
        path = quote((url.path or "/") + (f"?{url.query}" if url.query else ""), _KEPT_IN_A_PATH)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(connection.close)
            connection.timeout = max(0.05, deadline - time.monotonic())
            if not connection.sock:
                connection.connect()
            waiting = connection.sock
            waiting.settimeout(connection.timeout)
            self._busy.add(waiting)
            try:
                connection.request(method, path, body, headers)
                with connection.getresponse() as response:
                    reply = _read(response, deadline)
            finally:
                self._busy.discard(waiting)
            if connection.sock and not self._idle:
                self._idle.append(connection)
                on_failure.pop_all()
        return reply


def open_client(secure: bool, token: str = "", ca_file: str = "", transport: Transport | None = None) -> Client:
    try:
        client = Client(ssl.create_default_context(cafile=ca_file or None) if secure else None, transport)
    except OSError as error:
        raise KvdoctorError(f"--ca-file {ca_file}: {error.strerror or error}") from None
    if token := token.strip():
        if not (token.isascii() and token.isprintable()):
            raise KvdoctorError("--token: it must be ASCII, on one line")
        client.headers["Authorization"] = f"Bearer {token}"
    return client


def get(client: Client, url: str, deadline: float) -> Reply:
    return request(client, "GET", url, deadline)


def request(client: Client, method: str, url: str, deadline: float, body: object = None) -> Reply:
    """`deadline` is on the monotonic clock, and `body` is sent as JSON. Raises Unreachable."""
    try:
        return client.send(method, urlsplit(url), deadline, None if body is None else json.dumps(body).encode())
    except OSError as error:
        raise unreachable(error) from None
    except http.client.IncompleteRead:
        raise Unreachable(Outcome.BROKEN, "it hung up in the middle of its reply") from None
    except (http.client.InvalidURL, UnicodeError):
        raise Unreachable(Outcome.UNRESOLVED, "its name is not valid") from None
    except (http.client.HTTPException, ValueError):
        raise Unreachable(Outcome.BROKEN, "its reply is illegal in HTTP") from None


def check_size(size: int) -> None:
    if size > limits.REPLY_BYTES:
        raise KvdoctorError(f"its reply is larger than {format_bytes(limits.REPLY_BYTES)}")


def _read(response: http.client.HTTPResponse, deadline: float) -> Reply:
    check_size(response.length or 0)
    body, began = bytearray(), 0.0
    # Asked before the body too: headers that `close` cut short look like a whole, empty reply.
    while time.monotonic() <= deadline:
        if not (chunk := response.read1(_CHUNK_BYTES)):
            break
        body += chunk
        began = began or time.monotonic()
        check_size(len(body))
    else:
        raise Unreachable(Outcome.TIMED_OUT, "its reply came too slowly")
    if response.length:
        raise http.client.IncompleteRead(b"")
    return Reply(response.status, body.decode(errors="replace"), began)


def _basic_authorization(url: SplitResult) -> dict[str, str]:
    if not (url.username or url.password):
        return {}
    pair = f"{unquote(url.username or '')}:{unquote(url.password or '')}"
    return {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}
