"""Stores, loads and transfers that fail for lack of room, or on the way."""

from kvdoctor.checks.base import ENGINES, PROCESSES, Problem, Verdicts, check
from kvdoctor.checks.wording import shown
from kvdoctor.effective.metrics import Metrics, Window
from kvdoctor.effective.scene import Scene
from kvdoctor.model import Certainty, Component, Role, Severity
from kvdoctor.units import format_bytes, plural

_EVICTIONS_FAILED = "lmcache:local_cpu_evict_failed_count_total"
_STORES = "lmcache:num_store_requests_total"
_OFFLOADS_REFUSED = "vllm:kv_offload_allocation_failure_total"
_FINISHED = "vllm:request_success_total"
_L1_REFUSED = "lmcache_mp_l1_allocation_failure_chunks_total"
_L1_WRITTEN = "lmcache_mp_l1_write_chunks_total"
_L1_UNREAD = "lmcache_mp_l1_read_failure_chunks_total"
_L1_READ = "lmcache_mp_l1_read_chunks_total"
_L2_UNREAD = "lmcache_mp_l2_prefetch_failure_chunks_total"
_L2_READ = "lmcache_mp_l2_prefetch_load_submitted_objects_chunks_total"
_PROMISED = "lmcache:num_requested_tokens_total"
_LOADED = "lmcache:num_hit_tokens_total"
_FEWEST_FAILURES = 3

# A counter of failures, what it counts, and the remedy.
_TRANSFER_FAILURES = (
    (
        "vllm:nixl_num_failed_transfers_total",
        "NIXL transfers from prefill failed",
        "Check that VLLM_NIXL_SIDE_CHANNEL_HOST is prefill's own address, whether prefill restarted, and the network.",
    ),
    (
        "vllm:nixl_num_kv_expired_reqs_total",
        "requests' KV blocks expired on prefill because decode never fetched them",
        "Check that the router passes kv_transfer_params on, and that decode is up and can reach this engine.",
    ),
    (
        "sglang:num_transfer_failed_reqs_total",
        "KV transfers between prefill and decode failed",
        "Check the RDMA devices (--disaggregation-ib-device), and whether the other side restarted.",
    ),
    (
        "sglang:num_bootstrap_failed_reqs_total",
        "requests failed the prefill/decode bootstrap",
        "Match the router's bootstrap port to --disaggregation-bootstrap-port, and check that it is reachable.",
    ),
)


def _failing(scene: Scene, metrics: Metrics, failures: str, attempts: str) -> tuple[Window, str] | None:
    """The latest window with enough attempts, or else all time, if too many failed in it; and the counter's name."""
    # OpenTelemetry's exporter adds the unit to the name only in the releases that declare one.
    name = next(filter(metrics.has, (failures, failures.replace("_chunks_total", "_total"))), None)
    if not name:
        return None
    window = metrics.window(attempts, scene.thresholds.min_requests)
    if not window or name not in window.last.series:
        window = Window(None, metrics.history(name)[-1])
    enough = max(_FEWEST_FAILURES, scene.thresholds.failed * window.increase(attempts))
    return (window, name) if window.increase(name) >= enough else None


def _problem(window: Window, name: str, what: str, fix: str) -> Problem:
    return Problem(
        summary=f"{window.increase(name):,.0f} {what} {window.period}.",
        fix=fix,
        certainty=Certainty.OBSERVED,
        evidence=[window.evidence(name)],
    )


@check(
    "cpu-pool-exhausted",
    title="The CPU pool is full of chunks that cannot be evicted",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The engine's log, or its metrics with LMCache's series on them.",
    why="A full pool is normal. One in which every chunk is pinned or in flight drops stores and stalls loads.",
    remedy="Enlarge the pool, or lower the concurrency.",
    explains=("no-external-hits", "cache-loads-failing", "lookups-timing-out", "first-token-slow"),
)
def cpu_pool_exhausted(component: Component, scene: Scene) -> Verdicts:
    metrics = scene.metrics(component)
    if failing := _failing(scene, metrics, _EVICTIONS_FAILED, _STORES):
        size = scene.config(component).name_for("max_local_cpu_size")
        fix = f"Every chunk was pinned or in flight. Raise {size} (GiB per worker), or lower --max-num-seqs."
        yield _problem(*failing, "allocations in LMCache's full CPU pool found nothing to evict", fix)
    elif failing := _failing(scene, metrics, _OFFLOADS_REFUSED, _FINISHED):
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
    explains=("no-external-hits", "cache-loads-failing", "hit-rate-falling"),
)
def l1_pool_exhausted(component: Component, scene: Scene) -> Verdicts:
    if failing := _failing(scene, scene.metrics(component), _L1_REFUSED, _L1_WRITTEN):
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
    caused_by=("remote-store-unreachable", "legacy-client-stranded", "mp-server-unreachable", "cache-degraded"),
    explains=("load-failure-policy",),
)
def cache_loads_failing(component: Component, scene: Scene) -> Verdicts:
    metrics = scene.metrics(component)
    if failing := _failing(scene, metrics, _L1_UNREAD, _L1_READ):
        fix = "Raise --l1-read-ttl-seconds above the longest wait in the engine's queue, or raise --l1-size-gb."
        yield _problem(*failing, "chunks that a lookup had found were gone from L1 when they were read", fix)
    elif failing := _failing(scene, metrics, _L2_UNREAD, _L2_READ):
        fix = "Raise --l1-size-gb if the reason label is l1_oom; otherwise check the L2 store for evictions."
        yield _problem(*failing, "chunks that L2 reported could not be loaded", fix)
    elif window := metrics.window("lmcache:num_retrieve_requests_total", scene.thresholds.min_requests):
        promised = window.increase(_PROMISED)
        lost = promised - window.increase(_LOADED)
        # A load in flight is counted as asked for but not yet as loaded, so the bar is higher.
        if _LOADED in window.last.series and lost > 5 * scene.thresholds.failed * promised:
            yield Problem(
                summary=f"LMCache failed to load {lost:,.0f} of the {plural(promised, 'token')} that it was asked for "
                f"{window.period}.",
                fix="Check the store for evictions, restarts and timeouts, and that max_local_cpu_size has room.",
                certainty=Certainty.OBSERVED,
                evidence=[window.evidence(_PROMISED), window.evidence(_LOADED)],
            )


@check(
    "kv-transfers-failing",
    title="KV transfers between prefill and decode fail",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The metrics or log of a prefill or decode engine.",
    why="Decode then recomputes the prompt or fails the request, and prefill holds the blocks until they expire.",
    remedy="Check the address that prefill advertises, the router, and the network between the two.",
    caused_by=("nixl-side-channel-unreachable", "nixl-prefill-tp-exceeds-decode"),
    explains=("load-failure-policy", "cache-loads-failing", "requests-queueing"),
)
def kv_transfers_failing(component: Component, scene: Scene) -> Verdicts:
    for counter, what, fix in _TRANSFER_FAILURES:
        requests = "sglang:num_requests_total" if counter.startswith("sglang") else _FINISHED
        if failing := _failing(scene, scene.metrics(component), counter, requests):
            yield _problem(*failing, what, fix)
            return


@check(
    "transfer-buffer-misaligned",
    title="The transfer buffer is not a whole number of chunks",
    severity=Severity.CRITICAL,
    roles=PROCESSES,
    needs="The engine's log.",
    why="Before 0.4.3 LMCache does not round pd_buffer_size down, and a round number of GiB rarely fits.",
    remedy="Use a multiple of the chunk's size in bytes, or upgrade LMCache.",
    explains=("engine-crashed", "lmcache-init-failed", "container-restarting"),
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
            evidence=[*shown(config[key].setting), event.evidence],
        )
