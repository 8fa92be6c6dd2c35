"""The report as GitHub Actions workflow commands, which annotate a pull request's files."""

from kvdoctor.model import Finding, Report, Severity
from kvdoctor.output import vitals
from kvdoctor.output.stories import headline, location

_COMMANDS = {Severity.CRITICAL: "error", Severity.WARNING: "warning", Severity.INFO: "notice"}


def _data(text: str) -> str:
    # The runner also acts on its older `##[command]` form, anywhere in a line.
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A").replace("##[", "## [")


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")


def _annotation(finding: Finding) -> str:
    properties = {"title": f"{finding.check} in {finding.subject}"}
    if found := location(finding):
        properties = {"file": found.source, "line": str(found.line), **properties}
    listed = ",".join(f"{name}={_property(value)}" for name, value in properties.items())
    return f"::{_COMMANDS[finding.severity]} {listed}::{_data(finding.summary)}%0AFix: {_data(finding.fix)}"


def render(report: Report) -> str:
    gaps = (f"::notice title=Not checked::{_data(gap.what)}: {_data(gap.why)}" for gap in report.not_checked)
    # Plain lines of the job's log: as annotations they would crowd out the findings.
    facts = [f"Vitals: {_data(vitals.line(each)).replace('%25', '%')}" for each in report.vitals]
    facts += [vitals.stamp(report)] if report.time else []
    verdict = f"kvdoctor: {report.status}, {headline(report)}"
    return "\n".join([*map(_annotation, report.findings), *gaps, *facts, verdict])
