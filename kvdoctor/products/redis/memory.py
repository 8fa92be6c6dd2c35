"""How near a Redis is to evicting, from its reply to INFO."""

import re

from msgspec import Struct


class Memory(Struct, frozen=True):
    limit: int
    """0 when there is none."""
    used: int
    """The bytes that count towards the limit."""
    evicts: bool
    """Whether passing the limit would delete keys that it holds now."""
    evicted_keys: int | None
    """Since it started."""

    @property
    def free(self) -> int:
        return self.limit - self.used


def read_memory(info: str) -> Memory | None:
    """None when the reply does not give the limit and the use."""
    numbers = {name: int(value) for name, value in re.findall(r"^(\w+):(\d+)\r?$", info, re.MULTILINE)}
    if not {"maxmemory", "used_memory"} <= numbers.keys():
        return None
    none_expire = "# Keyspace" in info and not re.search(r"\bexpires=[1-9]", info)
    keeps_keys = "maxmemory_policy:noeviction" in info or ("maxmemory_policy:volatile-" in info and none_expire)
    return Memory(
        limit=numbers["maxmemory"],
        used=numbers["used_memory"] - numbers.get("mem_not_counted_for_evict", 0),
        evicts=bool(numbers["maxmemory"]) and not keeps_keys,
        evicted_keys=numbers.get("evicted_keys"),
    )
