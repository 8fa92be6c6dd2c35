"""From options and a span of time to a timeline."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from kvdoctor.app.observer import Observer
from kvdoctor.app.options import Options
from kvdoctor.app.sources import open_sources
from kvdoctor.diagnosis import diagnose
from kvdoctor.diagnosis.timeline.account import BASELINE_SECONDS, SERIES, reconstruct
from kvdoctor.errors import KvdoctorError
from kvdoctor.inputs.cluster_events import read_event
from kvdoctor.inputs.files import FileSource
from kvdoctor.model import Gap, Report, Snapshot, Status
from kvdoctor.model.recording import ClusterEvent, Recording
from kvdoctor.model.source import Source
from kvdoctor.model.timeline import Timeline

_LONGEST_DAYS = 92


def timeline(options: Options, since: float, until: float) -> Timeline:
    """Raises KvdoctorError for a span or sources from which no timeline can come."""
    if options.prometheus and until - since > _LONGEST_DAYS * 86400:
        raise KvdoctorError(f"--since: at most {_LONGEST_DAYS} days are read from Prometheus at once")
    present = replace(options, prometheus="", urls=(), agents=(), follow=False)
    if options.prometheus and not (options.kube or options.context):
        present = replace(present, namespace="", all_namespaces=False)  # They only narrow the series.
    has_logs = present.paths or present.follow_logs or present.names_cluster or present.host
    if not has_logs and not options.prometheus:
        raise KvdoctorError("a timeline needs a source that remembers: --prometheus, --kube, or saved logs and Events")
    gaps = [Gap("--url and --agent", "they show only the present")] if options.urls or options.agents else []
    if not has_logs:
        return timeline_of(
            Snapshot(gaps=gaps), Report(status=Status.UNKNOWN), Observer([], options), options, since, until
        )
    sources = open_sources(present)
    with Observer(sources, present) as observer:
        snapshot = observer.observe()
        snapshot.gaps += gaps
        return timeline_of(snapshot, diagnose(snapshot, options.rules), observer, options, since, until)


def timeline_of(
    snapshot: Snapshot, report: Report, observer: Observer, options: Options, since: float, until: float
) -> Timeline:
    """For a snapshot that `observer` has just taken."""
    gaps = list(snapshot.gaps)
    recording = _recording(options, since, until, gaps) if options.prometheus else None
    events = _cluster_events(observer.sources, options, gaps)
    found = reconstruct(
        since, until, recording=recording, snapshot=snapshot, report=report, cluster_events=events, rules=options.rules
    )
    with_events = {each.origin.source for each in events}
    gaps = [gap for gap in gaps if gap.what not in with_events]
    if not options.prometheus:
        gaps.append(Gap("hit rate and time to first token", "pass --prometheus"))
    if time.localtime(since).tm_gmtoff and any(each.runs for each in snapshot.components):
        gaps.append(Gap("the zone of log lines that name none", "they are taken to be in UTC, as a container's are"))
    found.not_checked = [*found.not_checked, *gaps]
    return observer.redactor.redact(found)


def _recording(options: Options, since: float, until: float, gaps: list[Gap]) -> Recording | None:
    from kvdoctor.live.monitoring.prometheus_api import PrometheusApi
    from kvdoctor.live.monitoring.recording import read_recording
    from kvdoctor.live.network import Unreachable

    api = PrometheusApi(options.prometheus, options.access)
    namespace = "" if options.all_namespaces else options.namespace
    try:
        start = since - BASELINE_SECONDS
        return read_recording(api, SERIES, start, until, namespace=namespace, most_targets=options.max_pods)
    except (Unreachable, KvdoctorError) as error:
        gaps.insert(0, Gap(api.name, str(error)))
        return None
    finally:
        api.close()


def _cluster_events(sources: Sequence[Source], options: Options, gaps: list[Gap]) -> list[ClusterEvent]:
    saved = (node for each in sources if isinstance(each, FileSource) for node in each.cluster_events)
    events = list(filter(None, map(read_event, saved)))
    if options.names_cluster and sources:
        from kvdoctor.live.kube.events import list_events
        from kvdoctor.live.kube.source import Cluster

        for cluster in (each for each in sources if isinstance(each, Cluster)):
            namespace = "" if options.all_namespaces else cluster.api.namespace
            listed, missed = list_events(cluster.api, namespace, cluster.name)
            events += listed
            gaps += missed
    return events
