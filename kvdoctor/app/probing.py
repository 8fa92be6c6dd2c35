"""A probe's result as the usual report."""

from msgspec.structs import replace

from kvdoctor.app.options import Options
from kvdoctor.app.pipeline import take_snapshot
from kvdoctor.diagnosis import diagnose, overall_status
from kvdoctor.model import Examined, Finding, Report, Snapshot
from kvdoctor.probes.result import ProbeResult


def report_of(result: ProbeResult, options: Options, urls: tuple[str, ...] = ()) -> Report:
    """After a failure the probed `urls` are examined too, so that the report can start with the root cause."""
    options = replace(options, urls=urls, follow=False)
    snapshot = take_snapshot(options) if urls and result.failed else Snapshot()
    snapshot.findings += result.findings
    report = diagnose(snapshot, options.rules)
    findings = _with_causes({finding.id for finding in result.findings}, report.findings)
    examined = [Examined(result.subject, f"probe {result.probe}", result.proven)] if result.proven else []
    status = overall_status(findings, examined)
    return replace(report, status=status, findings=findings, not_checked=result.gaps, examined=examined)


def _with_causes(ids: set[str], findings: list[Finding]) -> list[Finding]:
    kept = set(ids)
    for finding in reversed(findings):  # Each cause stands before its consequences.
        if finding.id in kept and finding.caused_by:
            kept.add(finding.caused_by)
    return [finding for finding in findings if finding.id in kept]
