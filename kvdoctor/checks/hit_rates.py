"""A cache that works and is not hit, or is hit less than it was."""

from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.wording import shown
from kvdoctor.effective.load import finished_requests
from kvdoctor.effective.metrics import Window, total
from kvdoctor.effective.scene import Scene
from kvdoctor.model import Certainty, Component, Evidence, Role, Severity

_GPU = ("vllm:prefix_cache_hits_total", "vllm:prefix_cache_queries_total")
_EXTERNAL = ("vllm:external_prefix_cache_hits_total", "vllm:external_prefix_cache_queries_total")
_SGLANG = ("sglang:cached_tokens_total", "sglang:prompt_tokens_total")
_WORTH_KEEPING = 0.2
"""The hit rate from which a fall matters."""
_FEWEST_LINES = 4

# A tier, its counters, the field of vLLM's status line, and why it usually falls.
_TIERS = (
    (
        "GPU prefix cache",
        (_GPU, _SGLANG),
        "gpu",
        "Prefixes are evicted before they are reused, routing has lost its affinity, or the start of the prompts "
        "has changed.",
        "Look for a timestamp or id near the start of the prompt and for a change of routing; under more load, add "
        "KV cache memory or an offload tier.",
    ),
    (
        "external cache",
        (_EXTERNAL,),
        "external",
        "The cache server or store has restarted, is unreachable or evicts too soon, or the prompts have changed.",
        "Give kvdoctor the cache server or store too, and run `kvdoctor probe cache`.",
    ),
)


@check(
    "hit-rate-falling",
    title="A tier's hit rate has fallen",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="Two or more readings of the engine's metrics with traffic between them, or the status lines of its log.",
    why="Each lost hit is a prompt computed again. A fall usually follows a restart or a new prompt template.",
    remedy="Find what changed at that time.",
    caused_by=(
        "cache-degraded",
        "mp-server-unreachable",
        "worker-not-registered",
        "remote-store-unreachable",
        "legacy-client-stranded",
        "redis-full-noeviction",
        "l2-stores-failing",
        "tenant-over-quota",
        "unregistered-tenant-wiped",
        "cpu-pool-exhausted",
        "kv-cache-pressure",
    ),
)
def hit_rate_falling(component: Component, scene: Scene) -> Verdicts:
    kept = 1 - scene.thresholds.hit_rate_fall
    rates = {
        tier: _measured_rates(component, scene, counters) or _logged_rates(component, field)
        for tier, counters, field, _, _ in _TIERS
    }
    known = [pair for pair in rates.values() if pair]
    # Reuse that moves from one tier to another is not lost.
    if not known or _served([now for _, now, _ in known]) > kept * _served([before for before, _, _ in known]):
        return
    for tier, _, field, reasons, fix in _TIERS:
        before, now, evidence = rates[tier] or (0, 0, [])
        if before >= _WORTH_KEEPING and now <= kept * before:
            yield Problem(
                summary=f"The hit rate of the {tier} fell from {before:.0%} to {now:.0%}. {reasons}",
                fix=fix,
                certainty=Certainty.OBSERVED,
                evidence=evidence,
                key=field,
            )


Rates = tuple[float, float, list[Evidence]]
"""A hit rate before, and now."""


def _served(rates: list[float]) -> float:
    """The share of tokens that any tier serves. Each is asked only for what the one before it missed."""
    missed = 1.0
    for rate in rates:
        missed *= 1 - rate
    return 1 - missed


def _measured_rates(component: Component, scene: Scene, counters: tuple[tuple[str, str], ...]) -> Rates | None:
    metrics, enough = scene.metrics(component), scene.thresholds.min_trend_requests
    window, requests = finished_requests(metrics, enough) or (None, 0)
    since_start = finished_requests(metrics, requests + enough)
    if not window or not window.first or not since_start:
        return None
    for hits, queries in counters:
        if (earlier := total(window.first, queries)) and (asked := window.increase(queries)) > 0:
            evidence = [window.evidence(hits), window.evidence(queries)]
            return total(window.first, hits) / earlier, window.increase(hits) / asked, evidence
    return None


def _logged_rates(component: Component, field: str) -> Rates | None:
    """vLLM averages over its latest 1,000 requests, so the first lines after a start say little."""
    for event in component.logged("vllm-status")[:1]:
        rates = [line[field] / 100 for line in event.recent if field in line and line.get("running")]
        if len(rates) >= 2 * _FEWEST_LINES and not component.pages:
            return min(rates[:_FEWEST_LINES]), max(rates[-2:]), [event.evidence]
    return None


@check(
    "hit-rate-low",
    title="Almost no prompt tokens come from any cache",
    severity=Severity.INFO,
    roles=ENGINES,
    needs="The engine's metrics after some traffic, or the status lines of its log.",
    why="Prompts that share no prefix cannot hit, so this is advice. It matters when reuse is expected.",
    remedy="Put what is shared first in the prompt, and route each session to the same replica.",
    caused_by=("block-exceeds-context", "prompts-shorter-than-chunk", "hash-roots-differ", "cache-degraded"),
)
def hit_rate_low(component: Component, scene: Scene) -> Verdicts:
    rate, evidence = _overall_rate(component, scene) or (1, [])
    if rate >= scene.thresholds.low_hit_rate:
        return
    switch = component.flag("enable-prefix-caching")
    if switch and not switch.enabled:
        reason, fix = "Prefix caching is turned off.", "Pass --enable-prefix-caching, unless it is off on purpose."
    else:
        reason = (
            "The prompts differ near their start, carry a unique cache_salt, or their repeats go to other replicas."
        )
        fix = (
            "If reuse is expected, move timestamps and ids to the end of the prompt, share a salt within a tenant, "
            "and route by session or prefix."
        )
    yield Problem(
        summary=f"The prefix cache hit rate is {rate:.1%} over all tiers. {reason}",
        fix=fix,
        certainty=Certainty.OBSERVED,
        evidence=[*evidence, *shown(switch)],
    )


def _overall_rate(component: Component, scene: Scene) -> tuple[float, list[Evidence]] | None:
    if finished := finished_requests(scene.metrics(component), scene.thresholds.min_trend_requests):
        window: Window = finished[0]
        asked = [(hits, queries) for hits, queries in (_GPU, _EXTERNAL, _SGLANG) if window.increase(queries) > 0]
        rates = [min(1, window.increase(hits) / window.increase(queries)) for hits, queries in asked]
        evidence = [window.evidence(name) for pair in asked for name in pair]
        if not asked and (switch := component.flag("enable-prefix-caching")) and not switch.enabled:
            return 0, []
        return (_served(rates), evidence) if asked else None
    for event in component.logged("vllm-status")[:1]:
        busy = [line for line in event.recent if line.get("prefill") and "gpu" in line][-_FEWEST_LINES:]
        hit = any(line.get("hit") for lookup in component.logged("lmcache-lookup") for line in lookup.recent)
        if len(busy) == _FEWEST_LINES and not hit and not component.pages:
            return max(_served([line["gpu"] / 100, line.get("external", 0) / 100]) for line in busy), [event.evidence]
    return None


@check(
    "hash-roots-differ",
    title="An engine's processes start their hash chains from different values",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The engine's log from its start.",
    why="The scheduler hashes for lookups and the workers for stores, so with different roots nothing is ever found.",
    remedy="Set PYTHONHASHSEED to the same value in every process.",
    caused_by=("hash-seed-unset",),
    explains=("no-external-hits", "ranks-disagree"),
)
def hash_roots_differ(component: Component, scene: Scene) -> Verdicts:
    roots = component.logged("hash-root")
    # In a crash loop each attempt logs a root of its own.
    if len(roots) > 1 and component.logged("server-ready", "lmcache-lookup"):
        yield Problem(
            summary=(
                f"The log shows {len(roots)} different values of NONE_HASH, so its processes compute different keys "
                "for the same prompt: PYTHONHASHSEED is not set, or not the same, in all of them."
            ),
            fix="Set PYTHONHASHSEED=0 for every engine and worker; with Ray, on every node.",
            certainty=Certainty.OBSERVED,
            evidence=[root.evidence for root in roots[:2]],
        )


@check(
    "router-sees-no-cache",
    title="The KV-aware router never finds a cached block",
    severity=Severity.INFO,
    roles=(Role.ROUTER,),
    needs="The log of Dynamo's router.",
    why="Without KV events from the workers the router places requests by load alone.",
    remedy="Make each worker publish KV events, with the router's block size.",
    caused_by=("kv-events-not-published",),
)
def router_sees_no_cache(component: Component, scene: Scene) -> Verdicts:
    for event in component.logged("router-overlap"):
        if event.count >= _FEWEST_LINES and not event.totals.get("blocks"):
            yield Problem(
                summary=(
                    f"All {event.count:,} of the router's scores found 0 cached blocks: the workers publish no KV "
                    "events, or no prompt was repeated."
                ),
                fix=(
                    'Pass each vLLM worker --kv-events-config with "enable_kv_cache_events": true, and keep prefix '
                    "caching on."
                ),
                certainty=Certainty.POSSIBLE,
                evidence=[event.evidence],
            )
