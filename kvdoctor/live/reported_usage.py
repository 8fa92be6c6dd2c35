"""Readings of what can run out, from a live server's own replies."""

from kvdoctor.model import Component, Reading, Resource, Usage
from kvdoctor.products.lmcache.tenants import tenants
from kvdoctor.products.meanings import Meaning
from kvdoctor.products.mooncake import series as mooncake
from kvdoctor.products.redis.retention import keys_expire
from kvdoctor.products.registry import ProductMetrics

MOST_TENANTS = 200
"""The fullest ones have a history kept."""


def reported_usage(component: Component) -> list[Usage]:
    return [*_store(component), *_mooncake(component), *_quotas(component)]


def _store(component: Component) -> list[Usage]:
    page, metrics = component.pages.get("redis"), ProductMetrics(component)
    used = metrics.amount(Meaning.CACHE_BYTES)
    if not page or page[-1].time is None or used is None:
        return []
    origin, readings = page[-1].origin, [Reading(page[-1].time, used)]
    maxmemory, policy = (component.reported_flags.get(name) for name in ("maxmemory", "maxmemory-policy"))
    if maxmemory and maxmemory.number:
        evicting = ("allkeys-", "volatile-") if keys_expire(component) else ("allkeys-",)
        evicts = policy is not None and policy.value.startswith(evicting)
        return [
            Usage(Resource.STORE_MEMORY, origin, maxmemory.number, readings, cap=maxmemory.number if evicts else None)
        ]
    machine = metrics.amount(Meaning.MACHINE_BYTES)
    return [Usage(Resource.STORE_MEMORY, origin, machine, readings, name="machine")] if machine else []


def _mooncake(component: Component) -> list[Usage]:
    metrics = ProductMetrics(component)
    used, capacity = metrics.value(mooncake.ALLOCATED), metrics.value(mooncake.CAPACITY)
    page = metrics.history(mooncake.ALLOCATED)[-1] if used is not None else None
    if not page or page.time is None or used is None or not capacity:
        return []
    # It evicts at its high watermark, so it fills up only where eviction finds nothing to free.
    tried, done = (metrics.value(name) or 0 for name in (mooncake.EVICTIONS_TRIED, mooncake.EVICTIONS_DONE))
    cap = capacity if done or not tried else None
    return [Usage(Resource.STORE_MEMORY, page.origin, capacity, [Reading(page.time, used)], cap=cap)]


def _quotas(component: Component) -> list[Usage]:
    page = component.pages.get("quota")
    if not page or page[-1].time is None:
        return []
    usage = [
        Usage(Resource.TENANT_QUOTA, page[-1].origin, tenant.quota, [Reading(page[-1].time, tenant.used)], tenant.salt)
        for tenant in tenants(component)
        if tenant.quota
    ]
    return sorted(usage, key=lambda each: each.readings[0].used / each.limit, reverse=True)[:MOST_TENANTS]
