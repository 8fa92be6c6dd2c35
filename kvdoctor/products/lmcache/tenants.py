"""Each tenant's use of the shared tier, from the coordinator's or the MP server's quota reply."""

from msgspec import Struct

from kvdoctor.model import Component, Evidence, Scrape
from kvdoctor.model.metrics import matching
from kvdoctor.model.units import format_bytes
from kvdoctor.products.lmcache import series


class Tenant(Struct, frozen=True):
    salt: str
    used: float
    quota: float | None
    """None when the salt has no quota of its own."""
    evidence: Evidence


def tenant_title(salt: str) -> str:
    return salt or "unsalted traffic"


def tenants(component: Component) -> list[Tenant]:
    page = component.pages.get("quota")
    return tenants_in(page[-1]) if page else []


def tenants_in(scrape: Scrape) -> list[Tenant]:
    quotas = {sample.labels["cache_salt"]: sample.value for sample in matching(scrape, series.QUOTA_LIMIT, {})}
    found = []
    for sample in matching(scrape, series.QUOTA_USED, {}):
        salt = sample.labels["cache_salt"]
        quota = quotas.get(salt)
        allowed = "no quota" if quota is None else f"quota {format_bytes(quota)}"
        text = f"cache_salt={salt!r}: usage {format_bytes(sample.value)}, {allowed}"
        found.append(Tenant(salt, sample.value, quota, Evidence(scrape.origin.source, sample.line, text)))
    return found
