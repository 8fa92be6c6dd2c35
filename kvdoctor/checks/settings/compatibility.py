"""Version pairs and model families that break, silent corruption first."""

from collections.abc import Iterator

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.wording import evidence_for, from_helm, predicted_if, release, version_evidence
from kvdoctor.model import Action, Certainty, Change, Component, Effect, Severity
from kvdoctor.model.versions import format_version, within
from kvdoctor.products.base import Protocol
from kvdoctor.products.catalogue import TITLES, catalogue
from kvdoctor.products.catalogue.builds import build_of
from kvdoctor.products.meanings import Meaning
from kvdoctor.products.models import takes_images, uses_recurrent_layers, uses_sparse_attention
from kvdoctor.products.pairs import BROKEN_PAIRS, Pair, integrations, nearest_working, newest_if_none_imports
from kvdoctor.products.vllm.engine import IN_PROCESS_CONNECTOR, MP_CONNECTOR, Mode

_USE_MP = "Serve it through LMCacheMPConnector with an `lmcache server`."


def _serves(component: Component, scene: Scene) -> bool:
    """An engine that serves requests has shown that its image was patched."""
    return bool(scene.metrics(component).amount(Meaning.PROMPT_TOKENS))


def _working_pair(integration: str, current: Pair) -> str:
    nearest = nearest_working(integration, current)
    fix = f"Use {nearest}, the nearest pair that works." if nearest else "Use another connector."
    if nearest and nearest.engine == current.engine:
        fix = f"Pin {catalogue('lmcache').name(nearest.lmcache)}."
    if current.package == "vllm" and integration != MP_CONNECTOR and current.works(MP_CONNECTOR):
        if "mp" in integration.lower():
            return f"Use {MP_CONNECTOR} with no kv_connector_module_path, and leave LMCACHE_USE_UPSTREAM_MP unset."
        return f"{fix[:-1]}, or switch to {MP_CONNECTOR} with an `lmcache server`."
    return fix


def _broken_pairs(component: Component, scene: Scene, corrupts: bool) -> Iterator[Problem]:
    vllm, lmcache = component.version("vllm"), component.version("lmcache")
    for connector in scene.engine(component).connectors:
        for pair in BROKEN_PAIRS:
            if vllm and lmcache and pair.corrupts is corrupts and pair.covers(connector.name, vllm, lmcache):
                yield Problem(
                    summary=f"{release(component)} is incompatible with {release(component, 'vllm')}: {pair.effect}.",
                    fix=pair.fix or _working_pair(connector.name, Pair("vllm", vllm, lmcache)),
                    certainty=predicted_if(corrupts or not _serves(component, scene)),
                    evidence=[*version_evidence(component, "lmcache", "vllm"), connector.setting.evidence],
                )


def _why_imports_fail(package: str, missing: list[str]) -> str:
    def why(name: str) -> str:
        if name.endswith("()"):
            called = name.removesuffix("()").rpartition(".")[2]
            return f"the connector that vLLM bundles calls {called} with arguments that LMCache does not take"
        owner = name.partition(".")[0]
        importer = package if owner == "lmcache" else "lmcache"
        return f"{TITLES[importer]}'s connector imports {name}, which this {TITLES[owner]} does not have"

    return ", and ".join(map(why, missing if missing[-1].endswith("()") else missing[:1]))


def _failed_imports(component: Component, scene: Scene) -> Iterator[Problem]:
    """With one version unknown, only what fails with every release of that package is reported."""
    package = "sglang" if component.program == "sglang" else "vllm"
    engines, caches = catalogue(package), catalogue("lmcache")
    version, cache_version = component.version(package), component.version("lmcache")
    for integration, setting in integrations(scene.engine(component)).items():
        if (version and version < engines.oldest) or (cache_version and not caches.covers(cache_version)):
            return
        engine, cache = build_of(component, package), build_of(component, "lmcache")
        if not (newest := newest_if_none_imports(integration, package, tuple(engine.releases), tuple(cache.releases))):
            continue
        other = engines.name(version) if version else "this connector" if "." in integration else integration
        # An engine newer than the catalogue may have been made to fit.
        sure = cache.known and ((engine.known and engines.covers(version)) or not version)
        yield Problem(
            summary=(
                f"{release(component) if cache_version else f'LMCache up to {format_version(caches.newest)}'} is "
                f"incompatible with {other}: {_why_imports_fail(package, newest.missing(integration))}, so the "
                "engine cannot start."
            ),
            fix=_working_pair(integration, newest) if version else _working_lmcache(integration, newest),
            certainty=predicted_if(sure and not _serves(component, scene)),
            evidence=[*version_evidence(component, "lmcache", package), setting.evidence],
        )


def _working_lmcache(integration: str, newest: Pair) -> str:
    """For an engine whose version is unknown."""
    nearest = nearest_working(integration, newest)
    if not nearest:
        return "Use another connector."
    switch = f", or switch to {MP_CONNECTOR} with an `lmcache server`" if integration == IN_PROCESS_CONNECTOR else ""
    return f"Pin {catalogue('lmcache').name(nearest.lmcache)}{switch}."


def _ranks_share_files(component: Component, scene: Scene) -> Iterator[Problem]:
    """An MLA model's cache is the same on every rank. The fix came out between two post-releases of 0.5.3."""
    backend, ranks = component.flag("hicache-storage-backend"), component.flag("tensor-parallel-size")
    version, is_latent = component.version("sglang"), scene.engine(component).latent_attention
    if not (backend and backend.value == "nixl" and ranks and (ranks.integer or 1) > 1) or is_latent:
        return
    if within(version, last="0.5.3"):
        yield Problem(
            summary=(
                f"Before 0.5.3.post2, SGLang's NIXL storage backend leaves the rank out of its keys, so the "
                f"{ranks.value} tensor-parallel ranks overwrite one another's KV data, and hits answer wrongly."
            ),
            fix="Upgrade to SGLang 0.5.4 or later, or use another storage backend, and empty the storage.",
            certainty=predicted_if(is_latent is False and within(version, last="0.5.2")),
            evidence=[backend.evidence, ranks.evidence, *version_evidence(component, "sglang")],
            key="ranks",
        )


def _indexer_not_stored(component: Component) -> Iterator[Problem]:
    backend, model = component.flag("hicache-storage-backend"), component.flag("model")
    is_affected = within(component.version("sglang"), last="0.5.10")
    if backend and model and uses_sparse_attention(model.value) and is_affected is not False:
        yield Problem(
            summary=(
                f"{model.value} uses sparse attention (DSA). Through 0.5.10 SGLang stores no indexer cache in the "
                f"{backend.value} backend, so hits from there answer wrongly."
            ),
            fix="Upgrade to SGLang 0.5.11 or later and empty the storage, or drop --hicache-storage-backend.",
            certainty=predicted_if(is_affected),
            evidence=[backend.evidence, model.evidence, *version_evidence(component, "sglang")],
            key="indexer",
        )


@check(
    "cache-hits-corrupt",
    title="Cache hits restore the wrong KV data",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The engine's command line, and the versions of the engine and of LMCache.",
    why=(
        "Nothing is logged: a repeated prompt just gets a wrong answer. It comes from a KV layout that the connector "
        "does not know, or from keys that leave out the image, the LoRA adapter or the rank."
    ),
    remedy="Change the connector or the version. `kvdoctor probe cache` compares a hit's text with the cold one.",
)
def cache_hits_corrupt(component: Component, scene: Scene) -> Verdicts:
    yield from _broken_pairs(component, scene, corrupts=True)
    if component.switched_on("enable-hierarchical-cache"):
        yield from _ranks_share_files(component, scene)
        yield from _indexer_not_stored(component)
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
    needs="The versions of the engine and of LMCache, and the engine's connector; or the engine's log.",
    why="The connector reaches into the internals of both, which move between releases.",
    remedy="Pin a pair that works, or change the connector.",
    effects=(Effect.CACHE_START_FAILS,),
    caused_by=("legacy-v0-connector",),
)
def version_incompatible(component: Component, scene: Scene) -> Verdicts:
    yield from list(_failed_imports(component, scene)) or _broken_pairs(component, scene, corrupts=False)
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
    effects=(Effect.CACHE_START_FAILS,),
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
    effects=(Effect.CACHE_START_FAILS,),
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
            evidence=evidence_for(model, scene.engine(component).transfer_setting),
        )


@check(
    "hybrid-model-unsupported",
    title="The connector cannot hold a Mamba hybrid's state",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The engine's command line.",
    why=(
        "Such a model needs vLLM's hybrid KV cache manager, which the in-process connector turns off. The MP "
        "connector takes it from LMCache 0.4.7, unless --mamba-cache-mode is none."
    ),
    remedy=_USE_MP,
    effects=(Effect.CACHE_START_FAILS,),
)
def hybrid_model(component: Component, scene: Scene) -> Verdicts:
    model, engine = component.flag("model"), scene.engine(component)
    if not model or not uses_recurrent_layers(model.value) or component.program != "vllm":
        return
    has_modes = "mamba-cache-mode" in catalogue("vllm").section("flags", component.version("vllm"))
    cache_mode = component.flag("mamba-cache-mode") if has_modes else None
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
        certainty=predicted_if(not scene.metrics(component).amount(Meaning.PROMPT_TOKENS)),
        evidence=evidence_for(model, engine.transfer_setting),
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
    effects=(Effect.CACHE_START_FAILS, Effect.NO_HITS),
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
