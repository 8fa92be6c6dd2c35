"""The sources that a set of options names. Each kind is imported only when it is asked for."""

from kvdoctor.app.options import Options
from kvdoctor.model.source import Source


def open_sources(options: Options) -> list[Source]:
    sources: list[Source] = []
    if options.paths:
        from kvdoctor.inputs.files import FileSource

        sources.append(FileSource(options.paths, options.assumptions))
    if options.urls:
        from kvdoctor.live.urls import url_source

        sources += {
            source.name: source for source in (url_source(url, options.access) for url in options.urls)
        }.values()
    if options.names_cluster:
        from kvdoctor.live.kube.source import Cluster

        sources.append(
            Cluster(options.cluster, options.access, options.assumptions, options.prometheus, options.horizon)
        )
    if options.agents:
        from kvdoctor.live.monitoring.agent import Agent

        sources += {agent.name: agent for agent in (Agent(url, options.access) for url in options.agents)}.values()
    if options.prometheus:
        from kvdoctor.live.monitoring.prometheus import Prometheus

        sources.append(
            Prometheus(
                options.prometheus,
                options.access,
                horizon=options.horizon,
                most_targets=options.max_pods,
                beside_cluster=options.names_cluster,
                describe=_describe_check if options.relay else None,
            )
        )
    if options.follow_logs:
        from kvdoctor.live.log_files import FollowedLog

        sources += [
            FollowedLog(path, options.timeout, options.signatures) for path in dict.fromkeys(options.follow_logs)
        ]
    if options.host or not sources:
        from kvdoctor.live.host.source import HostSource

        versions = options.assumptions.versions
        sources.append(HostSource(options.host_roots, options.access, versions, sources, options.follow_logs))
    return sources


def _describe_check(check_id: str) -> tuple[str, str]:
    from kvdoctor.checks.registry import all_checks

    check = all_checks().get(check_id)
    return (check.title, check.remedy) if check else (check_id, "")
