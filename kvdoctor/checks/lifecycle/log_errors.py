"""What a log shows that no signature explains, and the faults that it shows to be over."""

import re
from collections import defaultdict

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import PROCESSES, Problem, Verdicts, check
from kvdoctor.checks.lifecycle.log_reading import (
    CACHE_FAILURES,
    death_of,
    exception_near,
    interpreted,
    moment,
    quote,
    signature_of,
)
from kvdoctor.model import UNEXPLAINED, Certainty, Component, Effect, Evidence, LogEvent, Role, RunState, Severity
from kvdoctor.model.signals import FLOOD, FLOOD_LINES
from kvdoctor.model.units import format_duration, listing, plural

_LONGEST_TRACEBACK = 150
_NEAR_LINES = 300
_IN_FLIGHT = 3
"""So many requests may still be logged after an error that has stopped the server."""
_RECURRING = 3
_SERVED_SINCE_OVER = 100
_MOST_FLOODS = 3
_MOST_OUTAGES = 10
_OLDEST_LIVE_OUTAGE = 86400
_INTERRUPTIONS = ("KeyboardInterrupt", "CancelledError", "ClientDisconnect", "GeneratorExit")
_OF_THE_CACHE = re.compile(r"\bKV\b|\b[Cc]hunks?\b|\b[Bb]locks\b")
_MERE_NOTICE = re.compile(r"(?i)deprecat|will be removed|experimental|ignor|default|recommend")


def _failed_start(component: Component) -> tuple[LogEvent, LogEvent] | None:
    """LMCache's own report of it, and the exception at the end of the traceback that follows."""
    for failure in component.logged("manager-init-failed"):
        exception = exception_near(failure.first_line, component)
        if exception and 0 < exception.first_line - failure.first_line < _LONGEST_TRACEBACK:
            return failure, exception
    return None


def _is_beside_known_fault(event: LogEvent, component: Component, scene: Scene) -> bool:
    """It is then most likely more of that fault, which has its own finding."""
    for other in component.events:
        signature = signature_of(other, scene)
        is_fault = signature and (signature.check or signature.cleared_by or signature.is_death)
        if is_fault and other.first_line - _NEAR_LINES <= event.last_line <= other.last_line + _NEAR_LINES:
            # One that was over before this began explains nothing.
            recovered = other.cleared_by and other.cleared_by.line
            if not recovered or recovered > (event.origin.line or 0):
                return True
    return False


def _is_going_on(event: LogEvent, component: Component) -> bool:
    """Whether the process has shown too little since for the error to be called survived."""
    run = component.run
    if run and run.ready and run.ready.position > event.last_line and (run.start or event.count < _RECURRING):
        return False
    if component.started and run and run.start and not run.ready:
        return False
    if event.fields.get("client") or (event.traceback and event.traceback.exception.endswith(_INTERRUPTIONS)):
        return False
    has_frames = event.traceback and event.traceback.modules
    if event.count >= (_RECURRING if has_frames else FLOOD_LINES):
        return event.served_since < _SERVED_SINCE_OVER
    # Stores log no work, so in their logs the lack of it says nothing.
    shows_no_health = component.role in (Role.ENGINE, Role.UNKNOWN) and not component.started
    # Inside an engine, it is the transfer libraries that log through glog.
    is_of_transfers = event.signature == "native-error" and component.role is Role.ENGINE and event.count > 1
    is_of_cache = is_of_transfers or _OF_THE_CACHE.search(event.fields["message"])
    return bool(has_frames or shows_no_health or is_of_cache) and event.served_since <= _IN_FLIGHT


def _times(event: LogEvent) -> str:
    return f"{'about ' if event.sampled else ''}{plural(event.count, 'time')}{' (sampled)' if event.sampled else ''}"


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
    reports=(Effect.CACHE_START_FAILS,),
    effects=(Effect.CRASH, Effect.CACHE_OFF),
)
def lmcache_init_failed(component: Component, scene: Scene) -> Verdicts:
    if found := _failed_start(component):
        failure, exception = found
        problem = Problem(
            summary=(
                f'LMCache failed to start with "{quote(exception.fields["message"])}", so the engine caches nothing '
                "while /health stays 200."
            ),
            fix="Fix that exception, and restart the engine: LMCache does not try again.",
            certainty=Certainty.OBSERVED,
            evidence=[failure.evidence, exception.evidence],
        )
        yield interpreted(problem, exception, component, scene)


@check(
    "log-ends-in-exception",
    title="The log ends in an exception, with no sign that the process was serving",
    severity=Severity.WARNING,
    roles=PROCESSES,
    needs="A log with a traceback.",
    why="kvdoctor does not know the error, but a process that never became ready after it is not healthy.",
    remedy="Start from the exception and the place that raised it.",
    reports=(Effect.CRASH,),
)
def log_ends_in_exception(component: Component, scene: Scene) -> Verdicts:
    if last := _last_exception(component, scene):
        problem = Problem(
            summary=f"The last thing that the log shows is an exception: {last.fields['message']}",
            fix=f"Start from that message and from {last.fields['place']}, which raised it.",
            certainty=Certainty.OBSERVED,
            evidence=[last.evidence],
        )
        yield interpreted(problem, last, component, scene)


def _last_exception(component: Component, scene: Scene) -> LogEvent | None:
    if component.started or death_of(component, scene):
        return None
    said = (event for event in component.events if not ((each := signature_of(event, scene)) and each.marks == "gone"))
    last = max(said, key=lambda event: event.last_line, default=None)
    return last if last and last.signature == UNEXPLAINED and last.fields.get("place") and not last.cleared_by else None


@check(
    "unexplained-error",
    title="The log has errors that kvdoctor does not know",
    severity=Severity.INFO,
    roles=PROCESSES,
    needs="A log.",
    why=(
        "An unknown error may be the cause, or may be harmless. It is a warning when it floods the log, when it is a "
        "traceback that recurs or that no work follows, and when nothing shows that the engine ever served."
    ),
    remedy="Read the lines. A site signature can teach kvdoctor what they mean.",
    caused_by=("l1-never-evicts", "log-ends-in-exception"),
)
def unexplained_error(component: Component, scene: Scene) -> Verdicts:
    death, last = death_of(component, scene), _last_exception(component, scene)
    quoted = [*(_failed_start(component) or ()), death and exception_near(death.position, component)]
    events = [event for event in component.logged(UNEXPLAINED, "native-error") if event not in quoted]
    alarming = [
        event
        for event in events
        if not last and _is_going_on(event, component) and not _is_beside_known_fault(event, component, scene)
    ]
    events.sort(key=lambda event: (event not in alarming, not event.fields.get("exception")))
    if events:
        first = events[0]
        often = f", {_times(first)}" if first.count > 1 else ""
        others = f", and {plural(len(events) - 1, 'other kind')} of error" if len(events) > 1 else ""
        place = first.fields.get("place") if first.signature == UNEXPLAINED else ""
        problem = Problem(
            summary=(
                f'The log has an error that kvdoctor does not know: "{quote(first.fields["message"])}"{often}{others}.'
            ),
            fix=f"Start from {place}, which raised it." if place else "Read the lines around it.",
            certainty=Certainty.OBSERVED,
            evidence=[event.evidence for event in events],
            severity=Severity.WARNING if alarming else None,
        )
        yield interpreted(problem, first if alarming or not first.traceback else None, component, scene)


@check(
    "cache-operation-failed",
    title="The log says that a cache operation failed, in words that kvdoctor does not know",
    severity=Severity.WARNING,
    roles=PROCESSES,
    needs="A log.",
    why=(
        "An engine logs a failed store, load or transfer as a mere warning and computes the prompt again, so the cache "
        "can be dead while every request succeeds. It is information once 100 requests have passed without it."
    ),
    remedy="Start from the first such line. A site signature can teach kvdoctor what it means, or that it is harmless.",
    reports=(Effect.STORE_WRITES_FAIL, Effect.LOADS_FAIL, Effect.NO_KV_EVENTS),
    effects=(Effect.NO_HITS, Effect.REQUESTS_FAIL),
    caused_by=("log-ends-in-exception", "engine-crashed"),
)
def cache_operation_failed(component: Component, scene: Scene) -> Verdicts:
    events = [each for each in component.logged(*CACHE_FAILURES) if not _is_beside_known_fault(each, component, scene)]
    # One such line in the log of a live process may be days old.
    least = _RECURRING if scene.snapshot.time else 1
    stopped = component.run and component.run.state is RunState.STOPPED and component.run.end
    events = [each for each in events if not stopped or each.first_line < stopped.position]
    alarming = [each for each in events if each.count >= least and each.served_since < _SERVED_SINCE_OVER]
    if events := sorted(alarming or events, key=lambda event: event.first_line):
        first, last = events[0], events[-1]
        often = f", {_times(first)}" if first.count > 1 else ""
        later = f' Later: "{quote(last.fields["message"])}".' if last is not first else ""
        problem = Problem(
            summary=f'A cache operation failed{often}: "{quote(first.fields["message"])}".{later}',
            fix="Read the lines around the first of them.",
            certainty=Certainty.OBSERVED,
            evidence=[event.evidence for event in events],
            severity=None if alarming else Severity.INFO,
        )
        yield interpreted(problem, last, component, scene)


@check(
    "log-flooded",
    title="One warning that kvdoctor does not know floods the log",
    severity=Severity.WARNING,
    roles=PROCESSES,
    needs="A log.",
    why="A warning on every request or every retry is usually a fault that the process works around at some cost.",
    remedy="Read the line. A site signature can teach kvdoctor what it means, or that it is harmless.",
)
def log_flooded(component: Component, scene: Scene) -> Verdicts:
    floods = [event for event in component.logged(FLOOD) if not _is_beside_known_fault(event, component, scene)]
    alarming = [
        event for event in floods if _is_going_on(event, component) and not _MERE_NOTICE.search(event.fields["message"])
    ]
    if floods := sorted(alarming or floods, key=lambda event: -event.count)[:_MOST_FLOODS]:
        problem = Problem(
            summary=f'The log repeats one warning {_times(floods[0])}: "{quote(floods[0].fields["message"])}".',
            fix="Read the lines around its first occurrence.",
            certainty=Certainty.OBSERVED,
            evidence=[event.evidence for event in floods],
            severity=None if alarming else Severity.INFO,
        )
        yield interpreted(problem, floods[0], component, scene)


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
    outages: dict[Evidence, list[tuple[str, LogEvent]]] = defaultdict(list)
    for event in component.events:
        signature = signature_of(event, scene)
        if event.cleared_by and signature and event.count >= signature.min_count:
            outages[event.cleared_by].append((signature.fault_name, event))
    left_out = max(0, len(outages) - _MOST_OUTAGES)
    for number, (recovery, faults) in enumerate(list(outages.items())[left_out:]):
        first, ended = faults[0][1], max(event.cleared_time or 0 for _, event in faults)
        if scene.snapshot.time and ended and scene.snapshot.time - ended > _OLDEST_LIVE_OUTAGE:
            continue
        names = listing(list(dict.fromkeys(name for name, _ in faults)), 3)
        if first.time and ended >= first.time:
            length = format_duration(ended - first.time) if ended - first.time >= 1 else "under a second"
            when = f"began at {moment(first.time)} and lasted {length}"
        else:
            when = f"began at line {first.origin.line} of the log and was over by line {recovery.line}"
        earlier = f" The log shows {left_out:,} or more before it." if left_out and not number else ""
        yield Problem(
            summary=f"An outage is over: {names}. It {when}.{earlier}",
            fix="Nothing to do now; find out what interrupted it if it recurs.",
            certainty=Certainty.OBSERVED,
            evidence=[first.evidence, recovery],
            key=f"line-{first.first_line}" if len(outages) > 1 else "",
        )
