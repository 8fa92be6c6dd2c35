"""The memory and the life of a Redis or Valkey. By default LMCache's keys never expire."""

import re

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import Problem, Verdicts, check
from kvdoctor.checks.wording import evidence_for, predicted_if
from kvdoctor.model import Action, Basis, Certainty, Change, Component, Effect, Role, Severity
from kvdoctor.model.units import format_bytes, format_duration, parse_redis_size, plural
from kvdoctor.products.redis import series as redis
from kvdoctor.products.redis.product import is_sentinel
from kvdoctor.products.redis.retention import Retention, keys_expire, retention_of
from kvdoctor.products.vllm.engine import Mode

_LOOP_RESTARTS = 2

_NAMED_FOR_A_CACHE = re.compile(r"lmcache|hicache|kv-?cache|vllm|sglang", re.IGNORECASE)


def _retentions(store: Component, scene: Scene) -> list[Retention]:
    return [retention_of(client, scene.config(client)) for client in scene.clients(store)]


def _keys_expire(store: Component, scene: Scene) -> bool:
    counted, clients = keys_expire(store), _retentions(store, scene)
    return counted if counted is not None else bool(clients) and all(each.expires for each in clients)


def _policy_that_frees_nothing(store: Component, scene: Scene) -> str | None:
    policy = store.flag("maxmemory-policy")
    name = policy.value if policy else "noeviction" if store.flags_complete else ""
    return name if name == "noeviction" or (name.startswith("volatile-") and not _keys_expire(store, scene)) else None


def _bound(store: Component) -> int | None:
    """0 for no bound, None when unknown."""
    bound = store.flag("maxmemory")
    return parse_redis_size(bound.value) if bound else 0 if store.flags_complete else None


def _is_full(store: Component, scene: Scene) -> bool:
    metrics, bound = scene.metrics(store), _bound(store)
    used = metrics.value(redis.USED_MEMORY) or 0
    return bool(
        bound
        and _policy_that_frees_nothing(store, scene)
        and (metrics.value(redis.ERRORS, kind="OOM") or used >= 0.98 * bound)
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
    effects=(Effect.STORE_WRITES_FAIL,),
)
def redis_full(component: Component, scene: Scene) -> Verdicts:
    if not _is_full(component, scene):
        return
    metrics, bound = scene.metrics(component), _bound(component) or 0
    used, refused = metrics.value(redis.USED_MEMORY) or 0, metrics.value(redis.ERRORS, kind="OOM")
    recent = metrics.recent(redis.ERRORS)
    full_now = used >= scene.thresholds.store_full * bound or (recent and recent.increase(redis.ERRORS, kind="OOM") > 0)
    refusals = f", and has refused {plural(refused, 'write')} since start" if refused else ""
    is_shard = (metrics.value(redis.SHARDS) or 0) > 1
    yield Problem(
        summary=(
            f"{'This shard of the cluster' if is_shard else 'The store'} uses {format_bytes(used)} of its "
            f"maxmemory of {format_bytes(bound)}, cannot evict under "
            f"{_policy_that_frees_nothing(component, scene)}{refusals}."
        ),
        fix=(
            f"Run CONFIG SET maxmemory-policy allkeys-lru{' on every node' if is_shard else ''}, and put the same in "
            "its configuration."
        ),
        certainty=Certainty.OBSERVED,
        evidence=[
            *evidence_for(component.flag("maxmemory-policy"), component.flag("maxmemory")),
            *metrics.evidence(redis.ERRORS, kind="OOM"),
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
        "By default LMCache's keys never expire. With no maxmemory the store grows until it is OOM-killed; with "
        "noeviction or a volatile policy it ends up refusing writes."
    ),
    remedy="Set maxmemory below the memory limit, with maxmemory-policy allkeys-lru.",
    effects=(Effect.HOST_MEMORY_EXHAUSTED,),
)
def redis_cannot_evict(component: Component, scene: Scene) -> Verdicts:
    bound, policy = _bound(component), _policy_that_frees_nothing(component, scene)
    if component.program not in ("redis", "valkey") or bound is None or _is_full(component, scene):
        return
    if is_sentinel(component) or (component.basis is not Basis.SIGNALS and not _serves_a_cache(component, scene)):
        return
    limit = component.container.memory_limit
    evidence = evidence_for(
        component.flag("maxmemory"), component.flag("maxmemory-policy"), limit.setting if limit else None
    )
    evidence = evidence or [component.origin.shows(" ".join(component.command) or component.program)]
    retentions, expire = _retentions(component, scene), _keys_expire(component, scene)
    # Each server counts only what it wrote itself.
    kept = sum(
        each.capacity * (client.replicas or 1)
        for each, client in zip(retentions, scene.clients(component), strict=True)
    )
    if retentions and all(each.capacity for each in retentions):
        room = bound or (limit.size if limit else 0)
        sharded = (cluster := component.flag("cluster-enabled")) and cluster.value == "yes"
        if not room or kept < room or sharded:
            return
        cause = f"LMCache evicts only at {format_bytes(kept)} (max_capacity_gb)"
        evidence += evidence_for(*(each.setting for each in retentions))
    else:
        cause = "only their TTL removes LMCache's keys" if expire else "LMCache's keys never expire"
    if not bound:
        suggested = f" to {limit.size * 3 // 4 // 2**20}mb" if limit else ""
        yield Problem(
            summary=(
                f"The store has no maxmemory and {cause}, so it {'may grow' if expire else 'grows'} until it is "
                f"OOM-killed{f' at {format_bytes(limit.size)}' if limit else ''}."
            ),
            fix=f"Set maxmemory{suggested}, with maxmemory-policy allkeys-lru.",
            # Without a known limit, the working set may well fit for ever.
            certainty=predicted_if(bool(limit) and not expire),
            evidence=evidence,
        )
    elif policy:
        unknown_ttl = policy != "noeviction" and component.pages and not retentions and _is_empty(component, scene)
        yield Problem(
            summary=(
                f"The store's policy is {policy} and {cause}, so at {format_bytes(bound)} it will refuse every write."
            ),
            fix="Lower max_capacity_gb to below the store's maxmemory."
            if kept
            else "Set maxmemory-policy allkeys-lru.",
            certainty=predicted_if(not expire and not unknown_ttl),
            evidence=evidence,
            changes=[] if kept else [_use_lru(component)],
        )


def _is_empty(store: Component, scene: Scene) -> bool:
    """A pasted part of INFO lacks the keys too."""
    return scene.metrics(store).has(redis.RUN) and not scene.metrics(store).value(redis.KEYS)


def _serves_a_cache(store: Component, scene: Scene) -> bool:
    """A deployment may run a Redis for something else altogether."""
    if scene.clients(store) or scene.neighbours(store, Role.MP_SERVER):
        return True
    if store.scope.startswith("cluster"):
        return False
    if any(scene.topology.each_in_scope(store, Role.ENGINE)):
        return scene.engine_in_mode(store, Mode.UNKNOWN) is not None
    return bool(store.contact or _NAMED_FOR_A_CACHE.search(f"{store.name.rpartition('/')[2]} {store.namespace}"))


@check(
    "store-restarting",
    title="The store keeps restarting",
    severity=Severity.CRITICAL,
    roles=(Role.STORE,),
    needs="The store's live address, read more than once.",
    why="It answers between its restarts, and each one empties the cache and breaks the clients' connections.",
    remedy="Find what ends it: usually a memory limit at or below maxmemory, or a failing liveness probe.",
    reports=(Effect.HOST_MEMORY_EXHAUSTED, Effect.KILLED_BY_PROBE),
    effects=(Effect.SERVER_DOWN, Effect.STORE_WRITES_FAIL, Effect.LOADS_FAIL),
    explains=("store-emptied",),
)
def store_restarting(component: Component, scene: Scene) -> Verdicts:
    metrics = scene.metrics(component)
    restarts, uptime = metrics.value(redis.RESTARTS) or 0, metrics.value(redis.UPTIME) or 0
    if restarts >= _LOOP_RESTARTS:
        yield Problem(
            summary=(
                f"The store has restarted at least {plural(restarts, 'time')} in a row, and has now been up for "
                f"{format_duration(uptime)}. Each restart empties it."
            ),
            fix=(
                "Its log or the kernel's says what ends it. If it is OOM-killed, set maxmemory to three quarters of "
                "its memory limit. Then restart any MP server that used it."
            ),
            certainty=Certainty.OBSERVED,
            evidence=metrics.evidence(redis.RESTARTS) + metrics.evidence(redis.UPTIME),
        )
