"""The JSON that LMCache's servers and the engines answer with, saved or live. Each shape is told by its fields."""

import re
from collections.abc import Callable

from kvdoctor.model import Component, Origin, Role, Sample, Scrape, Setting
from kvdoctor.model.units import GIB
from kvdoctor.products.lmcache import series
from kvdoctor.syntax.tree import Node

_RELEVANT_VARIABLE = re.compile(
    r"LMCACHE_|VLLM_|SGLANG_|MOONCAKE_|AIBRIX_|DYN_|PYTORCH_|"
    r"PYTHONHASHSEED$|PROMETHEUS_MULTIPROC_DIR$|CUDA_VISIBLE|NVIDIA_VISIBLE"
)
_FEWEST_REPORTED_KEYS = 30  # /conf lists every key, which nobody's own config file does.
_SERVER_FLAGS = {
    "host": "mp.host",
    "port": "mp.port",
    "chunk-size": "mp.chunk_size",
    "hash-algorithm": "mp.hash_algorithm",
    "supported-transfer-mode": "mp.supported_transfer_mode",
    "isolated-ipc": "mp.isolated_ipc",
    "instance-id": "mp.instance_id",
    "worker-reap-timeout-seconds": "mp.worker_reap_timeout_seconds",
    "http-host": "http.http_host",
    "http-port": "http.http_port",
    "l1-use-lazy": "storage_manager.l1_manager_config.memory_config.use_lazy",
    "eviction-policy": "storage_manager.eviction_config.eviction_policy",
    "coordinator-url": "coordinator.url",
    "coordinator-event-reporting": "coordinator.event_reporting",
    "coordinator-l2-event-reporting": "coordinator.l2_event_reporting",
}


def read_reply(tree: Node, component: Component, time: float | None) -> bool:
    for fields, role, fill in _SHAPES:
        if all(field in tree for field in fields) and (fields != ("users",) or _only_quotas(tree)):
            component.role, component.program = role, "lmcache"
            scrape = Scrape(Origin(component.origin.source), {}, time)
            fill(tree, component, scrape)
            if scrape.series:
                component.pages[next(iter(scrape.series)).partition(":")[0]] = [scrape]
            return True
    if "PATH" in tree and all(isinstance(value, str) for value in tree.value.values()):
        component.env = [value.setting(name) for name, value in tree.items() if is_relevant_variable(name)]
        component.env_complete = True
        return True
    return False


def read_reported_config(tree: Node, component: Component) -> bool:
    """The reply of /conf. Only JSON can be one."""
    if "chunk_size" not in tree or len(tree.value) < _FEWEST_REPORTED_KEYS:
        return False
    component.role, component.program = Role.ENGINE, "lmcache"
    component.reported_config = {key: value.setting(key) for key, value in tree.items()}
    return True


def is_relevant_variable(name: str) -> bool:
    """A process's whole environment holds secrets that kvdoctor has no reason to keep."""
    return bool(_RELEVANT_VARIABLE.match(name))


def _add(scrape: Scrape, name: str, node: Node, value: float | None = None, **labels: str) -> None:
    number = node.number if value is None else value
    if number is not None:
        scrape.series.setdefault(name, []).append(Sample(labels, number, node.line))


def _report(component: Component, name: str, node: Node) -> None:
    if node:
        component.reported_flags[name] = node.setting(name)


def _server_status(tree: Node, component: Component, scrape: Scrape) -> None:
    _add(scrape, series.STATUS_HEALTHY, tree["is_healthy"], float(tree["is_healthy"].true), part="server")
    storage = tree["storage_manager"]
    for part, state in [
        *storage.items(),
        *((f"l2_adapters[{i}]", each) for i, each in enumerate(storage["l2_adapters"])),
    ]:
        if "is_healthy" in state:
            _add(scrape, series.STATUS_HEALTHY, state["is_healthy"], float(state["is_healthy"].true), part=part)
    _add(scrape, series.STATUS_WORKERS, tree.at("worker_liveness.tracked_instances"))
    _add(scrape, series.STATUS_L2_ADAPTERS, storage["l2_adapters"], len(list(storage["l2_adapters"])))
    for tier in [tier for _, tier in storage["l1_managers"].items()] or [storage["l1_manager"]]:
        _add(scrape, series.STATUS_L1_USED, tier["memory_used_bytes"])
        _add(scrape, series.STATUS_L1_TOTAL, tier["memory_configured_bytes"] or tier["memory_total_bytes"])
    _report(component, "negotiated-chunk-size", tree["chunk_size"])


def _server_config(tree: Node, component: Component, scrape: Scrape) -> None:
    for flag, path in _SERVER_FLAGS.items():
        _report(component, flag, tree.at(path))
    size = tree.at("storage_manager.l1_manager_config.memory_config.size_in_bytes")
    if size.number:
        component.reported_flags["l1-size-gb"] = Setting("l1-size-gb", f"{size.number / GIB:.6g}", size.origin)
    adapters = tree.at("storage_manager.l2_adapter_config.adapters")
    component.reported_flags["l2-adapter-count"] = Setting(
        "l2-adapter-count", str(len(list(adapters))), adapters.origin
    )


def _tenant(scrape: Scrape, salt: str, used: Node, limit: Node | None) -> None:
    _add(scrape, series.QUOTA_USED, used, (used.number or 0) * GIB, cache_salt=salt)
    if limit is not None and limit.number is not None:
        _add(scrape, series.QUOTA_LIMIT, limit, limit.number * GIB, cache_salt=salt)


def _coordinator_quotas(tree: Node, component: Component, scrape: Scrape) -> None:
    rows = list(tree["by_cache_salt"]) if "by_cache_salt" in tree else [tree]
    _add(scrape, series.QUOTA_TENANTS, tree, len(rows))
    for row in rows:
        # A limit of 0 is also what a salt with no quota shows.
        _tenant(
            scrape, row["cache_salt"].text, row["usage_gb"], row["quota_limit_gb"] if row["quota_exists"].true else None
        )


def _only_quotas(tree: Node) -> bool:
    users = tree["users"]
    return len(tree.value) == 1 and isinstance(users.value, dict) and all("limit_gb" in row for _, row in users.items())


def _server_quotas(tree: Node, component: Component, scrape: Scrape) -> None:
    _add(scrape, series.QUOTA_TENANTS, tree, len(tree["users"].strings))
    for salt, row in tree["users"].items():
        _tenant(scrape, "" if salt == "_default" else salt, row["current_usage_gb"], row["limit_gb"])


def _default_quota(tree: Node, component: Component, scrape: Scrape) -> None:
    component.reported_flags["default-limit-gb"] = tree["default_limit_gb"].setting(
        "default-limit-gb", "default_limit_gb"
    )


def _worker(tree: Node, component: Component, scrape: Scrape) -> None:
    for flag, field in (("model", "model_name"), ("world-size", "world_size"), ("use-mla", "use_mla")):
        _report(component, flag, tree[field])


def _versions(tree: Node, component: Component, scrape: Scrape) -> None:
    for package in ("vllm", "lmcache"):
        component.versions[package] = tree[f"{package}_version"].setting(package)


def _completion(tree: Node, component: Component, scrape: Scrape) -> None:
    component.program = ""
    if "prompt_tokens_details" in tree["usage"] and not (details := tree.at("usage.prompt_tokens_details")):
        component.reported_flags["prompt-tokens-details"] = Setting(
            "usage.prompt_tokens_details", "null", details.origin
        )


_SHAPES: tuple[tuple[tuple[str, ...], Role, Callable[[Node, Component, Scrape], None]], ...] = (
    (("is_healthy", "storage_manager"), Role.MP_SERVER, _server_status),
    (("mp", "storage_manager"), Role.MP_SERVER, _server_config),
    (("by_cache_salt",), Role.COORDINATOR, _coordinator_quotas),
    (("cache_salt", "quota_exists", "usage_gb"), Role.COORDINATOR, _coordinator_quotas),
    (("users",), Role.MP_SERVER, _server_quotas),
    (("default_limit_gb",), Role.COORDINATOR, _default_quota),
    (("kv_shape", "world_size"), Role.ENGINE, _worker),
    (("vllm_version", "lmcache_version"), Role.ENGINE, _versions),
    (("object", "choices", "usage"), Role.ENGINE, _completion),
)
