"""SGLang's reply to /server_info: every setting as it was resolved, its API keys among them."""

from kvdoctor.model import Component, Role, Setting
from kvdoctor.syntax.json_values import as_text
from kvdoctor.syntax.tree import Node

ROUTES = ("/server_info", "/get_server_info")
_USUAL_NAMES = {
    "model_path": "model",
    "tp_size": "tensor-parallel-size",
    "pp_size": "pipeline-parallel-size",
    "dp_size": "data-parallel-size",
}
_KEPT = (
    *("model_path", "served_model_name", "host", "port", "tp_size", "pp_size", "dp_size", "nnodes", "node_rank"),
    *("context_length", "kv_cache_dtype", "mem_fraction_static", "max_running_requests", "max_total_tokens"),
    *("chunked_prefill_size", "page_size", "schedule_policy", "load_balance_method", "speculative_algorithm"),
    *("disable_radix_cache", "enable_dp_attention", "enable_metrics", "enable_lmcache", "lmcache_config_file"),
    *("enable_hierarchical_cache", "disaggregation_mode"),
)
_KEPT_WITH_HICACHE = (
    *("hicache_ratio", "hicache_size", "hicache_write_policy", "hicache_io_backend", "hicache_mem_layout"),
    *("hicache_storage_backend", "hicache_storage_prefetch_policy"),
)


def read_reply(tree: Node, engine: Component, time: float | None) -> bool:
    if not {"model_path", "mem_fraction_static", "disable_radix_cache"} <= tree.value.keys():
        return False
    engine.role, engine.program = Role.ENGINE, "sglang"
    for key in (*_KEPT, *(_KEPT_WITH_HICACHE if tree.value.get("enable_hierarchical_cache") else ())):
        if (value := tree.value.get(key)) not in (None, "null"):
            name = _USUAL_NAMES.get(key, key.replace("_", "-"))
            engine.reported_flags[name] = Setting(name, as_text(value), tree[key].origin, f"--{key.replace('_', '-')}")
    if isinstance(version := tree.value.get("version"), str):
        engine.versions["sglang"] = Setting("sglang", version, tree["version"].origin)
    return True
