"""The commands that a Redis or Valkey refuses, by its own counters. LMCache counts a refused write as written."""

from msgspec import Struct

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import Problem, Verdicts, check
from kvdoctor.checks.wording import evidence_for
from kvdoctor.model import Certainty, Component, Effect, Evidence, Role, Setting, Severity
from kvdoctor.model.metrics import Window
from kvdoctor.model.units import listing, plural
from kvdoctor.products.redis import series as redis

_REFUSALS = ("OOM", "READONLY", "MISCONF", "NOREPLICAS", "MOVED", "ASK", "CLUSTERDOWN", "LOADING", "NOPERM", "NOAUTH")
"""Redis counts refusals by command and by error, and not by both. The last two also go to other commands."""
_FEWEST_FAILED_LOGINS = 3
"""One or two are someone's typing."""


class Refusals(Struct, frozen=True):
    count: float
    share: float
    """Of the cache's commands in that period."""
    period: str
    severity: Severity
    evidence: list[Evidence]


def refusals(store: Component, scene: Scene, error: str, **labels: str) -> Refusals | None:
    """In the latest period in which the store was sent any of the cache's commands with these labels."""
    metrics = scene.metrics(store)
    if not metrics.value(redis.ERRORS, kind=error):
        return None
    history = metrics.history(redis.ERRORS)
    window = metrics.window(redis.COMMANDS, 1, **labels) or Window(None, history[-1])
    count = window.increase(redis.ERRORS, kind=error)
    if redis.RUN in window.last.series and (window.last.time or redis.COMMANDS in window.last.series):
        # Errors also go to health checks without a password, kvdoctor's among them.
        plainer = _REFUSALS[: _REFUSALS.index(error)] if error in ("NOPERM", "NOAUTH") else ()
        explained = sum(window.increase(redis.ERRORS, kind=each) for each in plainer)
        unexplained = window.increase(redis.COMMANDS, outcome="refused") - explained
        count = max(0, min(count, unexplained, window.increase(redis.COMMANDS, outcome="refused", **labels)))
        sent = window.increase(redis.COMMANDS, **labels)
    else:
        sent = count + window.increase(redis.ALL_COMMANDS)
    if not count:
        return None
    share = count / sent
    if window.first or share > 1 / 2:
        severity = Severity.CRITICAL if share > 1 / 2 else Severity.WARNING
    else:
        # It may be long over. A live store was seen not to refuse just now; a saved page shows only the total.
        severity = Severity.INFO if window.last.time else Severity.WARNING
    evidence = metrics.evidence(redis.ERRORS, kind=error)
    return Refusals(
        count, share, window.period, severity if share >= scene.thresholds.failed else Severity.INFO, evidence
    )


def refusing_credentials(store: Component, scene: Scene) -> Verdicts:
    metrics = scene.metrics(store)
    denials = [sample for _, sample in metrics.samples(redis.DENIALS) if sample.labels["reason"] != "auth"]
    users = sorted({sample.labels["user"] for sample in denials})
    denied = sorted({sample.labels["command"].upper() or "the cache's keys" for sample in denials})
    # A user may be allowed to read and not to write, and reads are most of a cache's commands.
    lacking = refusals(store, scene, "NOPERM", kind="write") or refusals(store, scene, "NOPERM")
    if lacking:
        who = f"the user {listing(users)} may not use {listing(denied)}" if denials else "its ACL forbids them"
        yield Problem(
            summary=f"The store refused {plural(lacking.count, 'command')} {lacking.period} with NOPERM: {who}.",
            fix=(
                "Allow the cache's user +@read +@write +@connection on the cache's keys, with ACL SETUSER and in the "
                "ACL file. ACL LOG lists what was denied."
            ),
            certainty=Certainty.OBSERVED,
            evidence=lacking.evidence,
            severity=Severity.WARNING if denials and lacking.severity is Severity.INFO else lacking.severity,
            key="NOPERM",
        )
    anonymous = refusals(store, scene, "NOAUTH")
    if anonymous and (metrics.has(redis.COMMANDS) or anonymous.share > 1 / 2):
        yield Problem(
            summary=(
                f"The store refused {plural(anonymous.count, 'command')} {anonymous.period} with NOAUTH: a client "
                "sends no password."
            ),
            fix="Put the store's password in remote_url or in the L2 adapter's settings, then restart that client.",
            certainty=Certainty.OBSERVED,
            evidence=anonymous.evidence,
            severity=anonymous.severity,
            key="NOAUTH",
        )
    yield from _failing_logins(store, scene)


def _failing_logins(store: Component, scene: Scene) -> Verdicts:
    """A client whose login fails sends no commands, so none is counted as refused."""
    metrics = scene.metrics(store)
    failed = metrics.value(redis.ERRORS, kind="WRONGPASS") or 0
    if failed < _FEWEST_FAILED_LOGINS:
        return
    page, recent = metrics.history(redis.ERRORS)[-1], metrics.recent(redis.ERRORS)
    if page.time:
        lately = metrics.value(redis.DENIALS, reason="auth") or 0
        rise = recent.increase(redis.ERRORS, kind="WRONGPASS") if recent else 0
        window = recent or Window(None, page)
        served = window.increase(redis.COMMANDS, outcome="run")
        if not rise and (lately < _FEWEST_FAILED_LOGINS or (recent and served)):
            return
        severity = Severity.WARNING if served or rise < _FEWEST_FAILED_LOGINS else Severity.CRITICAL
    elif failed >= scene.thresholds.failed * (metrics.value(redis.ALL_COMMANDS) or 0):
        severity = Severity.WARNING
    else:
        return
    yield Problem(
        summary=(
            f"The store has refused {plural(failed, 'login')} since start with WRONGPASS: a client has a wrong "
            "password, or its user is disabled."
        ),
        fix="ACL LOG names the client. If it is the cache, give it the store's present password and restart it.",
        certainty=Certainty.OBSERVED,
        evidence=metrics.evidence(redis.ERRORS, kind="WRONGPASS"),
        severity=severity,
        key="WRONGPASS",
    )


class _State(Struct, frozen=True):
    """A state of the store in which it answers writes with `error`."""

    error: str
    reason: str
    fix: str
    evidence: list[Evidence]
    certain: bool
    """Whether it is a fault even before a write has been refused."""


def _states(store: Component, scene: Scene) -> list[_State]:
    def flag(name: str, value: str) -> Setting | None:
        return found if (found := store.flag(name)) and found.value == value else None

    metrics, states = scene.metrics(store), []
    if role := flag("replication-role", "slave"):
        fix = "Point the cache at the primary, not at a Service that also selects replicas."
        states.append(_State("READONLY", "it is a read-only replica", fix, [role.evidence], certain=False))
    if appended := flag("last-append-status", "err"):
        fix = "Free its disk, or run CONFIG SET appendonly no: a cache needs no such file."
        states.append(_State("MISCONF", "it cannot write its append-only file", fix, [appended.evidence], certain=True))
    elif (saved := flag("last-save-status", "err")) and not (
        flag("save", "") or flag("stop-writes-on-bgsave-error", "no")
    ):
        fix = 'Run CONFIG SET save "": a cache needs no snapshots.'
        certain = bool(store.flag("save") and store.flag("stop-writes-on-bgsave-error"))
        states.append(_State("MISCONF", "its last snapshot failed", fix, [saved.evidence], certain))
    good, wanted = metrics.value(redis.GOOD_REPLICAS), store.flag("min-replicas-to-write")
    least = wanted.integer if wanted else None
    if not role and (good is None or least is None or good < least):
        reason = "it has fewer replicas than min-replicas-to-write asks for"
        fix = "Bring its replicas back, or run CONFIG SET min-replicas-to-write 0: a cache can lose a write."
        evidence = metrics.evidence(redis.GOOD_REPLICAS) + evidence_for(wanted)
        # A whole INFO without the count of good replicas shows that the setting is off.
        if good is not None or not (metrics.has(redis.RUN) and store.flag("replication-role")):
            states.append(_State("NOREPLICAS", reason, fix, evidence, good is not None and good < (least or 1)))
    return states


@check(
    "store-refuses-writes",
    title="The store is read-only, cannot persist or lacks replicas, and refuses writes",
    severity=Severity.CRITICAL,
    roles=(Role.STORE,),
    needs="Redis INFO.",
    why="It rejects every write while it still answers reads and health checks.",
    remedy="Point the cache at the primary. Turn snapshots and min-replicas-to-write off: a cache needs neither.",
    effects=(Effect.STORE_WRITES_FAIL,),
)
def store_refuses_writes(component: Component, scene: Scene) -> Verdicts:
    metrics = scene.metrics(component)
    for state in _states(component, scene):
        count = metrics.value(redis.ERRORS, kind=state.error) or 0
        # A former primary keeps the count of its clients' last writes, and counts those that it replicates as run.
        lately = refusals(component, scene, state.error, kind="write")
        is_over = (
            state.error == "READONLY"
            and metrics.has(redis.COMMANDS)
            and (not lately or lately.severity is Severity.INFO)
        )
        if count and not is_over:
            refused = f"has refused {plural(count, 'write')} since start"
        elif state.certain:
            refused = "answers every write"
        else:
            continue
        yield Problem(
            summary=f"The store {refused} with {state.error}, because {state.reason}.",
            fix=state.fix,
            certainty=Certainty.OBSERVED,
            evidence=[*state.evidence, *metrics.evidence(redis.ERRORS, kind=state.error)],
            key=state.error,
        )
