"""Findings that the user has accepted, in kvdoctor.toml or in an annotation."""

import re
from collections.abc import Iterator
from datetime import date
from fnmatch import fnmatchcase

from kvdoctor.analysis.scene import Scene
from kvdoctor.model import Component, Finding, Gap
from kvdoctor.model.options import Suppression

ANNOTATION = "kvdoctor/suppress"
_ENTRY = re.compile(r"([\w*-]+)(?: +until +(\S+?))? *: *(\S.*)")


def suppress(findings: list[Finding], scene: Scene) -> tuple[list[Finding], list[Gap]]:
    """The findings that remain, and a gap for each annotation that cannot be read."""
    gaps: list[Gap] = []
    annotated = {
        workload: [entry for component in components for entry in _annotated(component, gaps)]
        for workload, components in scene.replicas.items()
    }
    today = date.today()
    remaining = [
        finding
        for finding in findings
        if not any(
            _covers(each, finding, today) for each in (*scene.rules.suppressions, *annotated.get(finding.workload, ()))
        )
    ]
    return remaining, gaps


def _covers(suppression: Suppression, finding: Finding, today: date) -> bool:
    return (
        (suppression.until is None or today <= suppression.until)
        and fnmatchcase(finding.check, suppression.check)
        and any(
            name == suppression.subject or fnmatchcase(name, suppression.subject)
            for name in (finding.subject, finding.workload)
        )
    )


def _annotated(component: Component, gaps: list[Gap]) -> Iterator[Suppression]:
    """One `CHECK [until DATE]: REASON` on each line."""
    texts = (each.annotations.get(ANNOTATION, "") for each in (component, component.owner) if each)
    for line in filter(None, (line.strip() for text in texts for line in text.splitlines())):
        try:
            if not (match := _ENTRY.fullmatch(line)):
                raise ValueError
            yield Suppression(check=match[1], reason=match[3], until=date.fromisoformat(match[2]) if match[2] else None)
        except ValueError:
            gaps.append(
                Gap(f"{ANNOTATION} of {component.workload}", f"{line!r} is not `CHECK [until YYYY-MM-DD]: REASON`")
            )
