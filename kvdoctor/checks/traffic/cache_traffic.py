"""Stores, loads and transfers that fail for lack of room, or on the way."""

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import ENGINES, PROCESSES, Problem, Verdicts, check
from kvdoctor.checks.wording import evidence_for
from kvdoctor.model import Certainty, Component, Effect, Role, Severity
from kvdoctor.model.metrics import Metrics, Window
from kvdoctor.model.units import format_bytes, plural
from kvdoctor.products.base import FailureCounter
from kvdoctor.products.lmcache import series as lmcache
from kvdoctor.products.meanings import Meaning
from kvdoctor.products.registry import engine_of

_FEWEST_FAILURES = 3


def _failing(scene: Scene, metrics: Metrics, failures: str, attempts: str) -> tuple[Window, str] | None:
    """The latest window with enough attempts, or else all time, if too many failed in it; and the counter's name."""
    # OpenTelemetry's exporter adds the unit to the name only in the releases that declare one.
    name = next(filter(metrics.has, (failures, failures.replace("_chunks_total", "_total"))), None)
    if not name or metrics.still(name):
        return None
    window = metrics.window(attempts, scene.thresholds.min_requests)
    if not window or name not in window.last.series:
        window = Window(None, metrics.history(name)[-1])
    enough = max(_FEWEST_FAILURES, scene.thresholds.failed * window.increase(attempts))
    return (window, name) if window.increase(name) >= enough else None


def _problem(window: Window, name: str, what: str, fix: str, **labels: str) -> Problem:
    return Problem(
        summary=f"{window.increase(name, **labels):,.0f} {what} {window.period}.",
        fix=fix,
        certainty=Certainty.OBSERVED,
        evidence=[window.evidence(name, **labels)],
    )


@check(
    "cpu-pool-exhausted",
    title="The CPU pool is full of chunks that cannot be evicted",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The engine's log, or its metrics with LMCache's series on them.",
    why="A full pool is normal. One in which every chunk is pinned or in flight drops stores and stalls loads.",
    remedy="Enlarge the pool, or lower the concurrency.",
    effects=(Effect.HANG, Effect.LOADS_FAIL, Effect.NO_HITS, Effect.QUEUEING),
    caused_by=("pins-expiring",),
)
def cpu_pool_exhausted(component: Component, scene: Scene) -> Verdicts:
    metrics = scene.metrics(component)
    if failing := _failing(scene, metrics, lmcache.FAILED_EVICTIONS, lmcache.STORES):
        size = scene.config(component).name_for("max_local_cpu_size")
        fix = f"Every chunk was pinned or in flight. Raise {size} (GiB per worker), or lower --max-num-seqs."
        yield _problem(*failing, "allocations in LMCache's full CPU pool found nothing to evict", fix)
    elif failing := _failing(
        scene, metrics, metrics.name(Meaning.OFFLOADS_REFUSED), metrics.name(Meaning.FINISHED_REQUESTS)
    ):
        fix = "Raise --kv-offloading-size (cpu_bytes_to_use), or lower --max-num-seqs."
        yield _problem(*failing, "stores found no room in vLLM's CPU offload tier", fix)


@check(
    "l1-pool-exhausted",
    title="The MP server cannot allocate room in L1",
    severity=Severity.WARNING,
    roles=(Role.MP_SERVER,),
    needs="The MP server's metrics.",
    why="Eviction runs once a second and spares locked chunks. Stores and L2 loads that outrun it are dropped.",
    remedy="Enlarge L1, or start evicting sooner.",
    effects=(Effect.LOADS_FAIL, Effect.NO_HITS),
    reports=(Effect.NEEDLESS_WRITES,),
    caused_by=("l1-never-evicts",),
)
def l1_pool_exhausted(component: Component, scene: Scene) -> Verdicts:
    if failing := _failing(scene, scene.metrics(component), lmcache.L1_REFUSED, lmcache.L1_WRITTEN):
        policy = component.flag("eviction-policy")
        fix = (
            "Use --eviction-policy LRU: with noop, a full L1 takes nothing more."
            if policy and policy.value == "noop"
            else "Raise --l1-size-gb, or lower --eviction-trigger-watermark so that eviction keeps more of it free."
        )
        yield _problem(*failing, "chunks were dropped because the MP server's L1 had no room", fix)


@check(
    "cache-loads-failing",
    title="Cache hits fail to load",
    severity=Severity.WARNING,
    roles=(Role.ENGINE, Role.MP_SERVER),
    needs="The engine's log, LMCache's metrics, or the MP server's metrics.",
    why="The lookup promised the tokens. vLLM then fails the request or recomputes it, by its kv_load_failure_policy.",
    remedy="Find why the tier loses chunks or times out, and set the policy to recompute.",
    reports=(Effect.LOADS_FAIL,),
    effects=(Effect.REQUESTS_FAIL,),
)
def cache_loads_failing(component: Component, scene: Scene) -> Verdicts:
    metrics = scene.metrics(component)
    if failing := _failing(scene, metrics, lmcache.L1_UNREAD, lmcache.L1_READ):
        fix = "Raise --l1-read-ttl-seconds above the longest wait in the engine's queue, or raise --l1-size-gb."
        yield _problem(*failing, "chunks that a lookup had found were gone from L1 when they were read", fix)
    elif failing := _failing(scene, metrics, lmcache.L2_UNREAD, lmcache.L2_READ):
        fix = "Raise --l1-size-gb if the reason label is l1_oom; otherwise check the L2 store for evictions."
        yield _problem(*failing, "chunks that L2 reported could not be loaded", fix)
    elif window := metrics.window(lmcache.RETRIEVES, scene.thresholds.min_requests):
        promised = window.increase(lmcache.PROMISED_TOKENS)
        lost = promised - window.increase(lmcache.LOADED_TOKENS)
        recent = None if window.first else metrics.recent(lmcache.PROMISED_TOKENS)
        if recent and recent.increase(lmcache.PROMISED_TOKENS) <= recent.increase(lmcache.LOADED_TOKENS):
            return
        # A load in flight is counted as asked for but not yet as loaded, so the bar is higher.
        if lmcache.LOADED_TOKENS in window.last.series and lost > 5 * scene.thresholds.failed * promised:
            yield Problem(
                summary=f"LMCache failed to load {lost:,.0f} of the {plural(promised, 'token')} that it was asked for "
                f"{window.period}.",
                fix="Check the store for evictions, restarts and timeouts, and that max_local_cpu_size has room.",
                certainty=Certainty.OBSERVED,
                evidence=[window.evidence(lmcache.PROMISED_TOKENS), window.evidence(lmcache.LOADED_TOKENS)],
            )


@check(
    "kv-transfers-failing",
    title="KV transfers between prefill and decode fail",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The metrics or log of a prefill or decode engine.",
    why="Decode then recomputes the prompt or fails the request, and prefill holds the blocks until they expire.",
    remedy="Check the address that prefill advertises, the router, and the network between the two.",
    reports=(Effect.TRANSFERS_FAIL,),
    effects=(Effect.LOADS_FAIL, Effect.KV_CACHE_FULL, Effect.QUEUEING),
)
def kv_transfers_failing(component: Component, scene: Scene) -> Verdicts:
    yield from _first_failing(component, scene, engine_of(component).transfer_failures)


@check(
    "connector-store-failing",
    title="The engine's own connector fails to use its store or a lower tier",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The metrics of a vLLM with a store connector or tiered offloading, or of an SGLang with HiCache.",
    why="What is not written cannot hit later, and what is not loaded is computed again. The engine stays healthy.",
    remedy="Check that the store is up and has room.",
    reports=(Effect.STORE_WRITES_FAIL, Effect.LOADS_FAIL, Effect.SERVER_DOWN),
    effects=(Effect.NO_HITS,),
)
def connector_store_failing(component: Component, scene: Scene) -> Verdicts:
    yield from _first_failing(component, scene, engine_of(component).store_failures)


def _first_failing(component: Component, scene: Scene, counters: tuple[FailureCounter, ...]) -> Verdicts:
    """One fault often moves several of them."""
    metrics = scene.metrics(component)
    requests = metrics.name(Meaning.FINISHED_REQUESTS)
    for counter in (each for each in counters if metrics.has(each.series)):
        # The period is set by requests: where every attempt fails, a counter of successes stands still.
        window = metrics.window(requests, scene.thresholds.min_requests)
        if not window or counter.series not in window.last.series:
            window = Window(None, metrics.history(counter.series)[-1])
        failed = window.increase(counter.series, **counter.labels)
        if failed >= max(_FEWEST_FAILURES, scene.thresholds.failed * window.increase(counter.attempts or requests)):
            yield _problem(window, counter.series, counter.what, counter.fix, **counter.labels)
            return


@check(
    "transfer-buffer-misaligned",
    title="The transfer buffer is not a whole number of chunks",
    severity=Severity.CRITICAL,
    roles=PROCESSES,
    needs="The engine's log.",
    why="Before 0.4.3 LMCache does not round pd_buffer_size down, and a round number of GiB rarely fits.",
    remedy="Use a multiple of the chunk's size in bytes, or upgrade LMCache.",
    effects=(Effect.CACHE_START_FAILS,),
    caused_by=("value-not-usable",),
)
def transfer_buffer_misaligned(component: Component, scene: Scene) -> Verdicts:
    for event in component.logged("buffer-not-whole-chunks"):
        size, chunk = int(event.fields["size"]), int(event.fields["chunk"])
        config = scene.config(component)
        key = "nixl_buffer_size" if config["nixl_buffer_size"].value == size else "pd_buffer_size"
        upgrade = ", or upgrade to LMCache 0.4.3 or later, which rounds it down" if key == "pd_buffer_size" else ""
        yield Problem(
            summary=(
                f"{key} is {size} bytes, which is not a multiple of this model's KV chunk of {chunk} bytes "
                f"({format_bytes(chunk)})."
            ),
            fix=f"Set {key} to {max(1, size // chunk) * chunk}{upgrade}.",
            certainty=Certainty.OBSERVED,
            evidence=[*evidence_for(config[key].setting), event.evidence],
        )
