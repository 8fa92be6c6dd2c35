"""A Redis or Valkey that is reachable, and refuses what the engine sends or is set up to."""

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import Problem, Verdicts, check
from kvdoctor.checks.stores.refusals import refusals, refusing_credentials
from kvdoctor.checks.wording import evidence_for, predicted_if
from kvdoctor.model import Certainty, Component, Effect, Role, Setting, Severity
from kvdoctor.model.units import listing, plural
from kvdoctor.products.addresses import Link
from kvdoctor.products.base import Protocol
from kvdoctor.products.redis import series as redis
from kvdoctor.products.redis.product import CLUSTER_SCHEME, SENTINEL_SCHEME, is_sentinel

_SERVICE_NAME = "REDIS_SERVICE_NAME"
_DEFAULT_SERVICE = "redismaster"


@check(
    "remote-store-refuses",
    title="The remote store refuses the engine's commands",
    severity=Severity.CRITICAL,
    roles=(Role.ENGINE, Role.MP_SERVER, Role.STORE),
    needs="The engine's remote URL and the store's command line, the store's INFO, or the engine's log.",
    why="The connection works, so everything looks healthy, but each lookup misses and each write is lost.",
    remedy="Give the engine the right credentials, scheme and address.",
    effects=(Effect.CACHE_OFF, Effect.STORE_WRITES_FAIL, Effect.BACKEND_UNUSABLE),
)
def remote_store_refuses(component: Component, scene: Scene) -> Verdicts:
    if component.role is Role.STORE:
        yield from refusing_credentials(component, scene)
        yield from _redirecting(component, scene)
        return
    link, stores = scene.link(component, Protocol.REDIS), scene.servers(component, Protocol.REDIS)
    if not link or not stores:
        return
    if problem := _wrong_kind(component, link, stores[0], scene):
        yield problem
    # The other schemes also take credentials and a cluster mode from their options.
    elif component.role is Role.ENGINE and link.address.scheme in ("redis", "rediss"):
        yield from _refused_url(component, link, stores, scene)


def _redirecting(store: Component, scene: Scene) -> Verdicts:
    """A cluster client is redirected only until it has learnt where the slots are."""
    moved = refusals(store, scene, "MOVED")
    if moved and moved.share > 1 / 3 and moved.count >= scene.thresholds.min_requests:
        yield Problem(
            summary=(
                f"This node of a Redis Cluster redirected {plural(moved.count, 'command')} {moved.period} (MOVED): a "
                "client takes it for a single server, and loses the keys of every other shard."
            ),
            fix="Give LMCache a redis-cluster:// URL, or turn on the cluster mode of its Valkey client.",
            certainty=Certainty.OBSERVED,
            evidence=moved.evidence,
            severity=moved.severity,
            key="MOVED",
        )


def _wrong_kind(client: Component, link: Link, store: Component, scene: Scene) -> Problem | None:
    url, scheme, cluster = link.setting, link.address.scheme, store.flag("cluster-enabled")
    known = store.flags_complete or scene.metrics(store).has(redis.RUN)
    watched = [sample.labels["primary"] for _, sample in scene.metrics(store).samples(redis.PRIMARY)]
    if not watched and store.flags_complete:
        directives = (each.value.split() for each in store.declared_flags("sentinel") if each.known)
        watched = [words[1] for words in directives if len(words) > 1 and words[0] == "monitor"]
    service = client.variable(_SERVICE_NAME)
    name = (
        service.value if service and service.known else _DEFAULT_SERVICE if client.env_complete and not service else ""
    )
    if is_sentinel(store) and scheme != SENTINEL_SCHEME:
        summary = f"{url.title} leads to {store.name}, a Sentinel, which holds no data and refuses every command."
        fix = (
            "Point it at the primary."
            if client.role is Role.MP_SERVER
            else f"Use redis-sentinel:// with {_SERVICE_NAME}."
        )
    elif scheme == SENTINEL_SCHEME and known and not is_sentinel(store):
        summary = f"{url.title} names Sentinels, and {store.name} is not one, so no primary is ever found."
        fix = "List the Sentinels' addresses, usually on port 26379, or use redis:// for a single server."
    elif scheme == SENTINEL_SCHEME and watched and name and name not in watched:
        summary = f"The engine asks {store.name} for the primary of {name}, and it watches only {listing(watched)}."
        fix = f"Set {_SERVICE_NAME} to {watched[0] if len(watched) == 1 else 'the right one of those'}."
    elif scheme == CLUSTER_SCHEME and (cluster.value == "no" if cluster else known):
        summary = (
            f"{url.title} names a Redis Cluster, and {store.name} is a single server, so the client cannot connect."
        )
        fix = "Turn the client's cluster mode off; in a URL, use redis://."
    elif scheme == "valkey" and cluster and cluster.value == "yes" and _options_known(client, url, scene):
        summary = (
            f"{store.name} runs in cluster mode and the Valkey client does not, so other shards' keys are refused."
        )
        option = (
            "cluster_mode to true in the adapter"
            if client.role is Role.MP_SERVER
            else "valkey_mode to cluster in extra_config"
        )
        fix = f"Set {option}."
    else:
        return None
    evidence = evidence_for(url, service if scheme == SENTINEL_SCHEME else cluster)
    evidence += [store.origin.shows(f"a Sentinel that watches {listing(watched)}")] if watched else []
    return Problem(summary=summary, fix=fix, certainty=Certainty.PREDICTED, evidence=evidence)


def _options_known(client: Component, url: Setting, scene: Scene) -> bool:
    return url.known and (client.role is Role.MP_SERVER or scene.config(client)["extra_config"].known)


def _refused_url(component: Component, link: Link, stores: list[Component], scene: Scene) -> Verdicts:
    url, store = link.setting, stores[0]
    password, cluster = store.flag("requirepass"), store.flag("cluster-enabled")
    primaries = [_primary(each) for each in stores]
    only_reads = scene.engine(component).has_role("kv_consumer")
    if password and password.value and url.known and "@" not in url.value and "password=" not in url.value:
        yield Problem(
            summary=f"{store.name} requires a password and {url.title} holds none, so every command is refused.",
            fix="Put the store's password in the URL, after an empty user name and before the host.",
            certainty=predicted_if(password.known or not store.scenario),
            evidence=[url.evidence, password.origin.shows("requirepass is set")],
        )
    elif cluster and cluster.value == "yes":
        yield Problem(
            summary=(
                f"{store.name} runs in cluster mode, and a {link.address.scheme}:// client does not follow its "
                "redirections, so the keys of every other shard are refused."
            ),
            fix=f"Use redis-cluster:// in {url.title}, with the hosts and their ports.",
            certainty=predicted_if(
                len(stores) > 1 or (store.replicas or scene.metrics(store).value(redis.SHARDS) or 1) > 1
            ),
            evidence=[url.evidence, cluster.evidence],
        )
    elif all(primaries) and (primary := primaries[0]) and not only_reads:
        yield Problem(
            summary=f"{url.title} leads to {store.name}, a read-only replica, so every write is refused.",
            fix="Point it at the primary.",
            # A sentinel may have promoted it since.
            certainty=predicted_if("replicaof" in store.reported_flags or not (store.pages or store.instances)),
            evidence=[url.evidence, primary.evidence],
        )


def _primary(store: Component) -> Setting | None:
    """What a read-only replica follows."""
    follows = store.flag("replicaof") or store.flag("slaveof")
    if (role := store.flag("replication-role")) and role.value == "master":
        return None
    read_only = store.flag("replica-read-only") or store.flag("slave-read-only")
    return follows if follows and follows.value != "no one" and not (read_only and read_only.value == "no") else None
