"""What an engine's requests need, and what its KV cache holds, in tokens."""

from statistics import median

from msgspec import Struct

from kvdoctor.analysis.hit_rates import FEWEST_LINES, overall_rate
from kvdoctor.analysis.scene import Scene
from kvdoctor.model import Component, Evidence
from kvdoctor.products.meanings import Meaning

_PERCENT_ROUNDING = 0.05


class Tokens(Struct, frozen=True):
    count: float
    evidence: list[Evidence]


def pool_tokens(component: Component, scene: Scene) -> Tokens | None:
    """What the engine's own KV cache holds."""
    for event in component.logged("kv-pool-tokens", "sglang-pool"):
        return Tokens(int(event.fields["tokens"].replace(",", "")), [event.evidence])
    if (size := component.flag("kv-cache-size-tokens")) and size.integer:
        return Tokens(size.integer, [size.evidence])
    blocks, block = component.flag("num-gpu-blocks"), scene.engine(component).block_size
    if blocks and blocks.integer and block and block.integer:
        return Tokens(blocks.integer * block.integer, [blocks.evidence])
    return None


def prompt_tokens(component: Component, scene: Scene) -> Tokens | None:
    """The mean length of a prompt."""
    metrics = scene.metrics(component)
    tokens, count = metrics.name(Meaning.PROMPT_TOKENS), metrics.name(Meaning.FINISHED_REQUESTS)
    if (window := metrics.window(count)) and window.increase(tokens):
        return Tokens(window.increase(tokens) / window.increase(count), [window.evidence(tokens)])
    for event in component.logged("lmcache-lookup"):
        return Tokens(median(line["prompt"] for line in event.recent), [event.evidence])
    return held_by_a_request(component, scene)


def held_by_a_request(component: Component, scene: Scene) -> Tokens | None:
    """At most what a running request holds, in whole blocks, from the cache's use in the status lines."""
    pool = pool_tokens(component, scene)
    for event in component.logged("vllm-status", "sglang-status") if pool else ():
        shares = [
            (line.get("share", line.get("usage", 0) / 100) + _PERCENT_ROUNDING / 100) / line["running"]
            for line in event.recent
            if line.get("running")
        ]
        if pool and shares:
            return Tokens(median(shares) * pool.count, [*pool.evidence, event.evidence])
    return None


def concurrent_requests(component: Component, scene: Scene) -> float:
    return max((load.requests for load in scene.loads(component)), default=0)


def demand_sentence(component: Component, scene: Scene) -> str:
    """With a space before it. Empty unless the requests need more than the cache holds."""
    pool, prompt = pool_tokens(component, scene), prompt_tokens(component, scene)
    requests = concurrent_requests(component, scene)
    if not pool or not prompt or requests * prompt.count <= pool.count:
        return ""
    return (
        f" {requests:,.0f} concurrent requests of about {prompt.count:,.0f} tokens need "
        f"{requests * prompt.count:,.0f}; the pool has room for {pool.count // prompt.count:,.0f} of them."
    )


def observed_hit_rate(component: Component, scene: Scene) -> tuple[float, list[Evidence]] | None:
    """Also from the logs of SGLang and of vLLM's V0 engine."""
    if rate := overall_rate(component, scene):
        return rate
    for event in component.logged("vllm-v0-hit-rate", "sglang-prefill"):
        lines = event.recent[-FEWEST_LINES:] if "gpu" in event.recent[-1] else event.recent
        if len(event.recent) >= 2 * FEWEST_LINES:
            cached, new = (sum(line.get(name, 0) for line in lines) for name in ("cached", "new"))
            return cached / (cached + new) if new else max(line.get("gpu", 100) for line in lines) / 100, [
                event.evidence
            ]
    return None
