"""What a log shows that no signature explains."""

from kvdoctor.checks.base import PROCESSES, Problem, Verdicts, check
from kvdoctor.effective.scene import Scene
from kvdoctor.model import UNEXPLAINED, Certainty, Component, Role, Severity
from kvdoctor.units import plural

_QUOTED_CHARACTERS = 200


def _quote(text: str) -> str:
    return text if len(text) <= _QUOTED_CHARACTERS else f"{text[:_QUOTED_CHARACTERS].rpartition(' ')[0]} ..."


@check(
    "engine-crashed",
    title="The engine failed to start, or died",
    severity=Severity.CRITICAL,
    roles=(Role.ENGINE, Role.UNKNOWN),
    needs="The engine's log.",
    why=(
        "It is the last symptom of many faults. With no exception before it, the kernel's OOM killer is the usual "
        "cause."
    ),
    remedy=(
        "Fix the first exception in the log. If there is none, look for an OOM kill in the pod's status or in dmesg."
    ),
)
def engine_crashed(component: Component, scene: Scene) -> Verdicts:
    for death in component.logged("engine-died", "other-engine-died")[:1]:
        exceptions = [event for event in component.logged(UNEXPLAINED) if event.fields["exception"]]
        nearest = min(exceptions, key=lambda event: abs(event.last_line - (death.origin.line or 0)), default=None)
        verb = "failed to start" if "start" in death.text or "initialization" in death.text else "died"
        yield Problem(
            summary=f"The engine {verb}" + (f": {_quote(nearest.fields['message'])}" if nearest else "."),
            fix="Start from that exception."
            if nearest
            else "Fix the first error in the log. With none, look for an OOM kill in the pod's status or in dmesg.",
            certainty=Certainty.OBSERVED,
            evidence=[*([nearest.evidence] if nearest else []), death.evidence],
        )


@check(
    "unexplained-error",
    title="The log has errors that kvdoctor does not know",
    severity=Severity.INFO,
    roles=PROCESSES,
    needs="A log.",
    why="An unknown error may be the cause, or may be harmless, so it is shown rather than judged.",
    remedy="Read the lines. A site signature can teach kvdoctor what they mean.",
)
def unexplained_error(component: Component, scene: Scene) -> Verdicts:
    events = sorted(component.logged(UNEXPLAINED), key=lambda event: not event.fields["exception"])
    if events:
        others = f", and {plural(len(events) - 1, 'other kind')} of error" if len(events) > 1 else ""
        yield Problem(
            summary=(
                f'The log has an error that kvdoctor does not know: "{_quote(events[0].fields["message"])}"{others}.'
            ),
            fix="Read the lines around it.",
            certainty=Certainty.OBSERVED,
            evidence=[event.evidence for event in events],
        )


@check(
    "fault-recovered",
    title="The log shows a fault, and a later recovery",
    severity=Severity.INFO,
    roles=PROCESSES,
    needs="A log.",
    why="It explains a past dip, and may come back.",
    remedy="Find out what interrupted the component at that time.",
)
def fault_recovered(component: Component, scene: Scene) -> Verdicts:
    cleared = [
        (event, event.cleared_by) for event in component.events if event.cleared_by and event.signature != UNEXPLAINED
    ]
    for event, recovery in cleared[:1]:
        yield Problem(
            summary=f"A fault at line {event.origin.line} of the log was over by line {recovery.line}.",
            fix="Nothing to do now; find out what interrupted it if it recurs.",
            certainty=Certainty.OBSERVED,
            evidence=[event.evidence, recovery],
        )
