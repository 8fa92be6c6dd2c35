"""`--prometheus`: agents' findings, and the raw series of engines and cache servers that have no agent."""

import json
from collections import defaultdict
from itertools import chain, zip_longest

from msgspec.structs import replace

from kvdoctor.collectors.cadvisor import Place, WorkingSets, container_usage, place_of
from kvdoctor.collectors.prometheus_api import Labels, PrometheusApi, one_of
from kvdoctor.collectors.prometheus_findings import read_findings, target_names
from kvdoctor.collectors.relaying import Relay
from kvdoctor.effective.metrics import same_process
from kvdoctor.model import Basis, Component, Gap, Origin, Role, Snapshot
from kvdoctor.options import Options
from kvdoctor.readers.intake import Document
from kvdoctor.readers.metrics import read_page
from kvdoctor.units import listing

SCOPE = "prometheus"
_SERIES = "(vllm:|sglang:|lmcache[:_]).+"
_IMAGES = ".*(lmcache|vllm|sglang|mooncake).*"
_TARGET_LABELS = ("job", "instance", "namespace", "pod", "container", "endpoint", "service", "node")
_TARGETS_PER_QUERY = 10
_RATE_WINDOW = 300.0
_REMEMBERED = 3600.0


class Prometheus(Relay):
    def __init__(self, options: Options) -> None:
        self._api = PrometheusApi(options)
        super().__init__(self._api.address, options)
        self.name = self._api.name
        self.deadline = None  # Each query has its own.
        self._working_sets = WorkingSets(self._api, options.horizon)

    def read(self, snapshot: Snapshot) -> list[Component]:
        now = self._api.now()
        if self.options.relay:
            read_findings(self._api, snapshot)
        targets = self._targets(snapshot)
        for start in range(0, len(targets), _TARGETS_PER_QUERY):
            snapshot.components += self._read_targets(targets[start : start + _TARGETS_PER_QUERY], now)
        if not self.options.names_cluster:
            self._read_memory(snapshot)
        self._note_failing_scrapes(snapshot, now)
        if not (snapshot.components or snapshot.findings or snapshot.examined or self.options.names_cluster):
            snapshot.gaps.append(Gap(self.name, "it has no current series of kvdoctor, vLLM, SGLang or LMCache"))
        return []

    def close(self) -> None:
        self._api.close()

    def _targets(self, snapshot: Snapshot) -> list[Labels]:
        """Workloads take turns up to --max-pods. Beside --kube, pods are left to it, since it knows their settings."""
        pods = ',pod=""' if self.options.names_cluster else ""
        query = f'count by (instance, namespace, pod) ({{__name__=~"{_SERIES}",instance!=""{pods}}})'
        by_workload = defaultdict(list)
        for labels, _ in sorted(self._api.instant(query), key=lambda series: series[0]["instance"]):
            by_workload[target_names(labels)[1]].append(labels)
        targets, most = list(filter(None, chain(*zip_longest(*by_workload.values())))), self.options.max_pods
        if len(targets) > most:
            what = f"series of {len(targets) - most:,} of {len(targets):,} targets"
            snapshot.gaps.append(Gap(what, f"only {most} are read; raise --max-pods"))
        return targets[:most]

    def _read_targets(self, targets: list[Labels], now: float) -> list[Component]:
        instances = one_of(labels["instance"] for labels in targets)
        query = f'{{__name__=~"{_SERIES}|process_start_time_seconds",__name__!~".+_created",instance=~{instances}}}'
        earlier, latest = (self._pages(query, at) for at in (now - _RATE_WINDOW, now))
        components = []
        for labels in targets:
            if not (component := latest.get(labels["instance"])):
                continue
            before = earlier[labels["instance"]].pages if labels["instance"] in earlier else {}
            for page, scrapes in component.pages.items():
                if page in before and same_process(before[page][0], scrapes[0]):
                    scrapes.insert(0, before[page][0])
            name, workload = target_names(labels)
            # One pod may serve an engine's page and a cache server's.
            suffix = "" if component.role is Role.ENGINE or name == workload else f"/{component.role}"
            component.name = f"{name} ({labels['instance']})" if name != labels["instance"] else name
            component.workload = workload + suffix
            component.namespace, component.hostnames = labels.get("namespace", ""), [labels.get("pod") or name]
            components.append(component)
        return components

    def _pages(self, query: str, at: float) -> dict[str, Component]:
        """Each target's series are written back as the page that it served, and read as any other page is."""
        lines: dict[str, dict[str, float]] = defaultdict(dict)
        for labels, reading in self._api.instant(query, at):
            instance, name = labels["instance"], labels.pop("__name__")
            own = (f"{key}={json.dumps(text, ensure_ascii=False)}" for key, text in labels.items() if _is_own(key))
            lines[instance][f"{name}{{{','.join(own)}}}"] = reading.used  # Two jobs may scrape one target.
        pages = {}
        for instance, samples in lines.items():
            text = "".join(f"{series} {value!r}\n" for series, value in samples.items())
            if page := read_page(Document(f"{self.name} instance {instance}", SCOPE, text, first_line=0), at):
                pages[instance] = page
        return pages

    def _read_memory(self, snapshot: Snapshot) -> None:
        """An `lm://` server has no series of its own, so its container is known only by its image."""
        matchers = f'image=~"{_IMAGES}",container!="",container!="POD"'
        by_container = "max by (namespace, pod, container)"
        limits = self._api.instant(f"{by_container} (container_spec_memory_limit_bytes{{{matchers}}}) > 0")
        if not limits:
            return
        starts = self._api.instant(f"{by_container} (container_start_time_seconds{{{matchers}}})")
        started = {place_of(labels): reading.used for labels, reading in starts}
        readings = self._working_sets.read(matchers)
        for labels, limit in limits:
            place = place_of(labels)
            if this_life := [each for each in readings.get(place, []) if each.time >= started.get(place, 0)]:
                usage = container_usage(self.name, place, limit.used, this_life, started.get(place))
                snapshot.components.append(replace(self._container(place), usage=[usage]))

    def _container(self, place: Place) -> Component:
        namespace, pod, container = place
        name, workload = target_names({"namespace": namespace, "pod": pod})
        return Component(
            name=f"{name}/{container}",
            workload=workload,
            role=Role.UNKNOWN,
            basis=Basis.SIGNALS,
            origin=Origin(self.name),
            scope=SCOPE,
            namespace=namespace,
        )

    def _note_failing_scrapes(self, snapshot: Snapshot, now: float) -> None:
        """The series of a dead engine or agent vanish, which must not read as health."""
        if failing := {labels.get("instance", "") for labels, _ in self._api.instant("up == 0")}:
            ours = self._api.label_values("instance", f'{{__name__=~"{_SERIES}|kvdoctor_.+"}}', now - _REMEMBERED)
            if lost := sorted(failing.intersection(ours)):
                snapshot.gaps.append(Gap(listing(lost), "Prometheus had its series, and now fails to scrape it"))


def _is_own(label: str) -> bool:
    return label not in _TARGET_LABELS
