"""A sound cache that does not fit the traffic: chunks longer than the prompts, or a GPU that needs no help."""

from kvdoctor.analysis.budget import Medium, Tier, tiers
from kvdoctor.analysis.demand import held_by_a_request, observed_hit_rate
from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.wording import evidence_for
from kvdoctor.model import Certainty, Component, Effect, Evidence, Setting, Severity
from kvdoctor.model.metrics import matching
from kvdoctor.model.units import GIB, format_bytes, parse_number, plural
from kvdoctor.products.base import Protocol
from kvdoctor.products.lmcache import series as lmcache
from kvdoctor.products.meanings import Meaning
from kvdoctor.products.vllm.engine import Mode

_DEFAULT_CHUNK = 256
_NEARLY_ALL = 0.9
_NEXT_TO_NOTHING = 0.05
_FEWEST_LOOKUPS = 3
_BUSY_PERCENT = 50


def _context_length(component: Component) -> Setting | None:
    for event in component.logged("context-length"):
        return Setting("max_model_len", event.fields["tokens"].replace(",", ""), event.origin)
    return component.flag("max-model-len")


@check(
    "block-exceeds-context",
    title="A KV block is longer than the longest request",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="vLLM's start-up log or metrics, and its context length.",
    why="vLLM raises the block size of a Mamba hybrid to thousands of tokens, and caches only whole blocks.",
    remedy="Raise --max-model-len well above the block size, or make the block smaller.",
    effects=(Effect.NOTHING_STORED,),
)
def block_exceeds_context(component: Component, scene: Scene) -> Verdicts:
    block, context = scene.engine(component).block_size, _context_length(component)
    switch = component.flag("enable-prefix-caching")
    if switch and not switch.enabled and not scene.engine(component).connectors:
        return
    if block and context and 0 < (context.integer or 0) <= (block.integer or 0):
        yield Problem(
            summary=(
                f"The block size is {block.value} tokens, and --max-model-len is {context.value}. Only whole blocks "
                "are cached, so the prefix cache can never hit."
            ),
            fix=(
                f"Raise --max-model-len well above {block.value}; shared prefixes must also span a whole block. A "
                "16-bit KV cache or --mamba-ssm-cache-dtype float16 makes a hybrid model's block smaller."
            ),
            certainty=Certainty.PREDICTED,
            evidence=evidence_for(block, context),
        )


def _chunk_size(component: Component, scene: Scene) -> tuple[int, list[Evidence], bool]:
    """LMCache's chunk size, where it is set, and whether it is known. Zero when no whole chunk is needed."""
    mode = scene.engine(component).mode
    if mode is Mode.MP:
        for server in scene.servers(component, Protocol.MP):
            if size := server.integer_flag("chunk-size", _DEFAULT_CHUNK):
                return size, evidence_for(server.flag("chunk-size")), True
        return _DEFAULT_CHUNK, [], False
    config, metrics = scene.in_process(component), scene.metrics(component)
    seen = mode is Mode.IN_PROCESS or component.logged("lmcache-lookup") or metrics.has(lmcache.FOUND_TOKENS)
    if (
        not config
        or config["save_unfull_chunk"].value
        or not (seen or metrics.has(metrics.name(Meaning.EXTERNAL_QUERIES)))
    ):
        return 0, [], True
    chunk = config["chunk_size"]
    return chunk.value if isinstance(chunk.value, int) else _DEFAULT_CHUNK, chunk.evidence, bool(seen) and chunk.known


def _short_prompts(component: Component, scene: Scene, unit: int) -> tuple[float, float, list[Evidence]] | None:
    """The number and mean length of the prompts, if nearly all are shorter than `unit` tokens."""
    metrics = scene.metrics(component)
    count, tokens = metrics.name(Meaning.PROMPT_LENGTH_COUNT), metrics.name(Meaning.PROMPT_LENGTH_SUM)
    buckets = metrics.name(Meaning.PROMPT_LENGTH_BUCKETS)
    if window := metrics.window(count, scene.thresholds.min_requests):
        prompts = window.increase(count)
        mean = window.increase(tokens) / prompts
        bounds = {sample.labels.get("le", "") for sample in matching(window.last, buckets, {})}
        below = [bound for bound in bounds if (parse_number(bound) or unit) < unit]
        short = max((window.increase(buckets, le=bound) for bound in below), default=0)
        # Buckets are coarse, so a low mean with no hit at all counts too.
        if 0 < mean < unit and (
            short >= _NEARLY_ALL * prompts or not window.increase(metrics.name(Meaning.EXTERNAL_HITS))
        ):
            return prompts, mean, [window.evidence(tokens), window.evidence(count)]
        return None
    count, tokens = metrics.name(Meaning.FINISHED_REQUESTS), metrics.name(Meaning.PROMPT_TOKENS)
    if window := metrics.window(count, scene.thresholds.min_requests):
        mean = window.increase(tokens) / window.increase(count)
        if 0 < mean < unit and not window.increase(metrics.name(Meaning.EXTERNAL_HITS)):
            return window.increase(count), mean, [window.evidence(tokens), window.evidence(count)]
    for event in component.logged("lmcache-lookup"):
        lengths = [line.get("prompt", 0) for line in event.recent]
        if len(lengths) > 1 and max(lengths) < unit and not any(line.get("hit") for line in event.recent):
            return len(lengths), sum(lengths) / len(lengths), [event.evidence]
    return None


def _requests_within_one_block(component: Component, scene: Scene) -> Verdicts:
    """A log without prompt lengths still shows how many blocks a running request holds."""
    block, held = scene.engine(component).block_size, held_by_a_request(component, scene)
    switch = component.flag("enable-prefix-caching")
    if not held or not block or held.count >= 2 * (block.integer or 0) or (switch and not switch.enabled):
        return
    rate, evidence = observed_hit_rate(component, scene) or (1, [])
    if rate:
        return
    yield Problem(
        summary=(
            f"The hit rate is 0%, and each request fits in one block of {block.value} tokens. Only whole blocks are "
            "cached, so prompts shorter than the block size never hit, however often they are repeated."
        ),
        fix=f"Expect reuse only for shared prefixes longer than {block.value} tokens, or lower --block-size.",
        certainty=Certainty.OBSERVED,
        evidence=[block.evidence, *held.evidence, *evidence],
    )


@check(
    "prompts-shorter-than-chunk",
    title="Prompts are shorter than one cache chunk",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="vLLM's metrics after some traffic, or LMCache's lookup lines.",
    why="Only whole chunks and blocks are stored, so a shorter prompt can never hit, however often it is repeated.",
    remedy="Expect reuse only for shared prefixes longer than a chunk, or make the chunk smaller.",
    effects=(Effect.NOTHING_STORED,),
    caused_by=("block-exceeds-context",),
)
def prompts_shorter_than_chunk(component: Component, scene: Scene) -> Verdicts:
    chunk, evidence, known = _chunk_size(component, scene)
    block = scene.engine(component).block_size
    block_tokens = (block.integer or 0) if block else 0
    unit = max(chunk, block_tokens)
    if not unit or not (short := _short_prompts(component, scene, unit)):
        yield from _requests_within_one_block(component, scene)
        return
    prompts, mean, seen = short
    if not chunk and scene.metrics(component).amount(Meaning.GPU_HITS):
        return
    if block_tokens >= chunk:
        name, known, evidence = (
            "chunk (the model's block size)" if chunk else "block (the block size)",
            True,
            evidence_for(block),
        )
        fix = "This model's block cannot be split, so the chunk cannot be made smaller."
    else:
        name = "chunk" if known else "chunk (LMCache's default)"
        fix = "To cache shorter ones, lower the chunk size, down to the engine's block size."
    yield Problem(
        summary=(
            f"{plural(prompts, 'prompt')} averaged {mean:,.0f} tokens, shorter than one {unit:,}-token {name}. "
            "Only whole ones are stored, so such prompts never hit."
        ),
        fix=f"Expect reuse only for shared prefixes longer than {unit:,} tokens, and test with those. {fix}",
        certainty=Certainty.OBSERVED if known else Certainty.POSSIBLE,
        evidence=[*evidence, *seen],
        severity=None if prompts >= scene.thresholds.min_trend_requests else Severity.INFO,
    )


def _hits_and_loads(component: Component, scene: Scene) -> tuple[float, float, list[Evidence]] | None:
    """The tokens that LMCache found, and those that vLLM then asked it for."""
    metrics = scene.metrics(component)
    window = metrics.window(lmcache.LOOKUPS, scene.thresholds.min_requests)
    if window and lmcache.PROMISED_TOKENS in window.last.series and metrics.amount(Meaning.GPU_HITS) != 0:
        return (
            window.increase(lmcache.FOUND_TOKENS),
            window.increase(lmcache.PROMISED_TOKENS),
            [window.evidence(lmcache.FOUND_TOKENS), window.evidence(lmcache.PROMISED_TOKENS)],
        )
    for event in component.logged("lmcache-lookup"):
        hits = [line for line in event.recent if line.get("hit")]
        if len(hits) >= _FEWEST_LOOKUPS:
            return (
                sum(line["hit"] for line in hits),
                sum(max(0, line.get("load", 0)) for line in hits),
                [event.evidence],
            )
    return None


@check(
    "gpu-cache-absorbs-reuse",
    title="The GPU's own cache serves the reuse, so LMCache adds nothing",
    severity=Severity.INFO,
    roles=ENGINES,
    needs="LMCache's lookup lines or metrics.",
    why="LMCache reports hits, but loads only what vLLM's prefix cache lacks: nothing, while the working set fits.",
    remedy="Expect a gain only when the reused prompts outgrow the GPU's cache, or after a restart.",
    caused_by=("tier-smaller-than-gpu-cache",),
)
def gpu_cache_absorbs_reuse(component: Component, scene: Scene) -> Verdicts:
    found, loaded, evidence = _hits_and_loads(component, scene) or (0, 0, [])
    if loaded < _NEXT_TO_NOTHING * found:
        yield Problem(
            summary=(
                f"LMCache hit {plural(found, 'token')} but was asked to load only {loaded:,.0f}: vLLM's GPU prefix "
                "cache already holds the rest. The working set fits in the GPU KV cache, so LMCache gives no speedup."
            ),
            fix=(
                "Nothing is broken. Expect a gain when the reused prompts outgrow the GPU KV cache, move between "
                "replicas or outlive a restart; benchmark with such a working set."
            ),
            certainty=Certainty.OBSERVED,
            evidence=evidence,
        )


@check(
    "tier-smaller-than-gpu-cache",
    title="The offload tier is smaller than the GPU's own cache",
    severity=Severity.INFO,
    roles=ENGINES,
    needs="The engine's start-up log, and the size of its only offload tier.",
    why="Both hold the latest prompts, so whatever the GPU has evicted is gone from the smaller tier too.",
    remedy="Make the tier several times the GPU's KV cache.",
    effects=(Effect.NO_HITS,),
)
def tier_smaller_than_gpu_cache(component: Component, scene: Scene) -> Verdicts:
    switch, tier = component.flag("enable-prefix-caching"), _only_tier(component, scene)
    if not tier or (switch and not switch.enabled):
        return
    ranks = scene.engine(component).world_size or 1
    for event in component.logged("gpu-cache-memory"):
        # LMCache's size is that of each worker, and the others' that of all of them.
        gpu = float(event.fields["gib"]) * GIB * (1 if scene.engine(component).mode is Mode.IN_PROCESS else ranks)
        if 0 < tier.each < gpu:
            idle = _never_hit_externally(component)
            yield Problem(
                summary=(
                    f"The CPU cache of {format_bytes(tier.each)} is smaller than the GPU KV cache of "
                    f"{format_bytes(gpu)} above it, so what the GPU evicts has already been evicted from it."
                    f"{' Its hit rate is 0%.' if idle else ''}"
                ),
                fix=f"Raise {tier.title} well above {gpu / tier.unit:.0f}, if RAM allows.",
                certainty=Certainty.PREDICTED,
                evidence=[*tier.evidence, event.evidence, *idle],
                severity=Severity.WARNING if idle else None,
            )


def _only_tier(component: Component, scene: Scene) -> Tier | None:
    """The host memory tier of a vLLM engine that has nothing below it."""
    config, connectors = scene.in_process(component), scene.engine(component).connectors
    others = ("remote_url", "remote_storage_plugins", "local_disk", "gds_path", "enable_pd", "enable_p2p")
    if config and (scene.engine(component).mode is not Mode.IN_PROCESS or any(config[key].value for key in others)):
        return None
    if component.variable("DYN_KVBM_DISK_CACHE_GB") or any(each.extra.get("secondary_tiers") for each in connectors):
        return None
    found = tiers(component, scene)
    return found[0] if len(found) == 1 and found[0].medium in (Medium.MEMORY, Medium.SHARED_MEMORY) else None


def _never_hit_externally(component: Component) -> list[Evidence]:
    """The status lines of an engine that is busy enough to evict, if its connector has served nothing."""
    for event in component.logged("vllm-status"):
        rates = [line["external"] for line in event.recent if "external" in line]
        if rates and not any(rates) and any(line.get("usage", 0) >= _BUSY_PERCENT for line in event.recent):
            return [event.evidence]
    return []
