"""Processes that share cached chunks must compute the same keys for them."""

import shlex
from collections.abc import Iterator

from kvdoctor.analysis.peers import disaggregation_role, sharing_peers
from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.sharing.traits import SEED, TRAITS, TRANSFER_TRAITS, needs_seed
from kvdoctor.checks.wording import evidence_for, on_kubernetes, predicted_if, release, version_evidence
from kvdoctor.model import Action, Certainty, Change, Component, Effect, Severity
from kvdoctor.model.versions import format_version, within
from kvdoctor.products.base import Protocol
from kvdoctor.products.vllm.engine import Mode


def _why_hashes_must_match(component: Component, scene: Scene) -> str:
    config = scene.config(component)
    remote = config["remote_url"].value or ""
    if (remote and not remote.startswith(("mock:", "blackhole:"))) or config["remote_storage_plugins"].value:
        return "replicas, and this engine after a restart, never find each other's chunks in the remote store"
    if config["enable_pd"].value is True or config["enable_nixl"].value is True:
        return "the decoder never finds what the prefiller sent"
    if config["enable_p2p"].value is True or config["enable_controller"].value is True:
        return "the controller and its peers never match its chunks"
    if component.program == "vllm" and (scene.engine(component).world_size or 1) > 1:
        return "the scheduler never finds what its workers stored, even on local CPU"
    return ""


@check(
    "hash-seed-unset",
    title="PYTHONHASHSEED is not set, so chunk hashes differ between processes",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The engine's variables, or its log.",
    why=(
        "The in-process connector, and through 0.26 vLLM's own stores, chain their hashes from a root that is random "
        "for each process. The same prompt then has another key in each, and hits are zero."
    ),
    remedy="Set PYTHONHASHSEED to the same fixed value in every engine, and in a KV-aware router.",
    effects=(Effect.KEYS_DIFFER,),
    caused_by=("variable-not-passed",),
)
def hash_seed_unset(component: Component, scene: Scene) -> Verdicts:
    seed, engine = component.variable(SEED), scene.engine(component)
    if component.env_complete and not seed and engine.mode is not Mode.IN_PROCESS:
        yield from _store_keyed_by_block_hash(component, scene)
    if engine.mode is not Mode.IN_PROCESS or not component.env_complete or (seed and seed.value != "random"):
        return
    effect = _why_hashes_must_match(component, scene)
    if effect and needs_seed(component, scene):
        others = (peer.variable(SEED) for peer in sharing_peers(component, scene))
        value = next((each.value for each in others if each and each.integer is not None), "0")
        yield Problem(
            summary=(
                f"{SEED} is {'random' if seed else 'not set'}, so each process hashes a prompt differently, and "
                f"{effect}."
            ),
            fix=f"Set {SEED}={shlex.quote(value)}, the same value on every replica.",
            certainty=Certainty.PREDICTED,
            evidence=evidence_for(seed)
            or scene.config(component)["remote_url"].evidence
            or [component.origin.shows(f"no {SEED}")],
            changes=[Change(Action.SET_VARIABLE, SEED, value)],
        )


def _store_keyed_by_block_hash(component: Component, scene: Scene) -> Iterator[Problem]:
    engine, algorithm = scene.engine(component), component.flag("prefix-caching-hash-algo")
    store = engine.connector("MooncakeStoreConnector") or next(
        (
            each
            for each in engine.connectors
            if each.name == "OffloadingConnector" and each.extra.get("secondary_tiers")
        ),
        None,
    )
    version, always_random = component.version("vllm"), bool(algorithm and algorithm.value.startswith("xxhash"))
    # vLLM's V0 engine had a connector of the same name, with keys of its own.
    if not store or within(version, last="0.20") or (within(version, "0.29") and not always_random):
        return
    yield Problem(
        summary=(
            f"{SEED} is not set, so vLLM{'' if always_random else ' through 0.26'} starts its block hashes from a "
            "random value. Replicas, and this engine after a restart, never find each other's blocks in "
            f"{store.name}'s store."
        ),
        fix=f"Set {SEED}=0, the same value on every replica.",
        certainty=predicted_if(always_random or within(version, last="0.26")),
        evidence=[store.setting.evidence, *version_evidence(component, "vllm")],
        changes=[Change(Action.SET_VARIABLE, SEED, "0")],
    )


@check(
    "builtin-hash-unstable",
    title="The builtin hash differs between processes even with PYTHONHASHSEED",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The engine's settings, and the versions of LMCache and Python.",
    why=(
        "LMCache 0.3.5 to 0.3.15 puts None into every hashed tuple, and before Python 3.12 hash(None) depends on the "
        "process."
    ),
    remedy="Upgrade to LMCache 0.4.1 or Python 3.12, or set pre_caching_hash_algorithm to sha256_cbor everywhere.",
    effects=(Effect.NO_HITS,),
)
def builtin_hash_unstable(component: Component, scene: Scene) -> Verdicts:
    config, python = scene.in_process(component), component.version("python")
    if not config or not python or not within(python, last="3.11") or not within(config.version, "0.3.5", "0.3.15"):
        return
    algorithm, effect = config["pre_caching_hash_algorithm"], _why_hashes_must_match(component, scene)
    if effect and algorithm.value == "builtin":
        yield Problem(
            summary=(
                f"{release(component)} hashes None into every chunk key, and on Python {format_version(python[:2])} "
                f"hash(None) differs per process whatever {SEED} is, so {effect}."
            ),
            fix=(
                "Upgrade to LMCache 0.4.1 or Python 3.12, or set pre_caching_hash_algorithm to sha256_cbor on every "
                "engine."
            ),
            certainty=predicted_if(algorithm.known),
            evidence=version_evidence(component, "lmcache", "python"),
        )


@check(
    "replicas-disagree",
    title="Engines that should share a cache compute different keys",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The settings of two engines that serve one model through one store, or of a prefiller and its decoder.",
    why=(
        "A key holds the hash, the chunk, the model's path, the world size and the dtype. Engines that differ in any "
        "of them share nothing, and both look healthy."
    ),
    remedy="Give them the same value.",
    effects=(Effect.TRANSFERS_FAIL, Effect.NO_HITS),
)
def replicas_disagree(component: Component, scene: Scene) -> Verdicts:
    peers = sharing_peers(component, scene)
    # Each is compared with the first, so that a fleet costs as many comparisons as it has engines.
    if not peers or peers[0] is component:
        return
    keyed = scene.engine(component).mode in (Mode.IN_PROCESS, Mode.MP)
    paired = {disaggregation_role(each, scene) for each in (component, peers[0])} == {"prefill", "decode"}
    effect = "the decoder cannot use what the prefiller sends" if paired else "neither can use what the other stores"
    for name, trait in (TRAITS if keyed else TRANSFER_TRAITS).items():
        own, theirs = trait(component, scene), trait(peers[0], scene)
        if own and theirs and own[0] != theirs[0]:
            other = peers[0].name if peers[0].name != component.name else "another replica"
            yield Problem(
                summary=f"This engine and {other} differ in {name} ({own[0]} and {theirs[0]}), so {effect}.",
                fix="Run the same LMCache release in both."
                if name == "the key format"
                else f"Make {name} the same in both.",
                certainty=Certainty.PREDICTED,
                evidence=[*own[1], *theirs[1]],
                severity=Severity.CRITICAL if paired else None,
                key=name.strip("-").replace(" ", "-"),
            )


@check(
    "router-disagrees",
    title="The KV-aware router hashes or speaks differently from its engines",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The settings and versions of the router and of the engines.",
    why=(
        "The router hashes each prompt itself, and runs LMCache's controller, whose protocol changes between "
        "releases. Where either differs, every lookup misses and routing falls back without a word."
    ),
    remedy="Give the router the engines' PYTHONHASHSEED, and build it with their LMCache and vLLM.",
)
def router_disagrees(component: Component, scene: Scene) -> Verdicts:
    for router in dict.fromkeys(scene.servers(component, Protocol.CONTROLLER)):
        yield from _seed_of_router(component, router, scene)
        ours, theirs = component.version("lmcache"), router.version("lmcache")
        if ours and theirs and ours != theirs:
            yield Problem(
                summary=(
                    f"The router's controller is LMCache {format_version(theirs)} and the engines run "
                    f"{format_version(ours)}. Their protocol is not stable across releases, so workers may never "
                    "register and KV lookups miss."
                ),
                fix="Build the router with the same LMCache and vLLM versions as the engines.",
                certainty=predicted_if(ours[:2] != theirs[:2]),
                evidence=[*version_evidence(router, "lmcache"), *version_evidence(component, "lmcache")],
                key="version",
            )


def _seed_of_router(component: Component, router: Component, scene: Scene) -> Iterator[Problem]:
    ours, theirs = component.variable(SEED), router.variable(SEED)
    if not ours or not ours.known or not needs_seed(component, scene):
        return
    if (theirs and theirs.known and theirs.value != ours.value) or (not theirs and router.env_complete):
        yield Problem(
            summary=(
                f"The engines hash with {SEED}={ours.value} and the router {router.name} with "
                f"{theirs.value if theirs else 'none'}, so its chunk hashes never equal theirs and every KV lookup "
                "misses."
            ),
            fix=f"Set {SEED}={shlex.quote(ours.value)} on the router.",
            certainty=Certainty.PREDICTED,
            evidence=[theirs.evidence if theirs else router.origin.shows(f"no {SEED}"), ours.evidence],
            key="seed",
            changes=[Change(Action.SET_VARIABLE, SEED, ours.value, component=router.name)],
        )


@check(
    "instance-id-shared",
    title="Several replicas register with the controller under one id",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The engine's manifest.",
    why="The controller takes them for one engine, and routes to whichever registered last.",
    remedy="Take the id from the pod's name.",
)
def instance_id_shared(component: Component, scene: Scene) -> Verdicts:
    config, replicas = scene.in_process(component), max(component.replicas or 1, len(component.instances))
    if not config or config["enable_controller"].value is not True or replicas < 2 or not on_kubernetes(component):
        return
    instance_id = config["lmcache_instance_id"]
    if (
        instance_id.known
        and instance_id.value
        and instance_id.setting
        and instance_id.setting in (*component.env, *(component.config or []))
    ):
        yield Problem(
            summary=(
                f"All {replicas} replicas register as {instance_id.value}, so the controller cannot tell whose cache "
                "holds a chunk."
            ),
            fix=(
                "Set LMCACHE_LMCACHE_INSTANCE_ID from the pod name (fieldRef metadata.name); in Helm values, remove "
                "instanceId."
            ),
            certainty=Certainty.PREDICTED,
            evidence=instance_id.evidence,
        )
