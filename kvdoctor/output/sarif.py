"""The report as SARIF 2.1.0, for code scanning."""

import json
import re
from pathlib import PurePath
from typing import Any
from urllib.parse import quote

import msgspec

from kvdoctor import __version__
from kvdoctor.checks.registry import all_checks
from kvdoctor.model import Finding, Report, Severity, Status
from kvdoctor.output.stories import location

_LEVELS = {Severity.CRITICAL: "error", Severity.WARNING: "warning", Severity.INFO: "note"}


def _message(text: str) -> dict[str, str]:
    """Square brackets would be read as a link."""
    return {"text": text.replace("[", "\\[").replace("]", "\\]")}


def _rule(check_id: str) -> dict[str, Any]:
    check = all_checks().get(check_id)
    if not check:
        return {"id": check_id}
    return {
        "id": check_id,
        "shortDescription": {"text": check.title},
        "fullDescription": {"text": check.why},
        "help": {"text": check.remedy},
        "defaultConfiguration": {"level": _LEVELS[check.severity]},
    }


def _physical_location(finding: Finding) -> dict[str, Any]:
    """GitHub refuses a whole file in which one result has none, so what is in no file gets a path of its own."""
    if found := location(finding):
        path = PurePath(found.source)
        uri = path.as_uri() if path.is_absolute() else quote(path.as_posix())
    else:
        uri = "kvdoctor/" + re.sub(r"[^\w-]+", "-", finding.workload or finding.subject, flags=re.ASCII).strip("-")
    return {"artifactLocation": {"uri": uri}, "region": {"startLine": found.line if found else 1}}


def _result(finding: Finding) -> dict[str, Any]:
    place = {
        "physicalLocation": _physical_location(finding),
        "logicalLocations": [{"fullyQualifiedName": finding.subject}],
    }
    return {
        "ruleId": finding.check,
        "level": _LEVELS[finding.severity],
        "message": _message(f"{finding.summary} Fix: {finding.fix}"),
        "locations": [place],
        "partialFingerprints": {"kvdoctorFinding/v1": finding.id},
        "properties": {"certainty": finding.certainty, "causedBy": finding.caused_by},
    }


def render(report: Report) -> str:
    rules = [_rule(check_id) for check_id in dict.fromkeys(finding.check for finding in report.findings)]
    gaps = [{"level": "note", "message": _message(f"Not checked: {gap.what}: {gap.why}")} for gap in report.not_checked]
    run = {
        "tool": {"driver": {"name": "kvdoctor", "version": __version__, "rules": rules}},
        "invocations": [
            {"executionSuccessful": report.status is not Status.UNKNOWN, "toolExecutionNotifications": gaps}
        ],
        "results": [_result(finding) for finding in report.findings],
        "properties": {"time": report.time, "vitals": msgspec.to_builtins(report.vitals)},
    }
    return json.dumps(
        {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}, indent=2
    )
