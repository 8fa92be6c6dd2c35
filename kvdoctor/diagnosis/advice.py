"""Keeping advice from leading to a flag that is gone, or to releases that cannot start together.

Fixes, those of log signatures and plug-ins included, name the flag, release or connector that cures their own fault.
Whether that works with what is installed is worked out here, once for all of them.
"""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from kvdoctor.analysis.scene import Scene
from kvdoctor.model import Component, Finding, Role
from kvdoctor.model.versions import Version, format_version, parse_version
from kvdoctor.products.catalogue import catalogue
from kvdoctor.products.catalogue.flags import command_line_of
from kvdoctor.products.pairs import Pair, integrations, nearest_working
from kvdoctor.products.vllm.engine import MP_CONNECTOR

_FLAG = re.compile(r"(?<![\w-])--([a-z][a-z0-9-]*[a-z0-9])")
_RELEASE = re.compile(r"(vLLM|SGLang) \d")
_MOVE = re.compile(
    r"\b(?P<verb>upgrade|pin|go back)(?: to)? (?P<package>lmcache|vllm|sglang)(?: to)?"
    r"(?: (?P<version>\d+\.\d+(?:\.\d+)?)(?P<open> or later)?)?",
    re.IGNORECASE,
)


def with_cautions(findings: list[Finding], scene: Scene) -> Iterator[Finding]:
    for finding in findings:
        engine = next(iter(scene.replicas.get(finding.workload, ())), None)
        if engine and engine.role is Role.ENGINE:
            cautions = dict.fromkeys(_failing_pairs(finding.fix, engine, scene))
            finding = replace(finding, fix=" ".join([_with_present_flags(finding, engine), *cautions]))
        yield finding


def _with_present_flags(finding: Finding, engine: Component) -> str:
    """Advice that names a release, or a flag that is itself the fault, has already taken the release into account."""
    fix, command = finding.fix, command_line_of(engine)
    if not command or _RELEASE.search(fix):
        return fix
    known, version = command.catalogue, engine.version(command.package)
    for name in dict.fromkeys(_FLAG.findall(fix)):
        if f"--{name}" in finding.summary or engine.declared_flag(name):
            continue
        if successors := " ".join(known.section("successors", version).get(name, ())):
            since = known.name(known.releases_with("successors", name)[0])
            written = successors if version else f"--{name} ({successors} from {since})"
            fix = re.sub(rf"--{name}(?![\w-])", written, fix)
        elif version and not command.matches(name, version) and command.releases_with(name):
            fix += f" Leave out --{name}, which {known.name(version)} does not have."
    return fix


def _failing_pairs(fix: str, engine: Component, scene: Scene) -> Iterator[str]:
    if MP_CONNECTOR not in fix and not _MOVE.search(fix):
        return
    package = "sglang" if engine.program == "sglang" else "vllm"
    installed = {name: engine.version(name) for name in (package, "lmcache")}
    used = list(integrations(scene.engine(engine)))
    if MP_CONNECTOR in fix and package == "vllm" and MP_CONNECTOR not in used:
        yield from _instead(MP_CONNECTOR, package, installed, keep="")
    for move in _MOVE.finditer(fix):
        moved, upgrades = move["package"].lower(), move["verb"].lower() == "upgrade"
        target = parse_version(move["version"] or "")
        for integration in used if moved in installed else ():
            keep = moved if upgrades else "lmcache" if moved == package else package
            caution = list(_instead(integration, package, installed | {moved: target}, keep)) if target else []
            if upgrades and not caution and (move["open"] or not target):
                caution = list(_upper_bound(integration, package, installed, moved, target or installed[moved]))
            yield from caution


def _pairs(package: str, versions: dict[str, Version | None]) -> list[Pair]:
    """Every pair that these may be. None if either is outside the catalogue."""
    engines, caches = (
        [version] * catalogue(name).covers(version) if (version := versions[name]) else catalogue(name).releases
        for name in (package, "lmcache")
    )
    return [Pair(package, engine, cache) for engine in engines for cache in caches]


def _fails(integration: str, package: str, versions: dict[str, Version | None]) -> bool:
    pairs = _pairs(package, versions)
    return bool(pairs) and not any(pair.runs(integration) for pair in reversed(pairs))


def _instead(integration: str, package: str, versions: dict[str, Version | None], keep: str) -> Iterator[str]:
    if _fails(integration, package, versions):
        named = " with ".join(catalogue(name).name(version) for name, version in versions.items() if version)
        nearest = nearest_working(integration, _pairs(package, versions)[-1], keep)
        connector = integration if integration == MP_CONNECTOR else "this connector"
        yield f"But {connector} does not work in {named}{f': use {nearest}' if nearest else ''}."


def _upper_bound(
    integration: str, package: str, versions: dict[str, Version | None], moved: str, least: Version | None
) -> Iterator[str]:
    known = catalogue(moved)
    if _fails(integration, package, versions | {moved: known.newest}):
        later = [release for release in known.releases if release >= (least or ())]
        able = [release for release in later if not _fails(integration, package, versions | {moved: release})]
        if able:
            yield f"Go no further than {known.name(able[-1])}: {format_version(known.newest)} cannot start here."
