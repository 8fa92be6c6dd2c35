"""A report as people read it: root causes, each with what follows from it."""

from msgspec import Struct

from kvdoctor.model import Evidence, Finding, Report, Severity, Status
from kvdoctor.model.units import plural


class Story(Struct):
    root: Finding
    consequences: list[tuple[int, Finding]]
    """Each with its depth below the root, from 1."""


def stories(report: Report) -> list[Story]:
    told: list[Story] = []
    depths: dict[str | None, int] = {}
    for finding in report.findings:
        depths[finding.id] = depths.get(finding.caused_by, -1) + 1
        if depths[finding.id]:
            told[-1].consequences.append((depths[finding.id], finding))
        else:
            told.append(Story(finding, []))
    return told


def headline(report: Report) -> str:
    """What follows the status word."""
    faults = [story for story in stories(report) if story.root.severity is not Severity.INFO]
    if report.status is Status.UNKNOWN:
        return "nothing could be examined"
    consequences = sum(len(story.consequences) for story in faults)
    counts = [
        plural(len(faults), "root cause") if faults else f"no fault found in {plural(len(report.examined), 'workload')}"
    ]
    counts += [plural(consequences, "consequence")] if consequences else []
    counts += [f"{report.suppressed} suppressed"] if report.suppressed else []
    counts += [f"{len(report.not_checked)} not checked"] if report.not_checked else []
    return ", ".join(counts)


def subject(finding: Finding) -> str:
    return finding.subject + (f" ({finding.replicas} replicas)" if finding.replicas > 1 else "")


def place(evidence: Evidence) -> str:
    return f"{evidence.source}:{evidence.line}" if evidence.line else evidence.source


def location(finding: Finding) -> Evidence | None:
    """The first evidence that is a line of a file."""
    return next((each for each in finding.evidence if each.line and "://" not in each.source), None)
