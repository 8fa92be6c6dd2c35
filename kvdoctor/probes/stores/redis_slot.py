"""A key in Redis or Valkey, which expires even if the probe is killed."""

import re
import secrets
from contextlib import suppress
from typing import Any

import redis
from redis.crc import key_slot

from kvdoctor.live.redis_store import WANTS_PASSWORD, connection_failure, redis_connection
from kvdoctor.model.options import Access
from kvdoctor.model.units import KIB, listing
from kvdoctor.probes.recorder import Fault, Unproven
from kvdoctor.probes.stores.slot import CHUNK_BYTES, LARGEST_VALUE, SMALLEST_VALUE, Slot
from kvdoctor.products.addresses import Address
from kvdoctor.products.redis.info import own_slots
from kvdoctor.products.redis.memory import Memory, read_memory

KEY_PREFIX = "kvdoctor:probe:"
_LEAST_TTL_SECONDS = 60
_KEYS_TRIED = 10_000
_SAMPLED_KEYS = 8
_SMALLEST_CHUNK = 64 * KIB  # Below this, a value is LMCache's metadata.
_SHARE_OF_MAXMEMORY = 8
_MEMORY_PER_BYTE = 5
"""The request's buffer, the value and the reply all count towards maxmemory, each rounded up by up to a quarter."""
_RESERVED_BYTES = 128 * KIB
_SAMPLING_BYTES = 256 * KIB
_KEY_BYTES = KIB


class RedisSlot(Slot):
    def __init__(self, url: str, address: Address, access: Access) -> None:
        self.name = f"{address.scheme}://{address}"
        self._connection: Any = redis_connection(url, access)
        self._address, self._access = address, access
        self._key = KEY_PREFIX + secrets.token_hex(8)
        self._ttl = max(_LEAST_TTL_SECONDS, int(4 * access.timeout))

    def connect(self) -> None:
        self._call("PING")
        info = b""
        with suppress(Fault, Unproven):
            info = self._call("INFO")
        if isinstance(info, bytes) and b"_mode:sentinel" in info:
            primaries = listing(re.findall(r"address=([^,\s]+)", info.decode(errors="replace")))
            raise Unproven(f"it is a Sentinel, which holds no data; name its primary, {primaries or 'once it has one'}")
        if isinstance(info, bytes) and b"cluster_enabled:1" in info:
            self._choose_key_of_this_node()

    def _choose_key_of_this_node(self) -> None:
        """Any other would be redirected."""
        with suppress(Fault, Unproven):
            nodes = self._call("CLUSTER", "NODES")
            own = own_slots(nodes.decode(errors="replace")) if isinstance(nodes, bytes) else []
            keys = (KEY_PREFIX + secrets.token_hex(8) for _ in range(_KEYS_TRIED if own else 0))
            self._key = next((key for key in keys if any(key_slot(key.encode()) in each for each in own)), self._key)

    def usual_size(self) -> int:
        """That of the chunks it holds, since a nearly full store takes a smaller value and refuses theirs."""
        memory = self._memory()
        # Redis allocates 24 KiB of statistics at the first use of each command, which a full store pays for in keys.
        if not memory or not memory.evicts or memory.free > _SAMPLING_BYTES:
            with suppress(Fault, Unproven):  # A proxy or an ACL may refuse these commands.
                keys = {self._call("RANDOMKEY") for _ in range(_SAMPLED_KEYS)}
                chunks = [key for key in keys if key and b"@" in key and self._call("TYPE", key) == b"string"]
                largest: int = max((self._call("STRLEN", key) for key in chunks), default=0)
                if largest >= _SMALLEST_CHUNK:
                    return min(largest, LARGEST_VALUE)
        if memory and memory.limit:
            return min(CHUNK_BYTES, max(KIB, memory.limit // _SHARE_OF_MAXMEMORY))
        return CHUNK_BYTES

    def room(self) -> int | None:
        memory = self._memory()
        if not memory:
            return SMALLEST_VALUE
        if not memory.evicts:
            return None
        if memory.free < _KEY_BYTES:
            return 0
        return max(SMALLEST_VALUE, (memory.free - _RESERVED_BYTES) // _MEMORY_PER_BYTE // KIB * KIB)

    def _memory(self) -> Memory | None:
        """None where a proxy or an ACL hides it."""
        with suppress(Fault, Unproven):
            info = self._call("INFO")
            return read_memory(info.decode(errors="replace")) if isinstance(info, bytes) else None
        return None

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
            raise Unproven(WANTS_PASSWORD) from None
        except redis.ResponseError as error:
            raise self._refusal(str(command[0]), error) from None
        except redis.InvalidResponse:
            raise self.fault(
                f"{self.name} is not a Redis server.", "it does not speak the Redis protocol", "Check the address."
            ) from None
        except (redis.RedisError, OSError) as error:
            raise self.cut_off(connection_failure(error, self._address, self._access)) from None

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
