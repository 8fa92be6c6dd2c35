"""Running the checks, and making one finding of one fault on many replicas."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from msgspec.structs import replace

from kvdoctor.analysis.error_kinds import kind_of
from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import Check, Problem
from kvdoctor.model import Certainty, Component, Finding, Gap, Role, Severity
from kvdoctor.products.registry import engine_of

MOST_EVIDENCE = 6


def judge(
    scene: Scene, checks: Mapping[str, Check], pause: Callable[[], None]
) -> tuple[list[Finding], list[tuple[str, Gap]]]:
    """The findings, and each gap with the workload that it concerns."""
    by_role: dict[Role, list[Check]] = defaultdict(list)
    for check in checks.values():
        for role in check.roles:
            by_role[role].append(check)
    faults: dict[tuple[str, str, str], list[tuple[Component, Problem]]] = defaultdict(list)
    gaps: list[tuple[str, Gap]] = []
    for component in scene.snapshot.components:
        pause()
        for check in by_role[component.role]:
            for verdict in _verdicts(check, component, scene):
                if isinstance(verdict, Gap):
                    gaps.append((component.workload, verdict))
                else:
                    problem = _doubted_across_deployments(verdict, component, scene)
                    faults[check.id, component.workload, verdict.key].append((component, problem))
    _add_logged(faults, scene)
    return [_finding(checks[check_id], cases) for (check_id, _, _), cases in faults.items()], gaps


def _verdicts(check: Check, component: Component, scene: Scene) -> list[Problem | Gap]:
    try:
        return list(check.judge(component, scene)) if check.judge else []
    except Exception as error:
        # One broken check must not cost the user the rest of the diagnosis.
        return [Gap(f"check {check.id}", f"it raised {type(error).__name__}: {error}")]


def _doubted_across_deployments(problem: Problem, component: Component, scene: Scene) -> Problem:
    """Nothing but their folder joins two deployments, so what rests on both is only possible."""
    deployments = scene.once(_deployments_by_file) if component.deployment else {}
    cited = (deployments.get((component.scope, each.source)) for each in problem.evidence)
    is_guess = any(each and component.deployment not in each for each in cited)
    return replace(problem, certainty=Certainty.POSSIBLE, changes=[]) if is_guess else problem


def _deployments_by_file(scene: Scene) -> dict[tuple[str, str], set[str]]:
    deployments = defaultdict(set)
    for each in scene.snapshot.components:
        if each.deployment and each.role is not Role.HOST:
            deployments[each.scope, each.origin.source].add(each.deployment)
    return deployments


def _add_logged(faults: dict[tuple[str, str, str], list[tuple[Component, Problem]]], scene: Scene) -> None:
    """A log line confirms what the settings predict, and is a fault of its own only where they predict nothing."""
    first_of_check: dict[tuple[str, str], tuple[str, str, str]] = {}
    for fault in faults:
        first_of_check.setdefault(fault[:2], fault)
    for component in scene.snapshot.components:
        for check_id, logged in _logged_problems(component, scene):
            fault = (check_id, component.workload, logged.key)
            workloads = [component.workload, *sorted(scene.related.get(component.workload, ()))]
            predicted = (first_of_check.get((check_id, workload)) for workload in workloads)
            if fault not in faults and not logged.key:
                fault = next(filter(None, predicted), fault)
            cases = faults[fault]
            first_of_check.setdefault(fault[:2], fault)
            if not cases or (cases[0][0] is not component and fault[1] == component.workload):
                cases.append((component, logged))
            if cases[0][1] is not logged:
                owner, problem = cases[0]
                cases[0] = (owner, _confirmed(problem, logged))


def _confirmed(problem: Problem, logged: Problem) -> Problem:
    evidence = [*problem.evidence[: MOST_EVIDENCE - 1], *logged.evidence]
    if problem.certainty is Certainty.POSSIBLE:
        return replace(logged, key=problem.key, evidence=evidence, changes=problem.changes)
    return replace(problem, certainty=max(problem.certainty, logged.certainty, key=lambda c: c.rank), evidence=evidence)


def _logged_problems(component: Component, scene: Scene) -> Iterator[tuple[str, Problem]]:
    if not component.events:
        return
    from kvdoctor.products.signatures import fill, signatures_by_id

    for event in component.events:
        signature = signatures_by_id(scene.rules.signatures).get(event.signature)
        if signature and signature.check and not event.cleared_by and event.count >= signature.min_count:
            fields = event.fields | {"count": f"{event.count:,}"}
            problem = Problem(
                summary=fill(signature.summary, fields),
                fix=fill(signature.fix, fields),
                certainty=signature.certainty,
                evidence=[event.evidence],
                severity=signature.severity,
                key=fill(signature.key, fields),
            )
            # A known line may only wrap the error that matters.
            if signature.fallback and (kind := kind_of(event.fields.get("reason", ""), ())) and kind.fix:
                problem = replace(problem, summary=f"{problem.summary} {kind.meaning}", fix=kind.fix)
            yield signature.check, problem


def _in_its_engines_words(advice: str, component: Component) -> str:
    for general, own in engine_of(component).advice_words.items():
        advice = advice.replace(general, own)
    return advice


def _finding(check: Check, cases: list[tuple[Component, Problem]]) -> Finding:
    def severity(problem: Problem) -> Severity:
        return Severity.INFO if problem.certainty is Certainty.POSSIBLE else problem.severity or check.severity

    component, problem = max(cases, key=lambda case: (severity(case[1]).rank, case[1].certainty.rank))
    affected = {each.name: each for each, _ in cases}
    evidence = list(dict.fromkeys(problem.evidence))[:MOST_EVIDENCE]
    if component.scenario:
        evidence.append(component.origin.shows(f"when {component.scenario}"))
    return Finding(
        id=":".join(filter(None, (check.id, component.workload, problem.key))),
        check=check.id,
        severity=severity(problem),
        subject=component.name if len(affected) == 1 else component.workload,
        summary=problem.summary,
        fix=_in_its_engines_words(problem.fix, component),
        certainty=problem.certainty,
        evidence=evidence,
        workload=component.workload,
        deployment=component.deployment,
        components=list(affected),
        replicas=sum(len(each.instances) or each.replicas or 1 for each in affected.values()),
        changes=problem.changes,
    )
