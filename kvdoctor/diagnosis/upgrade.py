"""What a change of versions would do: the same settings, judged under the planned releases and under today's."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import Check
from kvdoctor.checks.registry import coded_checks
from kvdoctor.checks.upgrade import NEWEST_WORKING, Step, comparisons
from kvdoctor.diagnosis import overall_status
from kvdoctor.diagnosis.advice import with_cautions
from kvdoctor.diagnosis.causes import link_causes_and_sort
from kvdoctor.diagnosis.coverage import examined
from kvdoctor.diagnosis.judging import judge
from kvdoctor.diagnosis.suppression import suppress
from kvdoctor.errors import KvdoctorError
from kvdoctor.model import Certainty, Component, Finding, Gap, Origin, Report, Role, Setting, Severity, Snapshot
from kvdoctor.model.findings import merge_gaps
from kvdoctor.model.options import Rules
from kvdoctor.model.units import listing
from kvdoctor.model.versions import Version, format_version
from kvdoctor.products.catalogue import TITLES, catalogue
from kvdoctor.products.lmcache.product import SERVER_ROLES
from kvdoctor.products.pairs import Pair, integrations
from kvdoctor.products.vllm.engine import EngineSettings, Mode
from kvdoctor.redaction import Redactor

Targets = Mapping[str, Version]
_PLANNED = Origin("--to")
_NOT_RUN = Gap(
    "how the planned releases behave",
    "their sources were compared, and nothing was run; try one replica with `kvdoctor probe cache`",
)


def diagnose_upgrade(snapshot: Snapshot, targets: Targets, rules: Rules) -> Report:
    settings = replace(snapshot, components=[_settings_of(each) for each in snapshot.components], findings=[])
    if examined(Scene(snapshot, rules)):
        _refuse_absent_packages(settings, targets)
    scene = Scene(_planned(settings, targets), rules)
    steps = {
        after: [Step(catalogue(name), before, after, before.version(name), targets[name]) for name in moved]
        for before, after in zip(settings.components, scene.snapshot.components, strict=True)
        if (moved := [name for name in targets if name in _packages(before)])
    }
    today, today_gaps = judge(Scene(settings, rules), coded_checks(), lambda: None)
    checks = coded_checks() | comparisons(steps)
    found, gaps = judge(scene, checks, lambda: None)
    known = {_identity(finding) for finding in today}
    changed = [finding for finding in found if _rests_on(finding) or _identity(finding) not in known]
    unchanged = sorted({each.check for each in found if each not in changed and each.severity is not Severity.INFO})
    remaining, unreadable = suppress(list(with_cautions(changed, scene)), scene)
    findings = link_causes_and_sort(remaining, checks, scene)

    declared = {each.workload for each in steps if each.flags or each.flags_complete}
    if declared:
        findings = _advice_first(findings, list(_newest_working(settings, today, rules)))
    seen = [each for each in examined(scene) if each.subject in declared]
    gaps = [*(gap for gap in gaps if gap not in today_gaps), *_unseen_settings(scene, list(steps))]
    not_checked = [*dict.fromkeys([*snapshot.gaps, *unreadable]), *merge_gaps(gaps), *[_NOT_RUN] * bool(seen)]
    if unchanged:
        not_checked.append(
            Gap("faults that the upgrade does not change", f"`kvdoctor check` shows {listing(unchanged)}")
        )
    report = Report(
        status=overall_status(findings, seen),
        findings=findings,
        not_checked=not_checked,
        examined=seen,
        suppressed=len(changed) - len(remaining),
    )
    return Redactor(snapshot).report(report)


def _settings_of(component: Component) -> Component:
    """That today's release runs, or fails, says nothing of the next."""
    replicas = len(component.instances) or component.replicas
    return replace(component, pages={}, events=[], runs=[], usage=[], instances=[], contact=None, replicas=replicas)


def _packages(component: Component) -> list[str]:
    if component.role in SERVER_ROLES:
        return ["lmcache"]
    if component.role is not Role.ENGINE:
        return []
    mode = EngineSettings(component).mode
    uses_lmcache = mode in (Mode.IN_PROCESS, Mode.MP) or (mode is Mode.UNKNOWN and "lmcache" in component.versions)
    return ["sglang" if component.program == "sglang" else "vllm", *["lmcache"] * uses_lmcache]


def _refuse_absent_packages(snapshot: Snapshot, targets: Targets) -> None:
    if targets.keys().isdisjoint(name for each in snapshot.components for name in _packages(each)):
        raise KvdoctorError(f"nothing among the sources runs {' or '.join(TITLES[name] for name in targets)}")


def _planned(snapshot: Snapshot, targets: Targets) -> Snapshot:
    versions = {name: Setting(name, format_version(version), _PLANNED) for name, version in targets.items()}
    components = [
        replace(each, versions=each.versions | {name: versions[name] for name in _packages(each) if name in versions})
        for each in snapshot.components
    ]
    return replace(snapshot, components=components)


def _identity(finding: Finding) -> tuple[str, Severity, str]:
    return finding.id, finding.severity, finding.summary


def _rests_on(finding: Finding) -> set[str]:
    """The planned packages that are among its evidence."""
    return {each.text.partition("=")[0] for each in finding.evidence if each.source == _PLANNED.source}


def _advice_first(findings: list[Finding], advice: list[Finding]) -> list[Finding]:
    """After the alarms and before the other info, where a long list is cut."""
    is_info = (each.severity is Severity.INFO and not each.caused_by for each in findings)
    at = next((position for position, found in enumerate(is_info) if found), len(findings))
    return [*findings[:at], *advice, *findings[at:]]


def _unseen_settings(scene: Scene, components: list[Component]) -> Iterator[tuple[str, Gap]]:
    for component in components:
        if not component.flags_complete:
            part = "only part" if component.flags else "none"
            why = f"{part} of the command line was seen; add the manifest or script, or use --host or --kube"
            yield component.workload, Gap("flags", why)
        config = scene.in_process(component)
        if config and config.file and component.config is None and not component.reported_config:
            yield component.workload, Gap("LMCache config file", f"{config.file.value} is not among the inputs")


def _newest_working(snapshot: Snapshot, today: list[Finding], rules: Rules) -> Iterator[Finding]:
    """One answer for each kind of engine, which suits all of its workloads and LMCache's servers."""
    by_workload = {each.workload: each for each in reversed(snapshot.components)}
    checks = {name: check for name, check in coded_checks().items() if check.severity is Severity.CRITICAL}
    known = {_identity(finding) for finding in today}
    present = {name for each in by_workload.values() for name in _packages(each)}
    for package in sorted(present - {"lmcache"}) or ["lmcache"]:
        components = [each for each in by_workload.values() if {*_packages(each)} <= {package, "lmcache"}]
        first = next(each for each in components if package in _packages(each))
        newest = _first_working(replace(snapshot, components=components), package, checks, known, rules)
        named = " with ".join(catalogue(name).name(version) for name, version in newest.items())
        yield Finding(
            id=f"{NEWEST_WORKING.id}:{package}",
            check=NEWEST_WORKING.id,
            severity=Severity.INFO,
            subject=first.workload,
            summary=(
                f"The newest that works with these settings as they are is {named}."
                if newest
                else f"No release of {TITLES[package]} that kvdoctor knows works with these settings as they are."
            ),
            fix=" ".join(["Check it with", *(f"--to {name}={format_version(each)}" for name, each in newest.items())])
            + "."
            if newest
            else "Mend what `kvdoctor check` reports first.",
            certainty=Certainty.PREDICTED,
            workload=first.workload,
            components=[first.name],
        )


def _candidates(snapshot: Snapshot, package: str) -> Iterator[dict[str, Version]]:
    """LMCache is chosen first: an engine much newer than it may import it and still fail."""
    releases = catalogue(package).releases[::-1]
    if package == "lmcache" or not any("lmcache" in _packages(each) for each in snapshot.components):
        yield from ({package: release} for release in releases)
        return
    ways = {
        release: {
            way
            for each in _planned(snapshot, {package: release}).components
            for way in integrations(EngineSettings(each))
        }
        for release in releases
    }
    for cache in reversed(catalogue("lmcache").releases):
        for release in releases:
            pair = Pair(package, release, cache)
            if not pair.conflict and all(map(pair.runs, ways[release])):
                yield {package: release, "lmcache": cache}


def _first_working(
    snapshot: Snapshot, package: str, checks: Mapping[str, Check], known: set[tuple[str, Severity, str]], rules: Rules
) -> Targets:
    ruled_out: set[tuple[str, Version]] = set()
    for candidate in _candidates(snapshot, package):
        if not ruled_out.isdisjoint(candidate.items()):
            continue
        found, _ = judge(Scene(_planned(snapshot, candidate), rules), checks, lambda: None)
        critical = [each for each in found if each.severity is Severity.CRITICAL]
        failures = [each for each in critical if _rests_on(each) or _identity(each) not in known]
        if not failures:
            return candidate
        # What fails because of one package alone fails with every release of the other.
        ruled_out |= {(name, candidate[name]) for each in failures if len(on := _rests_on(each)) == 1 for name in on}
    return {}
