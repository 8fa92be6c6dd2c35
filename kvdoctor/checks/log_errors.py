"""What a log shows that no signature explains."""

from kvdoctor.checks.base import PROCESSES, Problem, Verdicts, check
from kvdoctor.effective.scene import Scene
from kvdoctor.model import UNEXPLAINED, Certainty, Component, LogEvent, Role, Severity
from kvdoctor.units import plural

_QUOTED_CHARACTERS = 200
_LONGEST_TRACEBACK = 150


def _quote(text: str) -> str:
    return text if len(text) <= _QUOTED_CHARACTERS else f"{text[:_QUOTED_CHARACTERS].rpartition(' ')[0]} ..."


def _deaths(component: Component) -> list[LogEvent]:
    return component.logged("engine-died", "other-engine-died")[:1]


def _exception_near(event: LogEvent, component: Component) -> LogEvent | None:
    exceptions = [each for each in component.logged(UNEXPLAINED) if each.fields["exception"]]
    return min(exceptions, key=lambda each: abs(each.last_line - (event.origin.line or 0)), default=None)


def _failed_start(component: Component) -> tuple[LogEvent, LogEvent] | None:
    """LMCache's own report of it, and the exception at the end of the traceback that follows."""
    for failure in component.logged("manager-init-failed"):
        exception = _exception_near(failure, component)
        if exception and 0 < (exception.origin.line or 0) - (failure.origin.line or 0) < _LONGEST_TRACEBACK:
            return failure, exception
    return None


@check(
    "lmcache-init-failed",
    title="LMCache failed to start, and the engine runs without it",
    severity=Severity.CRITICAL,
    roles=(Role.ENGINE,),
    needs="The engine's log.",
    why=(
        "The failure lasts until a restart while /health stays 200. Up to LMCache 0.4.2 the reason may be blank: "
        "then it is the controller's instance id or worker ports."
    ),
    remedy="Fix the cause and restart the engine. With the engine's manifest or script, kvdoctor tells which it is.",
    explains=("engine-crashed",),
)
def lmcache_init_failed(component: Component, scene: Scene) -> Verdicts:
    if found := _failed_start(component):
        failure, exception = found
        yield Problem(
            summary=(
                f'LMCache failed to start with "{_quote(exception.fields["message"])}", so the engine caches nothing '
                "while /health stays 200."
            ),
            fix="Fix that exception, and restart the engine: LMCache does not try again.",
            certainty=Certainty.OBSERVED,
            evidence=[failure.evidence, exception.evidence],
        )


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
    for death in _deaths(component):
        nearest = _exception_near(death, component)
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
    quoted = [*(_failed_start(component) or ()), *(_exception_near(death, component) for death in _deaths(component))]
    unquoted = (event for event in component.logged(UNEXPLAINED, "native-error") if event not in quoted)
    events = sorted(unquoted, key=lambda event: not event.fields.get("exception"))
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
