"""Settings of running servers: a Redis parameter, and a tenant's quota."""

import json
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, Self
from urllib.parse import quote, urlsplit

from msgspec.structs import replace

from kvdoctor.errors import KvdoctorError
from kvdoctor.model.options import Access
from kvdoctor.model.units import parse_redis_size, plural
from kvdoctor.products.addresses import THIS_MACHINE, parse_address
from kvdoctor.products.redis.memory import read_memory
from kvdoctor.redaction.salts import is_digest, shown_salt
from kvdoctor.remedies.targets.base import ChangedSince, Target

NO_QUOTA = "none"
_UNSALTED = "_default"


class ServerSetting(Target, frozen=True):
    url: str

    @property
    def name(self) -> str:
        address = parse_address(self.url)
        return f"{address.scheme}://{address}"

    def named_in(self, urls: Sequence[str]) -> str:
        """Whichever of these addresses is the same server's, or else nothing."""
        whole = (url if "://" in url else f"http://{url}" for url in urls)
        return next((url for url in whole if _place(url) == _place(self.url)), "")

    def without_credentials(self) -> Self:
        parts = urlsplit(self.url)
        return replace(self, url=f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}")

    def with_credentials(self, urls: Sequence[str]) -> Self:
        netloc = urlsplit(self.named_in(urls)).netloc
        return replace(self, url=urlsplit(self.url)._replace(netloc=netloc).geturl()) if "@" in netloc else self


def _place(url: str) -> tuple[str, int | None, str]:
    from kvdoctor.live.urls import checked_address

    address = checked_address(url)
    path = urlsplit(url).path.rstrip("/").removesuffix("/metrics").removesuffix("/v1")
    host = THIS_MACHINE if address.host in ("127.0.0.1", "::1") else address.host
    return host, address.port, path if address.scheme in ("http", "https") else ""


class RedisParameter(ServerSetting, frozen=True, tag="redis"):
    parameter: str

    undo_note = "entries that it has evicted since do not come back."

    def read(self, access: Access) -> str:
        reply = self._call(access, "CONFIG", "GET", self.parameter)
        if not isinstance(reply, list) or len(reply) != 2:
            raise KvdoctorError(f"{self.name} has no parameter {self.parameter}")
        return str(reply[1].decode(errors="replace"))

    def write(self, expected: str, state: str, access: Access) -> None:
        if self.read(access) != expected:
            raise ChangedSince(f"{self.parameter} of {self.name}")
        self._call(access, "CONFIG", "SET", self.parameter, state)

    def rehearse(self, expected: str, state: str, access: Access) -> str:
        size = parse_redis_size(state) if self.parameter == "maxmemory" else None
        return state if size is None else str(size)

    def shown(self, state: str) -> str:
        return f"{self.parameter} {state}"

    def loses_data(self, old: str, new: str) -> bool:
        return evicts(self.parameter, old, new)

    def watch_losses(self, old: str, new: str, access: Access) -> Callable[[], str]:
        suspected = super().watch_losses(old, new, access)
        if not self.loses_data(old, new) or (before := self._evicted_keys(access)) is None:
            return suspected

        def counted() -> str:
            after = self._evicted_keys(access)
            if after is None or after < before:
                return suspected()
            return f"{self.name} evicted {plural(after - before, 'key')} meanwhile" if after > before else ""

        return counted

    def _evicted_keys(self, access: Access) -> int | None:
        try:
            memory = read_memory(self._call(access, "INFO", "default").decode(errors="replace"))
        except KvdoctorError:
            return None
        return memory.evicted_keys if memory else None

    def _call(self, access: Access, *arguments: str) -> Any:
        import redis

        from kvdoctor.live.network import unreachable
        from kvdoctor.live.redis_store import redis_connection

        connection: Any = redis_connection(self.url, access)
        try:
            connection.send_command(*arguments)
            return connection.read_response()
        except redis.AuthenticationError:
            raise KvdoctorError(f"{self.name} wants its password; give the address that has it with --url") from None
        except redis.ResponseError as error:
            raise KvdoctorError(f"{self.name} refuses {arguments[0]} {arguments[1]}: {error}") from None
        except (redis.RedisError, OSError) as error:
            raise KvdoctorError(f"{self.name}: {unreachable(error).detail}") from None
        finally:
            connection.disconnect()


def evicts(parameter: str, old: str, new: str) -> bool:
    """Whether this change of a Redis parameter can make it delete keys."""
    if parameter == "maxmemory":
        before, after = parse_redis_size(old), parse_redis_size(new)
        return bool(after) and (not before or (after or 0) < before)
    return parameter == "maxmemory-policy" and new != "noeviction"


class Quota(ServerSetting, frozen=True, tag="quota"):
    """Its state is a limit in GiB, or NO_QUOTA."""

    list_route: str
    salt: str
    """As reports show it, which may be a digest."""
    named: bool
    """Whether the user named the address, and so the token was given for it."""

    @property
    def _tenant(self) -> str:
        return shown_salt(self.salt) or _UNSALTED

    def read(self, access: Access) -> str:
        return self._look_up(access)[1]

    def write(self, expected: str, state: str, access: Access) -> None:
        salt, present = self._look_up(access)
        if present != expected:
            raise ChangedSince(f"the quota of {self._tenant} on {self.name}")
        if is_digest(salt):
            raise KvdoctorError(f"{self.name} lists no tenant {self._tenant}")
        prefix = "/l2/quota" if self.list_route.startswith("/l2/") else "/quota"
        escaped = quote(salt, safe="").replace(".", "%2E")
        try:
            if state == NO_QUOTA:
                self._request(access, "DELETE", f"{prefix}/{escaped}")
            else:
                self._request(access, "PUT", f"{prefix}/{escaped}", {"limit_gb": float(state)})
        except KvdoctorError as error:
            raise KvdoctorError(str(error).replace(escaped, self._tenant).replace(salt, self._tenant)) from None

    def _look_up(self, access: Access) -> tuple[str, str]:
        """The salt as the server knows it, and its state."""
        text = self._request(access, "GET", self.list_route)
        try:
            reply = json.loads(text)
            if "users" in reply:
                limits = {salt: user.get("limit_gb") for salt, user in reply["users"].items()}
            else:
                rows = reply["by_cache_salt"]
                limits = {
                    row["cache_salt"] or _UNSALTED: row["quota_limit_gb"] if row["quota_exists"] else None
                    for row in rows
                }
            salt = next((each for each in limits if shown_salt(each) == self._tenant), self.salt or _UNSALTED)
            return salt, NO_QUOTA if limits.get(salt) is None else _to_the_byte(limits[salt])
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
            raise KvdoctorError(f"{self.name}{self.list_route} is not a list of quotas") from None

    def rehearse(self, expected: str, state: str, access: Access) -> str:
        return _to_the_byte(state)

    def shown(self, state: str) -> str:
        limit = state if state == NO_QUOTA else f"{float(state):g} GiB"
        return f"quota of {self._tenant}: {limit}"

    def loses_data(self, old: str, new: str) -> bool:
        # By version, a salt with no quota is either exempt or wiped, so both ways can delete.
        return NO_QUOTA in (old, new) or float(new) < float(old)

    def _request(self, access: Access, method: str, route: str, body: Any = None) -> str:
        from kvdoctor.live.http import open_client, request
        from kvdoctor.live.network import Unreachable

        token = access.token if self.named else ""
        with closing(open_client(self.url.startswith("https:"), token, access.ca_file)) as client:
            try:
                reply = request(client, method, self.url + route, time.monotonic() + access.timeout, body)
            except Unreachable as failure:
                raise KvdoctorError(f"{self.name}: {failure.detail}") from None
        if reply.status >= 300:
            raise KvdoctorError(f"{self.name} answers {method} {route} with HTTP {reply.status}: {reply.text[:200]}")
        return reply.text


def _to_the_byte(gib: str | float) -> str:
    """The servers keep whole bytes."""
    return repr(int(float(gib) * 2**30) / 2**30)
