"""vLLM's metrics."""

from kvdoctor.model import Component, Origin, Scrape, Setting
from kvdoctor.products.base import FailureCounter
from kvdoctor.products.meanings import Meaning
from kvdoctor.products.vllm.engine import MP_CONNECTOR

CACHE_CONFIG = "vllm:cache_config_info"
SERIES = {
    Meaning.KV_USAGE: ("vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"),
    Meaning.RUNNING_REQUESTS: ("vllm:num_requests_running",),
    Meaning.WAITING_REQUESTS: ("vllm:num_requests_waiting",),
    Meaning.WAITING_BY_REASON: ("vllm:num_requests_waiting_by_reason",),
    Meaning.FINISHED_REQUESTS: ("vllm:request_success_total", "vllm:request_prompt_tokens_count"),
    Meaning.FINISHED_BY_REASON: ("vllm:request_success_total",),
    Meaning.PREEMPTIONS: ("vllm:num_preemptions_total",),
    Meaning.PROMPT_TOKENS: ("vllm:prompt_tokens_total",),
    Meaning.PROMPT_LENGTH_COUNT: ("vllm:request_prompt_tokens_count",),
    Meaning.PROMPT_LENGTH_SUM: ("vllm:request_prompt_tokens_sum",),
    Meaning.PROMPT_LENGTH_BUCKETS: ("vllm:request_prompt_tokens_bucket",),
    Meaning.FIRST_TOKEN_COUNT: ("vllm:time_to_first_token_seconds_count",),
    Meaning.FIRST_TOKEN_SECONDS: ("vllm:time_to_first_token_seconds_sum",),
    Meaning.QUEUE_SECONDS: ("vllm:request_queue_time_seconds_sum",),
    Meaning.GPU_HITS: ("vllm:prefix_cache_hits_total",),
    Meaning.GPU_QUERIES: ("vllm:prefix_cache_queries_total",),
    Meaning.EXTERNAL_HITS: ("vllm:external_prefix_cache_hits_total",),
    Meaning.EXTERNAL_QUERIES: ("vllm:external_prefix_cache_queries_total",),
    Meaning.OFFLOADS_REFUSED: ("vllm:kv_offload_allocation_failure_total",),
    Meaning.LOOKUP_COUNT: ("vllm:lmcache_mp_lookup_duration_seconds_count",),
    Meaning.LOOKUP_SECONDS: ("vllm:lmcache_mp_lookup_duration_seconds_sum",),
    Meaning.PREFILL_SECONDS: ("vllm:request_prefill_time_seconds_sum",),
    Meaning.COMPUTED_TOKENS: ("vllm:request_prefill_kv_computed_tokens_sum",),
}
_NEVER_FETCHED = "Check that the router passes kv_transfer_params on, and that decode is up and can reach this engine."
_MOONCAKE_PATH = (
    "Check the RDMA devices, whether the other side restarted, and that prefill's VLLM_MOONCAKE_BOOTSTRAP_PORT is "
    "reachable."
)
_NIXL_PATH = (
    "Check that VLLM_NIXL_SIDE_CHANNEL_HOST is prefill's own address, whether prefill restarted, and the network."
)
_LATE = "Decode fetches too late: shorten its queue, or lengthen the lease on prefill's blocks."
TRANSFER_FAILURES = (
    FailureCounter("vllm:nixl_num_failed_transfers_total", "NIXL transfers from prefill failed", _NIXL_PATH),
    FailureCounter("vllm:nixl_num_failed_notifications_total", "NIXL notifications to prefill failed", _NIXL_PATH),
    FailureCounter("vllm:mooncake_num_failed_transfers_total", "Mooncake transfers to decode failed", _MOONCAKE_PATH),
    FailureCounter("vllm:mooncake_num_failed_recvs_total", "Mooncake transfers from prefill failed", _MOONCAKE_PATH),
    FailureCounter("vllm:nixl_num_declined_expired_reads_total", "NIXL reads of expired blocks were declined", _LATE),
    FailureCounter(
        "vllm:nixl_num_notifications_after_expiry_total",
        "NIXL transfers ended after prefill had given their blocks up",
        _LATE,
    ),
    *(
        FailureCounter(
            f"vllm:{connector}_num_kv_expired_reqs_total",
            "requests' KV blocks expired on prefill because decode never fetched them",
            _NEVER_FETCHED,
        )
        for connector in ("nixl", "mooncake")
    ),
)
_HF3FS = "Check the 3FS mount, its free space and the connector's metadata server."
_SECONDARY_TIER = "Check that the offloading connector's secondary tier is reachable and has room."
STORE_FAILURES = (
    FailureCounter(
        "vllm:mooncake_store_operation_failed_keys_total",
        "keys failed in operations on the Mooncake store",
        "Give kvdoctor the Mooncake master's metrics: it may be down, full, or have lost the clients that held them.",
        attempts="vllm:mooncake_store_operation_keys_total",
    ),
    FailureCounter("vllm:hf3fs_num_failed_save_total", "saves to 3FS failed", _HF3FS),
    FailureCounter("vllm:hf3fs_num_failed_load_total", "loads from 3FS failed", _HF3FS),
    FailureCounter("vllm:umbp_transfer_failed_total", "UMBP transfers failed", "The engine's log names their error."),
    FailureCounter(
        "vllm:kv_offload_tiering_cascade_job_failures_total", "writes to a lower tier failed", _SECONDARY_TIER
    ),
    FailureCounter(
        "vllm:kv_offload_tiering_promotion_job_failures_total", "loads from a lower tier failed", _SECONDARY_TIER
    ),
    FailureCounter(
        "vllm:kv_offload_tiering_promotion_allocation_failures_total",
        "loads from a lower tier found no room in the CPU tier",
        "Raise the offloading connector's cpu_bytes_to_use, or lower --max-num-seqs.",
    ),
)
_CACHE_CONFIG_FLAGS = (
    "block_size",
    "enable_prefix_caching",
    "gpu_memory_utilization",
    "kv_cache_size_tokens",
    "mamba_cache_mode",
    "num_gpu_blocks",
    "prefix_caching_hash_algo",
)


def read_settings(scrape: Scrape, engine: Component) -> None:
    flags = engine.reported_flags
    for sample in scrape.series.get(CACHE_CONFIG, [])[:1]:
        for label in _CACHE_CONFIG_FLAGS:
            if (value := sample.labels.get(label, "None")) != "None":
                name = label.replace("_", "-")
                flags[name] = Setting(name, value.lower(), Origin(scrape.origin.source, sample.line))
    if own := next((samples for name, samples in scrape.series.items() if name.startswith("vllm:lmcache_mp_")), None):
        flags["kv-connector"] = Setting("kv-connector", MP_CONNECTOR, Origin(scrape.origin.source, own[0].line))
