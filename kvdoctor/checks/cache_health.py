"""An engine that serves requests while its cache does nothing."""

from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.effective.addresses import Protocol
from kvdoctor.effective.engine import Mode
from kvdoctor.effective.metrics import Window, sample_evidence
from kvdoctor.effective.scene import Scene
from kvdoctor.model import Certainty, Component, Gap, Scrape, Severity
from kvdoctor.units import plural

_HEALTHY = "lmcache:lmcache_is_healthy"
_QUERIES = "vllm:external_prefix_cache_queries_total"
_HITS = "vllm:external_prefix_cache_hits_total"
_LOOKED_UP = "lmcache:num_lookup_tokens_total"
_STORED = "lmcache:num_stored_tokens_total"
_REQUESTS = "vllm:request_prompt_tokens_count"
_FLUSH_SECONDS = 12


@check(
    "cache-degraded",
    title="LMCache is in degraded mode",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The engine's log, or a worker's page from LMCache's internal API.",
    why="Every lookup, store and retrieve is skipped, local CPU included, while vLLM's /health stays 200.",
    remedy="Restore the remote backend. With fallback_policy: local_cpu in extra_config, the CPU tier outlives it.",
    caused_by=("daemon-missing", "lmcache-init-failed", "remote-store-unreachable", "declared-backend-ignored"),
)
def cache_degraded(component: Component, scene: Scene) -> Verdicts:
    # The scheduler's gauge is 0 on a healthy engine too.
    gauges = [
        sample_evidence(origin, _HEALTHY, sample, "role", "worker_id")
        for origin, sample in scene.metrics(component).samples(_HEALTHY)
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
    caused_by=("cache-degraded", "lmcache-init-failed", "stores-switched-off"),
)
def nothing_stored(component: Component, scene: Scene) -> Verdicts:
    metrics, engine = scene.metrics(component), scene.engine(component)
    counter = _QUERIES if metrics.has(_QUERIES) else _LOOKED_UP
    stored = [sample.value for _, sample in metrics.samples(_STORED) if sample.labels.get("role") != "scheduler"]
    consumer = engine.has_role("kv_consumer")
    if not stored or any(stored) or consumer or not metrics.has(counter):
        return
    if metrics.value(_HITS) or metrics.value("lmcache:num_lookup_hits_total"):
        return
    settled = Window(None, _settled(metrics.history(counter)))
    tokens = settled.increase(counter)
    requests = settled.increase(_REQUESTS) or settled.increase("lmcache:num_lookup_requests_total")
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
        evidence=[settled.evidence(counter), *metrics.evidence(_STORED)],
    )


@check(
    "no-external-hits",
    title="The external cache has never served a token",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="vLLM's metrics after some traffic, or the engine's log.",
    why="The cache costs memory and saves nothing. vLLM counts queries to it even when it is dead.",
    remedy="`kvdoctor probe cache` tells a broken cache from prompts that never repeat.",
    caused_by=(
        "nothing-stored",
        "cache-degraded",
        "lmcache-init-failed",
        "worker-not-registered",
        "mp-server-unreachable",
        "remote-store-unreachable",
    ),
)
def no_external_hits(component: Component, scene: Scene) -> Verdicts:
    metrics = scene.metrics(component)
    queries, requests = metrics.value(_QUERIES), metrics.value(_REQUESTS) or metrics.value("vllm:request_success_total")
    if not queries or metrics.value(_HITS):
        return
    # A pasted excerpt may lack the request count; a thousand tokens is a modest prompt.
    requests = requests or queries / 1000
    if requests < scene.thresholds.min_requests:
        yield Gap("external hit rate", f"fewer than {scene.thresholds.min_requests:g} requests since start")
        return
    local_queries = metrics.value("vllm:prefix_cache_queries_total") or 0
    absorbed = (metrics.value("vllm:prefix_cache_hits_total") or 0) > local_queries / 2
    if scene.engine(component).has_role("kv_producer"):
        return
    unseen = scene.engine(component).mode is not Mode.MP and not metrics.has(_STORED)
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
        evidence=[*metrics.evidence(_QUERIES), *metrics.evidence(_HITS)],
    )
