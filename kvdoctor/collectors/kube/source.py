"""`--kube`."""

import re
import time

from msgspec.structs import replace

from kvdoctor.collectors.kube.api import ApiError, KubeApi
from kvdoctor.collectors.kube.digests import PodDigester, digest
from kvdoctor.collectors.kube.mirror import Mirror
from kvdoctor.collectors.kube.own_pod import join_own_pod
from kvdoctor.collectors.kube.pod_memory import PodMemory
from kvdoctor.collectors.kube.pod_signals import PodSignals
from kvdoctor.collectors.kube.progress import Progress
from kvdoctor.collectors.kube.reading import ClusterReading
from kvdoctor.collectors.kube.resources import BUILT_IN, PODS, Discovery, Resource, discover
from kvdoctor.collectors.kube.sampling import single_out
from kvdoctor.collectors.kube.workers import map_at_once
from kvdoctor.errors import KvdoctorError
from kvdoctor.model import Controller, Gap, Snapshot
from kvdoctor.options import Options
from kvdoctor.source import Source

_DISCOVER_EVERY = 300.0
_LISTINGS_AT_ONCE = 4
_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?")


class Cluster(Source):
    def __init__(self, options: Options) -> None:
        _validate(options)
        self._options = options
        self.api = api = KubeApi(options)
        self.name = f"cluster {api.context}".strip()
        self._namespace = "" if options.all_namespaces else api.namespace
        pods = replace(PODS, fields=f"metadata.name={options.pod}") if options.pod else PODS
        self._pods = Mirror(api, pods, self._namespace, PodDigester(), options.selector)
        self._mirrors: dict[Resource, Mirror] = {}
        self._discovery = Discovery([], False, [])
        self._discovered: float | None = None
        self._signals = PodSignals(api, options)
        self._memory = PodMemory(api, self._namespace, options)
        self._first = True
        self.controllers: dict[str, Controller] = {}
        """By workload, as of the latest reading."""

    def collect(self) -> Snapshot:
        first, self._first = self._first, False
        with Progress(wanted=first) as progress:
            gaps = self._refresh(progress)
            objects = {resource: mirror.objects() for resource, mirror in self._mirrors.items()}
            reading = ClusterReading(self._pods.objects(), objects, self.name, self._options)
            snapshot = reading.snapshot
            chosen = single_out(reading.groups, snapshot, self._options.max_pods)
            snapshot.gaps = [*gaps, *snapshot.gaps, *self._signals.read(chosen, progress)]
        reading.attach_events()
        if not self._options.pod:
            snapshot.gaps += self._memory.attach(snapshot.components, self._discovery.has_pod_metrics)
        if self._options.all_namespaces and not self._options.selector:
            snapshot.whole_scopes.append(self.name)
        self.controllers = {each.workload: each.controller for each in snapshot.components if each.controller}
        return snapshot

    def claim(self, live: Snapshot) -> None:
        if self._options.pod and self.api.in_cluster:
            join_own_pod(live, self.name)

    def close(self) -> None:
        for mirror in (self._pods, *self._mirrors.values()):
            mirror.close()
        self._signals.close()
        self._memory.close()
        self.api.close()

    def _refresh(self, progress: Progress) -> list[Gap]:
        """Without a current list of pods the whole source is down: what was last seen may no longer be true."""
        self._pods.refresh()
        if self._pods.error and (gap := self._pods.gap()):
            hint = ", or pass -n" if self._pods.error.status == 403 and not self._namespace else ""
            raise KvdoctorError(f"pods cannot be listed: {gap.why}{hint}")
        if not self._options.pod:
            self._discover()
        progress.begin("Listing objects", len(self._mirrors))
        for _ in map_at_once(Mirror.refresh, self._mirrors.values(), _LISTINGS_AT_ONCE):
            progress.advance()
        gaps = (mirror.gap() for mirror in (self._pods, *self._mirrors.values()))
        return [*filter(None, gaps), *self._discovery.gaps]

    def _discover(self) -> None:
        if self._discovered is not None and time.monotonic() - self._discovered < _DISCOVER_EVERY:
            return
        try:
            self._discovery, self._discovered = discover(self.api), time.monotonic()
        except ApiError as error:
            self._discovery = replace(self._discovery, gaps=[Gap("custom resources", str(error))])
        wanted = (*BUILT_IN, *self._discovery.custom)
        for resource in self._mirrors.keys() - set(wanted):
            self._mirrors.pop(resource).close()
        for resource in wanted:
            if resource not in self._mirrors:
                self._mirrors[resource] = Mirror(self.api, resource, self._namespace, digest)


def _validate(options: Options) -> None:
    if options.all_namespaces and (options.namespace or options.pod):
        raise KvdoctorError("-A means every namespace, so it cannot go with -n or --pod")
    for flag, name in (("--namespace", options.namespace), ("--pod", options.pod)):
        if name and not _NAME.fullmatch(name):
            raise KvdoctorError(f"{flag}: {name!r} is not a Kubernetes name")
