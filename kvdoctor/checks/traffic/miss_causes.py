"""Settings that explain a low hit rate, so that the traffic is not blamed for it."""

from kvdoctor.analysis.demand import observed_hit_rate
from kvdoctor.analysis.features import switched_on
from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.wording import evidence_for, predicted_if, version_evidence
from kvdoctor.model import Certainty, Component, Effect, Evidence, Role, Setting, Severity
from kvdoctor.model.versions import within
from kvdoctor.products.base import Router
from kvdoctor.products.meanings import Meaning
from kvdoctor.products.models import uses_recurrent_layers
from kvdoctor.products.registry import engine_of, product_of
from kvdoctor.products.vllm.engine import Mode

_LOW_RATE = 0.25
_FEWEST_TOKENS = 1_000_000
_FEWEST_REVOKED = 3
_BLIND_POLICIES = ("roundrobin", "round-robin", "round_robin", "random")


def _low_rate(component: Component, scene: Scene) -> tuple[float, list[Evidence]] | None:
    switch = component.flag("enable-prefix-caching")
    if (switch and not switch.enabled) or component.switched_on("disable-radix-cache"):
        return None
    rate = observed_hit_rate(component, scene)
    return rate if rate and rate[0] < _LOW_RATE else None


def _never_loaded(component: Component, scene: Scene) -> tuple[float, list[Evidence]] | None:
    """A connector that has served nothing, while the GPU's own cache hits."""
    metrics = scene.metrics(component)
    queries = metrics.name(Meaning.EXTERNAL_QUERIES)
    window = metrics.window(queries, _FEWEST_TOKENS)
    return (0, [window.evidence(queries)]) if window and not metrics.amount(Meaning.EXTERNAL_HITS) else None


@check(
    "speculation-defeats-hybrid-cache",
    title="Speculative decoding makes a hybrid model's prefixes miss",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The engine's command line, with its log or metrics.",
    why=(
        "MTP and EAGLE give up the last matched block. A Mamba or linear-attention layer can resume only where its "
        "state was kept, so the whole match is lost when there is none at the block before."
    ),
    remedy="Keep the state at every block, or turn speculative decoding off.",
    effects=(Effect.NO_HITS,),
    caused_by=("block-exceeds-context",),
)
def speculation_defeats_hybrid_cache(component: Component, scene: Scene) -> Verdicts:
    model = component.flag("model")
    is_hybrid = component.logged("hybrid-block-size") or (model and uses_recurrent_layers(model.value))
    if not is_hybrid or not (low := _low_rate(component, scene) or _never_loaded(component, scene)):
        return
    switches = (each.setting for each in switched_on(component, scene) if each.feature.title == "speculative decoding")
    setting = next((each for each in switches if "ngram" not in each.value.lower()), None)
    if not setting or component.integer_flag("prefix-cache-retention-interval"):
        return
    block = scene.engine(component).block_size
    retain = f", or set --prefix-cache-retention-interval to {block.value if block else 'the block size'}"
    can_retain = within(component.version("vllm"), "0.29")
    yield Problem(
        summary=(
            f"A cache's hit rate is {low[0]:.0%} on a hybrid model with speculative decoding. The draft drops "
            "the last matched block, and with no recurrent state kept at the block before it, a repeated prompt misses."
        ),
        fix=f"Drop {setting.title}{retain if can_retain else ''}, and compare the hit rate.",
        certainty=Certainty.PREDICTED,
        evidence=[setting.evidence, *evidence_for(block), *low[1]],
    )


@check(
    "hybrid-state-skips-shared-prefix",
    title="A hybrid model keeps no state at the end of a shared prefix",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="vLLM's version and its command line or start-up log, with its log or metrics.",
    why=(
        "Through vLLM 0.23 the align mode keeps a Mamba or linear-attention layer's state only where a prefill step "
        "ends. A conversation resumes there, but prompts that share only their start cannot."
    ),
    remedy="Upgrade to vLLM 0.24, or lower --max-num-batched-tokens so that a step ends inside the shared prefix.",
    effects=(Effect.NO_HITS,),
    caused_by=("block-exceeds-context", "speculation-defeats-hybrid-cache", "prompts-shorter-than-chunk"),
)
def hybrid_state_skips_shared_prefix(component: Component, scene: Scene) -> Verdicts:
    mode, version = component.flag("mamba-cache-mode"), component.version("vllm")
    if not mode or mode.value != "align" or within(version, "0.24") or not (low := _low_rate(component, scene)):
        return
    block, step = scene.engine(component).block_size, component.flag("max-num-batched-tokens")
    one_block_a_step = block and step and (step.integer or 0) < 2 * (block.integer or 0)
    if low[0] < scene.thresholds.low_hit_rate and not one_block_a_step:
        yield Problem(
            summary=(
                f"The hit rate is {low[0]:.0%}. Through 0.23, vLLM's Mamba cache mode align keeps this hybrid model's "
                "state only where a prefill step ends, so prompts that share a start and then differ find none."
            ),
            fix=(
                "Upgrade to vLLM 0.24 or later, which keeps it at the end of a shared prefix too. Until then lower "
                f"--max-num-batched-tokens towards the block size{f' ({block.value})' if block else ''}."
            ),
            certainty=predicted_if(bool(version)),
            evidence=[mode.evidence, *version_evidence(component, "vllm"), *low[1]],
        )


@check(
    "write-back-starves-storage",
    title="HiCache's write policy keeps the start of each prefix out of its storage backend",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="SGLang's command line, with its log or metrics.",
    why=(
        "write_back copies a page down only when it is evicted, and a prefix is evicted from its end. A lookup in "
        "storage stops at the first page that is missing."
    ),
    remedy="Set --hicache-write-policy to write_through.",
    effects=(Effect.NO_HITS,),
)
def write_back_starves_storage(component: Component, scene: Scene) -> Verdicts:
    policy, backend = component.flag("hicache-write-policy"), component.flag("hicache-storage-backend")
    if not policy or policy.value != "write_back" or not backend:
        return
    revoked = [each.evidence for each in component.logged("prefetch-revoked") if each.count >= _FEWEST_REVOKED]
    if seen := revoked or (_low_rate(component, scene) or (0, []))[1]:
        yield Problem(
            summary=(
                f"Lookups miss in the {backend.value} backend, and {policy.title} is write_back, which stores a page "
                "only once it is evicted. The first pages of a prefix are evicted last, so no match can begin."
            ),
            fix=f"Set {policy.title} to write_through.",
            certainty=Certainty.PREDICTED,
            evidence=[policy.evidence, backend.evidence, *seen],
        )


@check(
    "turns-rotate-over-caches",
    title="Requests take turns over ranks or replicas that each have a cache of their own",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The engine's command line or its router's, with the engine's log or metrics.",
    why="The next turn of a conversation hits only where the last one ran, which is one time in as many as there are.",
    remedy="Route by session or prefix, or add a tier that they share.",
    effects=(Effect.NO_HITS,),
)
def turns_rotate_over_caches(component: Component, scene: Scene) -> Verdicts:
    if scene.engine(component).mode is Mode.MP or scene.routes(component) or component.flag("hicache-storage-backend"):
        return
    ranks, policy = component.flag("data-parallel-size"), _blind_policy(component, scene)
    placed_outside = any(map(component.flag, ("data-parallel-rank", "data-parallel-external-lb", "kv-events-config")))
    replicas = scene.once(_replica_counts)[component.workload]
    if ranks and (ranks.integer or 0) > 1 and not placed_outside:
        setting, spread, fix = ranks, f"{ranks.value} data-parallel ranks", engine_of(component).session_affinity
    elif policy and replicas > 1:
        setting, spread = policy, f"{replicas} replicas by {policy.title} {policy.value}"
        fix = f"Set the router's {policy.title} to a policy that routes by session or prefix, or add a shared tier."
    else:
        return
    if low := _low_rate(component, scene):
        yield Problem(
            summary=(
                f"The hit rate is {low[0]:.0%}, and requests are spread over {spread} with no regard to their "
                "prefix. Each has a separate cache, so a conversation's next turn usually lands on another and misses."
            ),
            fix=fix,
            certainty=Certainty.PREDICTED,
            evidence=[setting.evidence, *low[1]],
        )


def _replica_counts(scene: Scene) -> dict[str, int]:
    return {
        workload: sum(len(each.instances) or each.replicas or 1 for each in components)
        for workload, components in scene.replicas.items()
    }


def _blind_policy(engine: Component, scene: Scene) -> Setting | None:
    for router in scene.topology.each_in_scope(engine, Role.ROUTER):
        product = product_of(router)
        policy = router.flag(product.policy_flag) if isinstance(product, Router) else None
        if policy and policy.value in _BLIND_POLICIES:
            return policy
    return None
