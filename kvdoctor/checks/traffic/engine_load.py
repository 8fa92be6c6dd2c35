"""An engine that has more work than room: pressure, preemption, queueing, latency and errors."""

from kvdoctor.analysis.demand import demand_sentence
from kvdoctor.analysis.load import Load, finished_requests, stalled
from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.wording import evidence_for
from kvdoctor.model import Certainty, Component, Effect, Gap, Severity
from kvdoctor.model.units import format_duration, plural
from kvdoctor.products.meanings import Meaning
from kvdoctor.products.registry import engine_of

_FEWEST_EVENTS = 3


def _capacity(component: Component) -> str:
    tokens = component.integer_flag("kv-cache-size-tokens")
    blocks, block_size = component.integer_flag("num-gpu-blocks"), component.integer_flag("block-size")
    tokens = tokens or (blocks or 0) * (block_size or 0)
    return f" of {tokens:,} tokens" if tokens else ""


@check(
    "kv-cache-pressure",
    title="The GPU KV cache is full, and requests wait for it",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The engine's metrics, or the status lines of its log.",
    why="Running requests must fit on the GPU, whatever is offloaded. When they do not, they queue or are preempted.",
    remedy="Give the KV cache more memory, or admit fewer requests at once.",
    reports=(Effect.KV_CACHE_FULL,),
    effects=(Effect.KV_CACHE_FULL, Effect.QUEUEING),
)
def kv_cache_pressure(component: Component, scene: Scene) -> Verdicts:
    full = [load for load in scene.loads(component) if load.kv_usage >= scene.thresholds.kv_full and load.waiting]
    for load in sorted(full, key=lambda each: -each.waiting)[:1]:
        if not load.running:
            yield Problem(
                summary=(
                    f"The GPU KV cache is {load.kv_usage:.0%} full with no request running, and {load.waiting:,.0f} "
                    "wait. Its blocks are held for transfers or loads that do not finish, and are not released."
                ),
                fix="Check the peer engine or the store that the connector waits for. More memory will not help.",
                certainty=Certainty.OBSERVED,
                evidence=load.evidence,
            )
            return
        yield Problem(
            summary=(
                f"The GPU KV cache{_capacity(component)} is {load.kv_usage:.0%} full, with "
                f"{plural(load.running, 'request')} running and {load.waiting:,.0f} waiting. It is too small for this "
                "concurrency, so requests queue, or are preempted and recomputed." + demand_sentence(component, scene)
            ),
            fix=engine_of(component).more_kv_room(component),
            certainty=Certainty.OBSERVED,
            evidence=[*load.evidence, *evidence_for(component.flag("gpu-memory-utilization"))],
        )


@check(
    "requests-preempted",
    title="Running requests are preempted and recomputed",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The engine's metrics after some traffic, or its log.",
    why="A preempted request loses its KV blocks and is computed again, which stalls its stream and wastes the GPU.",
    remedy="Give the KV cache more memory, or admit fewer requests at once.",
    reports=(Effect.KV_CACHE_FULL,),
    effects=(Effect.SLOW,),
)
def requests_preempted(component: Component, scene: Scene) -> Verdicts:
    metrics, thresholds = scene.metrics(component), scene.thresholds
    if metrics.has(counter := metrics.name(Meaning.PREEMPTIONS)):
        if not (finished := finished_requests(metrics, thresholds.min_requests)):
            yield Gap("preemption, latency and errors", f"fewer than {thresholds.min_requests:g} requests since start")
            return
        window, requests = finished
        preempted = window.increase(counter)
        if metrics.still(counter) or preempted < max(_FEWEST_EVENTS, thresholds.preempted * requests):
            return
        scale, evidence = f"for {plural(requests, 'request')} {window.period}", [window.evidence(counter)]
    else:
        events = component.logged("vllm-status")
        preempted = sum(line.get("preempted", 0) for event in events for line in event.recent)
        if preempted < _FEWEST_EVENTS:
            return
        scale, evidence = "in its latest status lines", [event.evidence for event in events[:1]]
    yield Problem(
        summary=(
            f"The engine counted {plural(preempted, 'preemption')} {scale}: its GPU KV cache{_capacity(component)} "
            "is too small for the load, so running requests are dropped and recomputed."
            + demand_sentence(component, scene)
        ),
        fix=engine_of(component).more_kv_room(component),
        certainty=Certainty.OBSERVED,
        evidence=evidence,
    )


@check(
    "requests-queueing",
    title="Requests wait in the engine's queue",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The engine's metrics, or the status lines of its log.",
    why="Time in the queue adds to the time to first token. The reason decides whether more replicas help.",
    remedy="Lift the limit that holds the requests back, or add replicas.",
    reports=(Effect.QUEUEING,),
    effects=(Effect.SLOW,),
)
def requests_queueing(component: Component, scene: Scene) -> Verdicts:
    load = max(scene.loads(component), key=lambda each: each.waiting, default=None)
    if not load or load.waiting < scene.thresholds.waiting_requests:
        load = stalled(component, scene.loads(component))
    if not load:
        return
    reason, fix = _why_waiting(load, component, scene)
    yield Problem(
        summary=f"{load.waiting:,.0f} requests are waiting and {load.running:,.0f} running: {reason}.",
        fix=fix,
        certainty=Certainty.OBSERVED,
        evidence=load.evidence,
    )


def _why_waiting(load: Load, component: Component, scene: Scene) -> tuple[str, str]:
    limit = engine_of(component).running_limit_flag
    deferred = scene.metrics(component).amount(Meaning.WAITING_BY_REASON, reason="deferred") or 0
    if deferred > load.waiting / 2 or not load.running:
        return (
            "they are held back by something other than compute, usually KV loads or transfers that do not finish",
            "Check the cache server, store or prefill engine that the connector waits for. If that is well, loads that "
            "were admitted together may hold the blocks that each needs to finish. If no request ever runs again, "
            "restart and upgrade the engine.",
        )
    if load.kv_usage >= scene.thresholds.kv_full:
        return "the GPU KV cache is full", engine_of(component).more_kv_room(component)
    usage = f"the KV cache is only {load.kv_usage:.0%} full"
    if (most := component.integer_flag(limit)) and load.running >= most:
        return f"--{limit} {most} is the limit, and {usage}", f"Raise --{limit}, or add replicas."
    return (
        f"{usage}, so the limit is --{limit}, the prefill budget or the GPU's speed",
        f"Raise --{limit} if the running count stays at one number; otherwise add replicas.",
    )


@check(
    "first-token-slow",
    title="The first token takes long",
    severity=Severity.INFO,
    roles=ENGINES,
    needs="The engine's metrics after some traffic.",
    why="Long prompts are slow by nature, so it is a warning only when most of the time is spent in the queue.",
    remedy="Shorten the queue, or raise the hit rate. Set thresholds.first_token_seconds to your objective.",
    reports=(Effect.SLOW,),
)
def first_token_slow(component: Component, scene: Scene) -> Verdicts:
    metrics = scene.metrics(component)
    seconds, count = metrics.name(Meaning.FIRST_TOKEN_SECONDS), metrics.name(Meaning.FIRST_TOKEN_COUNT)
    window = metrics.window(count, scene.thresholds.min_requests)
    if not window or (mean := window.increase(seconds) / window.increase(count)) < scene.thresholds.first_token_seconds:
        return
    queued = min(1, window.increase(metrics.name(Meaning.QUEUE_SECONDS)) / window.increase(seconds))
    mostly_queued = queued > 1 / 2 and window.increase(count) >= scene.thresholds.min_trend_requests
    yield Problem(
        summary=f"The first token took {format_duration(mean)} on average {window.period}"
        + (f", {queued:.0%} of it in the queue." if queued else "."),
        fix="Add replicas, or lift the limit that makes requests wait."
        if queued > 1 / 2
        else "Raise the cache hit rate, shorten the prompts, or spread prefill over more GPUs.",
        certainty=Certainty.OBSERVED,
        evidence=[window.evidence(seconds), window.evidence(count)],
        severity=Severity.WARNING if mostly_queued else None,
    )


@check(
    "requests-failing",
    title="Requests end in an internal error",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="vLLM's metrics after some traffic.",
    why="vLLM answers 500 for them. With a KV connector the usual reason is a cache load that failed.",
    remedy="Set kv_load_failure_policy to recompute, and find why the loads fail.",
    reports=(Effect.REQUESTS_FAIL,),
)
def requests_failing(component: Component, scene: Scene) -> Verdicts:
    finished = scene.metrics(component).name(Meaning.FINISHED_BY_REASON)
    window = scene.metrics(component).window(finished, scene.thresholds.min_requests)
    if not window or scene.metrics(component).still(finished, finished_reason="error"):
        return
    failed, requests = window.increase(finished, finished_reason="error"), window.increase(finished)
    if failed >= max(_FEWEST_EVENTS, scene.thresholds.failed * requests):
        yield Problem(
            summary=(
                f"{failed:,.0f} of {plural(requests, 'request')} {window.period} ended in an internal error, which is "
                "how vLLM ends a request whose KV cache load failed."
            ),
            fix=(
                'With a KV connector, set "kv_load_failure_policy": "recompute" in --kv-transfer-config. '
                "The engine's log gives the error."
            ),
            certainty=Certainty.OBSERVED,
            evidence=[window.evidence(finished, finished_reason="error")],
        )


@check(
    "replicas-imbalanced",
    title="One replica has a queue while the others have room",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The metrics or logs of several replicas, or of a data-parallel engine.",
    why="Affinity by session or prefix, and long-lived connections to a Service, send the load to one replica.",
    remedy="Make the router weigh load as well as cache affinity.",
    effects=(Effect.KV_CACHE_FULL, Effect.QUEUEING),
    caused_by=("watched-metric-gone",),
)
def replicas_imbalanced(component: Component, scene: Scene) -> Verdicts:
    busiest, loads_of_all = scene.once(_busiest_by_workload).get(component.workload, (None, []))
    if busiest is not component:
        return
    most, *others = loads_of_all
    mean = sum(each.requests for each in others) / len(others)
    if most.waiting >= scene.thresholds.waiting_requests and most.requests >= scene.thresholds.imbalance * mean:
        yield Problem(
            summary=(
                f"The load is imbalanced: one replica has {plural(most.requests, 'request')}, "
                f"{most.waiting:,.0f} of them waiting, and the others have {mean:,.0f} on average."
            ),
            fix=(
                "Make the router weigh load as well as session or prefix affinity. A plain Service balances "
                "connections, not requests, so put a router in front of keep-alive clients."
            ),
            certainty=Certainty.OBSERVED,
            evidence=[*most.evidence, *min(others, key=lambda each: each.requests).evidence],
        )


def _busiest_by_workload(scene: Scene) -> dict[str, tuple[Component, list[Load]]]:
    """Where a workload has several schedulers: the replica with the busiest, and all loads, the highest first."""
    found = {}
    for workload, replicas in scene.replicas.items():
        pairs = [(replica, load) for replica in replicas for load in scene.loads(replica)]
        pairs.sort(key=lambda pair: (pair[1].requests, pair[1].waiting), reverse=True)
        if len(pairs) > 1:
            found[workload] = pairs[0][0], [load for _, load in pairs]
    return found
