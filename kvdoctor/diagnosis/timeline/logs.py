"""What logs and pods' statuses show: runs, faults and recoveries."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from kvdoctor.checks.lifecycle.log_reading import quote
from kvdoctor.checks.lifecycle.runs import has_failed
from kvdoctor.checks.registry import all_checks
from kvdoctor.diagnosis.timeline.episodes import Episode
from kvdoctor.model import UNEXPLAINED, Basis, Component, Evidence, LogEvent, LogLine, Report, RunState, Severity
from kvdoctor.model.timeline import EventKind
from kvdoctor.products.signatures import Signature, known_signatures, signatures_by_id

_MOST_UNEXPLAINED = 10


def logged_times(component: Component) -> list[float]:
    lines = (line for run in component.runs for line in (run.start, run.ready, run.end, run.last) if line)
    events = (time for each in component.events for time in (each.time, each.last_time, each.cleared_time))
    return [time for time in (*(line.time for line in lines), *events) if time]


def log_episodes(component: Component, report: Report, site_files: tuple[str, ...]) -> Iterator[Episode]:
    """`report` says what the checks make of the lines whose fault is not over."""
    for episode in (*_runs(component), *_faults(component, report, site_files), *_terminations(component)):
        episode.workload, episode.namespace = component.workload, component.namespace
        yield episode


def log_name(component: Component) -> str:
    """One that was joined to a page of metrics may be named after that page."""
    if len(component.instances) == 1:
        return _pod(component, component.instances[0].name)
    source = component.events[0].origin.source if component.events else component.name
    return source if component.basis is Basis.SIGNALS and component.origin.source != source else component.name


def _pod(component: Component, name: str) -> str:
    return f"{component.namespace}/{name}" if component.namespace and "/" not in name else name


def _runs(component: Component) -> Iterator[Episode]:
    def at(line: LogLine | None, kind: EventKind, severity: Severity, summary: str) -> Iterator[Episode]:
        if line and line.time:
            subject, evidence = log_name(component), [line.evidence]
            yield Episode(
                kind=kind, severity=severity, subject=subject, summary=summary, start=line.time, evidence=evidence
            )

    for run, following in pairwise([*component.runs, None]):
        assert run, "only the last has none following"
        yield from at(run.start, EventKind.STARTED, Severity.INFO, "The process started.")
        yield from at(run.start and run.ready, EventKind.STARTED, Severity.INFO, "It became ready.")
        # A shell's or the kernel's last word has no time of its own.
        end = run.end and LogLine(run.end.origin, run.end.text, run.end.time or _time_before(run.end, component))
        if run.state is RunState.STOPPED:
            yield from at(end, EventKind.STOPPED, Severity.INFO, "It was stopped.")
        elif run.state is RunState.CRASHED or (following and has_failed(run, following, component)):
            summary = "The process died." if end else "The log breaks off without a word, as a kill leaves it."
            for death in at(end or run.last or run.start, EventKind.CRASHED, Severity.CRITICAL, summary):
                later = (each.ready for each in component.runs if each.number > run.number)
                death.end = next((ready.time for ready in later if ready), None)
                death.recovery = "A new process serves."
                yield death


def _time_before(line: LogLine, component: Component) -> float | None:
    events = [(each.last_line, each.last_time) for each in component.events]
    lines = [(each.position, each.time) for run in component.runs for each in (run.start, run.last) if each]
    return max(((at, time) for at, time in (*events, *lines) if time and at <= line.position), default=(0, None))[1]


def _faults(component: Component, report: Report, site_files: tuple[str, ...]) -> Iterator[Episode]:
    signatures = signatures_by_id(site_files)
    cited = {
        (evidence.source, evidence.line): finding
        for finding in reversed(report.findings)
        if finding.severity is not Severity.INFO and component.name in finding.components
        for evidence in finding.evidence
    }
    groups: dict[tuple[str, Evidence | None], list[tuple[LogEvent, Severity]]] = defaultdict(list)
    titles = {}
    unexplained = sorted(
        (each for each in component.events if each.signature == UNEXPLAINED), key=lambda each: -each.count
    )
    for event in component.events:
        signature, finding = signatures.get(event.signature), cited.get((event.origin.source, event.origin.line))
        if event.signature == UNEXPLAINED and (finding or event in unexplained[:_MOST_UNEXPLAINED]):
            name, severity = f"{UNEXPLAINED} {event.first_line}", finding.severity if finding else Severity.INFO
            titles[name] = f"It logged an error: {quote(event.fields.get('message', event.text))}"
        elif signature and (fault := _fault(signature, event, finding.check if finding else "", site_files)):
            name, titles[name], severity = fault
        else:
            continue
        groups[name, event.cleared_by].append((event, severity))
    for (name, cleared_by), group in groups.items():
        first, severity = min(group, key=lambda pair: pair[0].first_line)
        start = first.time or _time_before(LogLine(first.origin, "", None, first.first_line), component)
        count, is_known = sum(event.count for event, _ in group), first.signature != UNEXPLAINED
        if start:
            yield Episode(
                kind=EventKind.LOGGED,
                severity=severity,
                subject=log_name(component),
                summary=f"{titles[name].removesuffix('.')}{f' ({count:,} lines)' if count > 1 else ''}.",
                start=start,
                end=(first.cleared_time or first.last_time or start) if cleared_by else None,
                recovery=f"The log shows that {name} is over." if is_known else "",
                check=name if name in all_checks() else "",
                evidence=[first.evidence],
            )


def _fault(
    signature: Signature, event: LogEvent, cited_by: str, site_files: tuple[str, ...]
) -> tuple[str, str, Severity] | None:
    """Its name, title and severity, if the line shows something that went wrong when it was logged."""
    describes = signature.flags or signature.config or signature.versions or signature.literal
    if signature.harmless or describes or event.count < signature.min_count:
        return None
    if signature.marks and not (signature.is_death and signature.check):
        return None
    name = signature.check or (cited_by if signature.cleared_by or signature.repeats else "")
    checks = {each.id: each for each in known_signatures(site_files).checks}
    if check := checks.get(name) or all_checks().get(name):
        return name, check.title, signature.severity or check.severity
    if event.cleared_by and (signature.cleared_by or signature.repeats):
        return signature.id, f"It logged {signature.id}", Severity.WARNING
    return None


def _terminations(component: Component) -> Iterator[Episode]:
    for instance in component.instances:
        if (end := instance.last_termination) and end.time and end.reason != "Completed":
            oom, name = end.reason == "OOMKilled", f"Container {component.container.name}".strip()
            status = "" if end.exit_code is None else f", exit status {end.exit_code}"
            yield Episode(
                kind=EventKind.OOM_KILLED if oom else EventKind.CRASHED,
                severity=Severity.CRITICAL,
                subject=_pod(component, instance.name),
                summary=f"{name} was OOM-killed." if oom else f"{name} ended with {end.reason}{status}.",
                start=end.time,
                evidence=[end.origin.shows(f"reason: {end.reason}")],
            )
