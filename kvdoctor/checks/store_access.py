"""A Redis or Valkey that is reachable, and set up to refuse what the engine sends."""

from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.wording import predicted_if
from kvdoctor.effective.addresses import Protocol
from kvdoctor.effective.scene import Scene
from kvdoctor.model import Component, Setting, Severity


@check(
    "remote-store-refuses",
    title="The remote store refuses the engine's commands",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The engine's remote URL and the store's command line, or the engine's log.",
    why="The connection works, so everything looks healthy, but each lookup misses and each write is lost.",
    remedy="Give the engine the right credentials, scheme and address.",
    explains=(
        "no-external-hits",
        "l2-stores-failing",
        "remote-writes-failing",
        "remote-store-unreachable",
        "cache-degraded",
    ),
)
def remote_store_refuses(component: Component, scene: Scene) -> Verdicts:
    link, stores = scene.link(component, Protocol.REDIS), scene.servers(component, Protocol.REDIS)
    # The other schemes also take credentials and a cluster mode from extra_config.
    if not link or not stores or link.address.scheme not in ("redis", "rediss"):
        return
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
            certainty=predicted_if(len(stores) > 1 or (store.replicas or 1) > 1),
            evidence=[url.evidence, cluster.evidence],
        )
    elif all(primaries) and (primary := primaries[0]) and not only_reads:
        yield Problem(
            summary=f"{url.title} leads to {store.name}, a read-only replica, so every write is refused.",
            fix="Point it at the primary.",
            # A sentinel may have promoted it since.
            certainty=predicted_if(not store.pages and not store.instances),
            evidence=[url.evidence, primary.evidence],
        )


def _primary(store: Component) -> Setting | None:
    """What a read-only replica follows."""
    follows = store.flag("replicaof") or store.flag("slaveof")
    read_only = store.flag("replica-read-only") or store.flag("slave-read-only")
    return follows if follows and follows.value != "no one" and not (read_only and read_only.value == "no") else None
