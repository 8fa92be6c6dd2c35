"""Choosing the collector for an address."""

import re
from urllib.parse import urlsplit

from kvdoctor.errors import KvdoctorError
from kvdoctor.live.network import Target
from kvdoctor.model.options import Access
from kvdoctor.products.addresses import REDIS_SCHEMES, Address, listed_servers, parse_address, redis_addresses
from kvdoctor.products.redis.product import GROUP_SCHEMES, PORT

_DEFAULT_PORTS = {"http": 80, "https": 443, "lm": None} | dict.fromkeys(REDIS_SCHEMES, PORT)


def checked_address(url: str) -> Address:
    """With its scheme's default port. Raises KvdoctorError."""
    address = parse_address(url)
    if address.scheme not in _DEFAULT_PORTS:
        raise KvdoctorError(
            f"{url}: use an http://, https://, redis://, rediss://, valkey://, redis-cluster://, redis-sentinel:// or "
            "lm:// address" + ("; a Mooncake master's is http://HOST:9003" if "mooncake" in address.scheme else "")
        )
    try:
        if address.scheme in GROUP_SCHEMES:
            return _first_of_group(url)
        port = urlsplit(url).port or _DEFAULT_PORTS[address.scheme]
    except ValueError:
        raise KvdoctorError(f"{url}: the host or the port is not valid") from None
    if not address.host or not port:
        raise KvdoctorError(f"{url}: the address needs a host and a port")
    return Address(address.scheme, address.host, port)


def _first_of_group(url: str) -> Address:
    for server in listed_servers(url):
        checked_address(f"redis://{server.strip()}")
    return redis_addresses(url)[0]


def http_address(url: str, flag: str) -> tuple[str, Address]:
    """The base to which routes are added, and its address. Raises KvdoctorError."""
    url = url if "://" in url else f"http://{url}"
    if parse_address(url).scheme not in ("http", "https"):
        raise KvdoctorError(f"{flag} {url}: use an http:// or https:// address")
    return re.split("[?#]", url)[0].rstrip("/"), checked_address(url)


def url_source(url: str, access: Access, named_by: str = "") -> Target:
    """`named_by` is the component in whose settings the address was found, if the user did not name it."""
    url = url if "://" in url else f"http://{url}"
    address = checked_address(url)
    if address.scheme in REDIS_SCHEMES:
        from kvdoctor.live.redis_group import RedisGroup
        from kvdoctor.live.redis_store import RedisStore

        kind = RedisGroup if address.scheme in GROUP_SCHEMES or not named_by else RedisStore
        return kind(url, address, access, named_by)
    if address.scheme == "lm":
        from kvdoctor.live.legacy_server import LegacyServer

        return LegacyServer(address, access, named_by)
    from kvdoctor.live.http_server import HttpServer

    return HttpServer(url, address, access, named_by)
