"""The values that settings take, each with the releases that accept it. Ranges are inclusive; empty means open."""

Choices = dict[str, tuple[str, str]]


def _since(release: str, *names: str) -> Choices:
    return dict.fromkeys(names, (release, ""))


CACHE_POLICIES = ("LRU", "LFU", "FIFO", "MRU")
SERDES = ("naive", "kivi", "cachegen")
PD_ROLES = ("sender", "receiver", "both")
HASH_ALGORITHMS = ("builtin", "sha256", "sha256_cbor", "sha256_cbor_64bit", "xxhash", "xxhash_cbor")
LEGACY_KEY_LENGTH = 150

EVICTION_POLICIES = _since("", "LRU", "noop") | _since("0.4.5", "IsolatedLRU") | _since("0.5.6", "ARC")
L2_ADAPTERS = (
    _since("", "fs", "fs_native", "resp", "s3", "mooncake_store", "nixl_store", "nixl_store_dynamic", "dax")
    | _since("", "raw_block", "hfbucket", "plugin", "native_plugin", "mock")
    | _since("0.5.0", "valkey", "hf3fs", "bigtable", "aerospike", "nixl_native", "p2p", "fault_inject")
    | _since("0.5.2", "sagemaker-hyperpod")
)
"""A lower bound only: an adapter may have come later than the release given."""

TRANSFER_FIELDS = (
    _since("", "kv_connector", "kv_role", "engine_id", "kv_buffer_device", "kv_port", "kv_connector_extra_config")
    | _since("", "kv_connector_module_path", "enable_permute_local_kv", "kv_load_failure_policy")
    | dict.fromkeys(("kv_parallel_size", "kv_rank", "kv_ip", "kv_buffer_size"), ("", "0.31"))
)
"""The top level of --kv-transfer-config. Those with an end are in vLLM 0.23 and not in 0.32."""

LOAD_FAILURE_POLICIES = ("recompute", "fail")
CONNECTOR_NAMES = (
    *("LMCacheConnector", "LMCacheConnectorV1", "LMCacheConnectorV1Dynamic", "LMCacheMPConnector", "MultiConnector"),
    *("NixlConnector", "OffloadingConnector", "SimpleCPUOffloadConnector", "MooncakeConnector"),
    *("MooncakeStoreConnector", "P2pNcclConnector", "MoRIIOConnector", "FlexKVConnectorV1", "HF3FSKVConnector"),
)
"""Not all there are, since plug-ins register more."""
