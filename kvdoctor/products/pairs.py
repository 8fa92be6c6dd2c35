"""Which releases of an engine and of LMCache work together. Ranges are inclusive; empty means open."""

from bisect import bisect_left
from functools import cache

from msgspec import Struct

from kvdoctor.model import Setting
from kvdoctor.model.versions import Version, format_version, within
from kvdoctor.products.catalogue import catalogue
from kvdoctor.products.vllm.engine import IN_PROCESS_CONNECTOR as IN_PROCESS
from kvdoctor.products.vllm.engine import MP_CONNECTOR as MP
from kvdoctor.products.vllm.engine import EngineSettings

_BUNDLED_MP = "LMCACHE_USE_UPSTREAM_MP"
_CONNECTORS = {"lmcache.integration.vllm.lmcache_connector_v1": IN_PROCESS, "use_native": IN_PROCESS}
"""The connector whose known faults each other way of using LMCache shares."""


class BrokenPair(Struct, frozen=True, kw_only=True):
    connector: str
    lmcache: tuple[str, str]
    vllm: tuple[str, str]
    effect: str
    """Follows the names of the two releases."""
    corrupts: bool = False
    fix: str = ""
    """Where the nearest pair is not known to be free of the fault."""

    def covers(self, connector: str, vllm: Version | None, lmcache: Version | None) -> bool:
        return bool(connector == self.connector and within(vllm, *self.vllm) and within(lmcache, *self.lmcache))


BROKEN_PAIRS = (
    BrokenPair(
        connector=IN_PROCESS,
        lmcache=("0.5.2", "0.5.2"),
        vllm=("0.26", ""),
        effect=(
            "from 0.26 vLLM packs K and V into one fused layout, which this in-process connector is reported to copy "
            "with the wrong stride. Cache hits then restore wrong KV data and give wrong answers, with no error"
        ),
        corrupts=True,
        fix="Switch to LMCacheMPConnector with an `lmcache server`, or go back to vLLM 0.25.",
    ),
    BrokenPair(
        connector=IN_PROCESS,
        lmcache=("", "0.3.1"),
        vllm=("0.9.2", ""),
        effect="vLLM changed what it hands to the connector, which crashes on the first request",
    ),
    BrokenPair(
        connector=IN_PROCESS,
        lmcache=("0.3.2", "0.3.8"),
        vllm=("0.15", ""),
        effect="this vLLM needs LMCache 0.3.9 or later, and older ones fail when they move KV data",
    ),
    BrokenPair(
        connector=MP,
        lmcache=("0.5.0", ""),
        vllm=("0.14", "0.21"),
        effect=(
            "the MP connector that this vLLM bundles calls LMCache the way older releases expected, so the engine "
            "cannot start"
        ),
    ),
)
"""Those that import each other and then fail, which the catalogue cannot see."""


class Pair(Struct, frozen=True):
    package: str
    """The engine's."""
    engine: Version
    lmcache: Version

    def __str__(self) -> str:
        return f"{catalogue(self.package).name(self.engine)} with {catalogue('lmcache').name(self.lmcache)}"

    def missing(self, integration: str) -> list[str]:
        """The name that cannot be imported, then what a fallback lacks. `name()` takes other arguments."""
        failed = catalogue(self.package).section("failed_imports", self.engine)
        return list(failed.get(f"{integration} {format_version(self.lmcache)}", ()))

    @property
    def conflict(self) -> list[str]:
        """A package that the two require in ranges that do not meet, the engine's range, and LMCache's."""
        return list(catalogue(self.package).section("conflicts", self.engine).get(format_version(self.lmcache), ()))

    def works(self, integration: str) -> bool:
        return self.runs(integration) and not self.conflict

    def runs(self, integration: str) -> bool:
        """Whether, once installed, it imports and has no known fault."""
        exists = integration in catalogue(self.package).section("integrations", self.engine)
        connector = _CONNECTORS.get(integration, integration)
        broken = any(each.covers(connector, self.engine, self.lmcache) for each in BROKEN_PAIRS)
        return exists and not (broken or self.missing(integration))


def integrations(engine: EngineSettings) -> dict[str, Setting]:
    """The ways in which it uses LMCache, by the catalogue's names for them, each with the setting that chooses it."""
    component = engine.component
    if component.program == "sglang":
        return {switch.name: switch} if (switch := component.switched_on("enable-lmcache")) else {}
    found = {}
    for connector in engine.connectors:
        name, path = connector.name, connector.fields.get("kv_connector_module_path")
        # Up to 0.19 a connector that vLLM registers wins over the path.
        if path and not (name in (IN_PROCESS, MP) and within(component.version("vllm"), last="0.19")):
            name = str(path)
        elif name == IN_PROCESS and connector.extra.get("use_native"):
            name = "use_native"
        elif name == MP and (forced := component.variable(_BUNDLED_MP)) and forced.value:
            name = _BUNDLED_MP if within(component.version("vllm"), "0.22") else MP
        if name in catalogue("vllm").section("integrations", None):
            found[name] = connector.setting
    return found


@cache
def newest_if_none_imports(
    integration: str, package: str, engines: tuple[Version, ...], caches: tuple[Version, ...]
) -> Pair | None:
    """The newest pair of these releases that has the integration, if every such pair fails to import it."""
    able = [each for each in engines if integration in catalogue(package).section("integrations", each)]
    pairs = (Pair(package, engine, lmcache) for engine in reversed(able) for lmcache in reversed(caches))
    if able and caches and all(pair.missing(integration) for pair in pairs):
        return Pair(package, able[-1], caches[-1])
    return None


@cache
def nearest_working(integration: str, wanted: Pair, keep: str = "") -> Pair | None:
    """The working pair that is the fewest releases away. The package to `keep` may only stay or get newer."""
    engines, caches = catalogue(wanted.package).releases, catalogue("lmcache").releases
    engine_at, cache_at = bisect_left(engines, wanted.engine), bisect_left(caches, wanted.lmcache)
    steps = sorted(
        (abs(engine - engine_at) + abs(lmcache - cache_at), -lmcache, -engine)
        for engine in range(engine_at if keep == wanted.package else 0, len(engines))
        for lmcache in range(cache_at if keep == "lmcache" else 0, len(caches))
    )
    pairs = (Pair(wanted.package, engines[-engine], caches[-lmcache]) for _, lmcache, engine in steps)
    return next((pair for pair in pairs if pair.works(integration)), None)
