"""SGLang's optional parts, the narrowest first."""

from kvdoctor.products.base import Feature

FEATURES = (
    Feature(
        "HiCache's storage backend",
        r"^sglang\..*(?:hicache_storage|mem_cache\.storage\.(?!lmcache))",
        ("--hicache-storage-backend",),
    ),
    Feature(
        "decode-side offloading",
        r"^sglang\..*decode_kvcache_offload",
        ("--disaggregation-decode-enable-offload-kvcache",),
    ),
    Feature(
        "HiCache's host layout",
        r"^sgl_kernel\.kvcacheio|^sglang\..*(?:memory_pool_host|pool_host)",
        ("--hicache-mem-layout", "--hicache-io-backend"),
    ),
    Feature(
        "HiCache",
        r"^sgl_kernel\.kvcacheio|^sglang\..*(?:hi_?(?:mamba_)?radix|hicache|cache_controller|pool_host)",
        ("--enable-hierarchical-cache",),
        words=r"hicache|hiradix|hierarchical",
    ),
    Feature("LMCache", r"^lmcache\.|^sglang\..*lmc", ("--enable-lmcache",)),
    Feature(
        "prefill/decode disaggregation",
        r"^sglang\..*disaggregation\.(?!kv_events)|^mooncake|^nixl",
        ("--disaggregation-mode=prefill|decode",),
    ),
    Feature("KV events", r"^sglang\..*kv_events", ("--kv-events-config",)),
    Feature(
        "speculative decoding",
        r"^sglang\..*(?:speculative|nextn|eagle)",
        ("--speculative-algorithm",),
        words=r"speculat|\bdraft|eagle|\bmtp\b|nextn",
    ),
    Feature("LoRA", r"^sglang\.srt\.lora", ("--enable-lora", "--lora-paths"), words=r"\blora"),
    Feature("DP attention", r"^sglang\..*dp_attention", ("--enable-dp-attention",), words=r"dp.attention"),
    Feature(
        "the quantized KV cache",
        r"^sglang\..*quantization\.kv",
        ("--kv-cache-dtype=(?!auto|bf).+",),
        words=r"fp8|float8|fp4|e4m3|e5m2|uint8|\bByte\b",
    ),
    Feature(
        "pipeline parallelism",
        r"^sglang\..*pp_mixin",
        ("--pipeline-parallel-size=(?!1$).+",),
        words=r"pipeline.parallel|\bpp.(?:size|rank)",
    ),
    Feature("the chosen attention backend", r"^flashinfer|^sglang\.srt\.layers\.attention", ("--attention-backend",)),
    Feature("mixed chunks", r"^sglang\..*mixed_chunk", ("--enable-mixed-chunk",)),
    Feature("the memory saver", r"torch_memory_saver", ("--enable-memory-saver",)),
)
