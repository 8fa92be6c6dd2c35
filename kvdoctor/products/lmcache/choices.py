"""The values that settings take, where the catalogue cannot read them from the source."""

CACHE_POLICIES = ("LRU", "LFU", "FIFO", "MRU")
SERDES = ("naive", "kivi", "cachegen")
PD_ROLES = ("sender", "receiver", "both")
HASH_ALGORITHMS = ("builtin", "sha256", "sha256_cbor", "sha256_cbor_64bit", "xxhash", "xxhash_cbor")
LEGACY_KEY_LENGTH = 150

TRANSFER_ROLES = ("kv_both", "kv_producer", "kv_consumer")
LOAD_FAILURE_POLICIES = ("recompute", "fail")
