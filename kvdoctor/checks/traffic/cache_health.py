"""An engine that serves requests while its cache does nothing."""

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.model import Certainty, Component, Effect, Gap, Scrape, Severity
from kvdoctor.model.metrics import Window, sample_evidence
from kvdoctor.model.units import plural
from kvdoctor.products.base import Protocol
from kvdoctor.products.lmcache import series as lmcache
from kvdoctor.products.meanings import Meaning
from kvdoctor.products.vllm.engine import Mode

_FLUSH_SECONDS = 12


@check(
    "cache-degraded",
    title="LMCache is in degraded mode",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The engine's log, or a worker's page from LMCache's internal API.",
    why="Every lookup, store and retrieve is skipped, local CPU included, while vLLM's /health stays 200.",
    remedy="Restore the remote backend. With fallback_policy: local_cpu in extra_config, the CPU tier outlives it.",
    reports=(Effect.CACHE_OFF,),
    effects=(Effect.NOTHING_STORED, Effect.LOADS_FAIL),
)
def cache_degraded(component: Component, scene: Scene) -> Verdicts:
    # The scheduler's gauge is 0 on a healthy engine too.
    gauges = [
        sample_evidence(origin, lmcache.HEALTHY, sample, "role", "worker_id")
        for origin, sample in scene.metrics(component).samples(lmcache.HEALTHY)
        if sample.value == 0 and sample.labels.get("role") != "scheduler"
    ]
    events = component.logged("degraded-mode") or component.logged("operation-skipped")
    if not gauges and not events:
        return
    remote = scene.config(component)["remote_url"]
    cause = f" because its backend {remote.value} is unavailable" if remote.value else ""
    if scene.link(component, Protocol.HYPERPOD):
        fix = "Start the ai-toolkit daemon on the node by enabling tiered storage, or change the backend."
    else:
        fix = "Restore the backend; the first LMCache warning in the worker's log says what failed."
    yield Problem(
        summary=(
            f"LMCache is in degraded mode{cause}: it skips every tier, local CPU included, while /health stays 200."
        ),
        fix=fix,
        certainty=Certainty.OBSERVED,
        evidence=[*remote.evidence, *gauges[:2], *(event.evidence for event in events)],
    )


def _settled(readings: list[Scrape]) -> Scrape:
    """The latest reading whose stores must have shown by now: LMCache flushes its counters every 10 s."""
    flushed = (readings[-1].time or 0) - _FLUSH_SECONDS
    return next((each for each in reversed(readings) if each.time and each.time < flushed), readings[0])


@check(
    "nothing-stored",
    title="Prompts are looked up, and nothing has ever been stored",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="vLLM's metrics with LMCache's series on them (PROMETHEUS_MULTIPROC_DIR), or a worker's page.",
    why="It is the only trace of degraded mode on vLLM's own page, which never carries LMCache's health gauge.",
    remedy="Read the first LMCache warning in the worker's log, or give that log to kvdoctor.",
    reports=(Effect.NOTHING_STORED,),
    effects=(Effect.NO_HITS,),
)
def nothing_stored(component: Component, scene: Scene) -> Verdicts:
    metrics, engine = scene.metrics(component), scene.engine(component)
    counter = (
        metrics.name(Meaning.EXTERNAL_QUERIES)
        if metrics.has(metrics.name(Meaning.EXTERNAL_QUERIES))
        else lmcache.LOOKED_UP_TOKENS
    )
    stored = [
        sample.value for _, sample in metrics.samples(lmcache.STORED_TOKENS) if sample.labels.get("role") != "scheduler"
    ]
    consumer = engine.has_role("kv_consumer")
    if not stored or any(stored) or consumer or not metrics.has(counter):
        return
    if metrics.amount(Meaning.EXTERNAL_HITS) or metrics.value(lmcache.FOUND_TOKENS):
        return
    settled = Window(None, _settled(metrics.history(counter)))
    tokens = settled.increase(counter)
    requests = settled.increase(metrics.name(Meaning.PROMPT_LENGTH_COUNT)) or settled.increase(lmcache.LOOKUPS)
    chunk = scene.config(component)["chunk_size"].value or 256
    if not requests or tokens / requests < chunk:
        return
    yield Problem(
        summary=(
            f"{plural(tokens, 'token')} in {plural(requests, 'request')} were looked up since start, and LMCache has "
            "stored none: it is most likely in degraded mode."
        ),
        fix=(
            "Read the first LMCache warning in the worker's log, or give that log to kvdoctor; a failed backend or "
            "start-up is the usual cause."
        ),
        certainty=Certainty.OBSERVED if requests >= scene.thresholds.min_requests / 4 else Certainty.POSSIBLE,
        evidence=[settled.evidence(counter), *metrics.evidence(lmcache.STORED_TOKENS)],
    )


@check(
    "no-external-hits",
    title="The external cache has never served a token",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="vLLM's metrics after some traffic, or the engine's log.",
    why="The cache costs memory and saves nothing. vLLM counts queries to it even when it is dead.",
    remedy="`kvdoctor probe cache` tells a broken cache from prompts that never repeat.",
    reports=(Effect.NO_HITS,),
    effects=(Effect.SLOW,),
    caused_by=("gpu-cache-absorbs-reuse",),
)
def no_external_hits(component: Component, scene: Scene) -> Verdicts:
    metrics = scene.metrics(component)
    queries, requests = (
        metrics.amount(Meaning.EXTERNAL_QUERIES),
        metrics.amount(Meaning.PROMPT_LENGTH_COUNT) or metrics.amount(Meaning.FINISHED_REQUESTS),
    )
    if not queries or metrics.amount(Meaning.EXTERNAL_HITS):
        return
    # A pasted excerpt may lack the request count; a thousand tokens is a modest prompt.
    requests = requests or queries / 1000
    if requests < scene.thresholds.min_requests:
        yield Gap("external hit rate", f"fewer than {scene.thresholds.min_requests:g} requests since start")
        return
    local_queries = metrics.amount(Meaning.GPU_QUERIES) or 0
    absorbed = (metrics.amount(Meaning.GPU_HITS) or 0) > local_queries / 2
    if scene.engine(component).has_role("kv_producer"):
        return
    unseen = scene.engine(component).mode is not Mode.MP and not metrics.has(lmcache.STORED_TOKENS)
    yield Problem(
        summary=f"{plural(queries, 'token')} were looked up in the external cache since start, and not one was found."
        + (" The GPU's own cache serves most of the reuse, which may be all that there is." if absorbed else "")
        + (" The page does not show that anything was ever stored." if unseen else ""),
        fix=(
            "Run `kvdoctor probe cache` to tell a broken cache from prompts that never repeat, and give kvdoctor the "
            "engine's log."
        ),
        certainty=Certainty.POSSIBLE
        if absorbed or requests < 5 * scene.thresholds.min_requests
        else Certainty.OBSERVED,
        evidence=[
            *metrics.evidence(metrics.name(Meaning.EXTERNAL_QUERIES)),
            *metrics.evidence(metrics.name(Meaning.EXTERNAL_HITS)),
        ],
    )
