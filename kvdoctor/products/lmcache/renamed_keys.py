"""LMCache names that no table maps: those of its first config format, and those that people commonly write."""

FIRST_FORMAT = {"local_device": "local_disk", "max_local_cache_size": "max_local_disk_size"}
SUCCESSORS = FIRST_FORMAT | {
    "instance_id": "lmcache_instance_id",
    "worker_ports": "lmcache_worker_ports",
    "worker_heartbeat_time": "lmcache_worker_heartbeat_time",
    "eviction_policy": "cache_policy",
    "enable_nixl": "enable_pd",
    "nixl_receiver_host": "pd_peer_host",
    "nixl_receiver_port": "pd_peer_init_port",
    "weka_path": "gds_path",
    "cufile_buffer_size": "gds_buffer_size",
}

RETIRED = frozenset({"use_experimental", "pipelined_backend", "distributed_url", "lookup_url", "nixl_enable_gc"})
"""Charts and examples still set these. Nothing replaces them, and nothing is lost."""

MP_FLAGS = {
    "chunk_size": "--chunk-size",
    "max_local_cpu_size": "--l1-size-gb",
    "cache_policy": "--eviction-policy",
    "remote_url": "--l2-adapter",
    "local_disk": "--l2-adapter",
    "max_local_disk_size": "--l2-adapter",
    "pre_caching_hash_algorithm": "--hash-algorithm",
}
"""The flag of `lmcache server` that does what an in-process key does."""
