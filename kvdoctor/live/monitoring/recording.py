"""Reading a span of time from Prometheus."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import pairwise
from statistics import median

from kvdoctor.inputs.kubernetes.pods import qualified, workload_of_name
from kvdoctor.live.monitoring.cadvisor import Place, place_of
from kvdoctor.live.monitoring.prometheus_api import Labels, PrometheusApi, one_of
from kvdoctor.live.monitoring.prometheus_findings import target_names
from kvdoctor.model import Gap, Role, Severity
from kvdoctor.model.recording import ContainerRecord, FindingRecord, Points, Recording, Target
from kvdoctor.model.units import format_duration
from kvdoctor.products.redis import series as redis
from kvdoctor.products.registry import all_products
from kvdoctor.products.series_spellings import spellings

_OWN_IMAGES = ".*(lmcache|vllm|sglang|mooncake).*"
_STORE_IMAGES = ".*(redis|valkey).*"
_TARGET = "instance, namespace, pod"
_CONTAINER = "namespace, pod, container"
_USUAL_SCRAPE_SECONDS = 15
_SLOWEST_SCRAPES = 240
_MOST_STEPS, _FEWEST_STEPS = 6000, 240
_MOST_POINTS, _POINTS_PER_QUERY = 1_000_000, 100_000
_MOST_IN_A_QUERY = 40
_REMEMBERED = 6 * 3600
"""A target that has been down for so long before the span is still known as an engine or a cache."""

_Key = tuple[str, str, str]


def read_recording(
    api: PrometheusApi, names: Collection[str], start: float, end: float, *, namespace: str, most_targets: int
) -> Recording:
    """`names` are the products' series to read. Raises what `PrometheusApi` does."""
    return _Reader(api, names, start, end, namespace).read(most_targets)


def _key(labels: Labels) -> _Key:
    return labels.get("instance", ""), labels.get("namespace", ""), labels.get("pod", "")


class _Reader:
    def __init__(self, api: PrometheusApi, names: Collection[str], start: float, end: float, namespace: str) -> None:
        self._api = api
        self._own_names = {spelt: name for name in names for spelt in spellings(name)}
        self._start, self._end = start, end
        self._span = math.ceil(end - start)
        self._namespace = namespace
        self._scope = f"namespace=~{one_of([namespace])}" if namespace else 'namespace=~".*"'
        self._step = _USUAL_SCRAPE_SECONDS

    def read(self, most_targets: int) -> Recording:
        exported, gaps = self._exported(), []
        # A store may serve something else, so it is read only beside an engine or a cache, and last.
        namespaces = {key[1] for key, names in exported.items() if _role(names) is not Role.STORE}
        exported = {key: names for key, names in exported.items() if key[1] in namespaces}
        keys = sorted(exported, key=lambda key: (_role(exported[key]) is Role.STORE, key[1:], key))
        if len(keys) > most_targets:
            what = f"series of {len(keys) - most_targets:,} of {len(keys):,} targets"
            gaps.append(Gap(what, "raise --max-pods, or choose a namespace with -n"))
            keys = keys[:most_targets]
        places = self._places({key[1:] for key in keys if _role(exported[key]) is not Role.STORE}, most_targets, gaps)
        interval = self._scrape_interval(keys)
        series = sum(len(exported[key]) + 3 for key in keys) + 6 * len(places)
        steps = min(_MOST_STEPS, max(_FEWEST_STEPS, _MOST_POINTS // max(1, series)))
        self._step = max(interval, math.ceil(self._span / steps))
        if self._step > 2 * interval:
            why = f"the series were read every {format_duration(self._step)}; a shorter span gives exact times"
            gaps.append(Gap("anything briefer than a step", why))
        count = max(1, self._span // self._step)
        self._end = math.ceil(self._end)
        self._start = self._end - count * self._step
        recording = Recording(
            source=self._api.name,
            times=[float(self._start + index * self._step) for index in range(count + 1)],
            targets=self._targets({key: exported[key] for key in keys}),
            containers=self._containers(places),
        )
        self._read_findings(recording)
        recording.gaps = gaps + self._api.take_warnings()
        return recording

    def _history(self, query: str) -> Iterator[tuple[Labels, Points]]:
        for labels, readings in self._api.history(query, self._start, self._end, self._step):
            yield labels, {each.time: each.used for each in readings if math.isfinite(each.used)}

    def _batches(self, values: Collection[str], series_each: int) -> Iterator[str]:
        size = int(min(_MOST_IN_A_QUERY, max(1, _POINTS_PER_QUERY * self._step / self._span / series_each)))
        ordered = sorted(values)
        return (one_of(ordered[at : at + size]) for at in range(0, len(ordered), size))

    def _exported(self) -> dict[_Key, set[str]]:
        selector = f"{{__name__=~{one_of(self._own_names)},{self._scope}}}[{self._span + _REMEMBERED}s]"
        exported = defaultdict(set)
        for labels, _ in self._api.instant(f"count by (__name__, {_TARGET}) (last_over_time({selector}))", self._end):
            exported[_key(labels)].add(self._own_names[labels["__name__"]])
        return exported

    def _scrape_interval(self, keys: list[_Key]) -> int:
        """The shortest among some of the targets, at the end of the span."""
        query = f"timestamp(up{{instance=~{one_of(key[0] for key in keys[:_MOST_IN_A_QUERY])}}})"
        series = self._api.history(query, self._end - _SLOWEST_SCRAPES, self._end, 1) if keys else []
        scrapes = (sorted({each.used for each in readings}) for _, readings in series)
        intervals = [median(b - a for a, b in pairwise(times)) for times in scrapes if len(times) > 1]
        return max(1, round(min(intervals, default=_USUAL_SCRAPE_SECONDS)))

    def _targets(self, exported: dict[_Key, set[str]]) -> list[Target]:
        targets = {}
        engines = {key[1:] for key, names in exported.items() if _role(names) is Role.ENGINE}
        for key, names in exported.items():
            name, workload = target_names(dict(zip(("instance", "namespace", "pod"), key, strict=True)))
            role = _role(names)
            # One pod may serve an engine's page and a cache server's.
            suffix = f"/{role}" if role is not Role.ENGINE and key[2] and key[1:] in engines else ""
            targets[key] = Target(name=name + suffix, workload=workload + suffix, namespace=key[1], role=role)
        for instances in self._batches({key[0] for key in targets}, max(map(len, exported.values()), default=1)):
            where = f"instance=~{instances},{self._scope}"
            # A scheduler's health gauge is 0 on a healthy engine too. Two jobs may scrape one target.
            selector = f'{{__name__=~{one_of(self._own_names)},role!="scheduler",{where}}}'
            query = f"max by (__name__, {_TARGET}) (sum by (__name__, job, {_TARGET}) ({selector}))"
            for labels, points in self._history(query):
                if target := targets.get(_key(labels)):
                    target.series[self._own_names[labels["__name__"]]] = points
            # Without staleness markers, as after a remote write, a series would last for five more minutes.
            up, fresh = f"up{{{where}}}", max(self._step, _SLOWEST_SCRAPES // 3)
            for field, query in {
                "up": f"(min_over_time({up}[{self._step}s]) or {up}) and last_over_time({up}[{fresh}s])",
                "started": f"process_start_time_seconds{{{where}}}",
                "scraped": f"timestamp({up})",
            }.items():
                for labels, points in self._history(f"max by ({_TARGET}) ({query})"):
                    if target := targets.get(_key(labels)):
                        setattr(target, field, points)
        return [each for each in targets.values() if each.series or each.up]

    def _places(self, pods: set[tuple[str, ...]], most: int, gaps: list[Gap]) -> dict[Place, bool]:
        """The containers of scraped pods, those with a product's image, and stores beside either."""

        def containers(matcher: str) -> set[Place]:
            names = '__name__=~"container_memory_working_set_bytes|kube_pod_container_info"'
            selector = f'{{{names},container!="",container!="POD",{matcher},{self._scope}}}[{self._span}s]'
            found = self._api.instant(f"count by ({_CONTAINER}) (last_over_time({selector}))", self._end)
            return {place_of(labels) for labels, _ in found}

        own = containers(f'image=~"{_OWN_IMAGES}"')
        for names in self._batches({pod for _, pod in pods if pod}, 1):
            own |= {place for place in containers(f"pod=~{names}") if place[:2] in pods}
        namespaces = {place[0] for place in own} | {namespace for namespace, _ in pods}
        stores = {place for place in containers(f'image=~"{_STORE_IMAGES}"') - own if place[0] in namespaces}
        places = [*sorted(own), *sorted(stores)]
        if len(places) > 2 * most:
            what = f"restarts and memory of {len(places) - 2 * most:,} of {len(places):,} containers"
            gaps.append(Gap(what, "raise --max-pods, or choose a namespace with -n"))
        return {place: place in own for place in places[: 2 * most]}

    def _containers(self, places: dict[Place, bool]) -> list[ContainerRecord]:
        records = {
            (namespace, pod, container): ContainerRecord(
                pod=qualified(namespace, pod),
                container=container,
                workload=qualified(namespace, workload_of_name(pod)),
                namespace=namespace,
                is_engine_or_cache=own,
            )
            for (namespace, pod, container), own in places.items()
        }
        for pods in self._batches({place[1] for place in places}, 3):
            where = f'{{pod=~{pods},container!="",container!="POD",{self._scope}}}'
            for field, query in {
                "memory": f"max_over_time(container_memory_working_set_bytes{where}[{self._step}s]) "
                f"or container_memory_working_set_bytes{where}",
                "limit": f"container_spec_memory_limit_bytes{where} > 0 or kube_pod_container_resource_limits"
                f'{where[:-1]},resource="memory"}}',
                "started": f"container_start_time_seconds{where}",
                "restarts": f"kube_pod_container_status_restarts_total{where}",
                "oom_kills": f"container_oom_events_total{where}",
            }.items():
                for labels, points in self._history(f"max by ({_CONTAINER}) ({query})"):
                    if record := records.get(place_of(labels)):
                        setattr(record, field, points)
            info = f"kube_pod_container_info{where}"
            for field, label, query in (
                ("end_reasons", "reason", f"kube_pod_container_status_last_terminated_reason{where} == 1"),
                ("images", "image", f"{info} or on ({_CONTAINER}) container_start_time_seconds{where}"),
            ):
                for labels, points in self._history(f"count by ({_CONTAINER}, {label}) ({query})"):
                    if (record := records.get(place_of(labels))) and labels.get(label):
                        getattr(record, field)[labels[label]] = points
        return list(records.values())

    def _read_findings(self, recording: Recording) -> None:
        agents: dict[str, Points] = defaultdict(dict)
        for labels, points in self._history(f"count by ({_TARGET}) (kvdoctor_last_cycle_timestamp_seconds)"):
            agents[target_names(labels)[1]] |= points
        recording.watched = {time: 1 for points in agents.values() for time in points}
        found: dict[tuple[str, ...], tuple[Points, Points]] = defaultdict(lambda: ({}, {}))
        fields = ("check", "severity", "subject", "workload", "root")
        own = ", ".join(fields)
        current = (
            'timestamp(kvdoctor_finding{severity=~"warning|critical"}) + 1 '
            f"> ignoring ({own}) group_left timestamp(kvdoctor_last_cycle_timestamp_seconds)"
        )
        query = f"count by ({own}, {_TARGET}) ({current})"
        for labels, points in self._history(query) if agents else ():
            named, slash, _ = labels.get("workload", "").partition("/")
            if self._namespace and self._namespace != (named if slash else labels.get("namespace")):
                continue
            is_open, watched = found[tuple(labels.get(field, "") for field in fields)]
            is_open |= points
            watched |= agents[target_names(labels)[1]]
        recording.findings = [
            FindingRecord(check, Severity(severity), subject, workload or subject, root != "false", *points)
            for (check, severity, subject, workload, root), points in found.items()
        ]


def _role(names: set[str]) -> Role:
    if redis.EXPORTER_UP in names:
        return Role.STORE
    pages = (page for product in all_products() for page in product.pages)
    return next(
        (page.program.role for page in pages if any(name.startswith(page.prefix) for name in names)), Role.UNKNOWN
    )
