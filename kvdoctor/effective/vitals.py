"""The few numbers by which a component's cache is judged at a glance. What is missing is None, or left out."""

from collections.abc import Iterator

from msgspec import Struct

from kvdoctor.effective.metrics import Metrics, Window
from kvdoctor.effective.scene import Scene
from kvdoctor.model import Component, Resource
from kvdoctor.units import GIB

# A tier, its hits and its queries. All count tokens, except the store, which counts keys.
_HIT_COUNTERS = (
    ("gpu", "vllm:prefix_cache_hits_total", "vllm:prefix_cache_queries_total"),
    ("external", "vllm:external_prefix_cache_hits_total", "vllm:external_prefix_cache_queries_total"),
    ("lmcache", "lmcache:num_lookup_hits_total", "lmcache:num_lookup_tokens_total"),
    ("lmcache", "lmcache_mp_lookup_hit_tokens_total", "lmcache_mp_lookup_requested_tokens_total"),
    ("l1", "lmcache_mp_lookup_hit_l1_tokens_total", "lmcache_mp_lookup_requested_tokens_total"),
    ("l2", "lmcache_mp_lookup_hit_l2_tokens_total", "lmcache_mp_lookup_requested_tokens_total"),
)
_STORE_HITS, _STORE_MISSES = "redis:keyspace_hits_total", "redis:keyspace_misses_total"
_KV_USAGE = ("vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc", "sglang:token_usage")
_RUNNING = ("vllm:num_requests_running", "sglang:num_running_reqs")
_WAITING = ("vllm:num_requests_waiting", "sglang:num_queue_reqs")
# A tier of in-process LMCache, the gauge of each worker's use, and the setting that bounds it.
_WORKER_TIERS = (
    ("cpu", "lmcache:local_cache_usage", "max_local_cpu_size"),
    ("disk", "lmcache:local_storage_usage", "max_local_disk_size"),
)
_MAIN_MEMORY = (Resource.CONTAINER_MEMORY, Resource.STORE_MEMORY, Resource.HOST_MEMORY)


class HitRatio(Struct, frozen=True):
    ratio: float
    queries: float
    recent: bool
    """Whether it covers the last readings with traffic. Otherwise it is since the process started."""


class Fill(Struct, frozen=True):
    """Bytes in use, and the bound on them where there is a known one."""

    used: float
    limit: float | None

    @property
    def share(self) -> float | None:
        return self.used / self.limit if self.limit else None


class Vitals(Struct, frozen=True, kw_only=True):
    hits: dict[str, HitRatio]
    """By tier, the nearest first: gpu, external (all behind the connector), lmcache, l1, l2, store."""
    kv_usage: float | None
    """The share of the engine's own KV blocks in use, on its fullest engine core."""
    running: float | None
    waiting: float | None
    tiers: dict[str, Fill]
    """By tier: cpu, disk, l1, l2, store."""
    memory: Fill | None
    unloaded_tokens: float | None
    """Tokens since start that in-process LMCache promised and then failed to load."""


def vitals(component: Component, scene: Scene) -> Vitals:
    metrics = scene.metrics(component)
    usage = [sample.value for name in _KV_USAGE for _, sample in metrics.samples(name)]
    return Vitals(
        hits=dict(_hit_ratios(metrics)),
        kv_usage=max(usage, default=None),
        running=_first_value(metrics, _RUNNING),
        waiting=_first_value(metrics, _WAITING),
        tiers=dict(_tiers(component, scene)),
        memory=_memory(component, metrics),
        unloaded_tokens=_unloaded_tokens(metrics),
    )


def _first_value(metrics: Metrics, names: tuple[str, ...]) -> float | None:
    return next((value for value in map(metrics.value, names) if value is not None), None)


def _hit_ratios(metrics: Metrics) -> Iterator[tuple[str, HitRatio]]:
    for tier, hits, queries in _HIT_COUNTERS:
        if metrics.has(hits) and (window := metrics.window(queries)):
            yield tier, _ratio(window.increase(hits), window.increase(queries), window)
    windows = [window for name in (_STORE_HITS, _STORE_MISSES) if (window := metrics.window(name))]
    if windows:
        window = min(windows, key=lambda each: each.increase(_STORE_HITS) + each.increase(_STORE_MISSES))
        found = window.increase(_STORE_HITS)
        yield "store", _ratio(found, found + window.increase(_STORE_MISSES), window)


def _ratio(hits: float, queries: float, window: Window) -> HitRatio:
    # The two counters are not updated together, so a short window can show more hits than queries.
    return HitRatio(min(1.0, hits / queries), queries, recent=window.first is not None)


def _tiers(component: Component, scene: Scene) -> Iterator[tuple[str, Fill]]:
    metrics = scene.metrics(component)
    for tier, gauge, setting in _WORKER_TIERS:
        if workers := _by_worker(metrics, gauge):
            size = _declared_gib(component, scene, setting)
            if size or tier == "cpu" or any(workers.values()):
                yield tier, Fill(sum(workers.values()), size * GIB * len(workers) if size else None)
    if (used := _first_value(metrics, ("status:l1_used_bytes", "lmcache_mp_l1_memory_usage_bytes"))) is not None:
        size_flag = component.flag("l1-size-gb")
        declared = size_flag.number * GIB if size_flag and size_flag.number else None
        yield "l1", Fill(used, declared or metrics.value("status:l1_total_bytes"))
    if (used := metrics.value("lmcache_mp_l2_usage_bytes")) is not None:
        yield "l2", Fill(used, None)
    if store := _store_fill(component, metrics):
        yield "store", store


def _declared_gib(component: Component, scene: Scene, setting: str) -> float | None:
    """LMCache's default size is not assumed for an engine whose settings were not seen."""
    config = scene.in_process(component)
    size = config[setting].value if config and config[setting].known else None
    return size if isinstance(size, int | float) else None


def _store_fill(component: Component, metrics: Metrics) -> Fill | None:
    used, bound = metrics.value("redis:used_memory"), component.reported_flags.get("maxmemory")
    return None if used is None else Fill(used, (bound.number or None) if bound else None)


def _memory(component: Component, metrics: Metrics) -> Fill | None:
    for resource in _MAIN_MEMORY:
        for usage in component.usage:
            if usage.resource is resource and usage.readings:
                return Fill(usage.readings[-1].used, usage.limit)
    if (resident := metrics.value("process_resident_memory_bytes")) is not None:
        limit = component.container.memory_limit
        return Fill(resident, limit.size if limit else None)
    return _store_fill(component, metrics)


def _unloaded_tokens(metrics: Metrics) -> float | None:
    promised = _by_worker(metrics, "lmcache:num_requested_tokens_total")
    loaded = _by_worker(metrics, "lmcache:num_hit_tokens_total")
    # Each worker loads its shard of the same tokens, so the one that failed most decides.
    return max((max(0.0, promised[worker] - loaded[worker]) for worker in promised.keys() & loaded), default=None)


def _by_worker(metrics: Metrics, name: str) -> dict[str | None, float]:
    """vLLM's page repeats the series of LMCache's own pages, so each worker is counted once."""
    samples = (sample for _, sample in metrics.samples(name) if sample.labels.get("role") != "scheduler")
    return {sample.labels.get("worker_id"): sample.value for sample in samples}
