"""A sound cache that does not fit the traffic: chunks longer than the prompts, or a GPU that needs no help."""

from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.wording import shown
from kvdoctor.effective.addresses import Protocol
from kvdoctor.effective.engine import Mode
from kvdoctor.effective.metrics import matching
from kvdoctor.effective.scene import Scene
from kvdoctor.model import Certainty, Component, Evidence, Setting, Severity
from kvdoctor.units import format_number, parse_number, plural

_PROMPTS = "vllm:request_prompt_tokens_count"
_PROMPT_TOKENS = "vllm:request_prompt_tokens_sum"
_PROMPT_BUCKETS = "vllm:request_prompt_tokens_bucket"
_EXTERNAL_QUERIES = "vllm:external_prefix_cache_queries_total"
_EXTERNAL_HITS = "vllm:external_prefix_cache_hits_total"
_FOUND = "lmcache:num_lookup_hits_total"
_LOADED = "lmcache:num_requested_tokens_total"
_DEFAULT_CHUNK = 256
_NEARLY_ALL = 0.9
_NEXT_TO_NOTHING = 0.05
_FEWEST_LOOKUPS = 3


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
    explains=("no-external-hits", "nothing-stored", "prompts-shorter-than-chunk"),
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
            evidence=shown(block, context),
        )


def _chunk_size(component: Component, scene: Scene) -> tuple[int, list[Evidence], bool]:
    """LMCache's chunk size, where it is set, and whether it is known. Zero when no whole chunk is needed."""
    mode = scene.engine(component).mode
    if mode is Mode.MP:
        for server in scene.servers(component, Protocol.MP):
            if size := server.integer_flag("chunk-size", _DEFAULT_CHUNK):
                return size, shown(server.flag("chunk-size")), True
        return _DEFAULT_CHUNK, [], False
    config = scene.in_process(component)
    seen = mode is Mode.IN_PROCESS or component.logged("lmcache-lookup") or scene.metrics(component).has(_FOUND)
    if not config or config["save_unfull_chunk"].value or not (seen or scene.metrics(component).has(_EXTERNAL_QUERIES)):
        return 0, [], True
    chunk = config["chunk_size"]
    return chunk.value if isinstance(chunk.value, int) else _DEFAULT_CHUNK, chunk.evidence, bool(seen) and chunk.known


def _short_prompts(component: Component, scene: Scene, unit: int) -> tuple[float, float, list[Evidence]] | None:
    """The number and mean length of the prompts, if nearly all are shorter than `unit` tokens."""
    if window := scene.metrics(component).window(_PROMPTS, scene.thresholds.min_requests):
        prompts = window.increase(_PROMPTS)
        mean = window.increase(_PROMPT_TOKENS) / prompts
        bounds = {sample.labels.get("le", "") for sample in matching(window.last, _PROMPT_BUCKETS, {})}
        below = [bound for bound in bounds if (parse_number(bound) or unit) < unit]
        short = max((window.increase(_PROMPT_BUCKETS, le=bound) for bound in below), default=0)
        # Buckets are coarse, so a low mean with no hit at all counts too.
        if 0 < mean < unit and (short >= _NEARLY_ALL * prompts or not window.increase(_EXTERNAL_HITS)):
            return prompts, mean, [window.evidence(_PROMPT_TOKENS), window.evidence(_PROMPTS)]
        return None
    for event in component.logged("lmcache-lookup"):
        lengths = [line.get("prompt", 0) for line in event.recent]
        if len(lengths) > 1 and max(lengths) < unit and not any(line.get("hit") for line in event.recent):
            return len(lengths), sum(lengths) / len(lengths), [event.evidence]
    return None


@check(
    "prompts-shorter-than-chunk",
    title="Prompts are shorter than one cache chunk",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="vLLM's metrics after some traffic, or LMCache's lookup lines.",
    why="Only whole chunks and blocks are stored, so a shorter prompt can never hit, however often it is repeated.",
    remedy="Expect reuse only for shared prefixes longer than a chunk, or make the chunk smaller.",
    explains=("no-external-hits", "nothing-stored"),
)
def prompts_shorter_than_chunk(component: Component, scene: Scene) -> Verdicts:
    chunk, evidence, known = _chunk_size(component, scene)
    block = scene.engine(component).block_size
    block_tokens = (block.integer or 0) if block else 0
    unit = max(chunk, block_tokens)
    if not unit or not (short := _short_prompts(component, scene, unit)):
        return
    prompts, mean, seen = short
    if not chunk and scene.metrics(component).value("vllm:prefix_cache_hits_total"):
        return
    if block_tokens >= chunk:
        name, known, evidence = (
            "chunk (the model's block size)" if chunk else "block (the block size)",
            True,
            shown(block),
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
    window = metrics.window("lmcache:num_lookup_requests_total", scene.thresholds.min_requests)
    if window and _LOADED in window.last.series and metrics.value("vllm:prefix_cache_hits_total") != 0:
        return window.increase(_FOUND), window.increase(_LOADED), [window.evidence(_FOUND), window.evidence(_LOADED)]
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
    explains=("no-external-hits",),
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
    explains=("no-external-hits", "gpu-cache-absorbs-reuse"),
)
def tier_smaller_than_gpu_cache(component: Component, scene: Scene) -> Verdicts:
    config = scene.in_process(component) if scene.engine(component).mode is Mode.IN_PROCESS else None
    switch = component.flag("enable-prefix-caching")
    if not config or (switch and not switch.enabled):
        return
    size = config["max_local_cpu_size"]
    others = ("remote_url", "remote_storage_plugins", "local_disk", "gds_path", "enable_pd", "enable_p2p")
    if not size.known or not isinstance(size.value, int | float) or any(config[key].value for key in others):
        return
    for event in component.logged("gpu-cache-memory"):
        if 0 < size.value < float(event.fields["gib"]):
            yield Problem(
                summary=(
                    f"The CPU cache of {format_number(size.value)} GiB per worker is smaller than the GPU KV cache of "
                    f"{event.fields['gib']} GiB, so what the GPU evicts has already been evicted from it."
                ),
                fix=f"Raise {config.name_for('max_local_cpu_size')} well above {event.fields['gib']}, if RAM allows.",
                certainty=Certainty.PREDICTED,
                evidence=[*size.evidence, event.evidence],
            )
