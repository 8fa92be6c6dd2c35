"""From a snapshot to a report: run the checks, group replicas, link causes, order and redact."""

from collections.abc import Callable

from kvdoctor import __version__
from kvdoctor.analysis.scene import Scene
from kvdoctor.analysis.workload_vitals import all_vitals
from kvdoctor.checks.registry import all_checks, coded_checks, plugin_checks
from kvdoctor.diagnosis.advice import with_cautions
from kvdoctor.diagnosis.causes import link_causes_and_sort
from kvdoctor.diagnosis.coverage import coverage_gaps, examined
from kvdoctor.diagnosis.judging import judge
from kvdoctor.diagnosis.relayed import with_relayed
from kvdoctor.diagnosis.suppression import suppress
from kvdoctor.model import Examined, Finding, Report, Severity, Snapshot, Status
from kvdoctor.model.findings import merge_gaps
from kvdoctor.model.options import Rules
from kvdoctor.redaction import Redactor


def diagnose(snapshot: Snapshot, rules: Rules | None = None, pause: Callable[[], None] = lambda: None) -> Report:
    """`pause` is called between components, for a caller that has more urgent work."""
    scene = Scene(snapshot, rules or Rules())
    needs_signatures = snapshot.findings or any(component.events for component in snapshot.components)
    checks = all_checks(scene.rules.signatures) if needs_signatures else coded_checks()
    plugins, unloaded = plugin_checks()
    checks = plugins | checks
    found, gaps = judge(scene, checks, pause)
    found = with_relayed(list(with_cautions(found, scene)), snapshot.findings)
    remaining, unreadable = suppress(found, scene)
    findings = link_causes_and_sort(remaining, checks, scene)
    seen = [*examined(scene), *snapshot.examined]
    report = Report(
        status=overall_status(findings, seen),
        findings=findings,
        not_checked=[
            *dict.fromkeys([*snapshot.gaps, *unloaded, *unreadable]),
            *merge_gaps([*coverage_gaps(scene), *gaps]),
        ],
        examined=seen,
        suppressed=len(found) - len(remaining),
        time=snapshot.time,
        version=__version__,
        vitals=[*all_vitals(scene), *snapshot.vitals],
    )
    return Redactor(snapshot).report(report)


def overall_status(findings: list[Finding], seen: list[Examined]) -> Status:
    severities = {finding.severity for finding in findings}
    if Severity.CRITICAL in severities:
        return Status.CRITICAL
    if Severity.WARNING in severities:
        return Status.WARNING
    return Status.OK if seen else Status.UNKNOWN
