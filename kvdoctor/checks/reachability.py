"""Live addresses that do not answer. kvdoctor's view of the network is not the engine's."""

from collections.abc import Iterator

from kvdoctor.checks.base import PROCESSES, Problem, Verdicts, check
from kvdoctor.effective.engine import Mode
from kvdoctor.effective.scene import Scene
from kvdoctor.model import Certainty, Component, Contact, Gap, Outcome, Role, Severity

_STORES = (Role.STORE, Role.LEGACY_SERVER)
_HEARTBEAT_AGE = "lmcache_coordinator_registry_server_seconds_since_heartbeat"
_MEMBERSHIP = "lmcache_coordinator_registry_server_membership_changes_total"
_MISSED_HEARTBEATS_SECONDS = 20  # They come every 5 s, and the coordinator gives up after 30.


def _failed(component: Component, scene: Scene) -> Iterator[Contact | Gap]:
    """The contact, if its failure shows that the target is down. A gap, if it shows only that kvdoctor cannot see."""
    contact = component.contact
    if not contact or contact.outcome is Outcome.ANSWERED:
        return
    inconclusive = contact.outcome in (Outcome.UNRESOLVED, Outcome.TIMED_OUT, Outcome.BROKEN) and contact.named_by
    if contact.outcome is Outcome.DENIED or (inconclusive and not _clients_agree(component, scene)):
        yield Gap("state", contact.detail + (f" from here; {contact.named_by} names it" if inconclusive else ""))
    else:
        yield contact


def _clients_agree(store: Component, scene: Scene) -> bool:
    from kvdoctor.checks.mp_server import failed_l2_writes

    return any(
        client.logged("remote-store-down")
        or failed_l2_writes(client, scene)
        or (
            (recent := scene.metrics(client).recent("lmcache:put_failed_count"))
            and recent.increase("lmcache:put_failed_count") > 0
        )
        for client in scene.clients(store)
    )


@check(
    "target-unreachable",
    title="A live address does not answer",
    severity=Severity.CRITICAL,
    roles=tuple(role for role in PROCESSES if role not in (*_STORES, Role.MP_SERVER)),
    needs="A live address.",
    why="The server is down, or is not where it was said to be.",
    remedy=(
        "Check that the process runs and listens on that address. From 0.5.6 LMCache's HTTP servers listen on "
        "loopback only."
    ),
    explains=("mp-server-unreachable", "no-external-hits"),
)
def target_unreachable(component: Component, scene: Scene) -> Verdicts:
    for contact in _failed(component, scene):
        if isinstance(contact, Gap):
            yield contact
            continue
        likely_mp = component.role is Role.UNKNOWN and not scene.topology.in_scope(component, Role.MP_SERVER)
        orphan = scene.engine_in_mode(component, Mode.MP) if likely_mp else None
        yield Problem(
            summary=f"{contact.address} is unreachable: {contact.detail}."
            + (f" If it is the MP server of {orphan.name}, that engine now caches nothing." if orphan else ""),
            fix=(
                "Check that the process is running and listens on that address; its log or the kernel's says why it "
                "stopped."
            ),
            certainty=Certainty.OBSERVED,
            evidence=[component.origin.shows(contact.detail)],
        )


@check(
    "remote-store-unreachable",
    title="The remote store does not answer",
    severity=Severity.CRITICAL,
    roles=_STORES,
    needs="The store's live address, or the engine's log.",
    why="Lookups miss and writes are lost, while LMCache's health gauge stays 1 and its write counters keep rising.",
    remedy=(
        "Restore the store. Then restart any MP server that used it, and any engine that used lm://: neither "
        "reconnects."
    ),
    explains=("l2-stores-failing", "legacy-client-stranded"),
)
def remote_store_unreachable(component: Component, scene: Scene) -> Verdicts:
    for contact in _failed(component, scene):
        if isinstance(contact, Gap):
            yield contact
            continue
        if component.role is Role.LEGACY_SERVER:
            kind, after = "lm:// cache server", ", then restart the engines, which never reconnect"
        else:
            kind = "Valkey store" if component.program == "valkey" else "Redis store"
            after = (
                ", then restart the MP server, whose adapter does not reconnect"
                if scene.neighbours(component, Role.MP_SERVER)
                else ""
            )
        yield Problem(
            summary=(
                f"The {kind} at {contact.address} is unreachable: {contact.detail}. LMCache keeps reporting healthy "
                "while its lookups miss and its writes are lost."
            ),
            fix=f"Restore the store{after}.",
            certainty=Certainty.OBSERVED,
            evidence=[component.origin.shows(contact.detail)],
        )


@check(
    "mp-server-unreachable",
    title="The MP server is down, or its engines cannot reach it",
    severity=Severity.CRITICAL,
    roles=(Role.MP_SERVER, Role.COORDINATOR),
    needs="The server's live address, the coordinator's metrics, or the engine's log.",
    why=(
        "A running engine enters degraded mode and caches nothing, with /health at 200. A starting one exits after "
        "its time-out."
    ),
    remedy="Start the server. If it was back within one heartbeat, restart the engines too.",
    explains=("engine-crashed",),
)
def mp_server_unreachable(component: Component, scene: Scene) -> Verdicts:
    fix = "Start the MP server again; its log or the kernel's says why it stopped. Engines recover by themselves."
    if component.role is Role.MP_SERVER:
        for contact in _failed(component, scene):
            yield (
                contact
                if isinstance(contact, Gap)
                else Problem(
                    summary=(
                        f"The MP server at {contact.address} is unreachable: {contact.detail}. Its engines cache "
                        "nothing."
                    ),
                    fix=fix,
                    certainty=Certainty.OBSERVED,
                    evidence=[component.origin.shows(contact.detail)],
                )
            )
        return
    metrics = scene.metrics(component)
    silent = [sample for _, sample in metrics.samples(_HEARTBEAT_AGE) if sample.value > _MISSED_HEARTBEATS_SECONDS]
    if silent:
        summary = (
            f"The MP server {silent[0].labels.get('instance_id', '')} has sent the coordinator no heartbeat for "
            f"{silent[0].value:.0f} s."
        )
        evidence = metrics.evidence(_HEARTBEAT_AGE, **silent[0].labels)
    elif (
        metrics.value(_MEMBERSHIP, change="timed_out")
        and metrics.value("lmcache_coordinator_registry_servers_registered") == 0
    ):
        summary = "Every MP server that the coordinator knew has timed out, and none is registered now."
        evidence = metrics.evidence(_MEMBERSHIP, change="timed_out")
    else:
        return
    yield Problem(summary=summary, fix=fix, certainty=Certainty.OBSERVED, evidence=evidence)
