"""The metrics of vLLM that outlive their releases in autoscalers."""

RENAMED_METRICS = {
    "vllm:gpu_cache_usage_perc": ("0.11", "vllm:kv_cache_usage_perc"),
    "vllm:gpu_prefix_cache_hits": ("0.11", "vllm:prefix_cache_hits"),
    "vllm:gpu_prefix_cache_queries": ("0.11", "vllm:prefix_cache_queries"),
    "vllm:time_per_output_token_seconds": ("0.23", "vllm:inter_token_latency_seconds"),
}
"""A release that is known not to export it by default, and its successor."""
