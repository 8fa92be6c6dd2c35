"""What a series tells, whichever product exports it and under whatever name."""

from enum import StrEnum, auto


class Meaning(StrEnum):
    # An engine's gauges.
    KV_USAGE = auto()
    """The share of its own KV blocks in use, from 0 to 1."""
    RUNNING_REQUESTS = auto()
    WAITING_REQUESTS = auto()
    WAITING_BY_REASON = auto()

    # An engine's counters.
    FINISHED_REQUESTS = auto()
    FINISHED_BY_REASON = auto()
    PREEMPTIONS = auto()
    PROMPT_TOKENS = auto()
    PROMPT_LENGTH_COUNT = auto()
    PROMPT_LENGTH_SUM = auto()
    PROMPT_LENGTH_BUCKETS = auto()
    FIRST_TOKEN_COUNT = auto()
    FIRST_TOKEN_SECONDS = auto()
    QUEUE_SECONDS = auto()
    SCHEDULED_TOKENS = auto()
    """Counted as they are computed, before their request has any output."""
    GPU_HITS = auto()
    GPU_QUERIES = auto()
    """In tokens, as are the hits."""
    EXTERNAL_HITS = auto()
    EXTERNAL_QUERIES = auto()
    """What the engine's own cache missed, and its connector was asked for."""
    OFFLOADS_REFUSED = auto()
    LOOKUP_COUNT = auto()
    LOOKUP_SECONDS = auto()
    """How long requests waited for the external cache to find their chunks and fetch them from its slower tiers."""
    PREFILL_SECONDS = auto()
    COMPUTED_TOKENS = auto()
    """The prompt tokens that no cache served."""

    # A cache server's or a store's.
    CACHE_BYTES = auto()
    """What its cache holds in memory."""
    MACHINE_BYTES = auto()
    KEY_HITS = auto()
    KEY_MISSES = auto()
    KEYS = auto()
    UPTIME = auto()
    ROUND_TRIP = auto()
    """Seconds in which it answered kvdoctor."""
    LOOKUPS = auto()
    LOOKED_UP_TOKENS = auto()
    """By `cache_salt`."""
    L1_HITS = auto()
    L2_HITS = auto()
    WRITES = auto()
    """To its first tier, in any unit."""
    L2_WRITES = auto()
    L2_FIRST_WRITES = auto()
    """Of the writes, those with a chunk that it had never written before."""
    L2_LOAD_COUNT = auto()
    L2_LOAD_SPEEDS = auto()
    """The sum of the loads' speeds, in GB/s."""
    EVICTIONS = auto()
    L2_EVICTIONS = auto()
    """By the cache server itself. A store counts its own."""
    EXPIRIES = auto()
    IDLE_COUNT = auto()
    IDLE_SECONDS = auto()
    """For a sample of the evicted chunks, how long they had been unused."""
    RETURN_COUNT = auto()
    RETURN_SECONDS = auto()
    """For the same sample, how long until they were wanted again. One that never is counts as five minutes."""
