"""How far the memory of a cgroup or a machine will rise if its caches keep to the sizes they were given."""

from collections.abc import Iterable

from kvdoctor.model import Component, Role, Usage
from kvdoctor.model.units import GIB, parse_redis_size
from kvdoctor.products.lmcache.config import LMCacheConfig
from kvdoctor.products.lmcache.workers import allocating_workers
from kvdoctor.products.meanings import Meaning
from kvdoctor.products.registry import ProductMetrics
from kvdoctor.products.vllm.engine import EngineSettings, Mode


def declared_cap(component: Component) -> float | None:
    """The size to which the process was told to keep its cache in memory."""
    if component.role is Role.STORE and (maxmemory := component.flag("maxmemory")):
        return parse_redis_size(maxmemory.value) or None
    if component.role is Role.MP_SERVER and (size := component.flag("l1-size-gb")) and size.number:
        return size.number * GIB
    return worker_tier_size(component, "max_local_cpu_size")


def worker_tier_size(component: Component, key: str) -> float | None:
    """In-process LMCache gives each rank a tier of the configured size."""
    engine = EngineSettings(component)
    if component.role is not Role.ENGINE or engine.mode is not Mode.IN_PROCESS:
        return None
    config = LMCacheConfig(engine)
    size, workers = config[key], allocating_workers(engine, config)
    if not workers or not size.known or not isinstance(size.value, int | float):
        return None
    return size.value * GIB * workers.number or None


class Caps:
    """Adds to the declared sizes the least that has been seen in use beside the caches, which no leak can raise."""

    def __init__(self) -> None:
        self._baselines: dict[tuple[str, str], float] = {}

    def apply(self, groups: Iterable[tuple[Usage, list[Component]]]) -> None:
        """Set the cap of each usage from the servers that count against it."""
        earlier, self._baselines = self._baselines, {}
        for usage, members in groups:
            caps = {member: cap for member in members if (cap := declared_cap(member))}
            unbounded = any(each.role in (Role.STORE, Role.LEGACY_SERVER) and each not in caps for each in members)
            if not caps or unbounded:
                continue
            beside = max(0.0, usage.readings[-1].used - sum(_cached(member, cap) for member, cap in caps.items()))
            key = usage.origin.source, " ".join(each.name for member in caps for each in member.instances)
            self._baselines[key] = min(beside, earlier.get(key, beside))
            usage.cap = self._baselines[key] + sum(caps.values())


def _cached(component: Component, cap: float) -> float:
    """A cache that does not say how full it is counts as full: an engine pins its whole tier at the start."""
    used = ProductMetrics(component).amount(Meaning.CACHE_BYTES)
    return cap if used is None else used
