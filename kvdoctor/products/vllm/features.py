"""vLLM's optional parts, the narrowest first."""

from kvdoctor.products.base import Feature

FEATURES = (
    Feature("the NIXL connector", r"^nixl|^vllm\..*nixl", ("connector=Nixl",)),
    Feature("the Mooncake connector", r"^mooncake|^vllm\..*mooncake", ("connector=Mooncake",)),
    Feature("the P2P NCCL connector", r"^vllm\..*p2p_nccl", ("connector=P2p",)),
    Feature(
        "KV offloading",
        r"^vllm\..*(?:kv_offload|offloading|cpu_offload_conn)",
        ("--kv-offloading-size", "connector=.*Offload"),
    ),
    Feature("KV events", r"^vllm\..*kv_events", ("--kv-events-config",)),
    Feature(
        "the KV connector",
        r"^vllm\..*kv_(?:transfer|connector)|^lmcache\.|^(?:kvbm|flexkv|aibrix_kvcache|ucm)\.",
        ("connector=.+",),
        usual=True,
    ),
    Feature(
        "speculative decoding",
        r"^vllm\..*(?:spec_decode|eagle|_mtp|medusa|rejection_sampler)",
        ("--speculative-config", "--speculative-model"),
        words=r"speculat|\bdraft|eagle|\bmtp\b|nextn",
    ),
    Feature("LoRA", r"^vllm\.lora", ("--enable-lora",), words=r"\blora"),
    Feature("sleep mode", r"^vllm\.device_allocator", ("--enable-sleep-mode",), words=r"sleep.mode|cumem"),
    Feature(
        "the quantized KV cache",
        r"^vllm\..*(?:quantization\.kv_cache|turboquant)",
        ("--kv-cache-dtype=(?!auto|b?float16).+",),
        words=r"fp8|float8|fp4|e4m3|e5m2|uint8|\bByte\b",
    ),
    Feature(
        "context parallelism",
        r"^vllm\..*(?:\bdcp|\bcp_utils|context_parallel)",
        ("--decode-context-parallel-size=(?!1$).+", "--prefill-context-parallel-size=(?!1$).+"),
        words=r"\b[dp]cp\b|context.parallel",
    ),
    Feature(
        "expert parallelism",
        r"^vllm\..*(?:eplb|all2all|deep_?ep|pplx)|^deep_ep",
        ("--enable-eplb", "--enable-expert-parallel"),
    ),
    Feature("data parallelism", r"^vllm\..*(?:dp_utils|engine\.coordinator)", ("--data-parallel-size=(?!1$).+",)),
    Feature(
        "pipeline parallelism",
        r"^vllm\..*pp_utils",
        ("--pipeline-parallel-size=(?!1$).+",),
        words=r"pipeline.parallel|\bpp.(?:size|rank)",
    ),
    Feature("async scheduling", r"^vllm\..*async_scheduler", ("--async-scheduling",), words=r"async.schedul"),
    Feature(
        "the Mamba prefix cache",
        r"^vllm\..*mamba_utils",
        ("--mamba-cache-mode=(?!none).+", "--enable-prefix-caching"),
        usual=True,
    ),
    Feature(
        "the chosen attention backend",
        r"^flashinfer|^vllm\..*attention\.backends",
        ("--attention-backend", "VLLM_ATTENTION_BACKEND"),
    ),
    Feature("the Ray executor", r"^vllm\..*executor\.ray|^ray\.dag", ("--distributed-executor-backend=ray",)),
    Feature("weight offloading", r"^vllm\..*offloader", ("--cpu-offload-gb",)),
    Feature(
        "prefix caching",
        r"^vllm\..*(?:block_pool|kv_cache_(?:manager|coordinator)|prefix_caching)",
        ("--enable-prefix-caching",),
        usual=True,
    ),
)
