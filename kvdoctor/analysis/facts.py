"""Everything about a component that a comparison looks at, by name."""

import re
from collections.abc import Iterator

from msgspec import Struct

from kvdoctor.analysis.budget import tiers
from kvdoctor.analysis.scene import Scene
from kvdoctor.analysis.settings_table import settings_table
from kvdoctor.model import Component, Origin, Setting
from kvdoctor.model.units import format_bytes
from kvdoctor.products.lmcache.tenants import tenant_title, tenants
from kvdoctor.redaction import listed

_OF_THE_CACHE = re.compile(
    r"(?i)cache|kv|chunk|block|page|offload|memory|hash|prefix|evict|remote|l[12]|parallel|shm|quota|routing|model|image"
)


class Fact(Struct, frozen=True):
    value: str
    shown: str
    """The value, or a mask where it may be a secret."""
    origin: Origin | None
    affects_cache: bool


Facts = dict[tuple[str, str], Fact]
"""By kind and name."""


def facts_of(component: Component, scene: Scene) -> Facts:
    facts: Facts = {}
    for package, version in component.versions.items():
        facts["version", package] = Fact(version.value, version.value, version.origin, package != "python")
    lmcache_keys = scene.config(component).keys
    for row in settings_table(component, scene):
        setting = row.winner or (row.overridden[0].setting if row.overridden else None)
        value = row.value if row.value is not None or not setting else f"{setting.value} (ignored)"
        masked = listed(setting).value if setting and listed(setting) != setting else value or ""
        of_cache = row.name in lmcache_keys or _of_the_cache(row.name)
        fact = Fact(value or "", masked, setting.origin if setting else None, of_cache)
        if earlier := facts.get(("setting", row.name)):  # A flag that may be repeated.
            fact = Fact(f"{earlier.value} {value}", f"{earlier.shown} {masked}", earlier.origin, fact.affects_cache)
        facts["setting", row.name] = fact
    for each in _placement(component, scene):
        facts["setting", each.name] = Fact(each.value, each.value, each.origin, _of_the_cache(each.name))
    for tier in tiers(component, scene):
        facts["budget", tier.title] = Fact(
            tier.arithmetic, tier.arithmetic, tier.setting.origin if tier.setting else None, True
        )
    return facts


def _of_the_cache(name: str) -> bool:
    return bool(_OF_THE_CACHE.search(name))


def _placement(component: Component, scene: Scene) -> Iterator[Setting]:
    container, origin = component.container, component.origin
    if container.image:
        yield Setting("image", container.image.value, container.image.origin)
    for name, amount in (("memory limit", container.memory_limit), ("memory request", container.memory_request)):
        if amount:
            yield Setting(name, format_bytes(amount.size), amount.setting.origin)
    counts = {"replicas": component.replicas, "GPUs": container.gpus}
    switches = {"host IPC": container.host_ipc, "host network": container.host_network}
    yield from (Setting(name, str(value).lower(), origin) for name, value in (counts | switches).items() if value)
    for mount in container.mounts:
        size = format_bytes(mount.size.size) if mount.size else ""
        yield Setting(f"mount {mount.path}", " ".join(filter(None, (mount.kind, mount.source, size))), mount.origin)
    for probe in container.probes:
        target = " ".join(filter(None, (probe.method, probe.target, f"port {probe.port}" if probe.port else "")))
        yield Setting(f"{probe.purpose} probe", target, probe.origin)
    for install in component.installs:
        if not install.with_dependencies:
            yield Setting(f"pip install {install.package}", "--no-deps", install.origin)
    for tenant in tenants(component):
        if tenant.quota is not None:
            place = Origin(tenant.evidence.source, tenant.evidence.line)
            yield Setting(f"quota of {tenant_title(tenant.salt)}", format_bytes(tenant.quota), place)
    for each in component.owner.env if component.owner else ():
        if not component.variable(each.name):
            yield Setting(f"{each.name}, as declared", listed(each).value, each.origin)
