"""Choosing the collector for an address."""

import re
from urllib.parse import urlsplit

from kvdoctor.collectors.network import Target
from kvdoctor.effective.addresses import REDIS_SCHEMES, Address, parse_address
from kvdoctor.errors import KvdoctorError
from kvdoctor.options import Options

_DEFAULT_PORTS = {"http": 80, "https": 443, "lm": None} | dict.fromkeys(REDIS_SCHEMES, 6379)


def checked_address(url: str) -> Address:
    """With its scheme's default port. Raises KvdoctorError."""
    address = parse_address(url)
    if address.scheme not in _DEFAULT_PORTS:
        raise KvdoctorError(f"{url}: use an http://, https://, redis://, rediss://, valkey:// or lm:// address")
    try:
        port = urlsplit(url).port or _DEFAULT_PORTS[address.scheme]
    except ValueError:
        raise KvdoctorError(f"{url}: the host or the port is not valid") from None
    if not address.host or not port:
        raise KvdoctorError(f"{url}: the address needs a host and a port")
    return Address(address.scheme, address.host, port)


def http_address(url: str, flag: str) -> tuple[str, Address]:
    """The base to which routes are added, and its address. Raises KvdoctorError."""
    url = url if "://" in url else f"http://{url}"
    if parse_address(url).scheme not in ("http", "https"):
        raise KvdoctorError(f"{flag} {url}: use an http:// or https:// address")
    return re.split("[?#]", url)[0].rstrip("/"), checked_address(url)


def url_source(url: str, options: Options, named_by: str = "") -> Target:
    """`named_by` is the component in whose settings the address was found, if the user did not name it."""
    url = url if "://" in url else f"http://{url}"
    address = checked_address(url)
    if address.scheme in REDIS_SCHEMES:
        from kvdoctor.collectors.redis_store import RedisStore

        return RedisStore(url, address, options, named_by)
    if address.scheme == "lm":
        from kvdoctor.collectors.legacy_server import LegacyServer

        return LegacyServer(address, options, named_by)
    from kvdoctor.collectors.http_server import HttpServer

    return HttpServer(url, address, options, named_by)
