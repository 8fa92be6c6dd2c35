"""One ordered account of a span of time, from series, logs and Kubernetes Events."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from msgspec.structs import replace

from kvdoctor import __version__
from kvdoctor.checks.lifecycle.log_reading import moment
from kvdoctor.diagnosis.timeline import servers, workloads
from kvdoctor.diagnosis.timeline.cluster import cluster_episodes
from kvdoctor.diagnosis.timeline.containers import container_episodes
from kvdoctor.diagnosis.timeline.episodes import Episode
from kvdoctor.diagnosis.timeline.findings import finding_episodes
from kvdoctor.diagnosis.timeline.incidents import first_cause, group, position, without_repeats
from kvdoctor.diagnosis.timeline.logs import log_episodes, log_name, logged_times
from kvdoctor.diagnosis.timeline.samples import name_of
from kvdoctor.diagnosis.timeline.workloads import CURVE_POINTS, WorkloadHistory
from kvdoctor.model import Gap, Report, Role, Severity, Snapshot, Status
from kvdoctor.model.options import Rules
from kvdoctor.model.recording import ClusterEvent, Points, Recording
from kvdoctor.model.timeline import Curve, Event, EventKind, Impact, Incident, Timeline
from kvdoctor.model.units import format_duration, listing, plural
from kvdoctor.products.meanings import Meaning

SERIES = frozenset((*servers.SERIES, *workloads.SERIES))
"""The products' series that are read."""
BASELINE_SECONDS = 1800
"""How long before an incident counts as "before", and so how much is read ahead of the span."""

_MOST_CURVES = 12
_SURGE_SECONDS = 300
_SHORTEST_IMPACT = 60
_SHORTEST_BLIND_SPOT = 120
_EFFECTS = {
    EventKind.OOM_KILLED: "OOM kills",
    EventKind.CRASHED: "crashes",
    EventKind.RESTARTED: "restarts",
    EventKind.DOWN: "an outage",
    EventKind.STORE_FAILING: "a failing store",
    EventKind.CACHE_FAILING: "a failing cache",
    EventKind.HITS_FELL: "a lower hit rate",
    EventKind.QUEUEING: "queueing",
    EventKind.SLOW: "later first tokens",
}


def reconstruct(
    since: float,
    until: float,
    *,
    recording: Recording | None,
    snapshot: Snapshot,
    report: Report,
    cluster_events: list[ClusterEvent],
    rules: Rules,
) -> Timeline:
    """`report` is the diagnosis of `snapshot`."""
    timeline = Timeline(status=Status.UNKNOWN, since=since, until=until, version=__version__)
    episodes = _from_snapshot(timeline, snapshot, report, rules)
    histories, step = [], recording.step if recording else 0
    if recording:
        histories = _workload_histories(recording, rules)
        episodes += _from_recording(recording, histories, rules)
        _describe_recording(timeline, recording, histories)
    if cluster_events:
        known = {
            each.workload
            for each in (
                *snapshot.components,
                *(recording.targets if recording else ()),
                *(recording.containers if recording else ()),
            )
            if each.namespace
        }
        nodes = {instance.node for each in snapshot.components for instance in each.instances if instance.node}
        episodes += cluster_episodes(cluster_events, known, nodes)
        _describe_events(timeline, cluster_events)
    episodes = without_repeats([each for each in episodes if each.start <= until], step)
    for each in episodes:
        each.end = None if each.recovery and each.end is not None and each.end > until else each.end
    shown = {each: None for each in episodes if each.last >= since}
    numbers: dict[Episode, int] = {}
    for members in group(episodes, step):
        if any(each in shown and each.severity is not Severity.INFO for each in members):
            number = len(timeline.incidents) + 1
            timeline.incidents.append(_incident(number, members, histories, step, until))
            numbers |= dict.fromkeys(members, number)
    causes = [each.first_cause for each in timeline.incidents]
    events = [event for each in sorted({*shown, *numbers}, key=_order) for event in _events(each, numbers.get(each))]
    timeline.events = sorted(events, key=lambda event: (event.time, event not in causes))
    worst = max((each.severity for each in timeline.incidents), key=lambda each: each.rank, default=None)
    timeline.status = Status(worst) if worst else Status.OK if timeline.examined else Status.UNKNOWN
    return timeline


def _order(episode: Episode) -> tuple[object, ...]:
    return *position(episode), episode.subject, episode.summary


def _from_snapshot(timeline: Timeline, snapshot: Snapshot, report: Report, rules: Rules) -> list[Episode]:
    episodes: list[Episode] = []
    for each in snapshot.components:
        episodes += log_episodes(each, report, rules.signatures)
        if not (times := logged_times(each)):
            if each.events or each.runs:
                why = "its lines have no date; export it with times, as `kubectl logs --timestamps` does"
                timeline.not_checked.append(Gap(f"the log of {log_name(each)}", why))
        elif (
            min(times) <= timeline.until
            and max(*times, 0 if snapshot.replayed else snapshot.time or 0) >= timeline.since
        ):
            timeline.examined.append(f"the log of {log_name(each)}")
        else:
            why = f"it runs from {moment(min(times))} to {moment(max(times))} UTC, outside this span"
            timeline.not_checked.append(Gap(f"the log of {log_name(each)}", why))
            # How it went on is unknown, so what was open at its end did not last into the span.
            episodes = [one for one in episodes if one.workload != each.workload or one.start >= timeline.since]
    return episodes


def _describe_events(timeline: Timeline, events: list[ClusterEvent]) -> None:
    if count := sum(each.last >= timeline.since and each.first <= timeline.until for each in events):
        timeline.examined.append(plural(count, "Kubernetes Event"))
    if (oldest := min(each.first for each in events)) > timeline.since + BASELINE_SECONDS:
        why = "there are none; by default a cluster keeps them for an hour"
        timeline.not_checked.append(Gap(f"Kubernetes Events before {moment(oldest)} UTC", why))


def _workload_histories(recording: Recording, rules: Rules) -> list[WorkloadHistory]:
    replicas = defaultdict(list)
    for each in recording.targets:
        if each.role is Role.ENGINE and name_of(each, Meaning.FIRST_TOKEN_COUNT):
            replicas[each.workload].append(each)
    return [WorkloadHistory(each, recording, rules.thresholds) for each in replicas.values()]


def _from_recording(recording: Recording, histories: list[WorkloadHistory], rules: Rules) -> Iterator[Episode]:
    for target in recording.targets:
        yield from servers.ServerHistory(target, recording, rules.thresholds).episodes()
    for history in histories:
        yield from history.episodes(len(histories))
    yield from container_episodes(recording)
    yield from finding_episodes(recording)


def _describe_recording(timeline: Timeline, recording: Recording, histories: list[WorkloadHistory]) -> None:
    times = [time for time in recording.times if time >= timeline.since] or recording.times[-1:]
    targets = [
        each for each in recording.targets if each.role is not Role.STORE or each.series.keys() - servers.EXPORTERS
    ]
    containers = [each for each in recording.containers if each.is_engine_or_cache]
    seen = {time for each in targets for points in (each.up, *each.series.values()) for time in points}
    seen |= {time for each in containers for time in (*each.memory, *each.restarts)} | recording.watched.keys()
    timeline.not_checked += recording.gaps
    if seen.isdisjoint(times):
        why = "it has no series of kvdoctor, vLLM, SGLang or LMCache in this span"
        timeline.not_checked.append(Gap(recording.source, why))
        return
    parts = [plural(len(found), noun) for noun, found in (("server", targets), ("container", containers)) if found]
    parts += ["agents' findings"] if recording.watched else []
    timeline.examined.append(f"{listing(parts)} in {recording.source}, every {format_duration(recording.step)}")
    blind = [list(run) for is_seen, run in groupby(times, seen.__contains__) if not is_seen]
    for run in [each for each in blind if each[-1] - each[0] >= _SHORTEST_BLIND_SPOT][:5]:
        timeline.not_checked.append(Gap(f"{moment(run[0])} to {moment(run[-1])} UTC", "Prometheus has no samples"))
    if not containers and any(each.namespace for each in targets):
        timeline.not_checked.append(Gap("OOM kills and rollouts", "no series of cAdvisor or kube-state-metrics"))
    for history in histories[:_MOST_CURVES]:
        hits, first_tokens = history.curves(timeline.since)
        timeline.hit_rates.append(hits)
        timeline.first_token_seconds.append(first_tokens)
    memory = [
        _peaks(f"{each.pod}/{each.container}", each.memory, times, each.limit) for each in containers if each.memory
    ]
    caches = ((each, each.series.get(name_of(each, Meaning.CACHE_BYTES))) for each in targets)
    memory += [_peaks(f"cache of {each.name}", points, times, {}) for each, points in caches if points]
    timeline.memory = sorted(memory, key=_fullness, reverse=True)[:_MOST_CURVES]


def _peaks(name: str, points: Points, times: list[float], limit: Points) -> Curve:
    size = math.ceil(len(times) / CURVE_POINTS)
    parts = (times[at : at + size] for at in range(0, len(times), size))
    peaks = [(part[-1], max((points[time] for time in part if time in points), default=None)) for part in parts]
    return Curve(name, peaks, next(reversed(limit.values()), None))


def _fullness(curve: Curve) -> float:
    return max(value or 0 for _, value in curve.points) / curve.limit if curve.limit else 0


def _incident(
    number: int, members: list[Episode], histories: list[WorkloadHistory], step: float, until: float
) -> Incident:
    faults = [each for each in members if each.severity is not Severity.INFO]
    affected = [
        history
        for history in histories
        if any(
            each.workload == history.name or (each.affects_others and each.namespace in ("", history.namespace))
            for each in members
        )
    ]
    cause = first_cause(members, step)
    start, last = min(each.start for each in faults), max(each.last for each in faults)
    if not cause and (cause := next(filter(None, (each.surge(start, _SURGE_SECONDS) for each in affected)), None)):
        members.append(cause)
    began = min(start, cause.start) if cause and cause.kind is not EventKind.ROLLOUT else start
    impacts = [
        Impact(
            each.name,
            each.performance(began - BASELINE_SECONDS, began),
            each.performance(began, min(until + step, last if last > began else began + _SHORTEST_IMPACT)),
        )
        for each in affected
    ]
    return Incident(
        number=number,
        severity=max((each.severity for each in faults), key=lambda each: each.rank),
        start=began,
        end=None if math.isinf(last) else last,
        first_cause=next(_events(cause, number)) if cause else None,
        summary=_summary(cause, sorted(faults, key=_order)),
        impacts=[each for each in impacts if each.before or each.during],
    )


def _summary(cause: Episode | None, faults: list[Episode]) -> str:
    first = cause or faults[0]
    later = [each for each in faults if each is not first]
    words = dict.fromkeys(
        filter(
            None,
            (
                _EFFECTS.get(each.kind) or each.check
                for each in later
                if each.kind is not first.kind or each.check != first.check
            ),
        )
    )
    repeats = sum((each.kind, each.check, each.workload) == (first.kind, first.check, first.workload) for each in later)
    return " ".join(
        filter(
            None,
            [
                f"{first.subject}: {first.summary}",
                f"There {'was' if repeats == 1 else 'were'} {repeats:,} more like it." if repeats else "",
                f"Then came {listing(list(words), 5)}." if words else "",
                "" if cause else "No cause shows in these sources.",
            ],
        )
    )


def _events(episode: Episode, incident: int | None) -> Iterator[Event]:
    start = Event(
        time=episode.start,
        kind=episode.kind,
        severity=episode.severity,
        subject=episode.subject,
        summary=episode.summary,
        earliest=episode.earliest,
        check=episode.check,
        incident=incident,
        evidence=episode.evidence,
    )
    yield start
    if episode.recovery and episode.end is not None:
        yield replace(
            start,
            time=episode.end,
            severity=Severity.INFO,
            summary=episode.recovery,
            recovery=True,
            earliest=None,
            evidence=[],
        )
