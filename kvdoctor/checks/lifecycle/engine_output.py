"""An engine whose web server answers, and whose health check waits for the model to produce something."""

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.model import Certainty, Component, Effect, Gap, Severity
from kvdoctor.model.units import format_duration
from kvdoctor.products.base import HEALTH_WAIT
from kvdoctor.products.meanings import Meaning

_FEWEST_TOKENS = 100
"""More than the health checks themselves cause."""


@check(
    "engine-not-responding",
    title="The engine's web server answers, and its scheduler produces nothing",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The live address of an SGLang with --enable-metrics.",
    why="Its port and its metrics look sound while every request hangs.",
    remedy="Take a stack dump of its scheduler and detokenizer with py-spy, then restart it.",
    reports=(Effect.HANG,),
    effects=(Effect.QUEUEING, Effect.REQUESTS_FAIL),
)
def engine_not_responding(component: Component, scene: Scene) -> Verdicts:
    metrics = scene.metrics(component)
    waited, scheduled = metrics.value(HEALTH_WAIT), metrics.name(Meaning.SCHEDULED_TOKENS)
    if waited is None:
        return
    recent = metrics.recent(scheduled)
    if recent and recent.increase(scheduled) >= _FEWEST_TOKENS:
        yield Gap(
            "health", "its health check timed out while it was computing, as during a long prompt; raise --timeout"
        )
        return
    repeated = len(metrics.history(HEALTH_WAIT)) > 1
    yield Problem(
        summary=(
            f"The engine serves its metrics, and gave its health check no output within {format_duration(waited)}"
            + (", in two readings in a row: it hangs." if repeated else ": it hangs, or computes a very long prompt.")
        ),
        fix="If it lasts, take a stack dump of its scheduler and detokenizer with py-spy, then restart it.",
        certainty=Certainty.OBSERVED,
        evidence=[
            component.origin.shows("its health check timed out"),
            *([recent.evidence(scheduled)] if recent else []),
        ],
        severity=None if repeated else Severity.WARNING,
    )
