"""A running MP server whose health fields are all true, and which is not doing its job."""

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import Problem, Verdicts, check
from kvdoctor.model import Action, Certainty, Change, Component, Effect, Gap, Role, Severity
from kvdoctor.model.metrics import Window, sample_evidence, total
from kvdoctor.model.units import listing, plural
from kvdoctor.products.base import Protocol
from kvdoctor.products.lmcache import series as lmcache

_FAILING_SHARE = 0.25


def failed_l2_writes(server: Component, scene: Scene) -> tuple[Window, float] | None:
    """The latest window with writes, and how many chunks it lost, if that is a real share of them."""
    window = scene.metrics(server).window(lmcache.L2_SUBMITTED)
    if not window:
        return None
    submitted, tasks = window.increase(lmcache.L2_SUBMITTED), window.increase(lmcache.L2_TASKS_SUBMITTED)
    in_flight = max(0, total(window.last, lmcache.L2_TASKS_SUBMITTED) - total(window.last, lmcache.L2_TASKS_ENDED))
    if tasks and in_flight >= tasks:
        return None
    # A task still in flight may be a large one, so it is allowed twice the average.
    lost = submitted - window.increase(lmcache.L2_COMPLETED) - (2 * in_flight * submitted / tasks if tasks else 0)
    return (window, lost) if lost >= max(1, _FAILING_SHARE * submitted) else None


@check(
    "l2-stores-failing",
    title="The MP server's writes to its L2 tier fail",
    severity=Severity.CRITICAL,
    roles=(Role.MP_SERVER,),
    needs="The MP server's metrics or log.",
    why="Nothing new reaches the shared tier, while /status and /healthcheck stay healthy.",
    remedy=(
        "Restore or free the L2 store. After a store's restart, restart the MP server: its Redis adapter does not "
        "reconnect."
    ),
    reports=(Effect.STORE_WRITES_FAIL,),
    effects=(Effect.NO_HITS,),
    caused_by=("engine-older-than-cache-server",),
)
def l2_stores_failing(component: Component, scene: Scene) -> Verdicts:
    metrics = scene.metrics(component)
    if component.contact and metrics.value(lmcache.STATUS_L2_ADAPTERS) and not scene.neighbours(component, Role.STORE):
        yield Gap("L2 store", "the server does not tell its address; name it with --url")
    failure = failed_l2_writes(component, scene)
    if not failure:
        return
    window, lost = failure
    names = sorted({sample.labels.get("l2_name", "") for _, sample in metrics.samples(lmcache.L2_TASKS_ENDED)} - {""})
    redis = "resp" in names or scene.link(component, Protocol.REDIS)
    tier = f"{'Redis' if redis else listing(names)} L2 tier".lstrip()
    yield Problem(
        summary=(
            f"The {tier} lost {lost:,.0f} of {plural(window.increase(lmcache.L2_SUBMITTED), 'chunk')} written to it "
            f"{window.period}, while every health field stays true."
        ),
        fix="Check that the store is up and accepts writes"
        + (
            ". If it has restarted, restart the MP server, whose adapter does not reconnect."
            if redis
            else "; the server's log gives the error."
        ),
        certainty=Certainty.OBSERVED,
        evidence=[window.evidence(lmcache.L2_SUBMITTED), window.evidence(lmcache.L2_COMPLETED)],
        # Totals since start cannot tell a past outage from a present one.
        severity=None if window.first or not window.increase(lmcache.L2_COMPLETED) else Severity.WARNING,
    )


@check(
    "worker-not-registered",
    title="The MP server gets lookups from an engine that it does not know",
    severity=Severity.CRITICAL,
    roles=(Role.MP_SERVER,),
    needs="The MP server's metrics and status, or its log.",
    why=(
        "Workers register again only after a failed heartbeat. A server that restarts between two leaves both sides "
        "healthy, while requests hang."
    ),
    remedy="Restart the engine.",
    reports=(Effect.SERVER_DOWN,),
    effects=(Effect.CRASH, Effect.HANG, Effect.NO_HITS, Effect.QUEUEING),
    caused_by=("engine-older-than-cache-server", "cuda-ipc-failed", "value-not-usable"),
)
def worker_not_registered(component: Component, scene: Scene) -> Verdicts:
    metrics = scene.metrics(component)
    window, recent = (
        metrics.window(lmcache.MP_EARLY_EXITS, reason="no_gpu_context"),
        metrics.recent(lmcache.MP_EARLY_EXITS),
    )
    rising = recent and recent.increase(lmcache.MP_EARLY_EXITS, reason="no_gpu_context") > 0
    workers = metrics.value(lmcache.STATUS_WORKERS)
    if window and (workers == 0 or (rising and workers is None)):
        engines = scene.neighbours(component, Role.ENGINE)
        yield Problem(
            summary=(
                "The MP server gets lookups, but no worker is registered with it. It most likely restarted between "
                "two heartbeats, so requests hang while both health checks pass."
            ),
            fix="Restart vLLM, so that its workers register again.",
            certainty=Certainty.OBSERVED,
            evidence=[
                *metrics.evidence(lmcache.STATUS_WORKERS),
                window.evidence(lmcache.MP_EARLY_EXITS, reason="no_gpu_context"),
            ],
            changes=[Change(Action.RESTART, component=engine.name) for engine in engines],
        )


@check(
    "mp-server-unhealthy",
    title="The MP server reports one of its own parts as unhealthy",
    severity=Severity.CRITICAL,
    roles=(Role.MP_SERVER,),
    needs="The MP server's status.",
    why="A dead controller thread stops stores, loads or eviction, while /healthcheck still passes.",
    remedy="Find the exception in the server's log, and restart the server.",
    caused_by=("l1-never-evicts",),
)
def mp_server_unhealthy(component: Component, scene: Scene) -> Verdicts:
    sick = [
        (origin, sample)
        for origin, sample in scene.metrics(component).samples(lmcache.STATUS_HEALTHY)
        if not sample.value
    ]
    if sick:
        parts = [sample.labels["part"] for _, sample in sick]
        yield Problem(
            summary=f"The MP server reports {listing(parts[1:] or ['itself'])} as unhealthy.",
            fix="Find the exception in the server's log, and restart the server.",
            certainty=Certainty.OBSERVED,
            evidence=[sample_evidence(origin, "is_healthy", sample, "part") for origin, sample in sick],
        )
