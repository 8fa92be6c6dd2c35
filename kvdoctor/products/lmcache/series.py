"""LMCache's metrics, for the checks that are about LMCache itself."""

from kvdoctor.products.meanings import Meaning

# In the engine's process. vLLM's page repeats these.
HEALTHY = "lmcache:lmcache_is_healthy"
LOOKUPS = "lmcache:num_lookup_requests_total"
LOOKED_UP_TOKENS = "lmcache:num_lookup_tokens_total"
FOUND_TOKENS = "lmcache:num_lookup_hits_total"
RETRIEVES = "lmcache:num_retrieve_requests_total"
PROMISED_TOKENS = "lmcache:num_requested_tokens_total"
LOADED_TOKENS = "lmcache:num_hit_tokens_total"
STORES = "lmcache:num_store_requests_total"
STORED_TOKENS = "lmcache:num_stored_tokens_total"
FAILED_PUTS = "lmcache:put_failed_count"
FAILED_EVICTIONS = "lmcache:local_cpu_evict_failed_count_total"
CPU_BYTES = "lmcache:local_cache_usage"
DISK_BYTES = "lmcache:local_storage_usage"

# The MP server.
MP_LOOKED_UP_TOKENS = "lmcache_mp_lookup_requested_tokens_total"
MP_FOUND_TOKENS = "lmcache_mp_lookup_hit_tokens_total"
MP_EARLY_EXITS = "lmcache_mp_lookup_early_exit_requests_total"
L1_FOUND_TOKENS = "lmcache_mp_lookup_hit_l1_tokens_total"
L1_BYTES = "lmcache_mp_l1_memory_usage_bytes"
L1_WRITTEN = "lmcache_mp_l1_write_chunks_total"
L1_REFUSED = "lmcache_mp_l1_allocation_failure_chunks_total"
L1_READ = "lmcache_mp_l1_read_chunks_total"
L1_UNREAD = "lmcache_mp_l1_read_failure_chunks_total"
L2_FOUND_TOKENS = "lmcache_mp_lookup_hit_l2_tokens_total"
L2_BYTES = "lmcache_mp_l2_usage_bytes"
L2_SUBMITTED = "lmcache_mp_l2_store_submitted_objects_chunks_total"
L2_COMPLETED = "lmcache_mp_l2_store_completed_objects_chunks_total"
L2_READ = "lmcache_mp_l2_prefetch_load_submitted_objects_chunks_total"
L2_UNREAD = "lmcache_mp_l2_prefetch_failure_chunks_total"
L2_TASKS_SUBMITTED = "lmcache_mp_l2_store_submitted_requests_total"
L2_TASKS_ENDED = "lmcache_mp_l2_store_completed_requests_total"  # Counts the failed ones too.

# The coordinator.
HEARTBEAT_AGE = "lmcache_coordinator_registry_server_seconds_since_heartbeat"
MEMBERSHIP_CHANGES = "lmcache_coordinator_registry_server_membership_changes_total"
REGISTERED_SERVERS = "lmcache_coordinator_registry_servers_registered"

# kvdoctor's own names for the numbers in JSON replies.
STATUS_HEALTHY = "status:healthy"
STATUS_WORKERS = "status:workers"
STATUS_L2_ADAPTERS = "status:l2_adapters"
STATUS_L1_USED = "status:l1_used_bytes"
STATUS_L1_TOTAL = "status:l1_total_bytes"
QUOTA_TENANTS = "quota:tenants"
QUOTA_USED = "quota:used_bytes"
QUOTA_LIMIT = "quota:limit_bytes"

SERIES: dict[Meaning, tuple[str, ...]] = {
    Meaning.CACHE_BYTES: (STATUS_L1_USED, L1_BYTES),
    Meaning.LOOKUPS: ("lmcache_mp_lookups_requests_total",),
    Meaning.LOOKED_UP_TOKENS: (MP_LOOKED_UP_TOKENS,),
    Meaning.L1_HITS: (L1_FOUND_TOKENS,),
    Meaning.L2_HITS: (L2_FOUND_TOKENS,),
    Meaning.WRITES: (L1_WRITTEN, STORED_TOKENS),
    Meaning.L2_WRITES: (L2_TASKS_ENDED,),
    # A write of chunks that the adapter has written before moves no new bytes, and gets no sample of its speed.
    Meaning.L2_FIRST_WRITES: ("lmcache_mp_l2_store_throughput_GB_per_second_count",),
    Meaning.L2_LOAD_COUNT: ("lmcache_mp_l2_load_throughput_GB_per_second_count",),
    Meaning.L2_LOAD_SPEEDS: ("lmcache_mp_l2_load_throughput_GB_per_second_sum",),
    Meaning.EVICTIONS: ("lmcache_mp_l1_evicted_chunks_total", "lmcache:local_cpu_evict_keys_count_total"),
    Meaning.L2_EVICTIONS: ("lmcache_mp_l2_evicted_objects_chunks_total",),
    Meaning.IDLE_COUNT: ("lmcache_mp_l1_chunk_idle_before_evict_seconds_count",),
    Meaning.IDLE_SECONDS: ("lmcache_mp_l1_chunk_idle_before_evict_seconds_sum",),
    Meaning.RETURN_COUNT: ("lmcache_mp_l1_chunk_evict_reuse_gap_seconds_count",),
    Meaning.RETURN_SECONDS: ("lmcache_mp_l1_chunk_evict_reuse_gap_seconds_sum",),
}
