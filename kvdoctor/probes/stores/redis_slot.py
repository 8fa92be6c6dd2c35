"""A key in Redis or Valkey, which expires even if the probe is killed."""

import re
import secrets
from contextlib import suppress
from typing import Any

import redis

from kvdoctor.collectors.network import unreachable
from kvdoctor.collectors.redis_store import redis_connection
from kvdoctor.effective.addresses import Address
from kvdoctor.options import Options
from kvdoctor.probes.recorder import Fault, Unproven
from kvdoctor.probes.stores.slot import CHUNK_BYTES, LARGEST_VALUE, Slot
from kvdoctor.units import KIB

KEY_PREFIX = "kvdoctor:probe:"
_LEAST_TTL_SECONDS = 60
_SAMPLED_KEYS = 8
_SMALLEST_CHUNK = 64 * KIB  # Below this, a value is LMCache's metadata.
_SHARE_OF_MAXMEMORY = 8


class RedisSlot(Slot):
    def __init__(self, url: str, address: Address, options: Options) -> None:
        self.name = f"{address.scheme}://{address}"
        self._connection: Any = redis_connection(url, options)
        self._key = KEY_PREFIX + secrets.token_hex(8)
        self._ttl = max(_LEAST_TTL_SECONDS, int(4 * options.timeout))

    def connect(self) -> None:
        self._call("PING")

    def usual_size(self) -> int:
        """That of the chunks it holds, since a nearly full store takes a smaller value and refuses theirs."""
        with suppress(Fault, Unproven):  # A proxy or an ACL may refuse these commands.
            keys = {self._call("RANDOMKEY") for _ in range(_SAMPLED_KEYS)}
            chunks = [key for key in keys if key and b"@" in key and self._call("TYPE", key) == b"string"]
            largest: int = max((self._call("STRLEN", key) for key in chunks), default=0)
            if largest >= _SMALLEST_CHUNK:
                return min(largest, LARGEST_VALUE)
        with suppress(Fault, Unproven):
            if limit := re.search(rb"^maxmemory:([1-9]\d*)", self._call("INFO", "memory"), re.MULTILINE):
                return min(CHUNK_BYTES, max(KIB, int(limit[1]) // _SHARE_OF_MAXMEMORY))
        return CHUNK_BYTES

    def write(self, value: bytes | memoryview) -> None:
        self._call("SET", self._key, value, "EX", self._ttl)

    def read(self) -> bytes:
        value = self._call("GET", self._key)
        if not isinstance(value, bytes):
            raise self.lost(
                "Raise maxmemory. Under a volatile-* policy, set maxmemory-policy to allkeys-lru: LMCache's keys have "
                "no TTL, so only keys like the probe's can be evicted."
            )
        return value

    def delete(self) -> str:
        try:
            self._call("DEL", self._key)
        except Unproven as reason:
            return f"{reason}; the key expires in {self._ttl} s"
        return ""

    def close(self) -> None:
        self._connection.disconnect()

    def _call(self, *command: object) -> Any:
        try:
            self._connection.send_command(*command)
            return self._connection.read_response()
        except redis.AuthenticationError:
            raise Unproven("it wants a valid password; name it as redis://:PASSWORD@HOST:PORT") from None
        except redis.ResponseError as error:
            raise self._refusal(str(command[0]), error) from None
        except redis.InvalidResponse:
            raise self.fault(
                f"{self.name} is not a Redis server.", "it does not speak the Redis protocol", "Check the address."
            ) from None
        except (redis.RedisError, OSError) as error:
            raise self.cut_off(unreachable(error)) from None

    def _refusal(self, command: str, error: redis.ResponseError) -> Fault | Unproven:
        detail = f"{command} was refused: {error}"
        if isinstance(error, redis.exceptions.NoPermissionError):
            return Unproven(f"this user may not run {command} on {KEY_PREFIX}* keys")
        if isinstance(error, redis.exceptions.AskError) or str(error).startswith(("MOVED", "ASK")):
            return Unproven("it is one node of a Redis Cluster, and redirects are not followed")
        if isinstance(error, redis.exceptions.OutOfMemoryError):
            fix = "Set maxmemory-policy to allkeys-lru, which deletes the oldest entries, or raise maxmemory."
            return self.fault("The store is full, and refuses a chunk-sized value.", detail, fix)
        if isinstance(error, redis.ReadOnlyError):
            return self.fault("The store is a read-only replica.", detail, "Give the engines the primary's address.")
        return self.fault(f"The store refuses {command}.", detail, "Remove the cause that its reply names.")
