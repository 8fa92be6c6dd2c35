"""Pools that are smaller than the requests that the engine accepts."""

from kvdoctor.analysis.demand import concurrent_requests, prompt_tokens
from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.wording import evidence_for
from kvdoctor.model import Certainty, Component, Effect, Severity
from kvdoctor.model.units import format_number, plural

_POOL_FULL_LINES = ("cpu-store-cut-short", "cpu-pool-waiting")


@check(
    "context-exceeds-kv-pool",
    title="The engine advertises a longer context than its KV pool holds",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="SGLang's start-up log.",
    why=(
        "SGLang starts all the same, and refuses each prompt between the two sizes. When a prefill engine does, "
        "decode can go on without the KV data and answer nonsense with status 200."
    ),
    remedy="Enlarge the pool, or lower the context length to what it holds.",
    effects=(Effect.TRANSFERS_FAIL,),
    explains=("unexplained-error", "log-flooded", "cache-operation-failed"),
)
def context_exceeds_kv_pool(component: Component, scene: Scene) -> Verdicts:
    for event in component.logged("sglang-pool"):
        pool, context = int(event.fields["tokens"]), int(event.fields["context"])
        if pool >= context:
            continue
        refused = [each for each in component.logged("sglang-prompt-refused") if int(each.fields["length"]) <= context]
        side = component.flag("disaggregation-mode")
        happened = f" It has refused one of {int(refused[0].fields['length']):,} tokens." if refused else ""
        garbled = " Decode may then answer without its KV data." if side and side.value == "prefill" else ""
        yield Problem(
            summary=(
                f"The context length is {context:,} tokens, and the KV pool (max_total_num_tokens) holds {pool:,}, so "
                f"a prompt between the two is accepted and cannot run.{happened}{garbled}"
            ),
            fix=(
                f"Set --context-length to {pool} or less on every engine, or enlarge the pool with "
                "--mem-fraction-static, an fp8 KV cache or more GPUs."
            ),
            certainty=Certainty.OBSERVED if refused else Certainty.POSSIBLE,
            evidence=[event.evidence, *(each.evidence for each in refused), *evidence_for(side)],
        )


@check(
    "burst-exceeds-offload-pool",
    title="The requests in flight need more than the CPU pool holds",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The engine's log with LMCache's lines, and the pool's size.",
    why="Each request pins its chunks until they are loaded or stored, so eviction cannot make room for the next.",
    remedy="Make the pool hold every request in flight, or admit fewer at once.",
    explains=("cpu-pool-exhausted",),
)
def burst_exceeds_offload_pool(component: Component, scene: Scene) -> Verdicts:
    config = scene.in_process(component) if component.logged(*_POOL_FULL_LINES) else None
    if not config or not (prompt := prompt_tokens(component, scene)):
        return
    requests = concurrent_requests(component, scene)
    for stored in component.logged("lmcache-stored"):
        size, tokens = config["max_local_cpu_size"], stored.totals.get("tokens", 0)
        needed = requests * prompt.count * stored.totals.get("gib", 0) / tokens if tokens else 0
        if size.known and isinstance(size.value, int | float) and needed > size.value:
            name = config.name_for("max_local_cpu_size")
            yield Problem(
                summary=(
                    f"{plural(requests, 'concurrent request')} of about {prompt.count:,.0f} tokens pin "
                    f"{needed:,.1f} GiB of KV data in each worker, and {name} is {format_number(size.value)} GiB."
                ),
                fix=f"Raise {name} to {needed * 1.2 + 1:.0f}, if RAM allows, or lower --max-num-seqs.",
                certainty=Certainty.OBSERVED,
                evidence=[*size.evidence, *prompt.evidence, stored.evidence],
            )
