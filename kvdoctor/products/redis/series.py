"""The series that kvdoctor makes of Redis's replies. A plain number in INFO is `redis:NAME`."""

from kvdoctor.products.meanings import Meaning

USED_MEMORY = "redis:used_memory"
UPTIME = "redis:uptime_seconds_total"
RUN = "redis:run_info"
"""Its `id` changes at every start."""
KEYS = "redis:keys"
EXPIRING_KEYS = "redis:expiring_keys"
MEAN_TTL = "redis:mean_ttl_seconds"
ERRORS = "redis:errors_total"
"""Error replies, by `kind`."""
COMMANDS = "redis:data_commands_total"
"""By `kind`, read or write, and by `outcome`, run or refused."""
ALL_COMMANDS = "redis:commands_processed_total"
GOOD_REPLICAS = "redis:min_slaves_good_slaves"
"""Present only under min-replicas-to-write."""

ALL_SLOTS = 16384
ASSIGNED_SLOTS = "redis:cluster_slots_assigned"
FAILED_SLOTS = "redis:cluster_slots_fail"
SUSPECT_SLOTS = "redis:cluster_slots_pfail"
SHARDS = "redis:cluster_size"
NODE_SLOTS = "redis:cluster_node_slots"
"""By `address` and `state`: myself, ok, fail? or fail."""
PRIMARY = "redis:sentinel_primary_replicas"
"""By `primary` (its name), `address` and `status`: ok, sdown or odown."""

# Only from a live server.
ROUND_TRIP = "redis:round_trip_seconds"
NO_QUORUM = "redis:sentinel_no_quorum"
"""By `primary`, with the sentinel's `reply`."""
DENIALS = "redis:recent_acl_denials"
"""By `reason` (auth, command or key), `user` and `command`."""
RESTARTS = "redis:restarts_in_a_row"

EXPORTER_UP = "redis_up"
"""Of redis_exporter, in Prometheus."""

SERIES: dict[Meaning, tuple[str, ...]] = {
    Meaning.CACHE_BYTES: (USED_MEMORY,),
    Meaning.MACHINE_BYTES: ("redis:total_system_memory",),
    Meaning.KEY_HITS: ("redis:keyspace_hits_total",),
    Meaning.KEY_MISSES: ("redis:keyspace_misses_total",),
    Meaning.KEYS: (KEYS,),
    Meaning.EVICTIONS: ("redis:evicted_keys_total",),
    Meaning.EXPIRIES: ("redis:expired_keys_total",),
    Meaning.UPTIME: (UPTIME,),
    Meaning.ROUND_TRIP: (ROUND_TRIP,),
}
