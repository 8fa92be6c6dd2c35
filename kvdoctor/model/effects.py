"""What a fault does. A finding that has an effect can be the cause of one that reports it."""

from collections.abc import Iterable, Iterator
from enum import StrEnum


class Effect(StrEnum):
    GPU_FAULTY = "gpu-faulty"
    SETTING_IGNORED = "setting-ignored"
    """A setting that the user wrote is not the one in effect."""
    SETTING_REFUSED = "setting-refused"
    HOST_MEMORY_EXHAUSTED = "host-memory-exhausted"
    CACHE_START_FAILS = "cache-start-fails"
    """LMCache cannot initialise inside the engine."""
    SERVER_DOWN = "server-down"
    """A process that others depend on is not running."""
    WRONG_ADDRESS = "wrong-address"
    """A client is pointed at something that does not answer it."""
    MP_SERVER_UNUSABLE = "mp-server-unusable"
    DAEMON_ABSENT = "daemon-absent"
    CRASH = "crash"
    """The process exits, or never gets through its start-up."""
    KILLED_BY_PROBE = "killed-by-probe"
    HANG = "hang"
    CACHE_OFF = "cache-off"
    """The engine serves, and skips its external cache."""
    STORE_WRITES_FAIL = "store-writes-fail"
    NOTHING_STORED = "nothing-stored"
    LOADS_FAIL = "loads-fail"
    """What a lookup promised cannot be loaded."""
    TRANSFERS_FAIL = "transfers-fail"
    """Between prefill and decode."""
    REQUESTS_FAIL = "requests-fail"
    NO_HITS = "no-hits"
    """Fewer prompt tokens come from a cache than could."""
    BACKEND_UNUSABLE = "backend-unusable"
    """The engine cannot use its remote store, whatever state that is in."""
    KEYS_DIFFER = "keys-differ"
    """Processes compute different keys for one prompt."""
    GPU_MEMORY_SHORT = "gpu-memory-short"
    KV_CACHE_FULL = "kv-cache-full"
    NO_KV_EVENTS = "no-kv-events"
    DATA_CORRUPT = "data-corrupt"
    NEEDLESS_WRITES = "needless-writes"
    """More is written, or waits to be, than the first tier makes room for."""
    CACHE_SLOW = "cache-slow"
    QUEUEING = "queueing"
    SLOW = "slow"
    """The first token comes late."""


_LEADS_TO = {
    Effect.GPU_FAULTY: (Effect.CRASH,),
    Effect.SETTING_REFUSED: (Effect.CRASH,),
    Effect.CACHE_START_FAILS: (Effect.CRASH,),
    Effect.WRONG_ADDRESS: (Effect.CACHE_OFF, Effect.CRASH),
    Effect.MP_SERVER_UNUSABLE: (Effect.CRASH,),
    Effect.CACHE_OFF: (Effect.NOTHING_STORED,),
    Effect.STORE_WRITES_FAIL: (Effect.NO_HITS,),
    Effect.NOTHING_STORED: (Effect.NO_HITS,),
    Effect.LOADS_FAIL: (Effect.REQUESTS_FAIL,),
    Effect.TRANSFERS_FAIL: (Effect.LOADS_FAIL,),
    Effect.KEYS_DIFFER: (Effect.NO_HITS,),
    Effect.CACHE_SLOW: (Effect.QUEUEING,),
    Effect.QUEUEING: (Effect.SLOW,),
}


def with_consequences(effects: Iterable[Effect]) -> Iterator[Effect]:
    for effect in effects:
        yield effect
        yield from with_consequences(_LEADS_TO.get(effect, ()))
