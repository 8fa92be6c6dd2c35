"""The few numbers by which a component's cache is judged at a glance. What is missing is None, or left out."""

from collections.abc import Iterator

from msgspec import Struct

from kvdoctor.analysis.hit_rates import EXTERNAL_COUNTERS, GPU_COUNTERS
from kvdoctor.analysis.scene import Scene
from kvdoctor.model import Component, Resource, Role
from kvdoctor.model.metrics import Window
from kvdoctor.model.units import GIB
from kvdoctor.products.lmcache import series as lmcache
from kvdoctor.products.meanings import Meaning
from kvdoctor.products.registry import ProductMetrics

# A tier, the tokens that it found and those that it was asked for.
_LMCACHE_COUNTERS = (
    ("lmcache", lmcache.FOUND_TOKENS, lmcache.LOOKED_UP_TOKENS),
    ("lmcache", lmcache.MP_FOUND_TOKENS, lmcache.MP_LOOKED_UP_TOKENS),
    ("l1", lmcache.L1_FOUND_TOKENS, lmcache.MP_LOOKED_UP_TOKENS),
    ("l2", lmcache.L2_FOUND_TOKENS, lmcache.MP_LOOKED_UP_TOKENS),
)
# A tier of in-process LMCache, the gauge of each worker's use, and the setting that bounds it.
_WORKER_TIERS = (
    ("cpu", lmcache.CPU_BYTES, "max_local_cpu_size"),
    ("disk", lmcache.DISK_BYTES, "max_local_disk_size"),
)
_SELF_EVICTING_ADAPTERS = ("resp", "valkey", "mooncake_store")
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
    usage = [sample.value for _, sample in metrics.samples(metrics.name(Meaning.KV_USAGE))]
    return Vitals(
        hits=dict(_hit_ratios(metrics)),
        kv_usage=max(usage, default=None),
        running=metrics.amount(Meaning.RUNNING_REQUESTS),
        waiting=metrics.amount(Meaning.WAITING_REQUESTS),
        tiers=dict(_tiers(component, scene)),
        memory=_memory(component, metrics),
        unloaded_tokens=_unloaded_tokens(metrics),
    )


def _first_value(metrics: ProductMetrics, names: tuple[str, ...]) -> float | None:
    return next((value for value in map(metrics.value, names) if value is not None), None)


def _hit_ratios(metrics: ProductMetrics) -> Iterator[tuple[str, HitRatio]]:
    gpu, external = (tuple(map(metrics.name, counters)) for counters in (GPU_COUNTERS, EXTERNAL_COUNTERS))
    for tier, hits, queries in (("gpu", *gpu), ("external", *external), *_LMCACHE_COUNTERS):
        if metrics.has(hits) and (window := metrics.window(queries)):
            yield tier, _ratio(window.increase(hits), window.increase(queries), window)
    key_hits, key_misses = metrics.name(Meaning.KEY_HITS), metrics.name(Meaning.KEY_MISSES)
    windows = [window for name in (key_hits, key_misses) if (window := metrics.window(name))]
    if windows:
        window = min(windows, key=lambda each: each.increase(key_hits) + each.increase(key_misses))
        found = window.increase(key_hits)
        yield "store", _ratio(found, found + window.increase(key_misses), window)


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
    if (used := _first_value(metrics, (lmcache.STATUS_L1_USED, lmcache.L1_BYTES))) is not None:
        size_flag = component.flag("l1-size-gb")
        declared = size_flag.number * GIB if size_flag and size_flag.number else None
        yield "l1", Fill(used, declared or metrics.value(lmcache.STATUS_L1_TOTAL))
    if l2 := _l2_fill(component, scene):
        yield "l2", l2
    if store := _store_fill(component, metrics):
        yield "store", store


def _l2_fill(server: Component, scene: Scene) -> Fill | None:
    """LMCache's gauge adds up what it has written, and never learns of what a store evicts by itself."""
    gauges = [sample for _, sample in scene.metrics(server).samples(lmcache.L2_BYTES)]
    if not any(sample.labels.get("l2_name") in _SELF_EVICTING_ADAPTERS for sample in gauges):
        return Fill(sum(sample.value for sample in gauges), None) if gauges else None
    fills = [_store_fill(store, scene.metrics(store)) for store in scene.neighbours(server, Role.STORE)]
    return fills[0] if len(fills) == 1 else None


def _declared_gib(component: Component, scene: Scene, setting: str) -> float | None:
    """LMCache's default size is not assumed for an engine whose settings were not seen."""
    config = scene.in_process(component)
    size = config[setting].value if config and config[setting].known else None
    return size if isinstance(size, int | float) else None


def _store_fill(component: Component, metrics: ProductMetrics) -> Fill | None:
    used = metrics.amount(Meaning.CACHE_BYTES) if component.role is Role.STORE else None
    if used is None:
        return None
    if bound := component.reported_flags.get("maxmemory"):
        return Fill(used, bound.number or None)
    return Fill(used, next((each.limit for each in component.usage if each.resource is Resource.STORE_MEMORY), None))


def _memory(component: Component, metrics: ProductMetrics) -> Fill | None:
    for resource in _MAIN_MEMORY:
        for usage in component.usage:
            if usage.resource is resource and usage.readings:
                return Fill(usage.readings[-1].used, usage.limit)
    # An engine's page tells only of its API server, the smallest of its processes.
    reported = None if component.role is Role.ENGINE else metrics.value("process_resident_memory_bytes")
    seen = component.process.resident if component.process and component.role is Role.ENGINE else None
    if (resident := seen or reported) is not None:
        limit = component.container.memory_limit
        return Fill(resident, limit.size if limit else None)
    return _store_fill(component, metrics)


def _unloaded_tokens(metrics: ProductMetrics) -> float | None:
    promised = _by_worker(metrics, lmcache.PROMISED_TOKENS)
    loaded = _by_worker(metrics, lmcache.LOADED_TOKENS)
    # Each worker loads its shard of the same tokens, so the one that failed most decides.
    return max((max(0.0, promised[worker] - loaded[worker]) for worker in promised.keys() & loaded), default=None)


def _by_worker(metrics: ProductMetrics, name: str) -> dict[str | None, float]:
    """vLLM's page repeats the series of LMCache's own pages, so each worker is counted once."""
    samples = (sample for _, sample in metrics.samples(name) if sample.labels.get("role") != "scheduler")
    return {sample.labels.get("worker_id"): sample.value for sample in samples}
