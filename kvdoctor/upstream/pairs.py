"""Releases that do not work together, and what vLLM's releases accept. Ranges are inclusive; empty means open."""

from msgspec import Struct

IN_PROCESS = "LMCacheConnectorV1"
MP = "LMCacheMPConnector"


class BrokenPair(Struct, frozen=True, kw_only=True):
    connector: str
    lmcache: tuple[str, str]
    vllm: tuple[str, str] | None = None
    effect: str
    """Follows the names of the two releases."""
    fix: str
    corrupts: bool = False


BROKEN_PAIRS = (
    BrokenPair(
        connector=IN_PROCESS,
        lmcache=("0.5.2", "0.5.2"),
        vllm=("0.26", ""),
        effect=(
            "from 0.26 vLLM packs K and V into one fused layout, which this in-process connector is reported to copy "
            "with the wrong stride. Cache hits then restore wrong KV data and give wrong answers, with no error"
        ),
        fix="Switch to LMCacheMPConnector with an `lmcache server`, or go back to vLLM 0.25.",
        corrupts=True,
    ),
    BrokenPair(
        connector=IN_PROCESS,
        lmcache=("0.5.7", "0.5.7"),
        effect="it moved the module that vLLM's LMCacheConnectorV1 imports, so the engine cannot start",
        fix="Pin LMCache 0.5.6, or switch to LMCacheMPConnector with an `lmcache server`.",
    ),
    BrokenPair(
        connector=IN_PROCESS,
        lmcache=("", "0.3.1"),
        vllm=("0.9.2", ""),
        effect="vLLM changed what it hands to the connector, which crashes on the first request",
        fix="Upgrade LMCache to 0.3.2 or later; vLLM 0.15 and later needs 0.3.9.",
    ),
    BrokenPair(
        connector=IN_PROCESS,
        lmcache=("0.3.2", "0.3.8"),
        vllm=("0.15", ""),
        effect="this vLLM needs LMCache 0.3.9 or later, and older ones fail when they move KV data",
        fix="Upgrade LMCache to 0.3.9 or later.",
    ),
    BrokenPair(
        connector=MP,
        lmcache=("0.3.13", ""),
        vllm=("0.11.1", "0.13"),
        effect=(
            "vLLM's MP connector imports LMCacheEngineMetadata, which LMCache removed in 0.3.13, so the engine "
            "cannot start"
        ),
        fix="Upgrade vLLM, or pin LMCache 0.3.12.",
    ),
    BrokenPair(
        connector=MP,
        lmcache=("0.5.0", ""),
        vllm=("0.14", "0.21"),
        effect=(
            "the MP connector that this vLLM bundles calls LMCache the way older releases expected, so the engine "
            "cannot start"
        ),
        fix="Upgrade to vLLM 0.24 or later.",
    ),
)

VLLM_FLAGS = {
    "num-scheduler-steps": ("", "0.10.0"),
    "max-seq-len-to-capture": ("", "0.10"),
    "rope-scaling": ("", "0.11.0"),
    "guided-decoding-backend": ("", "0.11"),
    "task": ("", "0.12"),
    "disable-log-requests": ("", "0.16"),
    "swap-space": ("", "0.17"),
    "calculate-kv-scales": ("", "0.27"),
    "kv-offloading-size": ("0.11.1", ""),
    "kv-offloading-backend": ("0.11.1", ""),
}
"""Flags that outlive their releases in people's manifests, with the releases that accept them."""

VLLM_CONNECTORS = {
    "SharedStorageConnector": ("", "0.12"),
    "P2pNcclConnector": ("", "0.23"),
    "PyNcclConnector": ("", "0.10.0"),
    "OffloadingConnector": ("0.11", ""),
    "LMCacheMPConnector": ("0.11.1", ""),
    "MooncakeConnector": ("0.13", ""),
}
"""The releases that register each connector."""

TRANSFER_ROLES = ("kv_both", "kv_producer", "kv_consumer")
