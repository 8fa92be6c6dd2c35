"""Containers that keep dying."""

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import ENGINES, PROCESSES, Problem, Verdicts, check
from kvdoctor.checks.wording import evidence_for, from_helm, predicted_if
from kvdoctor.model import Certainty, Component, Effect, Instance, Role, Severity
from kvdoctor.model.units import GIB, format_bytes, plural

_LOOP_RESTARTS = 3
_RECENT_SECONDS = 6 * 3600
_QUICK_START_SECONDS = 120
_SLOW_START_SECONDS = 600
_EXITS_ON_SIGNAL = (0, 137, 143)
_STUCK = ("CrashLoopBackOff", "RunContainerError", "CreateContainerConfigError", "ImagePullBackOff", "ErrImagePull")


def oom_killed(component: Component) -> list[Instance]:
    return [
        each for each in component.instances if each.last_termination and each.last_termination.reason == "OOMKilled"
    ]


def _long_ago(instance: Instance, scene: Scene) -> bool:
    """Known only for a live reading: a saved file has no present."""
    ended = instance.last_termination.time if instance.last_termination else None
    return bool(instance.ready and ended and scene.snapshot.time and scene.snapshot.time - ended > _RECENT_SECONDS)


@check(
    "container-oom-killed",
    title="A container was killed for lack of memory",
    severity=Severity.CRITICAL,
    roles=PROCESSES,
    needs="The pod's status, or the kernel's log.",
    why="Its cache is lost each time, and the clients of a cache server may never reconnect.",
    remedy="Bound what grows, or raise the limit.",
    reports=(Effect.HOST_MEMORY_EXHAUSTED,),
    effects=(Effect.SERVER_DOWN,),
)
def container_oom_killed(component: Component, scene: Scene) -> Verdicts:
    killed = oom_killed(component)
    if not killed:
        return
    instance = max(killed, key=lambda each: (not _long_ago(each, scene), each.restarts))
    assert instance.last_termination
    limit = component.container.memory_limit
    where = f" at its memory limit of {limit.setting.value}" if limit else ""
    restarts = f", and has restarted {plural(instance.restarts, 'time')}" if instance.restarts else ""
    if component.role is Role.ROUTER and limit:
        setting = "routerSpec.resources" if from_helm(component) else "the router's memory limit"
        fix = f"Raise {setting} to at least {format_bytes(max(2 * limit.size, 2 * GIB))}."
    elif limit:
        fix = "Raise the memory limit, or shrink the cache tiers; `kvdoctor config` shows the budget."
    else:
        fix = "Shrink the cache tiers, which most engines allocate on every rank, or give it more memory."
    looping = instance.restarts >= _LOOP_RESTARTS or not instance.ready
    yield Problem(
        summary=(
            f"The {component.role if component.role is not Role.UNKNOWN else 'container'} in {instance.name} was "
            f"OOM-killed{where}{restarts}."
        ),
        fix=fix,
        certainty=Certainty.OBSERVED,
        evidence=[
            *evidence_for(limit.setting if limit else None),
            instance.last_termination.origin.shows(f"OOMKilled, {plural(instance.restarts, 'restart')}"),
        ],
        severity=Severity.INFO if _long_ago(instance, scene) else None if looping else Severity.WARNING,
    )


@check(
    "container-restarting",
    title="A container keeps restarting, or cannot start",
    severity=Severity.CRITICAL,
    roles=PROCESSES,
    needs="The pod's status.",
    why="Each restart empties its cache and breaks its clients' connections.",
    remedy="Read the previous container's log (`kubectl logs --previous`) and the pod's events.",
    reports=(Effect.CRASH, Effect.KILLED_BY_PROBE),
    effects=(Effect.SERVER_DOWN,),
    caused_by=("engine-crashed", "cache-server-entrypoint-missing", "log-ends-in-exception"),
)
def container_restarting(component: Component, scene: Scene) -> Verdicts:
    failing = [
        each
        for each in component.instances
        if each.waiting in _STUCK or (each.restarts >= _LOOP_RESTARTS and not _long_ago(each, scene))
    ]
    if not failing or oom_killed(component):
        return
    instance = max(failing, key=lambda each: (each.waiting in _STUCK, each.restarts))
    ended = instance.last_termination
    state = f"is in {instance.waiting} after" if instance.waiting else "has had"
    last = (
        f"; it last ended with {ended.reason}{'' if ended.exit_code is None else f' (exit code {ended.exit_code})'}"
        if ended
        else ""
    )
    yield Problem(
        summary=f"{instance.name} {state} {plural(instance.restarts, 'restart')}{last}.",
        fix="Give kvdoctor the output of `kubectl logs --previous` and `kubectl describe pod`.",
        certainty=Certainty.OBSERVED,
        evidence=[instance.origin.shows(f"{plural(instance.restarts, 'restart')} {instance.waiting}".strip())],
        severity=None if instance.waiting in _STUCK else Severity.WARNING,
    )


@check(
    "probe-gives-up-early",
    title="A probe kills the engine before it can finish starting",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The engine's manifest. The pod's status confirms it.",
    why="The port opens only after the weights are loaded, compiled and the cache is pinned, which takes minutes.",
    remedy="Add a startupProbe that allows ten minutes or more.",
    effects=(Effect.KILLED_BY_PROBE,),
)
def probe_gives_up_early(component: Component, scene: Scene) -> Verdicts:
    probes = {probe.purpose: probe for probe in component.container.probes}
    probe = probes.get("startup") or probes.get("liveness")
    if not probe or not probe.patience or probe.method == "exec" or component.started or oom_killed(component):
        return
    endings = [each.last_termination.exit_code for each in component.instances if each.last_termination]
    killed = bool(endings) and all(code in _EXITS_ON_SIGNAL for code in endings)
    if endings and not killed:
        return
    if probe.patience < (_SLOW_START_SECONDS if killed else _QUICK_START_SECONDS):
        yield Problem(
            summary=(
                f"The {probe.purpose} probe gives up {probe.patience:.0f} s after the start, so the kubelet "
                f"{'kills' if killed else 'would kill'} an engine that is still loading its model."
            ),
            fix="Give it a startupProbe whose failureThreshold x periodSeconds is ten minutes or more.",
            certainty=predicted_if(killed),
            evidence=[probe.origin.shows(f"{probe.purpose} probe: {probe.patience:.0f} s in all")],
        )
