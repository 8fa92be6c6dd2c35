"""What the checks of logs share."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from msgspec.structs import replace

from kvdoctor.analysis.scene import Scene
from kvdoctor.analysis.unknown_errors import Interpretation, interpret
from kvdoctor.checks.base import Problem
from kvdoctor.model import UNEXPLAINED, Component, LogEvent, LogLine, RunState

if TYPE_CHECKING:
    from kvdoctor.products.signatures import Signature

_QUOTED_CHARACTERS = 200
_FARTHEST_EXCEPTION = 1000
_JUST_ABOVE = 60
CACHE_FAILURES = ("cache-warning", "cache-failure-without-level")


def quote(text: str) -> str:
    return text if len(text) <= _QUOTED_CHARACTERS else f"{text[:_QUOTED_CHARACTERS].rpartition(' ')[0]} ..."


def moment(unix_time: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(unix_time))


def signature_of(event: LogEvent, scene: Scene) -> Signature | None:
    from kvdoctor.products.signatures import signatures_by_id

    return signatures_by_id(scene.rules.signatures).get(event.signature)


def death_of(component: Component, scene: Scene) -> LogLine | None:
    """The first line that shows a death, among those that raise no check of their own."""
    deaths = [
        (event, signature)
        for event in component.events
        if not event.cleared_by and (signature := signature_of(event, scene)) and signature.is_death
    ]
    for event, signature in deaths:
        if not signature.check:
            return LogLine(event.origin, event.text, event.time, event.first_line)
    run = component.run
    return run.end if run and run.state is RunState.CRASHED and not deaths else None


def exception_near(position: int, component: Component) -> LogEvent | None:
    def distance(event: LogEvent) -> int:
        return min(abs(event.first_line - position), abs(event.last_line - position))

    exceptions = (each for each in component.logged(UNEXPLAINED) if each.fields["exception"])
    return min((each for each in exceptions if distance(each) <= _FARTHEST_EXCEPTION), key=distance, default=None)


def error_before(exception: LogEvent, component: Component) -> LogEvent | None:
    """What a library logged just before an assertion on its result, which says nothing by itself."""
    if not exception.fields["message"].startswith("AssertionError: assert ") and ":" in exception.fields["message"]:
        return None
    errors = component.logged(UNEXPLAINED, "native-error", *CACHE_FAILURES)
    above = [each for each in errors if not each.traceback and 0 < exception.first_line - each.last_line < _JUST_ABOVE]
    return min(above, key=lambda each: each.last_line, default=None)


def interpreted(problem: Problem, error: LogEvent | None, component: Component, scene: Scene) -> Problem:
    """With what the unknown error that it quotes means, and which setting brings its code in."""
    if not error:
        return problem
    earlier = error_before(error, component) if error.traceback else None
    if earlier:
        summary = f'{problem.summary.rstrip(".,")}. Just before, it logged "{quote(earlier.fields["message"])}".'
        problem = replace(problem, summary=summary, evidence=[earlier.evidence, *problem.evidence])
    return explained(problem, interpret(error, component, scene, earlier.fields["message"] if earlier else ""))


def explained(problem: Problem, said: Interpretation) -> Problem:
    return replace(
        problem,
        summary=f"{problem.summary.rstrip('.,')}. {said.meaning}" if said.meaning else problem.summary,
        fix=f"{said.fix} {problem.fix}".strip(),
        evidence=[*problem.evidence[:2], *said.evidence, *problem.evidence[2:]],
    )
