"""Mooncake's store, as its master sees it."""

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import Problem, Verdicts, check
from kvdoctor.model import Certainty, Component, Effect, Role, Severity
from kvdoctor.model.metrics import Window, total
from kvdoctor.model.units import format_bytes, plural
from kvdoctor.products.meanings import Meaning
from kvdoctor.products.mooncake import series as mooncake

_MOSTLY = 0.4
_HALF_EMPTY = 0.5
_NOTICEABLE_LOSS = 0.25
_LOOKUPS_BEFORE_A_PUT = 1000
"""Each rank looks each prompt of a first burst up before any has been computed."""


def _puts(window: Window) -> float:
    return window.increase(mooncake.PUTS) + window.increase(mooncake.BATCHED_PUTS)


@check(
    "mooncake-puts-refused",
    title="Mooncake has no room for new values",
    severity=Severity.CRITICAL,
    roles=(Role.STORE,),
    needs="The master's metrics, by default on port 9003.",
    why="A put that finds no room is dropped, while the master and the engines stay healthy.",
    remedy="Give it more memory through global_segment_size, or let it evict sooner.",
    effects=(Effect.STORE_WRITES_FAIL,),
    caused_by=("mooncake-capacity-lost",),
)
def mooncake_puts_refused(component: Component, scene: Scene) -> Verdicts:
    metrics = scene.metrics(component)
    history = metrics.history(mooncake.PUTS_WITHOUT_ROOM)
    windows = (Window(first, history[-1]) for first in (*reversed(history[:-1]), None) if history)
    window = next((each for each in windows if _puts(each) >= scene.thresholds.min_requests or not each.first), None)
    refused = window.increase(mooncake.PUTS_WITHOUT_ROOM) if window else 0
    if not window or not refused:
        return
    puts, capacity = max(_puts(window), refused), metrics.value(mooncake.CAPACITY)
    if capacity != 0 and (puts < scene.thresholds.min_requests or refused < scene.thresholds.failed * puts):
        return
    cause, fix = _cause(window, capacity)
    yield Problem(
        summary=f"{refused:,.0f} of {plural(puts, 'put')} ({refused / puts:.0%}) found no room {window.period}.{cause}",
        fix=fix,
        certainty=Certainty.OBSERVED,
        evidence=[
            window.evidence(mooncake.PUTS_WITHOUT_ROOM),
            *metrics.evidence(mooncake.ALLOCATED),
            *metrics.evidence(mooncake.CAPACITY),
        ],
        severity=None if capacity == 0 or refused >= _MOSTLY * puts else Severity.WARNING,
    )


def _cause(window: Window, capacity: float | None) -> tuple[str, str]:
    more = "Raise the clients' global_segment_size"
    if capacity == 0:
        return (
            f" It has no memory: of {plural(total(window.last, mooncake.CLIENTS), 'client')}, none gives it a segment.",
            "Set global_segment_size above 0 on the engines, or start the store service that holds the memory.",
        )
    used = total(window.last, mooncake.ALLOCATED)
    fill = f" The store holds {format_bytes(used)} of {format_bytes(capacity)}" if capacity else ""
    tried, done = window.increase(mooncake.EVICTIONS_TRIED), window.increase(mooncake.EVICTIONS_DONE)
    if capacity and used < _HALF_EMPTY * capacity:
        return (
            f"{fill} now, so it has grown or been emptied since, or a value fits in no single segment.",
            f"{more} if the count still rises.",
        )
    if fill and done < tried / 2:
        return (
            f"{fill}, and only {done:,.0f} of {plural(tried, 'round')} of eviction freed anything: values that were "
            "just used are held by a lease.",
            f"{more}, or shorten the master's --default_kv_lease_ttl.",
        )
    return (
        fill and f"{fill}, and eviction does not keep up.",
        f"{more}, or lower the master's --eviction_high_watermark_ratio and raise its --eviction_ratio.",
    )


@check(
    "mooncake-capacity-lost",
    title="Mooncake lost clients, and the values that they held",
    severity=Severity.WARNING,
    roles=(Role.STORE,),
    needs="Two or more readings of the master's metrics.",
    why="The store's memory is its clients' own, so an engine that exits takes its share of the cache with it.",
    remedy="Find why they left. A separate store service keeps the cache when engines restart.",
    reports=(Effect.CRASH,),
    effects=(Effect.NO_HITS, Effect.LOADS_FAIL),
    explains=("store-emptied",),
)
def mooncake_capacity_lost(component: Component, scene: Scene) -> Verdicts:
    history = scene.metrics(component).history(mooncake.CAPACITY)
    if len(history) < 2:
        return
    window = Window(max(reversed(history[:-1]), key=lambda each: total(each, mooncake.CAPACITY)), history[-1])
    left, lost = total(window.last, mooncake.CAPACITY), -window.increase(mooncake.CAPACITY)
    if lost > 0:
        yield Problem(
            summary=(
                f"The store's memory fell from {format_bytes(left + lost)} to {format_bytes(left)} {window.period}, "
                f"with {plural(total(window.last, mooncake.CLIENTS), 'client')} left. What it held there is gone."
            ),
            fix="Unless engines were scaled down, find why their clients exited or stopped reaching the master.",
            certainty=Certainty.OBSERVED,
            evidence=scene.metrics(component).evidence(mooncake.CAPACITY),
            severity=None if lost >= _NOTICEABLE_LOSS * (left + lost) else Severity.INFO,
        )


@check(
    "mooncake-never-written",
    title="Mooncake is asked for keys, and has never been sent one",
    severity=Severity.WARNING,
    roles=(Role.STORE,),
    needs="The master's metrics after some traffic.",
    why=(
        "A put that the master cannot decode, as from a client of another release, counts as neither a request nor a "
        "failure. Lookups still work, and all miss."
    ),
    remedy="Run the same Mooncake release in the engines and the master, and let the engines write.",
    reports=(Effect.NOTHING_STORED,),
    effects=(Effect.NO_HITS,),
)
def mooncake_never_written(component: Component, scene: Scene) -> Verdicts:
    metrics = scene.metrics(component)
    lookups = {name: metrics.value(name) or 0 for name in mooncake.LOOKUPS}
    written = any(map(metrics.value, (mooncake.PUTS, mooncake.BATCHED_PUTS))) or metrics.amount(Meaning.EVICTIONS)
    if written or metrics.amount(Meaning.KEYS) != 0 or sum(lookups.values()) < _LOOKUPS_BEFORE_A_PUT:
        return
    yield Problem(
        summary=(
            f"The master has answered {plural(sum(lookups.values()), 'lookup')} since start and holds no key: no put "
            "has reached it, so every lookup misses."
        ),
        fix=(
            "Run the same version of mooncake-transfer-engine in the engines and the master: another one's puts can "
            "be dropped without a count. If they match, see that an engine writes: kv_consumer does not, and "
            "write_back does only once it evicts."
        ),
        certainty=Certainty.OBSERVED,
        evidence=[
            *metrics.evidence(max(lookups, key=lookups.__getitem__)),
            *metrics.evidence(metrics.name(Meaning.KEYS)),
        ],
    )
