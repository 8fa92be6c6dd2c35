"""A log that stops at an exception which no signature explains."""

from kvdoctor.checks.base import PROCESSES, Problem, Verdicts, check
from kvdoctor.effective.scene import Scene
from kvdoctor.model import UNEXPLAINED, Certainty, Component, Outcome, Severity

_SERVING = ("server-ready", "sglang-ready", "vllm-status", "sglang-status", "lmcache-lookup", "mp-server-serving")
_DIED = ("engine-died", "other-engine-died")


@check(
    "log-ends-in-exception",
    title="The log ends in an exception, with no sign that the process was serving",
    severity=Severity.WARNING,
    roles=PROCESSES,
    needs="A log with a traceback.",
    why="kvdoctor does not know the error, but a process that never became ready after it is not healthy.",
    remedy="Start from the exception and the place that raised it.",
    caused_by=("lmcache-init-failed", "version-incompatible", "package-missing", "setting-refused"),
    explains=("unexplained-error", "container-restarting"),
)
def log_ends_in_exception(component: Component, scene: Scene) -> Verdicts:
    answers = component.pages or (component.contact and component.contact.outcome is Outcome.ANSWERED)
    if answers or any(instance.ready for instance in component.instances) or component.logged(*_SERVING, *_DIED):
        return
    last = max(component.events, key=lambda event: event.last_line, default=None)
    if last and last.signature == UNEXPLAINED and last.fields.get("place") and not last.cleared_by:
        yield Problem(
            summary=f"The last thing that the log shows is an exception: {last.fields['message']}",
            fix=f"Start from that message and from {last.fields['place']}, which raised it.",
            certainty=Certainty.OBSERVED,
            evidence=[last.evidence],
        )
