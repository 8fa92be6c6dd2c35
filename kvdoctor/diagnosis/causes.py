"""Linking symptoms to their causes, and putting the stories in the order in which to read them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from kvdoctor.checks.base import Check
from kvdoctor.effective.scene import Scene
from kvdoctor.model import Certainty, Finding, Severity


def tell_stories(findings: list[Finding], checks: Mapping[str, Check], scene: Scene) -> list[Finding]:
    by_id = {finding.id: replace(finding) for finding in findings}
    _link(by_id, checks, scene)
    # Among the info findings, a fault that is only possible is read before mere advice.
    gravest_first = sorted(
        by_id.values(), key=lambda each: -checks[each.check].severity.rank if each.check in checks else 0
    )
    return in_reading_order(gravest_first)


def in_reading_order(findings: list[Finding]) -> list[Finding]:
    """Each root followed by its consequences; the worst story, and what is happening now, first."""
    present = {finding.id for finding in findings}
    effects: dict[str | None, list[Finding]] = defaultdict(list)
    for finding in findings:
        effects[finding.caused_by if finding.caused_by in present else None].append(finding)

    def story(finding: Finding) -> list[Finding]:
        return [finding, *told(finding.id)]

    def told(cause: str | None) -> Iterator[Finding]:
        for each in sorted(map(story, effects.get(cause, [])), key=_urgency, reverse=True):
            yield from each

    return list(told(None))


def _urgency(story: list[Finding]) -> tuple[bool, bool, int, int, int]:
    severity = max(finding.severity.rank for finding in story)
    alarming = [finding for finding in story if finding.severity is not Severity.INFO]
    # A failure that is happening outranks one that is predicted; a mere warning that is happening does not.
    failing_now = any(f.certainty is Certainty.OBSERVED and f.severity is Severity.CRITICAL for f in alarming)
    certainty = max((finding.certainty.rank for finding in alarming), default=0)
    return bool(alarming), failing_now, severity, certainty, len(story)


def _link(findings: dict[str, Finding], checks: Mapping[str, Check], scene: Scene) -> None:
    causes = {check.id: list(check.caused_by) for check in checks.values()}
    for check in checks.values():
        for effect in check.explains:
            causes.setdefault(effect, []).append(check.id)
    by_check: dict[str, dict[str, list[Finding]]] = defaultdict(lambda: defaultdict(list))
    for finding in findings.values():
        by_check[finding.check][finding.workload].append(finding)
    for finding in findings.values():
        possible = [by_check[cause] for cause in causes.get(finding.check, []) if cause in by_check]
        if finding.caused_by or not possible:
            continue
        workloads = [finding.workload, *sorted(scene.related.get(finding.workload, ()))]
        candidates = [
            cause
            for by_workload in possible
            for workload in workloads
            for cause in by_workload.get(workload, [])
            if _can_cause(cause, finding) and finding not in _chain(cause, findings)
        ]
        if candidates:
            finding.caused_by = max(candidates, key=lambda cause: cause.certainty.rank).id
    for finding in findings.values():
        # Alerts page on roots, so a root is as severe as the worst thing that follows from it.
        for cause in _chain(finding, findings):
            cause.severity = max(cause.severity, finding.severity, key=lambda severity: severity.rank)


def _can_cause(cause: Finding, effect: Finding) -> bool:
    """A mere possibility is offered as a cause only for something that is really happening."""
    return cause.severity is not Severity.INFO or effect.certainty is Certainty.OBSERVED


def _chain(finding: Finding, findings: dict[str, Finding]) -> list[Finding]:
    """The finding, its cause, that one's cause, and so on."""
    chain = [finding]
    while (cause := findings.get(chain[-1].caused_by or "")) and cause not in chain:
        chain.append(cause)
    return chain
