"""What a process itself says about how far its memory will grow."""

from kvdoctor.model import Component, Resource, Role, Usage
from kvdoctor.model.usage import Expiry
from kvdoctor.products.meanings import Meaning
from kvdoctor.products.redis.retention import keys_expire
from kvdoctor.products.redis.series import MEAN_TTL
from kvdoctor.products.registry import ProductMetrics


def describe_process(usage: Usage, component: Component) -> None:
    if usage.resource is Resource.CONTAINER_MEMORY and component.process and component.process.cgroup:
        usage.shared = component.process.cgroup.shared
    holds_keys = component.role is Role.STORE and usage.resource in (Resource.CONTAINER_MEMORY, Resource.STORE_MEMORY)
    if holds_keys and not usage.expiry and keys_expire(component):
        metrics = ProductMetrics(component)
        if ttl := max((sample.value for _, sample in metrics.samples(MEAN_TTL)), default=0):
            usage.expiry = Expiry(ttl, metrics.amount(Meaning.EXPIRIES) or 0)
