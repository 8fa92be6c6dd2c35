"""Reading the logs and servers of the chosen pods, a bounded number at a time."""

import time
from collections import defaultdict
from collections.abc import Iterator

from kvdoctor.errors import KvdoctorError
from kvdoctor.inputs.joining.signals import merge
from kvdoctor.live.kube.api import CONNECTIONS, ApiError, KubeApi
from kvdoctor.live.kube.digests import Pod
from kvdoctor.live.kube.pod_logs import PodLog
from kvdoctor.live.kube.pod_servers import server_of
from kvdoctor.live.kube.progress import Progress
from kvdoctor.live.kube.reading import Group
from kvdoctor.live.kube.resources import explain
from kvdoctor.live.kube.workers import map_at_once
from kvdoctor.live.network import Target
from kvdoctor.model import Component, Contact, Gap, Instance, Outcome
from kvdoctor.model.findings import merge_gaps
from kvdoctor.model.options import Access

_RECENT_DEATH = 1800.0
"""Seconds for which the log of a container's previous life still matters once it is ready again."""

Life = tuple[str, str, int]
"""A pod's uid, a container and its restart count."""


class PodSignals:
    """Keeps a container's connection while it is chosen, and its place in the log for as long as it lives."""

    def __init__(self, api: KubeApi, access: Access, site_files: tuple[str, ...], in_own_pod: bool) -> None:
        self._api = api
        self._access = access
        self._site_files = site_files
        self._in_own_pod = in_own_pod
        self._logs: dict[Life, PodLog] = {}
        self._servers: dict[tuple[Life, str], Target | None] = {}
        self._silent: dict[tuple[Life, str], Gap] = {}
        """The servers that used up their time-out, in the order in which they are tried again."""
        self._resting: set[tuple[Life, str]] = set()

    def read(self, chosen: list[Group], everyone: list[Group], progress: Progress) -> list[Gap]:
        containers: dict[Life, list[Component]] = defaultdict(list)
        for group in chosen:
            for component in group.components:
                containers[_life(group.pods[0], component)].append(component)
        alive = {_life(pod, component) for group in everyone for pod in group.pods for component in group.components}
        self._logs = {life: log for life, log in self._logs.items() if life in alive}
        self._disconnect(keep=set(containers))
        # Behind a network policy every pod is silent, and asking them all again would hold up each reading.
        self._resting = set(list(self._silent)[CONNECTIONS:])
        for life, (first, *_) in containers.items():
            if life not in self._logs:
                place = first.namespace, first.instances[0].name, first.container.name
                self._logs[life] = PodLog(self._api, *place, self._site_files)
        progress.begin("Reading logs and metrics", len(containers))
        gaps = []
        for found in map_at_once(lambda life: self._read_container(life, containers[life]), containers, CONNECTIONS):
            gaps += found
            progress.advance()
        return merge_gaps(gaps)

    def close(self) -> None:
        self._disconnect(keep=set())

    def _disconnect(self, keep: set[Life]) -> None:
        self._silent = {key: gap for key, gap in self._silent.items() if key[0] in keep}
        for key in [key for key in self._servers if key[0] not in keep]:
            if server := self._servers.pop(key):
                server.close()

    def _read_container(self, life: Life, components: list[Component]) -> list[tuple[str, Gap]]:
        gaps = [(components[0].workload, gap) for gap in self._read_log(life, components)]
        for component in components:
            gaps += [(component.workload, gap) for gap in self._ask(life, component)]
        return gaps

    def _read_log(self, life: Life, components: list[Component]) -> Iterator[Gap]:
        first, instance, log = components[0], components[0].instances[0], self._logs[life]
        if instance.waiting and not instance.last_termination:
            yield Gap("log", f"the container has not started: {instance.waiting}")
            return
        what = "log"
        try:
            for part in log.current():
                merge(next((each for each in components if each.role is part.role), first), part)
            if log.has_unread_lines:
                yield Gap("part of the log", "it was too long to read at once, so only its start and its end were read")
            # While a container waits to restart, its current log is that of its last life already.
            if instance.restarts and not instance.waiting and _died_lately(instance):
                what = "previous log"
                first.events = [*log.previous(), *first.events]
        except ApiError as error:
            yield Gap(what, explain(error, "get", "pods/log", first.namespace).replace(instance.name, "POD"))

    def _ask(self, life: Life, component: Component) -> Iterator[Gap]:
        instance, key = component.instances[0], (life, component.name)
        if not instance.address or instance.waiting:
            return
        if key in self._resting:
            yield self._silent[key]
            return
        self._silent.pop(key, None)
        began = time.monotonic()
        try:
            if key not in self._servers:
                self._servers[key] = server_of(component, self._api, self._access, self._in_own_pod)
            if not (server := self._servers[key]):
                return
            reading = server.collect()
        except KvdoctorError as error:
            yield Gap("metrics", str(error))
            return
        for gap in reading.gaps:
            yield Gap(gap.what.replace(server.name, "").removesuffix(" of ") or "metrics", gap.why)
        part = reading.components[0]
        contact = part.contact
        if not contact or contact.outcome is Outcome.ANSWERED:
            merge(component, part)
        elif contact.outcome is Outcome.BROKEN and "/health" in contact.detail:
            # The engine's own verdict. Any other failure may be a network policy that stops only kvdoctor.
            component.contact = Contact(contact.address, contact.outcome, contact.detail)
        else:
            gap = Gap("metrics", contact.detail.replace(instance.address, "POD"))
            if time.monotonic() - began >= self._access.timeout:
                self._silent[key] = gap
            yield gap


def _life(pod: Pod, component: Component) -> Life:
    return pod.uid, component.container.name, pod.instances[component.container.name].restarts


def _died_lately(instance: Instance) -> bool:
    ended = instance.last_termination.time if instance.last_termination else None
    return not instance.ready or ended is None or time.time() - ended < _RECENT_DEATH
