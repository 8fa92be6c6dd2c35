"""The sources that a set of options names. Each kind is imported only when it is asked for."""

from kvdoctor.options import Options
from kvdoctor.source import Source


def open_sources(options: Options) -> list[Source]:
    sources: list[Source] = []
    if options.paths:
        from kvdoctor.readers.files import FileSource

        sources.append(FileSource(options))
    if options.urls:
        from kvdoctor.collectors.urls import url_source

        sources += {source.name: source for source in (url_source(url, options) for url in options.urls)}.values()
    if options.names_cluster:
        from kvdoctor.collectors.kube.source import Cluster

        sources.append(Cluster(options))
    if options.agents:
        from kvdoctor.collectors.agent import Agent

        sources += {agent.name: agent for agent in (Agent(url, options) for url in options.agents)}.values()
    if options.prometheus:
        from kvdoctor.collectors.prometheus import Prometheus

        sources.append(Prometheus(options))
    if options.follow_logs:
        from kvdoctor.collectors.log_files import FollowedLog

        sources += [FollowedLog(path, options) for path in dict.fromkeys(options.follow_logs)]
    if options.host or not sources:
        from kvdoctor.collectors.host.source import HostSource

        sources.append(HostSource(options, sources))
    return sources
