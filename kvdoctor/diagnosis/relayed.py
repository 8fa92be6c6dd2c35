"""One finding for one fault, however many agents report it."""

from msgspec.structs import replace

from kvdoctor.diagnosis.judging import MOST_EVIDENCE
from kvdoctor.model import Finding


def merge_relayed(findings: list[Finding]) -> list[Finding]:
    merged: dict[str, Finding] = {}
    for finding in findings:
        first = merged.setdefault(finding.id, finding)
        if others := [name for name in finding.components if name not in first.components]:
            merged[finding.id] = replace(
                max(first, finding, key=lambda each: each.severity.rank),
                subject=first.workload,
                components=[*first.components, *others],
                replicas=first.replicas + finding.replicas,
                evidence=list(dict.fromkeys([*first.evidence, *finding.evidence]))[:MOST_EVIDENCE],
            )
    return list(merged.values())
