"""Linking symptoms to their causes, and putting them in the order in which to read them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import Check, possible_causes
from kvdoctor.model import UNEXPLAINED, Certainty, Effect, Finding, LogEvent, Severity

_CRASHES = ("engine-crashed", "server-crashed", "log-ends-in-exception")
_COMMON_WORD = re.compile(
    "and|any|are|but|can|cannot|for|from|has|have|its|not|one|only|that|the|this|was|when|which|will|with"
    "|cache|connector|engine|error|fail|failed|fails|lmcache|memory|model|requests?|sglang|start|vllm|workers?"
)


def link_causes_and_sort(findings: list[Finding], checks: Mapping[str, Check], scene: Scene) -> list[Finding]:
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
    failing_now = any(
        f.certainty is Certainty.OBSERVED and (f.severity is Severity.CRITICAL or f.check in _CRASHES) for f in alarming
    )
    certainty = max((finding.certainty.rank for finding in alarming), default=0)
    return bool(alarming), failing_now, severity, certainty, len(story)


def _link(findings: dict[str, Finding], checks: Mapping[str, Check], scene: Scene) -> None:
    causes = possible_causes(checks.values()) if len(findings) > 1 else {}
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
        if exception := _quoted_exception(finding, scene) if candidates else None:
            candidates = [each for each in candidates if _accounts_for(each, checks[each.check], exception)]
        if candidates:
            finding.caused_by = _most_direct(candidates, causes).id
    for finding in findings.values():
        # Alerts page on roots, so a root is as severe as the worst thing that follows from it.
        for cause in _chain(finding, findings):
            cause.severity = max(cause.severity, finding.severity, key=lambda severity: severity.rank)


def _most_direct(candidates: list[Finding], causes: Mapping[str, list[str]]) -> Finding:
    """The most certain one. Of two, one of which can cause the other, the later in that chain; then the graver."""
    upstream = {cause for check in {each.check for each in candidates} for cause in causes[check]}
    return max(candidates, key=lambda each: (each.certainty.rank, each.check not in upstream, each.severity.rank))


def _can_cause(cause: Finding, effect: Finding) -> bool:
    """A mere possibility is offered as a cause only for something that is really happening."""
    return cause.severity is not Severity.INFO or effect.certainty is Certainty.OBSERVED


def _quoted_exception(finding: Finding, scene: Scene) -> LogEvent | None:
    """The unknown exception that a crash is put down to."""
    if finding.check not in _CRASHES:
        return None
    events = (event for each in scene.replicas.get(finding.workload, ()) for event in each.logged(UNEXPLAINED))
    return next((event for event in events if event.traceback and event.evidence in finding.evidence), None)


def _accounts_for(cause: Finding, check: Check, exception: LogEvent) -> bool:
    """A prediction does so only if the exception bears it out, by naming something that the prediction names."""
    if cause.certainty is Certainty.OBSERVED:
        return True
    # A kill leaves no traceback, so where the exception was raised says nothing for it.
    kills = {Effect.HOST_MEMORY_EXHAUSTED, Effect.KILLED_BY_PROBE}.intersection(check.effects)
    modules = exception.traceback.modules[-2:] if exception.traceback and not kills else ()
    return bool(_words(" ".join((exception.fields["message"], *modules))) & _words(cause.summary))


def _words(text: str) -> set[str]:
    """Cut short, so that `offload` and `offloading` are one."""
    return {word[:6] for word in re.findall(r"[a-z]{3,}", text.lower()) if not _COMMON_WORD.fullmatch(word)}


def _chain(finding: Finding, findings: dict[str, Finding]) -> list[Finding]:
    """The finding, its cause, that one's cause, and so on."""
    chain = [finding]
    while (cause := findings.get(chain[-1].caused_by or "")) and cause not in chain:
        chain.append(cause)
    return chain
