"""Cache tiers, times their ranks, against the memory that there is."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from kvdoctor.analysis.budget import Tier, disk_tiers_in_memory, memory_tiers
from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import Problem, Verdicts, check
from kvdoctor.checks.wording import evidence_for, on_kubernetes, predicted_if
from kvdoctor.model import Action, Amount, Change, Component, Effect, Platform, Role, Severity
from kvdoctor.model.units import GIB, format_bytes
from kvdoctor.topology import run_together

CACHES = (Role.ENGINE, Role.MP_SERVER, Role.STORE)


def _held(component: Component, scene: Scene) -> list[Tier]:
    return [*memory_tiers(component, scene), *disk_tiers_in_memory(component, scene)]


def _gpus(component: Component) -> set[str]:
    visible = component.variable("CUDA_VISIBLE_DEVICES") if component.role is Role.ENGINE else None
    return set(visible.value.split(",")) if visible else set()


def _at_the_same_time(component: Component, others: list[Component]) -> list[Component]:
    """Of the launches that a script runs one after the other, only the first."""
    found = [component]
    for other in others:
        in_turn = other.platform is Platform.PROCESS and not other.instances and not other.process
        same_script = [each for each in found if each.origin.source == other.origin.source]
        if not in_turn or all(run_together(each, other) and not _gpus(each) & _gpus(other) for each in same_script):
            found.append(other)
    return found[1:]


def _overflow(
    component: Component, others: list[Component], room: Amount, what: str, scene: Scene
) -> Iterator[Problem]:
    """Reported once for all that share the room, on the component with the largest tier."""
    own = _held(component, scene)
    if not own:
        return
    every = [(tier, component.name) for tier in own]
    every += [(tier, each.name) for each in _at_the_same_time(component, others) for tier in _held(each, scene)]
    if max(every, key=lambda pair: (pair[0].total, pair[1]))[1] != component.name:
        return
    tier = max(own, key=lambda each: each.total)
    total = sum(each.total for each, _ in every)
    usable = room.size * (1 - scene.thresholds.memory_headroom)
    if total <= usable:
        return
    least = sum(each.total if each.ranks.certain else each.each for each, _ in every)
    beside = f", {format_bytes(total)} with the other tiers" if total > tier.total else ""
    beside += f" ({tier.path} is in memory)" if tier.path else ""
    caveat = " An MLA model would allocate it only once." if least <= usable else ""
    outcome = "" if total > room.size else f", which leaves {format_bytes(room.size - total)} for everything else"
    # One setting may size the tier of several engines.
    alike = [each for each, _ in every if each is tier or (each.setting and each.setting == tier.setting)]
    fits = tier.largest_within((usable - total + sum(each.total for each in alike)) / len(alike))
    lower = f"Lower {tier.title} to at most {fits}, or raise" if fits else "Raise"
    needed = total / (1 - scene.thresholds.memory_headroom)
    setting, default = tier.setting, "" if tier.evidence else " (by default)"
    yield Problem(
        summary=(
            f"{tier.title}{default} takes {tier.arithmetic} of memory{beside}, and {what} "
            f"is {format_bytes(room.size)}{outcome}.{caveat}"
        ),
        fix=f"{lower} {what} to at least {format_bytes(math.ceil(needed / GIB) * GIB if needed > GIB else needed)}.",
        certainty=predicted_if(least > usable),
        evidence=[
            *tier.evidence,
            *evidence_for(component.flag("tensor-parallel-size") if tier.ranks.number > 1 else None, room.setting),
        ],
        severity=None if total > room.size else Severity.WARNING,
        changes=[Change(Action.REPLACE_VALUE, setting.name, fits, setting.origin)]
        if setting and fits and "per rank" not in setting.title
        else [],
    )


def _shares_a_job(first: Component, second: Component) -> bool:
    return first.platform is Platform.PROCESS and not first.process and first.origin.source == second.origin.source


def _under_same_limit(component: Component, scene: Scene) -> list[Component]:
    limit = component.container.memory_limit
    return [
        each
        for each in scene.topology.on_network(component)
        if (each.container.name == component.container.name or component.container.shares_limit)
        and each.container.memory_limit == limit
        and (
            each.role is not component.role
            or _shares_a_job(component, each)
            or each.container.name != component.container.name
        )
    ]


@check(
    "cpu-cache-exceeds-memory-limit",
    title="The cache tiers do not fit in the memory limit",
    severity=Severity.CRITICAL,
    roles=CACHES,
    needs="The tier's size, the parallelism and the memory limit.",
    why=(
        "LMCache, SGLang's HiCache and AIBrix allocate their size on every rank, so the process is OOM-killed as it "
        "starts or fills. With an MLA model LMCache allocates only on the first rank."
    ),
    remedy="Divide the budget by the number of ranks, or raise the limit.",
    effects=(Effect.HOST_MEMORY_EXHAUSTED, Effect.CACHE_START_FAILS),
    caused_by=("value-not-usable",),
)
def exceeds_limit(component: Component, scene: Scene) -> Verdicts:
    if limit := component.container.memory_limit:
        yield from _overflow(component, _under_same_limit(component, scene), limit, "the memory limit", scene)


@check(
    "cpu-cache-exceeds-memory-request",
    title="A pod with no memory limit pins more than it requests",
    severity=Severity.WARNING,
    roles=CACHES,
    needs="The tier's size, the parallelism and the pod's resources.",
    why=(
        "The scheduler places pods by their requests, so it overfills the node, and this pod is the first to be "
        "evicted or OOM-killed."
    ),
    remedy="Raise the request above the pinned total, or shrink the tier.",
    effects=(Effect.HOST_MEMORY_EXHAUSTED, Effect.CACHE_START_FAILS),
)
def exceeds_request(component: Component, scene: Scene) -> Verdicts:
    request = component.container.memory_request
    if request and not component.container.memory_limit:
        for problem in _overflow(component, _under_same_limit(component, scene), request, "the memory request", scene):
            if problem.severity is None:
                risk = "With no limit, the scheduler can overfill the node."
                yield replace(problem, summary=f"{problem.summary} {risk}")


@check(
    "cpu-cache-exceeds-host-memory",
    title="The cache tiers do not fit in the machine",
    severity=Severity.CRITICAL,
    roles=CACHES,
    needs="The tier's size, the parallelism, and the machine's memory (`free`, or --host).",
    why="Each rank checks the free memory on its own and passes, and the kernel then kills the server.",
    remedy="Divide the machine's budget by the number of ranks on it.",
    effects=(Effect.HOST_MEMORY_EXHAUSTED, Effect.CACHE_START_FAILS),
    caused_by=("value-not-usable",),
)
def exceeds_host(component: Component, scene: Scene) -> Verdicts:
    machine = scene.machine(component)
    if machine and machine.memory_total:
        others = [] if on_kubernetes(component) else scene.topology.on_network(component)
        yield from _overflow(component, others, machine.memory_total, "the machine's memory", scene)
