"""Version pairs and model families that break, silent corruption first."""

from collections.abc import Iterator

from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.wording import from_helm, predicted_if, release, shown, version_evidence
from kvdoctor.effective.addresses import Protocol
from kvdoctor.effective.engine import Mode
from kvdoctor.effective.scene import Scene
from kvdoctor.model import Action, Certainty, Change, Component, Severity
from kvdoctor.upstream.models import takes_images, uses_recurrent_layers, uses_sparse_attention
from kvdoctor.upstream.pairs import BROKEN_PAIRS
from kvdoctor.versions import within

_START_FAILURES = ("engine-crashed", "lmcache-init-failed", "container-restarting")
_USE_MP = "Serve it through LMCacheMPConnector with an `lmcache server`."


def _broken_pairs(component: Component, scene: Scene, corrupts: bool) -> Iterator[Problem]:
    connectors = {connector.name: connector for connector in scene.engine(component).connectors}
    for pair in BROKEN_PAIRS:
        connector = connectors.get(pair.connector)
        if not connector or pair.corrupts is not corrupts or not within(component.version("lmcache"), *pair.lmcache):
            continue
        if pair.vllm and not within(component.version("vllm"), *pair.vllm):
            continue
        yield Problem(
            summary=(
                f"{release(component)} is incompatible with "
                f"{release(component, 'vllm') if pair.vllm else connector.name}: {pair.effect}."
            ),
            fix=pair.fix,
            # An engine that serves requests has shown that its image was patched.
            certainty=predicted_if(corrupts or not scene.metrics(component).value("vllm:prompt_tokens_total")),
            evidence=[*version_evidence(component, "lmcache", "vllm"), connector.setting.evidence],
        )


@check(
    "cache-hits-corrupt",
    title="Cache hits restore the wrong KV data",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The engine's command line, and the versions of vLLM and LMCache.",
    why=(
        "Nothing is logged: a repeated prompt just gets a wrong answer. It comes from a KV layout that the connector "
        "does not know, or from keys that leave out the image or the LoRA adapter."
    ),
    remedy="Change the connector or the version. `kvdoctor probe cache` compares a hit's text with the cold one.",
)
def cache_hits_corrupt(component: Component, scene: Scene) -> Verdicts:
    yield from _broken_pairs(component, scene, corrupts=True)
    mode, model = scene.engine(component).mode, component.flag("model")
    if mode not in (Mode.IN_PROCESS, Mode.MP):
        return
    if lora := component.switched_on("enable-lora"):
        yield Problem(
            summary=(
                "LMCache's keys leave out the LoRA adapter, so two adapters that get the same prompt share KV data "
                "and answer wrongly."
            ),
            fix=f"Give each adapter's requests their own {'cache_salt' if mode is Mode.MP else 'lmcache.tag.* value'}.",
            certainty=Certainty.POSSIBLE,
            evidence=[lora.evidence],
            key="lora",
        )
    if model and takes_images(model.value) and within(component.version("lmcache"), last="0.5.4"):
        blind = mode is Mode.MP and within(component.version("lmcache"), last="0.5.2")
        fault = "leaves images out of its keys in MP mode" if blind else "keeps only 16 bits of an image's hash"
        yield Problem(
            summary=(
                f"{release(component)} {fault}, so prompts with different images can share KV data and answer wrongly."
            ),
            fix="Upgrade to LMCache 0.5.5 or later, if requests carry images.",
            certainty=predicted_if(blind),
            severity=Severity.WARNING,
            evidence=[model.evidence, *version_evidence(component, "lmcache")],
            key="images",
        )


@check(
    "version-incompatible",
    title="These versions do not work together",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The versions of vLLM and LMCache, and the engine's connector; or the engine's log.",
    why="The connector reaches into the internals of both, which move between releases.",
    remedy="Pin a pair that works, or change the connector.",
    explains=_START_FAILURES,
)
def version_incompatible(component: Component, scene: Scene) -> Verdicts:
    yield from _broken_pairs(component, scene, corrupts=False)
    version = component.version("lmcache")
    if (link := scene.link(component, Protocol.LEGACY)) and within(version, "0.5.7"):
        yield Problem(
            summary=(
                f"{release(component)} no longer has the lm:// client, so the remote backend fails and the cache "
                "degrades."
            ),
            fix="Use Redis, Valkey or the MP server, or pin LMCache 0.5.6.",
            certainty=Certainty.PREDICTED,
            evidence=[link.setting.evidence, *version_evidence(component, "lmcache")],
            key="lm",
        )
    context = component.flag("decode-context-parallel-size")
    if (
        context
        and (context.integer or 1) > 1
        and scene.engine(component).mode is Mode.MP
        and within(version, last="0.5.4")
    ):
        yield Problem(
            summary=(
                f"{release(component)}'s MP connector does not handle decode context parallelism, which is "
                f"{context.value} here."
            ),
            fix="Upgrade to LMCache 0.5.5 or later.",
            certainty=Certainty.PREDICTED,
            evidence=[context.evidence, *version_evidence(component, "lmcache")],
            key="dcp",
        )


@check(
    "legacy-v0-connector",
    title="The engine asks for LMCache's connector for vLLM's V0 engine",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The engine's command line or Helm values.",
    why=(
        "LMCacheConnector imports lmcache.experimental, which LMCache 0.3 renamed, and vLLM dropped the connector "
        "after 0.10.0. Charts up to 0.1.5 render it unless told otherwise."
    ),
    remedy="Use LMCacheConnectorV1 on the V1 engine.",
    explains=(*_START_FAILURES, "version-incompatible"),
)
def legacy_v0_connector(component: Component, scene: Scene) -> Verdicts:
    connector = scene.engine(component).connector("LMCacheConnector")
    if not connector or connector.name != "LMCacheConnector":
        return
    gone = within(component.version("lmcache"), "0.3") or within(component.version("vllm"), "0.10.1")
    if gone or not component.version("lmcache"):
        old_chart = from_helm(component) and within(component.version("chart"), last="0.1.5")
        yield Problem(
            summary=(
                "The engine is given the legacy LMCacheConnector of vLLM's V0 engine, which imports "
                "lmcache.experimental. LMCache 0.3 renamed that package, so the engine cannot start."
            ),
            fix="Use LMCacheConnectorV1 on the V1 engine"
            + (
                ": set vllmConfig.v1 to 1, or upgrade the chart to 0.1.6."
                if old_chart
                else ": set vllmConfig.v1 to true."
                if (switch := component.variable("VLLM_USE_V1")) and switch.label == "vllmConfig.v1"
                else ", and do not set VLLM_USE_V1=0."
            ),
            certainty=predicted_if(gone),
            evidence=[connector.setting.evidence, *version_evidence(component, "lmcache", "chart")],
        )


@check(
    "sparse-attention-unsupported",
    title="The in-process connector cannot hold a sparse-attention model's caches",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The engine's command line, or its log.",
    why=(
        "Such a model registers an indexer cache beside each attention cache, and the in-process connector counts "
        "only the latter."
    ),
    remedy=_USE_MP,
    explains=_START_FAILURES,
)
def sparse_attention(component: Component, scene: Scene) -> Verdicts:
    model, config = component.flag("model"), scene.in_process(component)
    if model and config and scene.engine(component).mode is Mode.IN_PROCESS and uses_sparse_attention(model.value):
        grouped = config["use_gpu_connector_v3"]
        yield Problem(
            summary=(
                f"{model.value} uses sparse attention (DSA), whose extra indexer caches the in-process connector does "
                "not count, so the engine crashes at start."
            ),
            fix=_USE_MP,
            certainty=predicted_if(grouped.known and not grouped.value),
            evidence=shown(model, scene.engine(component).transfer_setting),
        )


@check(
    "hybrid-model-unsupported",
    title="The connector cannot hold a Mamba hybrid's state",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The engine's command line.",
    why=(
        "Such a model needs vLLM's hybrid KV cache manager, which the in-process connector turns off. The MP "
        "connector takes it from LMCache 0.4.7, with --mamba-cache-mode align or all."
    ),
    remedy=_USE_MP,
    explains=_START_FAILURES,
)
def hybrid_model(component: Component, scene: Scene) -> Verdicts:
    model, engine = component.flag("model"), scene.engine(component)
    if not model or not uses_recurrent_layers(model.value) or component.program != "vllm":
        return
    cache_mode = component.flag("mamba-cache-mode")
    if engine.mode is Mode.IN_PROCESS:
        reason, fix = "which the in-process connector does not support", _USE_MP
    elif engine.mode is Mode.MP and within(component.version("lmcache"), last="0.4.6"):
        reason, fix = f"which {release(component)} does not support", "Upgrade to LMCache 0.4.7 or later."
    elif engine.mode is Mode.MP and cache_mode and cache_mode.value == "none":
        reason, fix = (
            "whose state cannot be cached with --mamba-cache-mode none",
            "Pass --mamba-cache-mode align and --enable-prefix-caching.",
        )
    else:
        return
    yield Problem(
        summary=f"{model.value} is a hybrid of attention and Mamba-style layers, {reason}, so the engine cannot start.",
        fix=fix,
        certainty=predicted_if(not scene.metrics(component).value("vllm:prompt_tokens_total")),
        evidence=shown(model, engine.transfer_setting),
    )


@check(
    "cachegen-serde-broken",
    title="The chosen serde cannot store anything",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The engine's LMCache settings and version.",
    why=(
        "From LMCache 0.3.12 to 0.5.5 every Redis put with cachegen raises, and is only logged as a warning. An MLA "
        "model takes no serde but naive."
    ),
    remedy="Set remote_serde to naive.",
    explains=(*_START_FAILURES, "no-external-hits"),
)
def serde_broken(component: Component, scene: Scene) -> Verdicts:
    config = scene.in_process(component)
    serde = config["remote_serde"] if config else None
    if not config or not serde or not serde.setting or serde.value not in ("cachegen", "kivi"):
        return
    affected = within(config.version, "0.3.12", "0.5.5")
    if scene.engine(component).latent_attention:
        effect, affected = "LMCache refuses it for an MLA model, and fails at start", True
    elif serde.value == "cachegen" and scene.link(component, Protocol.REDIS) and affected is not False:
        effect = (
            f"with it every put to Redis raises in {release(component) if affected else 'LMCache 0.3.12 to 0.5.5'}, "
            "so the store stays empty"
        )
    else:
        return
    yield Problem(
        summary=f"{serde.title} is {serde.value}: {effect}.",
        fix=f"Set {serde.title} to naive.",
        certainty=predicted_if(affected),
        evidence=[*serde.evidence, *version_evidence(component, "lmcache")],
        changes=[Change(Action.REPLACE_VALUE, serde.setting.name, "naive", serde.setting.origin)],
    )
