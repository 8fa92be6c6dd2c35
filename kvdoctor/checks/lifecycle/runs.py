"""Runs of a process that are never ok: one that died, never became ready, keeps dying, or fails its requests."""

from itertools import pairwise

from kvdoctor.analysis.scene import Scene
from kvdoctor.analysis.unknown_errors import suspects
from kvdoctor.checks.base import PROCESSES, Problem, Verdicts, check
from kvdoctor.checks.lifecycle.log_reading import (
    death_of,
    exception_near,
    explained,
    interpreted,
    moment,
    quote,
    signature_of,
)
from kvdoctor.model import Certainty, Component, Effect, LogLine, Role, Run, RunState, Severity

_ENGINE_OR_UNKNOWN = (Role.ENGINE, Role.UNKNOWN)
_LOOP_CRASHES = 3
_LOOP_RUNS = 10
_STABLE_SECONDS = 1800
_SHORTEST_RUN_SECONDS = 20
"""Starts that are closer together are those of ranks or replicas that share a log."""
_SHORTEST_STORE_RUN_SECONDS = 0.5
_SLOWEST_START_SECONDS = 1800
_LEAST_FAILURES = 5


def _death(component: Component, scene: Scene, subject: str) -> Verdicts:
    if not (death := death_of(component, scene)):
        return
    nearest = exception_near(death.position, component)
    how = next((how for each in component.events if not each.cleared_by and (how := each.fields.get("how"))), "")
    run = component.run
    in_start_up = run and run.start and not run.ready and run.start.position <= death.position
    verb = "failed to start" if in_start_up or "to start" in death.text or "initialization" in death.text else "died"
    if nearest:
        reason, fix = f": {quote(nearest.fields['message'])}", "Start from that exception."
    elif how and how in death.text:
        reason = f': "{quote(death.text)}".'
        fix = "Start from the lines above that one. For a signal, PYTHONFAULTHANDLER=1 logs where the process was."
    else:
        reason = "."
        fix = "Fix the first error in the log. With none, look for an OOM kill in the pod's status or in dmesg."
    problem = Problem(
        summary=f"The {subject} {verb}{reason}",
        fix=fix,
        certainty=Certainty.OBSERVED,
        evidence=[*([nearest.evidence] if nearest else []), death.evidence],
    )
    if not nearest and component.logged("fatal-signal"):
        yield explained(problem, suspects(component, scene))
    else:
        yield interpreted(problem, nearest, component, scene)


@check(
    "engine-crashed",
    title="The engine failed to start, or died",
    severity=Severity.CRITICAL,
    roles=_ENGINE_OR_UNKNOWN,
    needs="The engine's log.",
    why=(
        "It is the last symptom of many faults. With no exception before it, the kernel's OOM killer is the usual "
        "cause."
    ),
    remedy=(
        "Fix the first exception in the log. If there is none, look for an OOM kill in the pod's status or in dmesg."
    ),
    reports=(Effect.CRASH,),
    caused_by=("container-oom-killed", "process-oom-killed"),
)
def engine_crashed(component: Component, scene: Scene) -> Verdicts:
    return _death(component, scene, "engine" if component.role is Role.ENGINE else "process")


@check(
    "server-crashed",
    title="A cache server, a store or a router died",
    severity=Severity.CRITICAL,
    roles=tuple(role for role in PROCESSES if role not in _ENGINE_OR_UNKNOWN),
    needs="Its log.",
    why="What it held in memory is lost, and some of its clients never reconnect.",
    remedy="Fix the last error in its log. If there is none, look for an OOM kill in the pod's status or in dmesg.",
    reports=(Effect.CRASH,),
    effects=(Effect.SERVER_DOWN,),
    caused_by=("container-oom-killed", "process-oom-killed"),
)
def server_crashed(component: Component, scene: Scene) -> Verdicts:
    return _death(component, scene, "server")


@check(
    "never-ready",
    title="The log shows a start, and no sign that the process became ready",
    severity=Severity.WARNING,
    roles=PROCESSES,
    needs="A log from the start of the process.",
    why="A process that hangs or is killed while it starts logs no error. Its last line says how far it came.",
    remedy="Look for a probe, a time limit or an OOM kill that ended it, or for what its last line waits for.",
    reports=(Effect.CRASH, Effect.HANG, Effect.KILLED_BY_PROBE),
)
def never_ready(component: Component, scene: Scene) -> Verdicts:
    run = component.run
    if not run or not run.start or run.state is not RunState.NEVER_READY or component.started:
        return
    if component.switched_on("headless") or component.integer_flag("node-rank") or _has_cause(component, scene):
        return
    if any(each.last_line > run.start.position for each in component.logged("request-text")):
        return
    said = (each for each in component.events if each.origin.source == run.start.origin.source)
    last = max((each for each in said if not run.end or each.last_line < run.end.position), key=lambda e: e.last_line)
    now = scene.snapshot.time
    if run.end:
        summary = "The process was killed or stopped while it was starting, and never became ready."
        fix = "Look for what ended it: a startup or liveness probe, a time limit, or an OOM kill in dmesg."
    elif now and (not run.start.time or now - run.start.time < _SLOWEST_START_SECONDS):
        return
    else:
        summary = "The log ends during the start-up: nothing in it shows that the process became ready."
        fix = "If it is still starting or the log is cut short, check a newer log. Otherwise it hangs at its last line."
    yield Problem(
        summary=summary,
        fix=fix,
        certainty=Certainty.OBSERVED,
        evidence=[run.start.evidence, last.evidence, *([run.end.evidence] if run.end else [])],
    )


def _has_cause(component: Component, scene: Scene) -> bool:
    """Whether the log shows why, in which case another finding says so."""
    said = [(event, signature_of(event, scene)) for event in component.events if not event.cleared_by]
    if any(signature.is_death if signature else event.fields.get("place") for event, signature in said):
        return True
    known = [(event, signature) for event, signature in said if signature and not signature.marks]
    return bool(known and max(known, key=lambda pair: pair[0].last_line)[1].check)


@check(
    "crash-loop",
    title="The log shows a process that crashes again and again",
    severity=Severity.WARNING,
    roles=PROCESSES,
    needs="A log that spans the restarts.",
    why="A log that is saved just after a start looks healthy. Each restart empties the cache and drops requests.",
    remedy="Fix what ended the earlier runs.",
    reports=(Effect.CRASH,),
    caused_by=("engine-crashed", "server-crashed", "container-restarting"),
)
def crash_loop(component: Component, scene: Scene) -> Verdicts:
    runs = component.runs[-_LOOP_RUNS - 1 :]
    failed = [run for run, following in pairwise(runs) if has_failed(run, following, component)]
    present = component.run
    if not present or len(failed) + (present.state is RunState.CRASHED) < _LOOP_CRASHES or _is_stable(present, failed):
        return
    end = failed[-1].end or failed[-1].last or failed[-1].start
    assert end, "a run is made of its lines"
    count = sum(has_failed(*pair, component) for pair in pairwise(component.runs)) + (present.state is RunState.CRASHED)
    since = (failed[-1].start or end).position
    until = present.start.position if present.start else end.position
    errors = [each for each in component.events if since <= each.last_line <= until and "Error: " in each.text]
    cause = min(errors, key=lambda each: each.last_line, default=None)
    shown = cause.text[cause.text.rfind(" ", 0, cause.text.find("Error: ")) + 1 :] if cause else end.text
    how = f'with "{quote(shown)}"' if cause or failed[-1].end else "without a word, as a kill leaves it"
    when = f" at {moment(end.time)}" if end.time else ""
    runs_shown = f"{present.number:,} runs, and {'at least ' if present.number > len(component.runs) else ''}{count}"
    yield Problem(
        summary=f"The log shows {runs_shown} of them crashed. The last before this one ended{when} {how}.",
        fix="Fix that error." if cause else "Look for an OOM kill or a failed probe in the pod's status or in dmesg.",
        certainty=Certainty.OBSERVED,
        evidence=[*([cause.evidence] if cause else []), end.evidence],
    )


def has_failed(run: Run, following: Run, component: Component) -> bool:
    if run.state in (RunState.CRASHED, RunState.STOPPED):
        return run.state is RunState.CRASHED
    if run.port and following.port and run.port != following.port:
        return False
    # It ended without a word, unless these are the logs of several processes, one after another.
    until_next = _between(run.start, following.start)
    shortest = _SHORTEST_STORE_RUN_SECONDS if component.role is Role.STORE else _SHORTEST_RUN_SECONDS
    return bool(run.end) or (until_next >= shortest and _between(run.last, following.start) >= 0)


def _is_stable(present: Run, failed: list[Run]) -> bool:
    """Whether it has served for much longer than any of the runs that failed."""
    longest = max(_between(run.start, run.end or run.last) for run in failed)
    served = _between(present.ready, present.last)
    return present.state is not RunState.CRASHED and served >= max(_STABLE_SECONDS, min(3 * longest, 86400))


def _between(earlier: LogLine | None, later: LogLine | None) -> float:
    return later.time - earlier.time if earlier and later and earlier.time and later.time else 0


@check(
    "answers-mostly-5xx",
    title="The server answers most requests with an error",
    severity=Severity.CRITICAL,
    roles=PROCESSES,
    needs="A log with the server's access lines.",
    why="The process is up, and often passes its health check, while its clients get nothing.",
    remedy="Send one request and read the reply's body, then the log around that line.",
    reports=(Effect.REQUESTS_FAIL, Effect.CRASH, Effect.HANG),
    caused_by=("engine-crashed", "requests-failing", "unexplained-error"),
)
def answers_mostly_5xx(component: Component, scene: Scene) -> Verdicts:
    run = component.run
    if run and run.last_failure and run.failed >= _LEAST_FAILURES and 2 * run.failed > run.answered:
        yield Problem(
            summary=f"{run.failed} of the last {run.answered} requests in the log were answered with 5xx.",
            fix="Send one request and read the error in the reply's body, then the log just above these lines.",
            certainty=Certainty.OBSERVED,
            evidence=[run.last_failure.evidence],
        )
