"""What frees a Redis's memory: its policy, the keys' TTLs, or LMCache's own eviction."""

from msgspec import Struct

from kvdoctor.model import Component, Role, Setting
from kvdoctor.model.metrics import Metrics
from kvdoctor.model.units import GIB, parse_number
from kvdoctor.products.addresses import l2_adapters
from kvdoctor.products.lmcache.config import LMCacheConfig
from kvdoctor.products.redis import series

_NEARLY_ALL = 0.9


class Retention(Struct, frozen=True):
    """How one client limits what it stores."""

    expires: bool = False
    capacity: float = 0
    """The bytes at which it deletes its own keys."""
    setting: Setting | None = None


def retention_of(client: Component, config: LMCacheConfig) -> Retention:
    """Only the Valkey client can set a TTL."""
    if client.role is not Role.MP_SERVER:
        is_valkey = str(config["remote_url"].value).startswith("valkey://")
        return Retention(expires=is_valkey and str(config.extra("valkey_enable_ttl")).lower() in ("true", "1"))
    for adapter, flag in l2_adapters(client):
        if adapter.get("type") in ("valkey", "resp"):
            capacity = parse_number(str(adapter.get("max_capacity_gb"))) if adapter.get("eviction") else 0
            return Retention(
                adapter["type"] == "valkey" and bool(adapter.get("ttl_seconds")), (capacity or 0) * GIB, flag
            )
    return Retention()


def keys_expire(store: Component) -> bool | None:
    """By its own count. None while it holds no keys."""
    metrics = Metrics(store)
    keys, expiring = metrics.value(series.KEYS), metrics.value(series.EXPIRING_KEYS)
    return expiring >= _NEARLY_ALL * keys if keys and expiring is not None else None
