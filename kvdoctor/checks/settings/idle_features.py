"""Features that are configured, and do nothing."""

from collections.abc import Iterator

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.wording import evidence_for, predicted_if, release, version_evidence
from kvdoctor.model import Certainty, Component, Effect, Setting, Severity
from kvdoctor.model.versions import within
from kvdoctor.products.lmcache.config import LMCacheConfig

_SKIPPED = "lmcache.ai/lmcache-skip-reason"


@check(
    "feature-has-no-effect",
    title="A feature is configured, and the switch that it depends on is off",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The engine's command line and LMCache settings.",
    why="The engine starts and serves, and nothing says that the feature is idle.",
    remedy="Turn on the switch that the finding names.",
    effects=(Effect.NO_HITS,),
)
def feature_has_no_effect(component: Component, scene: Scene) -> Verdicts:
    config = scene.in_process(component)
    for feature, needed, effect in (
        (
            "enable_p2p",
            "enable_async_loading",
            "only asynchronous lookups ask the peers, so nothing is shared except what the controller is told to move",
        ),
        ("enable_blending", "use_layerwise", "only layerwise loading blends, so nothing is blended"),
    ):
        if config and config[feature].value is True and config[needed].known and not config[needed].value:
            if feature == "enable_p2p" and not config["p2p_host"].value:
                continue  # The P2P of releases before 0.3.7 worked in another way.
            yield Problem(
                summary=f"{config[feature].title} is on but {config.name_for(needed)} is not: {effect}.",
                fix=f"Set {config.name_for(needed)} to true.",
                certainty=Certainty.PREDICTED,
                evidence=config[feature].evidence,
                key=feature,
            )
    if config:
        yield from _partial_chunks_not_sent(component, config)
    yield from _idle_flags(component)
    if reason := component.annotations.get(_SKIPPED):
        yield Problem(
            summary=f"LMCache's operator did not inject its connector into this pod ({reason}).",
            fix=f"Remove the cause that {_SKIPPED} names, and create the pod again.",
            certainty=Certainty.OBSERVED,
            evidence=[component.origin.shows(f"{_SKIPPED}: {reason}")],
            # It also skips a pod that brings a connector of its own.
            severity=Severity.INFO if scene.engine(component).connectors else None,
            key="injection",
        )


def _partial_chunks_not_sent(component: Component, config: LMCacheConfig) -> Iterator[Problem]:
    """Validation turns save_unfull_chunk on, and these releases skip it."""
    partial = config["save_unfull_chunk"]
    unvalidated = within(config.version, "0.3.12", "0.4.1") or (
        within(config.version, "0.4.2", "0.4.4") and not config.file
    )
    if unvalidated and config["enable_pd"].value is True and partial.known and not partial.value:
        yield Problem(
            summary=(
                f"{release(component)} does not turn save_unfull_chunk on for prefill/decode here, so the end of each "
                "prompt is not transferred and the decoder computes it again."
            ),
            fix=f"Set {config.name_for(partial.key)} to true on both sides.",
            certainty=Certainty.PREDICTED,
            evidence=[*config["enable_pd"].evidence, *version_evidence(component, "lmcache")],
            key="partial-chunks",
        )


def _idle_flags(component: Component) -> Iterator[Problem]:
    sized = evidence_for(*map(component.flag, ("hicache-size", "hicache-ratio", "hicache-storage-backend")))
    users = ("enable-hierarchical-cache", "disaggregation-decode-enable-offload-kvcache", "enable-hisparse")
    if sized and component.flags_complete and not any(map(component.declared_flag, users)) and not component.events:
        yield Problem(
            summary="The --hicache-* flags are given without --enable-hierarchical-cache, so nothing is offloaded.",
            fix="Pass --enable-hierarchical-cache.",
            certainty=Certainty.PREDICTED,
            evidence=sized,
            key="hicache",
        )
    if reply := component.reported_flags.get("prompt-tokens-details"):
        yield from _cached_tokens_unreported(component, reply)
    swap = component.declared_flag("swap-space")
    if swap and (swap.number or 0) > 4 and within(component.version("vllm"), "0.11", "0.17"):
        yield Problem(
            summary=f"--swap-space {swap.value} offloads nothing: vLLM's V1 engine never swaps KV blocks to the CPU.",
            fix="Remove it. To keep KV data in CPU memory, use vLLM's OffloadingConnector or LMCache.",
            certainty=Certainty.PREDICTED,
            evidence=[swap.evidence, *version_evidence(component, "vllm")],
            severity=Severity.INFO,
            key="swap",
        )


def _cached_tokens_unreported(component: Component, reply: Setting) -> Iterator[Problem]:
    if component.program != "sglang" and not component.switched_on("enable-prompt-tokens-details"):
        yield Problem(
            summary=(
                "The reply's prompt_tokens_details is null. vLLM reports cached tokens only with "
                "--enable-prompt-tokens-details, so this says nothing of whether the cache hits."
            ),
            fix="Pass --enable-prompt-tokens-details, or read the hit rate from /metrics.",
            certainty=predicted_if(component.flags_complete),
            evidence=[reply.evidence],
            severity=Severity.INFO,
            key="cached-tokens",
        )


@check(
    "prefix-caching-off-by-omission",
    title="The chart turns prefix caching off where the values do not mention it",
    severity=Severity.INFO,
    roles=ENGINES,
    needs="production-stack's Helm values.",
    why=(
        "vLLM caches prefixes by default, but from 0.1.3 the chart renders --no-enable-prefix-caching for any "
        "vllmConfig that lacks enablePrefixCaching."
    ),
    remedy="Set vllmConfig.enablePrefixCaching, to true or to false.",
    effects=(Effect.NO_HITS,),
)
def caching_off_by_omission(component: Component, scene: Scene) -> Verdicts:
    caching = component.flag("enable-prefix-caching")
    if caching and caching.origin.field.endswith(".vllmConfig") and not scene.engine(component).connectors:
        yield Problem(
            summary=(
                "vllmConfig lacks enablePrefixCaching, so the chart passes --no-enable-prefix-caching and every "
                "prompt is computed in full."
            ),
            fix="Set vllmConfig.enablePrefixCaching to true, or to false if that is meant.",
            certainty=Certainty.PREDICTED,
            evidence=[caching.origin.shows("vllmConfig has no enablePrefixCaching")],
        )
