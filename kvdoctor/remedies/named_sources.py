"""Which of the journal's entries belong to the sources that a command names."""

import os
from collections.abc import Iterable
from contextlib import closing
from functools import cached_property
from pathlib import Path

from kvdoctor.remedies.journal import Entry
from kvdoctor.remedies.options import FixOptions
from kvdoctor.remedies.targets.base import Target
from kvdoctor.remedies.targets.files import File
from kvdoctor.remedies.targets.servers import ServerSetting
from kvdoctor.remedies.targets.workloads import Workload


class NamedSources:
    def __init__(self, options: FixOptions) -> None:
        self._options = options

    def select(self, entries: Iterable[Entry]) -> list[Entry]:
        """All of them, when no source is named."""
        return [entry for entry in entries if not self._options.names_sources or self._includes(entry.target)]

    def _includes(self, target: Target) -> bool:
        if isinstance(target, File):
            path = Path(target.path)
            named = any(path.is_relative_to(os.path.realpath(each)) for each in self._options.paths)
            return named or any(map(path.is_relative_to, self._linked))
        if isinstance(target, ServerSetting):
            return bool(target.named_in(self._options.urls))
        return isinstance(target, Workload) and self._options.names_cluster and self._selects(target)

    @cached_property
    def _linked(self) -> list[str]:
        """Where the links inside the named folders lead: the journal holds resolved paths."""
        inside = (each for path in self._options.paths for each in Path(path).rglob("*"))
        return [os.path.realpath(each) for each in inside if each.is_symlink()]

    @cached_property
    def _context_and_namespace(self) -> tuple[str, str]:
        from kvdoctor.live.kube.api import KubeApi

        cluster = self._options.cluster
        with closing(KubeApi(self._options.access.timeout, cluster.context, cluster.namespace)) as api:
            return "" if api.in_cluster else api.context, api.namespace

    def _selects(self, workload: Workload) -> bool:
        cluster, (context, namespace) = self._options.cluster, self._context_and_namespace
        if workload.context != context or not (cluster.all_namespaces or workload.namespace == namespace):
            return False
        if not (cluster.selector or cluster.pod):
            return True
        with workload.connected(self._options.access) as api:
            pods = workload.pods(api, cluster.selector)
        return any(cluster.pod in ("", pod["metadata"]["name"]) for pod in pods)
