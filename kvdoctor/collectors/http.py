"""Requests that are bounded in time and size, follow no redirect and use no proxy."""

import ssl
import sys
import time

from msgspec import Struct

from kvdoctor import __version__, limits
from kvdoctor.collectors.network import Unreachable, unreachable
from kvdoctor.errors import KvdoctorError
from kvdoctor.model import Outcome
from kvdoctor.units import format_bytes, parse_number

# httpx imports its own command line, and with it rich and pygments, unless that import fails.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]

import httpx  # noqa: E402


class Reply(Struct, frozen=True):
    status: int
    text: str
    began: float = 0.0
    """When the first byte of the body came, on the monotonic clock."""


def tls_context(ca_file: str) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file or None)
    except OSError as error:
        raise KvdoctorError(f"--ca-file {ca_file}: {error.strerror or error}") from None


def open_client(
    secure: bool, token: str = "", ca_file: str = "", transport: httpx.BaseTransport | None = None
) -> httpx.Client:
    # Loading the system's certificates takes longer than a whole diagnosis, so plain HTTP gets an empty store.
    context = tls_context(ca_file) if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # No compression is asked for, so that a reply cannot inflate past its limit.
    headers = {"User-Agent": f"kvdoctor/{__version__}", "Accept-Encoding": "identity"}
    if token:
        headers["Authorization"] = f"Bearer {token}"
    return httpx.Client(verify=context, trust_env=False, headers=headers, transport=transport)


def get(client: httpx.Client, url: str, deadline: float) -> Reply:
    return request(client, "GET", url, deadline)


def request(client: httpx.Client, method: str, url: str, deadline: float, json: object = None) -> Reply:
    """`deadline` is on the monotonic clock. Raises Unreachable."""
    body, began = bytearray(), 0.0
    try:
        with client.stream(method, url, json=json, timeout=max(0.05, deadline - time.monotonic())) as response:
            announced = parse_number(response.headers.get("Content-Length", "")) or 0
            for chunk in response.iter_raw():
                body += chunk
                began = began or time.monotonic()
                if max(announced, len(body)) > limits.REPLY_BYTES:
                    raise KvdoctorError(f"its reply is larger than {format_bytes(limits.REPLY_BYTES)}")
                if time.monotonic() > deadline:
                    raise Unreachable(Outcome.TIMED_OUT, "its reply came too slowly")
    except httpx.TimeoutException:
        raise Unreachable(Outcome.TIMED_OUT, "timed out") from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise unreachable(error) from None
    return Reply(response.status_code, body.decode(errors="replace"), began)
