"""Autoscalers that watch a metric which the engine does not export."""

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.wording import predicted_if, release, version_evidence
from kvdoctor.model import Component, Effect, Severity
from kvdoctor.model.versions import format_version, within
from kvdoctor.products.catalogue import catalogue
from kvdoctor.products.vllm.renamed_metrics import RENAMED_METRICS


@check(
    "watched-metric-gone",
    title="An autoscaler or a router reads a metric that vLLM has renamed",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The engine's manifest with its ScaledObject or HorizontalPodAutoscaler, or the endpoint picker's log.",
    why="A query for an absent series returns nothing, and no error. A full KV cache then adds no replica.",
    remedy="Use the metric's new name.",
    effects=(Effect.KV_CACHE_FULL, Effect.QUEUEING),
)
def watched_metric_gone(component: Component, scene: Scene) -> Verdicts:
    if component.program != "vllm" or component.flag("show-hidden-metrics-for-version"):
        return
    queries, known = component.scaled_by, catalogue("vllm")
    for old, new in RENAMED_METRICS.items() if queries else ():
        last = known.releases_with("series", old)[-1]
        release_without = format_version(known.releases[known.releases.index(last) + 1])
        gone = within(component.version("vllm"), release_without)
        stale = [query for query in queries if old in query.value]
        if stale and gone is not False and not any(new in query.value for query in queries):
            exporter = release(component, "vllm") if gone else f"vLLM {release_without} or later"
            yield Problem(
                summary=f"The autoscaler reads {old}, which {exporter} does not export, so it never scales by it.",
                fix=f"Replace {old} with {new}.",
                certainty=predicted_if(gone),
                evidence=[*(query.evidence for query in stale), *version_evidence(component, "vllm")],
                key=old,
            )
