"""Features that do not work together, or not without another."""

from collections.abc import Iterator

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.wording import evidence_for, predicted_if, release, version_evidence
from kvdoctor.model import Certainty, Component, Effect, Setting, Severity
from kvdoctor.model.versions import within
from kvdoctor.products.base import Protocol
from kvdoctor.products.lmcache.config import LMCacheConfig
from kvdoctor.products.models import uses_recurrent_layers
from kvdoctor.products.vllm.engine import MP_CONNECTOR
from kvdoctor.syntax.json_values import parse_object

_START_FAILURES = ("lmcache-init-failed", "engine-crashed", "container-restarting", "setting-refused")


@check(
    "features-conflict",
    title="Two features that are switched on do not work together",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The engine's command line and LMCache settings.",
    why="Some pairs are refused at start. Others start well, and crash or answer wrongly on the first cache hit.",
    remedy="Turn one of the two off.",
    effects=(Effect.SETTING_REFUSED, Effect.CACHE_START_FAILS),
)
def features_conflict(component: Component, scene: Scene) -> Verdicts:
    if config := scene.in_process(component):
        yield from _layerwise_with_full_graphs(component, config, scene)
        yield from _layerwise_with_async_loading(config)
        yield from _digests_with_async_loading(component, config)
        yield from _excluded_by_disaggregation(component, config)
        yield from _refused_by_resp(config)
    hierarchy, no_radix = map(component.switched_on, ("enable-hierarchical-cache", "disable-radix-cache"))
    if hierarchy and no_radix:
        yield Problem(
            summary="SGLang refuses --enable-hierarchical-cache with --disable-radix-cache, and exits at start.",
            fix="Drop --disable-radix-cache: HiCache is built on the radix cache.",
            certainty=Certainty.PREDICTED,
            evidence=evidence_for(hierarchy, no_radix),
            key="radix",
        )
    connector, caching = scene.engine(component).connector(MP_CONNECTOR), component.flag("enable-prefix-caching")
    lazy = connector.option("lmcache.mp.lazy_offload") if connector else None
    if lazy and lazy.enabled and caching and caching.value == "false":
        yield Problem(
            summary="lmcache.mp.lazy_offload needs vLLM's prefix caching, which is off, so the engine cannot start.",
            fix="Pass --enable-prefix-caching, or drop lmcache.mp.lazy_offload.",
            certainty=predicted_if(within(component.version("lmcache"), "0.5.6")),
            evidence=evidence_for(lazy, caching),
            key="lazy-offload",
        )


@check(
    "blending-with-prefix-cache",
    title="CacheBlend runs beside vLLM's prefix caching",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The engine's command line and LMCache settings.",
    why="The engine starts well. The fault shows at the first request whose prefix is still on the GPU.",
    remedy="Turn vLLM's prefix caching off while blending is on.",
)
def blending_with_prefix_cache(component: Component, scene: Scene) -> Verdicts:
    config = scene.in_process(component)
    if not config:
        return
    blending, caching = config["enable_blending"], component.flag("enable-prefix-caching")
    cached = caching.enabled if caching else component.flags_complete and component.program == "vllm"
    if blending.value is True and cached:
        yield Problem(
            summary=(
                f"{blending.title} is on, and so is vLLM's prefix caching. After a prefix hit CacheBlend gets only "
                "the rest of the prompt, and crashes or blends the wrong positions."
            ),
            fix="Pass --no-enable-prefix-caching while blending is on.",
            certainty=Certainty.PREDICTED,
            evidence=[*blending.evidence, *evidence_for(caching)],
        )


def _graph_mode(component: Component) -> tuple[str, Setting] | None:
    if dotted := component.flag("compilation-config.cudagraph_mode") or component.flag("cc.cudagraph_mode"):
        return dotted.value.upper(), dotted
    setting = component.flag("compilation-config")
    fields = (parse_object(setting.value) if setting else None) or {}
    mode = "FULL" if fields.get("full_cuda_graph") is True else str(fields.get("cudagraph_mode", ""))
    return (mode.upper(), setting) if setting else None


def _layerwise_with_full_graphs(component: Component, config: LMCacheConfig, scene: Scene) -> Iterator[Problem]:
    layerwise, graphs = config["use_layerwise"], _graph_mode(component)
    if layerwise.value is not True or not graphs or component.switched_on("enforce-eager"):
        return
    mode, setting = graphs
    # vLLM falls back by itself, but only if the connector's own config tells it of layerwise loading.
    told = any(each.extra.get("use_layerwise") for each in scene.engine(component).connectors)
    if mode.startswith("FULL") and not (told and within(component.version("vllm"), "0.17") is not False):
        yield Problem(
            summary=(
                f"{layerwise.title} is on with cudagraph_mode {mode}. A full CUDA graph skips the wait for each "
                "layer's KV data, so cache hits can give wrong answers."
            ),
            fix="Set cudagraph_mode to PIECEWISE in --compilation-config, or turn layerwise loading off.",
            certainty=predicted_if(mode == "FULL"),
            evidence=[*layerwise.evidence, setting.evidence],
            key="layerwise",
        )


def _layerwise_with_async_loading(config: LMCacheConfig) -> Iterator[Problem]:
    layerwise, loading = config["use_layerwise"], config["enable_async_loading"]
    if layerwise.value is True and loading.value is True:
        yield Problem(
            summary=f"{layerwise.title} together with {loading.title} has been reported to crash engines under load.",
            fix="If the engine dies while it copies KV data, turn one of the two off.",
            certainty=Certainty.POSSIBLE,
            evidence=[*layerwise.evidence, *loading.evidence],
            key="async",
        )


def _digests_with_async_loading(component: Component, config: LMCacheConfig) -> Iterator[Problem]:
    algorithm, loading = config["pre_caching_hash_algorithm"], config["enable_async_loading"]
    digests = within(component.version("vllm"), "0.11")
    affected = within(config.version, "0.3.10", "0.4.5") and digests is not False
    if affected and loading.value is True and algorithm.value in ("sha256", "sha256_cbor"):
        yield Problem(
            summary=(
                f"{algorithm.title} is {algorithm.value}, whose hashes are bytes, and with {loading.title} "
                f"{release(component)} takes only integers in a lookup, so none is answered."
            ),
            fix="Upgrade to LMCache 0.4.6 or later, or turn asynchronous loading off.",
            certainty=predicted_if(digests),
            evidence=[*algorithm.evidence, *loading.evidence, *version_evidence(component, "lmcache")],
            key="digests",
        )


def _refused_by_resp(config: LMCacheConfig) -> Iterator[Problem]:
    url, partial = config["remote_url"], config["save_unfull_chunk"]
    if (url.value or "").startswith("resp://") and partial.setting and partial.value is True:
        yield Problem(
            summary=f"The resp:// connector refuses {partial.title}, so the remote tier is not created.",
            fix=f"Set {partial.title} to false, or use a redis:// URL.",
            certainty=Certainty.PREDICTED,
            evidence=[*partial.evidence, *url.evidence],
            key="resp",
        )


def _excluded_by_disaggregation(component: Component, config: LMCacheConfig) -> Iterator[Problem]:
    if config["enable_pd"].value is not True:
        return
    older = ("remote_url", "save_decode_cache") if within(config.version, "0.3.7", "0.4.1") else ()
    for key in ("enable_p2p", *older):
        if config[key].known and config[key].value:
            yield Problem(
                summary=f"{release(component)} does not support {config[key].title} together with enable_pd.",
                fix=f"Remove {config[key].title}{', or upgrade to LMCache 0.4.2' if key in older else ''}.",
                # The releases between do not always validate.
                certainty=predicted_if(within(config.version, "0.3.12", "0.4.4") is False),
                evidence=[*config["enable_pd"].evidence, *config[key].evidence],
                key=key,
            )


@check(
    "batch-does-not-suit-mamba-block",
    title="--max-num-batched-tokens does not suit a Mamba hybrid's block size",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The engine's command line, with its start-up log or the MP server's command line.",
    why=(
        "Each prefill step must advance a whole block. The MP connector of LMCache 0.4.7 to 0.5.3 also refuses a "
        "step of two blocks or more."
    ),
    remedy="Set --max-num-batched-tokens to the block size that vLLM logs, or upgrade to LMCache 0.5.4.",
    effects=(Effect.SETTING_REFUSED, Effect.CACHE_START_FAILS),
)
def batch_against_block(component: Component, scene: Scene) -> Verdicts:
    engine, model, batch = scene.engine(component), component.flag("model"), component.flag("max-num-batched-tokens")
    logged = engine.block_size if component.logged("hybrid-block-size") else None
    hybrid = logged or (model and uses_recurrent_layers(model.value))
    if not hybrid or not batch or not batch.integer or not engine.connector(MP_CONNECTOR):
        return
    # A chunk holds whole blocks, so it bounds a block size that is not known.
    bound = logged or next((each.flag("chunk-size") for each in scene.servers(component, Protocol.MP)), None)
    if not bound or not bound.integer:
        return
    size = bound.value if logged else f"at most {bound.value}"
    if logged and batch.integer < bound.integer:
        rule, fix = "is less than one block", f"Set --max-num-batched-tokens to {size}."
    elif batch.integer >= 2 * bound.integer and within(component.version("lmcache"), "0.4.7", "0.5.3"):
        rule = f"is two blocks or more, which {release(component)} refuses"
        fix = f"Set --max-num-batched-tokens to the block size ({size}), or upgrade to LMCache 0.5.4."
    else:
        return
    yield Problem(
        summary=(
            f"This Mamba hybrid's block size is {size} tokens, and --max-num-batched-tokens {batch.value} {rule}, so "
            "the engine cannot start."
        ),
        fix=fix,
        certainty=Certainty.PREDICTED,
        evidence=evidence_for(batch, bound),
    )
