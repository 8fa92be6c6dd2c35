"""LMCache's optional parts, the narrowest first."""

from kvdoctor.products.base import Feature

FEATURES = (
    Feature(
        "the GDS tier", r"^lmcache\..*(?:gds|cufile|weka)|^cufile", ("gds_path", "weka_path"), words=r"cufile|\bgds\b"
    ),
    Feature("the disk tier", r"^lmcache\..*local_disk", ("local_disk",)),
    Feature("CacheGen", r"^lmcache\..*(?:cachegen|kivi)", ("remote_serde=cachegen|kivi",)),
    Feature(
        "prefill/decode transfer",
        r"^lmcache\..*(?:pd_backend|nixl_(?:backend|connector|channel))",
        ("enable_pd", "enable_nixl"),
    ),
    Feature("P2P sharing", r"^lmcache\..*(?:p2p|transfer_channel|distributed_server)", ("enable_p2p",)),
    Feature("CacheBlend", r"^lmcache\..*(?:blend|compute\.)", ("enable_blending",), words=r"blend"),
    Feature("async loading", r"^lmcache\..*async_lookup", ("enable_async_loading",)),
    Feature("layerwise transfer", r"^lmcache\..*layer", ("use_layerwise",), words=r"layerwise"),
    Feature("the controller's worker", r"^lmcache\..*cache_controller", ("enable_controller",)),
    Feature("the internal API", r"^lmcache\..*internal_api", ("internal_api_server_enabled",)),
    Feature(
        "the remote tier",
        r"^lmcache\..*(?:remote_backend|storage_backend\.connector)",
        ("remote_url", "remote_storage_plugins"),
    ),
    Feature("the L2 adapter", r"^lmcache\..*(?:l2_adapter|store_controller|prefetch_controller)", ("--l2-adapter",)),
    Feature("storing partial chunks", r"^lmcache\..*token_database", ("save_unfull_chunk", "save_decode_cache")),
    Feature(
        "the CPU tier",
        r"^lmcache\..*(?:local_cpu|memory_management|memory_allocator)",
        ("local_cpu", "max_local_cpu_size"),
        usual=True,
    ),
)
