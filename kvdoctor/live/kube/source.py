"""`--kube`."""

import re
import time

from msgspec.structs import replace

from kvdoctor.errors import KvdoctorError
from kvdoctor.live.kube.api import ApiError, KubeApi
from kvdoctor.live.kube.digests import PodDigester, digest
from kvdoctor.live.kube.mirror import Mirror
from kvdoctor.live.kube.own_pod import join_own_pod
from kvdoctor.live.kube.pod_memory import PodMemory
from kvdoctor.live.kube.pod_signals import PodSignals
from kvdoctor.live.kube.progress import Progress
from kvdoctor.live.kube.reading import ClusterReading
from kvdoctor.live.kube.resources import BUILT_IN, PODS, Discovery, Resource, discover
from kvdoctor.live.kube.sampling import choose_pods_to_read
from kvdoctor.live.kube.workers import map_at_once
from kvdoctor.live.monitoring.prometheus_api import PrometheusApi
from kvdoctor.live.rotation import Rotation
from kvdoctor.model import Controller, Gap, Snapshot
from kvdoctor.model.options import Access, Assumptions, ClusterSelection
from kvdoctor.model.source import Source

_DISCOVER_EVERY = 300.0
_LISTINGS_AT_ONCE = 4
_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?")


class Cluster(Source):
    def __init__(
        self, selection: ClusterSelection, access: Access, assumptions: Assumptions, prometheus: str, horizon: float
    ) -> None:
        _validate(selection)
        self._selection = selection
        self._assumptions = assumptions
        self.api = api = KubeApi(access.timeout, selection.context, selection.namespace)
        self.name = f"cluster {api.context}".strip()
        self._namespace = "" if selection.all_namespaces else api.namespace
        pods = replace(PODS, fields=f"metadata.name={selection.pod}") if selection.pod else PODS
        self._pods = Mirror(api, pods, self._namespace, PodDigester(), selection.selector)
        self._mirrors: dict[Resource, Mirror] = {}
        self._discovery = Discovery([], False, [])
        self._discovered: float | None = None
        self._signals = PodSignals(api, access, assumptions.signatures, api.in_cluster and bool(selection.pod))
        history = PrometheusApi(prometheus, access) if prometheus else None
        self._memory = PodMemory(api, self._namespace, selection.selector, history, horizon)
        self._rotation = Rotation(selection.max_pods)
        self._first = True
        self.controllers: dict[str, Controller] = {}
        """By workload, as of the latest reading."""

    def collect(self) -> Snapshot:
        first, self._first = self._first, False
        with Progress(wanted=first) as progress:
            gaps = self._refresh(progress)
            objects = {resource: mirror.objects() for resource, mirror in self._mirrors.items()}
            reading = ClusterReading(self._pods.objects(), objects, self.name, self._selection, self._assumptions)
            snapshot = reading.snapshot
            chosen = choose_pods_to_read(reading.groups, snapshot, self._rotation)
            snapshot.gaps = [*gaps, *snapshot.gaps, *self._signals.read(chosen, reading.groups, progress)]
        reading.attach_events()
        if not self._selection.pod:
            snapshot.gaps += self._memory.attach(snapshot.components, self._discovery.has_pod_metrics)
        if self._selection.all_namespaces and not self._selection.selector:
            snapshot.whole_scopes.append(self.name)
        self.controllers = {each.workload: each.controller for each in snapshot.components if each.controller}
        return snapshot

    def claim(self, live: Snapshot) -> None:
        if self._selection.pod and self.api.in_cluster:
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
        if not self._selection.pod:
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


def _validate(selection: ClusterSelection) -> None:
    if selection.all_namespaces and (selection.namespace or selection.pod):
        raise KvdoctorError("-A means every namespace, so it cannot go with -n or --pod")
    for flag, name in (("--namespace", selection.namespace), ("--pod", selection.pod)):
        if name and not _NAME.fullmatch(name):
            raise KvdoctorError(f"{flag}: {name!r} is not a Kubernetes name")
