"""Redis and Valkey as a cache's store. LMCache sets no expiry, so only an allkeys policy frees anything."""

from kvdoctor.checks.base import Problem, Verdicts, check
from kvdoctor.checks.wording import shown
from kvdoctor.effective.engine import Mode
from kvdoctor.effective.scene import Scene
from kvdoctor.model import Action, Basis, Certainty, Change, Component, Role, Severity
from kvdoctor.units import format_bytes, parse_redis_size, plural

_ERRORS = "redis:errors_total"


def _policy_that_frees_nothing(store: Component) -> str | None:
    policy = store.flag("maxmemory-policy")
    name = policy.value if policy else "noeviction" if store.flags_complete else ""
    return name if name == "noeviction" or name.startswith("volatile-") else None


def _bound(store: Component) -> int | None:
    """0 for no bound, None when unknown."""
    bound = store.flag("maxmemory")
    return parse_redis_size(bound.value) if bound else 0 if store.flags_complete else None


def _is_full(store: Component, scene: Scene) -> bool:
    metrics, bound = scene.metrics(store), _bound(store)
    used = metrics.value("redis:used_memory") or 0
    return bool(
        bound and _policy_that_frees_nothing(store) and (metrics.value(_ERRORS, kind="OOM") or used >= 0.98 * bound)
    )


def _use_lru(store: Component) -> Change:
    action = Action.SET_STORE_CONFIG if store.basis is Basis.SIGNALS or store.contact else Action.SET_FLAG
    return Change(action, "maxmemory-policy", "allkeys-lru")


@check(
    "redis-full-noeviction",
    title="The store is full and refuses writes",
    severity=Severity.CRITICAL,
    roles=(Role.STORE,),
    needs="Redis INFO, or the engine's log.",
    why="Nothing new is cached. LMCache counts the refused writes as written, and stays healthy.",
    remedy="Set maxmemory-policy to allkeys-lru or allkeys-lfu.",
    explains=("l2-stores-failing",),
)
def redis_full(component: Component, scene: Scene) -> Verdicts:
    if not _is_full(component, scene):
        return
    metrics, bound = scene.metrics(component), _bound(component) or 0
    used, refused = metrics.value("redis:used_memory") or 0, metrics.value(_ERRORS, kind="OOM")
    recent = metrics.recent(_ERRORS)
    full_now = used >= scene.thresholds.store_full * bound or (recent and recent.increase(_ERRORS, kind="OOM") > 0)
    refusals = f", and has refused {plural(refused, 'write')} since start" if refused else ""
    yield Problem(
        summary=(
            f"The store uses {format_bytes(used)} of its maxmemory of {format_bytes(bound)}, cannot evict under "
            f"{_policy_that_frees_nothing(component)}{refusals}."
        ),
        fix="Run CONFIG SET maxmemory-policy allkeys-lru, and put the same in its configuration.",
        certainty=Certainty.OBSERVED,
        evidence=[
            *shown(component.flag("maxmemory-policy"), component.flag("maxmemory")),
            *metrics.evidence(_ERRORS, kind="OOM"),
        ],
        severity=None if full_now else Severity.WARNING,
        changes=[_use_lru(component)],
    )


@check(
    "redis-cannot-evict",
    title="The store will fill up, and cannot evict",
    severity=Severity.WARNING,
    roles=(Role.STORE,),
    needs="The store's command line or INFO.",
    why=(
        "LMCache's keys never expire. With no maxmemory the store grows until it is OOM-killed; with noeviction or a "
        "volatile policy it ends up refusing writes."
    ),
    remedy="Set maxmemory below the memory limit, with maxmemory-policy allkeys-lru.",
    explains=("container-oom-killed", "memory-exhaustion-forecast"),
)
def redis_cannot_evict(component: Component, scene: Scene) -> Verdicts:
    bound, policy = _bound(component), _policy_that_frees_nothing(component)
    if component.program not in ("redis", "valkey") or bound is None or _is_full(component, scene):
        return
    if component.basis is not Basis.SIGNALS and not _serves_a_cache(component, scene):
        return
    limit = component.container.memory_limit
    evidence = shown(component.flag("maxmemory"), component.flag("maxmemory-policy"), limit.setting if limit else None)
    evidence = evidence or [component.origin.shows(" ".join(component.command) or component.program)]
    if not bound:
        suggested = f" to {limit.size * 3 // 4 // 2**20}mb" if limit else ""
        yield Problem(
            summary=(
                "The store has no maxmemory and LMCache's keys never expire, so it grows until it is "
                f"OOM-killed{f' at {format_bytes(limit.size)}' if limit else ''}."
            ),
            fix=f"Set maxmemory{suggested}, with maxmemory-policy allkeys-lru.",
            # Without a known limit, the working set may well fit for ever.
            certainty=Certainty.PREDICTED if limit else Certainty.POSSIBLE,
            evidence=evidence,
        )
    elif policy:
        yield Problem(
            summary=(
                f"The store's policy is {policy} and LMCache's keys never expire, so at {format_bytes(bound)} it will "
                "refuse every write."
            ),
            fix="Set maxmemory-policy allkeys-lru.",
            certainty=Certainty.PREDICTED,
            evidence=evidence,
            changes=[_use_lru(component)],
        )


def _serves_a_cache(store: Component, scene: Scene) -> bool:
    """A deployment may run a Redis for something else altogether."""
    if scene.clients(store) or scene.neighbours(store, Role.MP_SERVER):
        return True
    has_engines = any(scene.topology.each_in_scope(store, Role.ENGINE))
    unresolved = scene.engine_in_mode(store, Mode.UNKNOWN) is not None
    return not store.scope.startswith("cluster") and (unresolved or not has_engines)


@check(
    "store-refuses-writes",
    title="The store is read-only or cannot persist, and refuses writes",
    severity=Severity.CRITICAL,
    roles=(Role.STORE,),
    needs="Redis INFO.",
    why="A replica, or a server whose snapshot failed, rejects every write while it still answers reads.",
    remedy="Point the cache at the primary, or turn snapshots off: a cache does not need them.",
    explains=("l2-stores-failing",),
)
def store_refuses_writes(component: Component, scene: Scene) -> Verdicts:
    metrics = scene.metrics(component)
    for kind, flag, bad_value, reason, fix in (
        ("READONLY", "replication-role", "slave", "it is a read-only replica", "Point the cache at the primary."),
        (
            "MISCONF",
            "last-save-status",
            "err",
            "its last snapshot failed",
            'Run CONFIG SET save "": a cache needs no snapshots.',
        ),
    ):
        state, refused = component.flag(flag), metrics.value(_ERRORS, kind=kind)
        if state and state.value == bad_value and refused:
            yield Problem(
                summary=f"The store has refused {plural(refused, 'write')} since start, because {reason}.",
                fix=fix,
                certainty=Certainty.OBSERVED,
                evidence=[state.evidence, *metrics.evidence(_ERRORS, kind=kind)],
                key=kind,
            )
