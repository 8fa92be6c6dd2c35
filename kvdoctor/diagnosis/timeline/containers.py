"""What cAdvisor and kube-state-metrics show: restarts, OOM kills and rollouts."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from kvdoctor.diagnosis.timeline.episodes import Episode
from kvdoctor.diagnosis.timeline.samples import rises
from kvdoctor.model import Evidence, Role, Severity
from kvdoctor.model.recording import ContainerRecord, Recording
from kvdoctor.model.timeline import EventKind
from kvdoctor.model.units import format_bytes, listing

_NEAR_LIMIT = 0.95
_LAG_SECONDS = 60
"""By how much the two exporters' series of one restart may differ."""
_LONGEST_ROLLOUT_PAUSE = 1800


def container_episodes(recording: Recording) -> Iterator[Episode]:
    caches = {each.name for each in recording.targets if each.role is not Role.ENGINE}
    engines = {each.workload for each in recording.targets if each.role is Role.ENGINE}
    engines -= {
        each.workload for each in recording.containers if any(name.startswith(f"{each.pod}/") for name in caches)
    }
    workloads = defaultdict(list)
    for each in recording.containers:
        workloads[each.workload, each.container].append(each)
    for (workload, _), containers in workloads.items():
        deaths = (episode for each in containers for episode in _deaths(each, recording))
        for episode in (*deaths, *_changes(containers, recording)):
            episode.workload, episode.namespace = workload, containers[0].namespace
            episode.affects_others = workload not in engines
            yield episode


def _deaths(container: ContainerRecord, recording: Recording) -> Iterator[Episode]:
    times, lag = recording.times, max(_LAG_SECONDS, recording.step)

    def moments(counter: dict[float, float]) -> list[float]:
        return [time for time, rise in zip(times, rises(counter, times, {}), strict=True) if rise]

    if container.restarts:
        restarts, shown = moments(container.restarts), "kube_pod_container_status_restarts_total rose"
    else:
        restarts = [time for (_, before), (time, after) in pairwise(container.started.items()) if after > before + 1]
        shown = "container_start_time_seconds changed"
    oom_kills = moments(container.oom_kills)
    lone_kills = [time for time in oom_kills if not any(-lag <= restart - time <= 6 * lag for restart in restarts)]
    for time in sorted({*restarts, *lone_kills}):
        later = min(time + recording.step, times[-1])
        reasons = [name for name, seen in container.end_reasons.items() if later in seen]
        reasons = reasons or [name for name, seen in container.end_reasons.items() if time in seen]
        peak = max((used for at, used in container.memory.items() if -3 * lag <= at - time <= 0), default=0)
        limit = container.limit.get(time) or container.limit.get(time - recording.step)
        memory = f", at {format_bytes(peak)} of its {format_bytes(limit)} limit" if peak and limit else ""
        name, evidence = f"Container {container.container}", shown
        if time in lone_kills:
            kind, summary = (
                EventKind.OOM_KILLED,
                f"A process in container {container.container} was OOM-killed{memory}.",
            )
            evidence = "container_oom_events_total rose"
        elif "OOMKilled" in reasons or (not reasons and any(-lag <= time - kill <= 6 * lag for kill in oom_kills)):
            kind, summary = EventKind.OOM_KILLED, f"{name} was OOM-killed{memory}."
        elif not reasons and limit and peak >= _NEAR_LIMIT * limit:
            kind, summary = EventKind.OOM_KILLED, f"{name} restarted{memory}: most likely an OOM kill."
        elif reasons and reasons != ["Completed"]:
            kind, summary = EventKind.CRASHED, f"{name} ended with {listing(reasons)}, and restarted."
        else:
            kind, summary = EventKind.RESTARTED, f"{name} restarted."
        severity = Severity.WARNING if kind is EventKind.RESTARTED else Severity.CRITICAL
        yield Episode(
            kind=kind,
            severity=severity if container.is_engine_or_cache else Severity.INFO,
            subject=container.pod,
            summary=summary,
            start=time,
            earliest=time - recording.step,
            evidence=[Evidence(recording.source, None, evidence)],
        )


def _changes(replicas: list[ContainerRecord], recording: Recording) -> Iterator[Episode]:
    """A pod of a Deployment has its template's hash in its name. For any other, only a new image shows."""
    lives = sorted(
        (min(seen), max(seen), image, each.pod.rpartition("-")[0] if each.pod != each.workload else "", each.pod)
        for each in replicas
        for image, seen in (each.images or {"": each.memory}).items()
        if seen
    )
    beginning = min(
        (min(seen) for each in recording.containers for seen in (each.memory, *each.images.values()) if seen), default=0
    )
    for index, (first, _, image, template, pod) in enumerate(lives):
        if first <= beginning + max(_LAG_SECONDS, recording.step):
            continue
        others = [life for life in lives[:index] if life[1] >= first - _LONGEST_ROLLOUT_PAUSE]
        if not others or any(life[2:4] == (image, template) for life in others):
            kind, summary = EventKind.SCALED, f"Pod {pod.rpartition('/')[2]} was added."
        elif image and (old := others[-1][2]) and all(life[2] != image for life in others):
            kind, summary = EventKind.ROLLOUT, f"A rollout began, from image {old} to {image}."
        else:
            kind, summary = EventKind.ROLLOUT, "A rollout began: the pod template changed."
        yield Episode(
            kind=kind,
            severity=Severity.INFO,
            subject=replicas[0].workload,
            summary=summary,
            start=first,
            earliest=first - recording.step,
            evidence=[Evidence(recording.source, None, f"the first series of {pod}")],
        )
