"""The metrics of Mooncake's master. Its clients hold the memory, and it decides where each value goes."""

from kvdoctor.products.meanings import Meaning

ALLOCATED = "master_allocated_bytes"
CAPACITY = "master_total_capacity_bytes"
CLIENTS = "master_active_clients"
PUTS = "master_put_start_requests_total"
BATCHED_PUTS = "master_batch_put_start_items_total"
PUTS_WITHOUT_ROOM = "master_put_start_alloc_failures_total"
"""Single and batched. The other failures of a put include a key that is stored already."""
LOOKUPS = ("master_exist_key_requests_total", "master_batch_exist_key_requests_total")
EVICTIONS_TRIED = "master_attempted_evictions_total"
EVICTIONS_DONE = "master_successful_evictions_total"
"""Rounds of eviction that freed anything."""

SERIES: dict[Meaning, tuple[str, ...]] = {
    Meaning.CACHE_BYTES: (ALLOCATED,),
    Meaning.KEYS: ("master_key_count",),
    Meaning.EVICTIONS: ("master_evicted_key_count",),
}
NAMES = (
    *(CAPACITY, CLIENTS, PUTS, BATCHED_PUTS, PUTS_WITHOUT_ROOM, EVICTIONS_TRIED, EVICTIONS_DONE, *LOOKUPS),
    *(name for names in SERIES.values() for name in names),
)
"""Listed in full, since other programs' series start with `master_` too."""
