"""`--prometheus`: agents' findings, and the raw series of engines and cache servers that have no agent."""

import json
from collections import defaultdict
from functools import lru_cache

from msgspec.structs import replace

from kvdoctor.inputs.intake import Document
from kvdoctor.inputs.readings.metrics import read_page
from kvdoctor.live.monitoring.cadvisor import Place, WorkingSets, container_usage, place_of
from kvdoctor.live.monitoring.own_history import exported_usage
from kvdoctor.live.monitoring.prometheus_api import Labels, PrometheusApi, one_of
from kvdoctor.live.monitoring.prometheus_findings import Describe, read_findings, target_names
from kvdoctor.live.monitoring.relaying import Relay
from kvdoctor.live.network import Unreachable
from kvdoctor.live.rotation import Candidate, Rotation
from kvdoctor.model import Basis, Component, Gap, Origin, Reading, Role, Snapshot
from kvdoctor.model.metrics import same_process
from kvdoctor.model.options import Access
from kvdoctor.model.units import listing
from kvdoctor.model.usage import UsageKey
from kvdoctor.products.lmcache import series as lmcache
from kvdoctor.products.meanings import Meaning
from kvdoctor.products.registry import all_products, series_names
from kvdoctor.products.series_spellings import kept_buckets, spellings

SCOPE = "prometheus"
_PREFIXES = [each for product in all_products() for page in product.pages for each in spellings(page.prefix)]
_SERIES = f"({'|'.join(_PREFIXES)}).*"
_BUCKETS = one_of(kept_buckets())
_IMAGES = ".*(lmcache|vllm|sglang|mooncake).*"
_TARGET_LABELS = ("job", "instance", "namespace", "pod", "container", "endpoint", "service", "node")
_TARGETS_PER_QUERY = 10
_RATE_WINDOW = 300.0
_HORIZONS_RECALLED = 3
_REMEMBERED = 3600.0


class Prometheus(Relay):
    def __init__(
        self,
        url: str,
        access: Access,
        *,
        horizon: float,
        most_targets: int,
        beside_cluster: bool,
        describe: Describe | None,
    ) -> None:
        """Agents' findings are read only with `describe`. Beside a cluster, pods are left to it."""
        self._api = PrometheusApi(url, access)
        self._rotation = Rotation(most_targets)
        self._beside_cluster = beside_cluster
        self._describe = describe
        super().__init__(self._api.address, access)
        self.name = self._api.name
        self.deadline = None  # Each query has its own.
        self._working_sets = WorkingSets(self._api, horizon)
        self._seconds_to_recall = 0 if describe else _HORIZONS_RECALLED * horizon
        self._recalled: dict[UsageKey, list[Reading]] = {}

    def read(self, snapshot: Snapshot) -> list[Component]:
        now = self._api.now()
        if self._seconds_to_recall:
            self._recall_usage(snapshot)
        if self._describe:
            read_findings(self._api, snapshot, self._describe)
        targets = self._targets(snapshot)
        for start in range(0, len(targets), _TARGETS_PER_QUERY):
            snapshot.components += self._read_targets(targets[start : start + _TARGETS_PER_QUERY], now)
        if not self._beside_cluster:
            self._read_memory(snapshot)
        self._note_failing_scrapes(snapshot, now)
        if not (snapshot.components or snapshot.findings or snapshot.examined or self._beside_cluster):
            why = "it has no current series of kvdoctor, vLLM, SGLang or LMCache"
            snapshot.gaps.append(Gap(f"servers in {self.name}", why))
        snapshot.gaps += self._api.take_warnings()
        return []

    def _recall_usage(self, snapshot: Snapshot) -> None:
        seconds, self._seconds_to_recall = self._seconds_to_recall, 0
        try:
            self._recalled = exported_usage(self._api, seconds)
        except Unreachable as failure:
            snapshot.gaps.append(Gap("memory history from before this agent started", failure.detail))

    def earlier_usage(self) -> dict[UsageKey, list[Reading]]:
        recalled, self._recalled = self._recalled, {}
        return recalled

    def close(self) -> None:
        self._api.close()

    def _targets(self, snapshot: Snapshot) -> list[Labels]:
        """Up to --max-pods of them. Beside --kube, pods are left to it, since it knows their settings."""
        pods = ',pod=""' if self._beside_cluster else ""
        query = f'count by (instance, namespace, pod) ({{__name__=~"{_SERIES}",le="",instance!=""{pods}}})'
        targets = {_component_name(labels): labels for labels, _ in self._api.instant(query)}
        suspects = self._suspects() if len(targets) > self._rotation.most else set()
        candidates = [
            Candidate(name, target_names(labels)[1], labels["instance"] in suspects)
            for name, labels in sorted(targets.items())
        ]
        chosen = [targets.pop(name) for name in self._rotation.choose(candidates)]
        if targets:
            snapshot.unread += targets
            what = f"series of {len(targets):,} of {len(candidates):,} targets"
            snapshot.gaps.append(Gap(what, f"{self._rotation.why_unread()}; raise --max-pods"))
        return chosen

    def _suspects(self) -> set[str]:
        """The instances with the longest queues, and those whose cache says that it is unhealthy."""
        waiting = one_of(each for name in series_names(Meaning.WAITING_REQUESTS) for each in spellings(name))
        queues = f"max by (instance) ({{__name__=~{waiting}}}) > 0"
        unhealthy = f"min by (instance) ({{__name__=~{one_of(spellings(lmcache.HEALTHY))}}}) == 0"
        query = f"topk({max(1, self._rotation.most // 4)}, {queues}) or {unhealthy}"
        return {labels.get("instance", "") for labels, _ in self._api.instant(query)}

    def _read_targets(self, targets: list[Labels], now: float) -> list[Component]:
        instances = one_of(labels["instance"] for labels in targets)
        # Most of an engine's series are buckets that no check reads.
        plain = f'__name__=~"{_SERIES}|process_start_time_seconds",__name__!~".+_(created|bucket)"'
        queries = [f"{{{names},instance=~{instances}}}" for names in (plain, f"__name__=~{_BUCKETS}")]
        earlier, latest = (self._pages(queries, at) for at in (now - _RATE_WINDOW, now))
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
            component.name = _component_name(labels)
            component.workload = workload + suffix
            component.namespace, component.hostnames = labels.get("namespace", ""), [labels.get("pod") or name]
            components.append(component)
        return components

    def _pages(self, queries: list[str], at: float) -> dict[str, Component]:
        """Each target's series are written back as the page that it served, and read as any other page is."""
        lines: dict[str, dict[str, float]] = defaultdict(dict)
        for labels, reading in (each for query in queries for each in self._api.instant(query, at)):
            instance, name = labels["instance"], labels.pop("__name__")
            own = (_label(key, text) for key, text in labels.items() if key not in _TARGET_LABELS)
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
            if readings.get(place):
                usage = container_usage(self.name, place, limit.used, readings[place], started.get(place))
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
        if failing := {labels.get("instance", ""): labels for labels, _ in self._api.instant("up == 0")}:
            ours = self._api.label_values("instance", f'{{__name__=~"{_SERIES}|kvdoctor_.+"}}', now - _REMEMBERED)
            if lost := sorted(failing.keys() & ours):
                snapshot.unread += [_component_name(failing[instance]) for instance in lost]
                snapshot.gaps.append(Gap(listing(lost), "Prometheus had its series, and now fails to scrape it"))


def _component_name(target: Labels) -> str:
    name, instance = target_names(target)[0], target["instance"]
    return name if name == instance else f"{name} ({instance})"


@lru_cache(maxsize=4096)
def _label(name: str, value: str) -> str:
    return f"{name}={json.dumps(value, ensure_ascii=False)}"
