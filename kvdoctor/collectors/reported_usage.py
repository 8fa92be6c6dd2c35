"""Readings of what can run out, from a live server's own replies."""

from kvdoctor.effective.metrics import Metrics
from kvdoctor.effective.tenants import tenants
from kvdoctor.model import Component, Reading, Resource, Usage

MOST_TENANTS = 200
"""The fullest ones have a history kept."""


def reported_usage(component: Component) -> list[Usage]:
    return [*_store(component), *_quotas(component)]


def _store(component: Component) -> list[Usage]:
    page, metrics = component.pages.get("redis"), Metrics(component)
    used = metrics.value("redis:used_memory")
    if not page or page[-1].time is None or used is None:
        return []
    origin, readings = page[-1].origin, [Reading(page[-1].time, used)]
    maxmemory, policy = (component.reported_flags.get(name) for name in ("maxmemory", "maxmemory-policy"))
    if maxmemory and maxmemory.number:
        # The volatile policies evict only keys with an expiry, which LMCache does not set.
        evicts = policy is not None and policy.value.startswith("allkeys-")
        return [
            Usage(Resource.STORE_MEMORY, origin, maxmemory.number, readings, cap=maxmemory.number if evicts else None)
        ]
    machine = metrics.value("redis:total_system_memory")
    return [Usage(Resource.STORE_MEMORY, origin, machine, readings, name="machine")] if machine else []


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
