"""The metrics of vLLM that outlive their releases in autoscalers and dashboards."""

RENAMED_METRICS = {
    "vllm:gpu_cache_usage_perc": "vllm:kv_cache_usage_perc",
    "vllm:gpu_prefix_cache_hits": "vllm:prefix_cache_hits",
    "vllm:gpu_prefix_cache_queries": "vllm:prefix_cache_queries",
    "vllm:time_per_output_token_seconds": "vllm:inter_token_latency_seconds",
}
"""The successor of each, which its source does not say. The catalogue has the releases that export them."""
