"""Settings of running servers: a Redis parameter, and a tenant's quota."""

import json
import time
from typing import Any
from urllib.parse import quote

from kvdoctor.effective.addresses import parse_address
from kvdoctor.errors import KvdoctorError
from kvdoctor.options import Options
from kvdoctor.remedies.targets.base import ChangedSince, Target
from kvdoctor.units import parse_redis_size

NO_QUOTA = "none"
_UNSALTED = "_default"


class RedisParameter(Target, frozen=True, tag="redis"):
    url: str
    parameter: str

    undo_note = "entries that it has evicted since do not come back."

    @property
    def name(self) -> str:
        address = parse_address(self.url)
        return f"{address.scheme}://{address}"

    def read(self, options: Options) -> str:
        reply = self._config(options, "GET", self.parameter)
        if not isinstance(reply, list) or len(reply) != 2:
            raise KvdoctorError(f"{self.name} has no parameter {self.parameter}")
        return str(reply[1].decode(errors="replace"))

    def write(self, expected: str, state: str, options: Options) -> None:
        if self.read(options) != expected:
            raise ChangedSince(f"{self.parameter} of {self.name}")
        self._config(options, "SET", self.parameter, state)

    def rehearse(self, expected: str, state: str, options: Options) -> str:
        size = parse_redis_size(state) if self.parameter == "maxmemory" else None
        return state if size is None else str(size)

    def shown(self, state: str) -> str:
        return f"{self.parameter} {state}"

    def loses_data(self, old: str, new: str) -> bool:
        return evicts(self.parameter, old, new)

    def _config(self, options: Options, *arguments: str) -> Any:
        import redis

        from kvdoctor.collectors.network import unreachable
        from kvdoctor.collectors.redis_store import redis_connection

        connection: Any = redis_connection(self.url, options)
        try:
            connection.send_command("CONFIG", *arguments)
            return connection.read_response()
        except (redis.ResponseError, redis.AuthenticationError) as error:
            raise KvdoctorError(f"{self.name} refuses CONFIG {arguments[0]}: {error}") from None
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


class Quota(Target, frozen=True, tag="quota"):
    """Its state is a limit in GiB, or NO_QUOTA."""

    url: str
    list_route: str
    salt: str
    named: bool
    """Whether the user named the address, and so the token was given for it."""

    @property
    def name(self) -> str:
        address = parse_address(self.url)
        return f"{address.scheme}://{address}"

    def read(self, options: Options) -> str:
        text = self._request(options, "GET", self.list_route)
        try:
            reply = json.loads(text)
            if "users" in reply:
                limit = reply["users"].get(self.salt or _UNSALTED, {}).get("limit_gb")
            else:
                rows = [row for row in reply["by_cache_salt"] if row["cache_salt"] == self.salt and row["quota_exists"]]
                limit = rows[0]["quota_limit_gb"] if rows else None
            return NO_QUOTA if limit is None else _to_the_byte(limit)
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
            raise KvdoctorError(f"{self.name}{self.list_route} is not a list of quotas") from None

    def write(self, expected: str, state: str, options: Options) -> None:
        if self.read(options) != expected:
            raise ChangedSince(f"the quota of {self.salt or _UNSALTED} on {self.name}")
        prefix = "/l2/quota" if self.list_route.startswith("/l2/") else "/quota"
        route = f"{prefix}/{quote(self.salt or _UNSALTED, safe='').replace('.', '%2E')}"
        if state == NO_QUOTA:
            self._request(options, "DELETE", route)
        else:
            self._request(options, "PUT", route, {"limit_gb": float(state)})

    def rehearse(self, expected: str, state: str, options: Options) -> str:
        return _to_the_byte(state)

    def shown(self, state: str) -> str:
        limit = state if state == NO_QUOTA else f"{float(state):g} GiB"
        return f"quota of {self.salt or _UNSALTED}: {limit}"

    def loses_data(self, old: str, new: str) -> bool:
        # By version, a salt with no quota is either exempt or wiped, so both ways can delete.
        return NO_QUOTA in (old, new) or float(new) < float(old)

    def _request(self, options: Options, method: str, route: str, body: Any = None) -> str:
        from kvdoctor.collectors.http import get, open_client
        from kvdoctor.collectors.network import Unreachable, unreachable

        import httpx  # isort: skip - after the module that keeps its command line from loading

        token = options.token if self.named else ""
        with open_client(self.url.startswith("https:"), token, options.ca_file) as client:
            try:
                if method == "GET":
                    reply: Any = get(client, self.url + route, time.monotonic() + options.timeout)
                    status = reply.status
                else:
                    reply = client.request(method, self.url + route, json=body, timeout=options.timeout)
                    status = reply.status_code
            except Unreachable as failure:
                raise KvdoctorError(f"{self.name}: {failure.detail}") from None
            except httpx.HTTPError as error:
                raise KvdoctorError(f"{self.name}: {unreachable(error).detail}") from None
        if status >= 300:
            raise KvdoctorError(f"{self.name} answers {method} {route} with HTTP {status}: {reply.text[:200]}")
        return str(reply.text)


def _to_the_byte(gib: str | float) -> str:
    """The servers keep whole bytes."""
    return repr(int(float(gib) * 2**30) / 2**30)
