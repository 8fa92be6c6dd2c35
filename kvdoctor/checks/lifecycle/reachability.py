"""Live addresses that do not answer. kvdoctor's view of the network is not the engine's."""

from collections.abc import Iterator

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import PROCESSES, Problem, Verdicts, check
from kvdoctor.model import Certainty, Component, Contact, Effect, Gap, Origin, Outcome, Role, Severity
from kvdoctor.products.lmcache import series as lmcache
from kvdoctor.products.vllm.engine import Mode

_STORES = (Role.STORE, Role.LEGACY_SERVER)
_MISSED_HEARTBEATS_SECONDS = 20  # They come every 5 s, and the coordinator gives up after 30.
_FIND_THE_STALL = (
    "Look for swapping, CPU throttling, a paused container or a long command, and check the network to it. On its "
    "machine, `kvdoctor check --host` shows whether the process is stopped."
)


def _failed(component: Component, scene: Scene) -> Iterator[Contact | Problem | Gap]:
    """The contact, if its failure shows that the target is down.

    A problem, if it is only stalled. A gap, if the failure shows only that kvdoctor cannot see.
    """
    contact = component.contact
    if component.process and component.process.stopped and (stall := _stall(component)):
        yield stall
        return
    if not contact or contact.outcome is Outcome.ANSWERED:
        return
    # One that answered a moment ago can be reached from here.
    unproven = contact.named_by and not component.stalled
    inconclusive = unproven and contact.outcome in (Outcome.UNRESOLVED, Outcome.TIMED_OUT, Outcome.BROKEN)
    if contact.outcome is Outcome.DENIED or (inconclusive and not _clients_agree(component, scene)):
        yield Gap("state", contact.detail + (f" from here; {contact.named_by} names it" if inconclusive else ""))
    else:
        yield _stall(component) or contact


def _stall(component: Component) -> Problem | None:
    """A server that does not answer in time may be whole, with all that it holds."""
    contact, process = component.contact, component.process
    if process and process.stopped:
        return Problem(
            summary=f"{component.name} is there but stopped: a signal has suspended it, or a worker.",
            fix=(
                f"Send SIGCONT to process {process.pid} and its workers, and find what stopped it. It then goes on "
                "with all that it holds."
            ),
            certainty=Certainty.OBSERVED,
            evidence=[Origin("/proc").shows(f"process {process.pid} or a worker is in state T")],
        )
    if not contact or contact.outcome is not Outcome.TIMED_OUT:
        return None
    return Problem(
        summary=(
            f"{contact.address} is stalled or cut off: {contact.detail}, where a dead server would refuse at once. "
            "Requests that need it hang."
        ),
        fix=_FIND_THE_STALL,
        certainty=Certainty.OBSERVED,
        evidence=[component.origin.shows(contact.detail)],
    )


def _clients_agree(store: Component, scene: Scene) -> bool:
    from kvdoctor.checks.stores.mp_server import failed_l2_writes

    return any(
        client.logged("remote-store-down")
        or failed_l2_writes(client, scene)
        or ((recent := scene.metrics(client).recent(lmcache.FAILED_PUTS)) and recent.increase(lmcache.FAILED_PUTS) > 0)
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
    reports=(Effect.SERVER_DOWN,),
    effects=(Effect.NO_HITS,),
    caused_by=("gpu-lost", "gpu-xid-error", "gpu-memory-errors", "port-collision"),
)
def target_unreachable(component: Component, scene: Scene) -> Verdicts:
    for contact in _failed(component, scene):
        if not isinstance(contact, Contact):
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
    "server-stalled",
    title="A server did not answer in time, and answers again",
    severity=Severity.WARNING,
    roles=PROCESSES,
    needs="A live address, read more than once.",
    why="Requests that needed it hung meanwhile, and no counter records that.",
    remedy="Find what paused it. It is running, so a restart would only lose its cache.",
    effects=(Effect.CACHE_SLOW, Effect.HANG, Effect.LOADS_FAIL, Effect.STORE_WRITES_FAIL, Effect.NEEDLESS_WRITES),
)
def server_stalled(component: Component, scene: Scene) -> Verdicts:
    contact = component.contact
    if component.stalled and contact and contact.outcome is Outcome.ANSWERED:
        yield Problem(
            summary=(
                f"{contact.address} stalled: it timed out in an earlier sample, and answers now. Requests that needed "
                "it hung meanwhile."
            ),
            fix=_FIND_THE_STALL,
            certainty=Certainty.OBSERVED,
            evidence=[component.origin.shows("timed out, then answered")],
        )


@check(
    "remote-store-unreachable",
    title="The remote store does not answer",
    severity=Severity.CRITICAL,
    roles=_STORES,
    needs="The store's live address, or the engine's log.",
    why="Lookups miss and writes are lost, while LMCache's health gauge stays 1 and its write counters keep rising.",
    remedy=(
        "Restore the store. If it was down, and not just stalled, restart any MP server that used it, and any engine "
        "that used lm://: neither reconnects."
    ),
    reports=(Effect.SERVER_DOWN, Effect.WRONG_ADDRESS, Effect.BACKEND_UNUSABLE),
    effects=(Effect.CACHE_OFF, Effect.STORE_WRITES_FAIL, Effect.LOADS_FAIL, Effect.CACHE_SLOW),
)
def remote_store_unreachable(component: Component, scene: Scene) -> Verdicts:
    for contact in _failed(component, scene):
        if not isinstance(contact, Contact):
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
    reports=(Effect.SERVER_DOWN, Effect.WRONG_ADDRESS, Effect.MP_SERVER_UNUSABLE),
    effects=(Effect.CRASH, Effect.HANG, Effect.LOADS_FAIL, Effect.NO_HITS),
    caused_by=("mp-server-changed", "connector-setting-ignored", "target-unreachable", "value-not-usable"),
)
def mp_server_unreachable(component: Component, scene: Scene) -> Verdicts:
    fix = "Start the MP server again; its log or the kernel's says why it stopped. Engines recover by themselves."
    if component.role is Role.MP_SERVER:
        for contact in _failed(component, scene):
            yield (
                contact
                if not isinstance(contact, Contact)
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
    silent = [
        sample for _, sample in metrics.samples(lmcache.HEARTBEAT_AGE) if sample.value > _MISSED_HEARTBEATS_SECONDS
    ]
    if silent:
        summary = (
            f"The MP server {silent[0].labels.get('instance_id', '')} has sent the coordinator no heartbeat for "
            f"{silent[0].value:.0f} s."
        )
        evidence = metrics.evidence(lmcache.HEARTBEAT_AGE, **silent[0].labels)
    elif (
        metrics.value(lmcache.MEMBERSHIP_CHANGES, change="timed_out") and metrics.value(lmcache.REGISTERED_SERVERS) == 0
    ):
        summary = "Every MP server that the coordinator knew has timed out, and none is registered now."
        evidence = metrics.evidence(lmcache.MEMBERSHIP_CHANGES, change="timed_out")
    else:
        return
    yield Problem(summary=summary, fix=fix, certainty=Certainty.OBSERVED, evidence=evidence)
