"""Memory, disks and quotas that are running out."""

from msgspec import Struct

from kvdoctor.analysis.forecast import Forecast, Outlook, forecast_usage
from kvdoctor.analysis.forecast.outlook import WINDOWS
from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import PROCESSES, Problem, Verdicts, check
from kvdoctor.model import Certainty, Component, Effect, Evidence, Gap, Resource, Role, Severity, Usage
from kvdoctor.model.units import MIB, format_bytes, format_duration
from kvdoctor.products.lmcache.tenants import tenant_title

_FULL = 0.99
_LITTLE_ROOM = 1024 * MIB


class _Words(Struct, frozen=True):
    what: str
    outcome: str
    fix: str
    severity: Severity | None = None


_WORDS = {
    Resource.CONTAINER_MEMORY: _Words(
        "The container's memory", "the kernel kills a process in it", "Bound what is growing, or raise the limit."
    ),
    Resource.HOST_MEMORY: _Words(
        "The machine's memory",
        "the kernel kills its largest process",
        "Bound or stop what is growing; `ps -eo pid,rss,cmd --sort=-rss` lists the largest processes.",
    ),
    Resource.GPU_MEMORY: _Words(
        "The memory of GPU {name}",
        "the next allocation fails and the engine dies",
        "vLLM takes its share at the start, so look in nvidia-smi for another process that grows. If it is the "
        "engine, restart it with a lower --gpu-memory-utilization.",
    ),
    Resource.SHARED_MEMORY: _Words(
        "/dev/shm",
        "a process that writes to it dies of SIGBUS",
        "Remove the segments that ended processes left in /dev/shm, or enlarge it.",
    ),
    Resource.DISK: _Words(
        "The disk under {name}",
        "the disk tier's writes fail",
        "Free space on it, or bound the disk tier; max_local_disk_size applies to each rank.",
        Severity.WARNING,
    ),
    Resource.STORE_MEMORY: _Words(
        "The store's memory",
        "it refuses writes, since its policy does not evict LMCache's keys",
        "Run CONFIG SET maxmemory-policy allkeys-lru, and put the same in its configuration.",
        Severity.WARNING,
    ),
    Resource.TENANT_QUOTA: _Words(
        "The cache of {name}",
        "its entries are evicted",
        "Raise its quota if it reuses more than that.",
        Severity.INFO,
    ),
}
_BOUND_THE_STORE = "Set maxmemory to {size} or less, with maxmemory-policy allkeys-lru."
_STORE_SHARE = 0.75
"""Of the limit. The rest is for fragmentation and client buffers."""


@check(
    "memory-exhaustion-forecast",
    title="Memory, a disk or a quota will run out soon",
    severity=Severity.CRITICAL,
    roles=(*PROCESSES, Role.HOST),
    needs="A history of use that is nearly as long as --horizon: from `kvdoctor serve` or `tui`, or --prometheus.",
    why=(
        "Use has kept growing, no declared cap will stop it, and at this rate it meets its limit within the horizon. "
        "Reclaimable page cache is not counted."
    ),
    remedy="Bound what is growing, or raise the limit. A restart only buys time.",
    reports=(Effect.HOST_MEMORY_EXHAUSTED,),
)
def exhaustion_forecast(component: Component, scene: Scene) -> Verdicts:
    horizon = scene.rules.horizon
    for usage in component.usage:
        if not is_forecast_for(usage, component, scene):
            continue
        forecast = forecast_usage(usage, horizon)
        if forecast.alarm:
            yield _problem(usage, forecast, component)
        elif forecast.outlook is Outlook.LEARNING and usage.resource is not Resource.TENANT_QUOTA:
            needed = format_duration(horizon * WINDOWS[0])
            yield Gap("memory forecast", f"it takes {needed} of readings, which `kvdoctor serve` keeps")


@check(
    "volume-full",
    title="The disk tier's disk, or /dev/shm, is full",
    severity=Severity.WARNING,
    roles=(*PROCESSES, Role.HOST),
    needs="--host.",
    why="Writes to the disk tier fail, and a process that touches a new page of /dev/shm dies of SIGBUS.",
    remedy="Free space, or enlarge it.",
)
def volume_full(component: Component, scene: Scene) -> Verdicts:
    for usage in component.usage:
        if usage.resource in (Resource.DISK, Resource.SHARED_MEMORY) and usage.readings:
            used, words = usage.readings[-1].used, _WORDS[usage.resource]
            if used >= usage.limit * _FULL and usage.limit - used < _LITTLE_ROOM:
                yield Problem(
                    summary=f"{words.what.format(name=usage.name)} is full at {_fill(usage)}, so {words.outcome}.",
                    fix=words.fix,
                    certainty=Certainty.OBSERVED,
                    evidence=[usage.origin.shows(f"{_fill(usage)} used")],
                    key=usage.name,
                )


@check(
    "memory-throttled",
    title="A server is held at its cgroup's memory.high",
    severity=Severity.CRITICAL,
    roles=PROCESSES,
    needs="--host, under cgroup v2.",
    why=(
        "Above memory.high the kernel kills nothing, but makes each allocation wait. A cache cannot be reclaimed, so "
        "the server all but stops, and no log says why."
    ),
    remedy="Make the cache smaller, or raise memory.high (MemoryHigh in a systemd unit).",
    reports=(Effect.HOST_MEMORY_EXHAUSTED,),
    effects=(Effect.HANG, Effect.SERVER_DOWN),
)
def memory_throttled(component: Component, scene: Scene) -> Verdicts:
    for usage in component.usage if _throttles(component) else ():
        at_limit = usage.resource is Resource.CONTAINER_MEMORY and usage.readings[-1].used >= usage.limit * _FULL
        if at_limit and is_forecast_for(usage, component, scene):
            yield Problem(
                summary=f"Its cgroup holds {_fill(usage)}, its memory.high, so the kernel stalls its allocations.",
                fix="Make the cache smaller, or raise memory.high (MemoryHigh in a systemd unit).",
                certainty=Certainty.OBSERVED,
                evidence=_breakdown(usage, component),
            )


def is_forecast_for(usage: Usage, component: Component, scene: Scene) -> bool:
    """Of the servers that share a cgroup, the largest, which the kernel would kill."""
    if usage.resource is not Resource.CONTAINER_MEMORY or not component.process:
        return True
    sizes = {
        each: each.process.resident
        for each in scene.snapshot.components
        if each.process and any(other.origin == usage.origin for other in each.usage)
    }
    return component is max(sizes, key=sizes.__getitem__)


def _problem(usage: Usage, forecast: Forecast, component: Component) -> Problem:
    assert forecast.trend and forecast.seconds_left is not None
    words, trend = _words(usage, component), forecast.trend
    name = tenant_title(usage.name) if usage.resource is Resource.TENANT_QUOTA else usage.name
    left = f"in about {format_duration(forecast.seconds_left)}" if forecast.seconds_left >= 1 else "now"
    growth = f"{format_bytes(trend.rate * 60)} a minute"
    return Problem(
        summary=(
            f"{words.what.format(name=name)} is at {_fill(usage)} and grows by {growth}. It reaches the limit {left}, "
            f"and then {words.outcome}."
        ),
        fix=words.fix,
        certainty=Certainty.PREDICTED,
        evidence=[
            usage.origin.shows(f"{_fill(usage)}, up by {growth} over the last {format_duration(trend.span)}"),
            *_breakdown(usage, component),
        ],
        severity=words.severity,
        key=":".join(filter(None, (usage.resource, usage.name))),
    )


def _words(usage: Usage, component: Component) -> _Words:
    words = _WORDS[usage.resource]
    bound = _BOUND_THE_STORE.format(size=f"{usage.limit * _STORE_SHARE // MIB:.0f}mb")
    if usage.resource is Resource.STORE_MEMORY and component.program == "mooncake":
        fix = "Raise the clients' global_segment_size, or shorten the master's --default_kv_lease_ttl."
        return _Words("Mooncake's memory", "it refuses puts, since eviction has freed nothing", fix, Severity.WARNING)
    if usage.resource is Resource.STORE_MEMORY and usage.name:
        return _Words("The store, which has no maxmemory,", "its machine is out of memory", bound)
    if usage.resource is not Resource.CONTAINER_MEMORY:
        return words
    fix = words.fix
    if component.program in ("redis", "valkey"):
        maxmemory = component.flag("maxmemory")
        fits = maxmemory and 0 < (maxmemory.number or 0) <= usage.limit * _STORE_SHARE
        fix = "It has outgrown maxmemory: see INFO memory for fragmentation and client buffers." if fits else bound
    elif component.role is Role.LEGACY_SERVER:
        fix = "The lm:// server never evicts: replace it with Redis or Valkey and maxmemory. A restart only buys time."
    elif component.role is Role.MP_SERVER:
        fix = "Lower --l1-size-gb, or raise the limit."
    if _throttles(component):
        return _Words(words.what, "the kernel stalls its processes, since that limit is memory.high", fix)
    return _Words(words.what, words.outcome, fix)


def _throttles(component: Component) -> bool:
    return bool(component.process and component.process.cgroup and component.process.cgroup.throttles)


def _fill(usage: Usage) -> str:
    return f"{format_bytes(usage.readings[-1].used)} of {format_bytes(usage.limit)}"


def _breakdown(usage: Usage, component: Component) -> list[Evidence]:
    cgroup = component.process.cgroup if component.process else None
    if usage.resource is Resource.CONTAINER_MEMORY and cgroup:
        anonymous, shared, reclaimable = map(format_bytes, (cgroup.anonymous, cgroup.shared, cgroup.reclaimable))
        return [usage.origin.shows(f"anonymous {anonymous}, shared {shared}; reclaimable {reclaimable} is not counted")]
    gpus = component.machine.gpus if component.machine and usage.resource is Resource.GPU_MEMORY else []
    processes = [each for gpu in gpus if gpu.label == usage.name for each in gpu.processes]
    return [
        usage.origin.shows(f"pid {each.pid} {each.name} holds {format_bytes(each.used)}")
        for each in sorted(processes, key=lambda each: each.used or 0, reverse=True)
        if each.used
    ]
