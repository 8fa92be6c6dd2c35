"""What only the machine itself shows of a server: OOM kills in its cgroup, and its side daemon."""

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import PROCESSES, Problem, Verdicts, check
from kvdoctor.model import Certainty, Component, Effect, Origin, Outcome, Role, Severity
from kvdoctor.model.machine import Process, Segment
from kvdoctor.model.units import format_bytes, plural

_FIX = "Bound the cache so that it fits, or raise the limit; `dmesg -T | grep -i oom` names the victim."


@check(
    "process-oom-killed",
    title="The kernel killed a process for lack of memory",
    severity=Severity.CRITICAL,
    roles=PROCESSES,
    needs="--host. Only a running agent can tell when a kill happened.",
    why=(
        "The kernel counts kills in each cgroup. When the victim is a worker, the container goes on running and "
        "nothing else records it."
    ),
    remedy="Bound what grows, or raise the limit.",
    reports=(Effect.HOST_MEMORY_EXHAUSTED,),
    effects=(Effect.SERVER_DOWN,),
)
def process_oom_killed(component: Component, scene: Scene) -> Verdicts:
    process = component.process
    if not process:
        return
    cgroup, kill = process.cgroup, process.kill
    bound = "memory.high" if cgroup and cgroup.throttles else "limit"
    limit = f", whose {bound} is {format_bytes(cgroup.limit)}" if cgroup and cgroup.limit else ""
    origin = Origin(cgroup.path) if cgroup else component.origin
    if kill and kill.fatal:
        where = f"in its cgroup{limit}" if kill.in_cgroup else "on the machine"
        again = " It has started again." if process.running else ""
        yield Problem(
            summary=f"The server ended as the kernel made an OOM kill {where}.{again}",
            fix=_FIX,
            certainty=Certainty.OBSERVED,
            evidence=[(origin if kill.in_cgroup else Origin("/proc/vmstat")).shows("oom_kill rose")],
            severity=Severity.WARNING if process.running else None,
        )
    elif limit and (kill or process.oom_kills) and _is_first_in_cgroup(process, scene):
        when = "has just killed a process" if kill else f"has at some time killed {process.oom_kills}"
        yield Problem(
            summary=f"The kernel {when} for lack of memory in this server's cgroup{limit}. The server still runs.",
            fix=_FIX,
            certainty=Certainty.OBSERVED,
            evidence=[origin.shows(f"oom_kill counts {plural(process.oom_kills or 1, 'kill')}")],
            severity=Severity.WARNING if kill else Severity.INFO,
        )


def _is_first_in_cgroup(process: Process, scene: Scene) -> bool:
    """One kill is one finding: on the server that it ended, or else on the first in the cgroup."""
    assert process.cgroup
    everyone = (each.process for each in scene.snapshot.components)
    sharing = [each for each in everyone if each and each.cgroup and each.cgroup.path == process.cgroup.path]
    return sharing[0] is process and not any(each.kill and each.kill.fatal for each in sharing)


@check(
    "daemon-not-serving",
    title="The side daemon's segment or port is not there",
    severity=Severity.CRITICAL,
    roles=(Role.ENGINE, Role.MP_SERVER),
    needs="--host, as the server's user or as root.",
    why=(
        "The sagemaker-hyperpod backend writes through the ai-toolkit daemon's port and reads from its shared "
        "memory. An engine that starts without the segment skips every tier, local CPU included."
    ),
    remedy="Start the daemon, give LMCache the name of its segment, mount that, and restart the server.",
    reports=(Effect.DAEMON_ABSENT,),
    effects=(Effect.CACHE_OFF, Effect.STORE_WRITES_FAIL),
)
def daemon_not_serving(component: Component, scene: Scene) -> Verdicts:
    daemon = component.process.daemon if component.process else None
    if not daemon:
        return
    faults = []
    if daemon.segment not in (Segment.PRESENT, None):
        faults.append(f"its segment {daemon.segment_path} is {daemon.segment}")
    if daemon.outcome is Outcome.REFUSED:
        faults.append(f"{daemon.address} refuses connections")
    if not faults:
        return
    if daemon.segment is Segment.DIRECTORY:
        fix = f"Remove the directory {daemon.segment_path} that a hostPath mount made, and start the daemon"
    elif daemon.outcome is Outcome.ANSWERED:
        fix = "The daemon runs: set the shared-memory name to its segment's (ai_toolkit_cache on HyperPod), mount that"
    else:
        fix = "Start the ai-toolkit daemon on this node (on HyperPod, enable tiered storage)"
    yield Problem(
        summary=f"The ai-toolkit daemon is not serving this process: {' and '.join(faults)}.",
        fix=f"{fix}, then restart the server.",
        certainty=Certainty.OBSERVED,
        evidence=[daemon.setting.evidence, *map(component.origin.shows, faults)],
    )
