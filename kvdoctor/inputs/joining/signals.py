"""Deciding which logs, pages and replies come from the same process, and which launch started it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain
from pathlib import PurePath
from typing import TypeVar

from msgspec.structs import replace

from kvdoctor.inputs.joining.replicas import Replicas
from kvdoctor.model import Component, Machine, Platform, Role

T = TypeVar("T")

_COMMON_WORDS = frozenset(
    {"log", "logs", "txt", "out", "json", "yaml", "yml", "sh", "prom", "metrics", "pip", "freeze", "list", "env"}
)
_ROLE_WORDS = {
    Role.ENGINE: {"engine", "vllm", "worker"},
    Role.MP_SERVER: {"server", "lmcache", "cache"},
    Role.LEGACY_SERVER: {"server", "cache"},
}


def join_signals(launches: list[Component], signals: list[Component]) -> list[Component]:
    """The launches with their signals merged in, then the signals whose launch is not among the inputs."""
    started = {launch: Replicas() for launch in launches}
    unlaunched = Replicas()
    index = _Launches(launches)
    # Those of unknown role come last, so that they find the others in place.
    for signal in sorted(signals, key=lambda each: each.role is Role.UNKNOWN):
        launch = index.launch_of(signal)
        replicas = started[launch] if launch else unlaunched
        same = _same_process(signal, replicas)
        if same:
            merge(same, signal)
        replicas.put(same or signal)
    _group_replicas(list(unlaunched))
    launched = [each for launch, replicas in started.items() for each in _with_signals(launch, list(replicas))]
    return [*launched, *unlaunched]


def _same_process(signal: Component, replicas: Replicas) -> Component | None:
    if signal.role is not Role.UNKNOWN:
        return next(replicas.matching(signal), None)
    best = ProcessNameIndex(list(replicas.matching(signal))).best_matches(signal)
    return best[0] if len(best) == 1 else None


def merge(component: Component, signal: Component) -> None:
    """Add what `signal` shows to `component`. Collections are replaced, since copies of a launch share them."""
    if component.role is Role.UNKNOWN:
        component.role = signal.role
    if not component.program or (component.program == "lmcache" and component.role is Role.ENGINE):
        component.program = signal.program or component.program
    component.versions = component.versions | signal.versions
    component.reported_flags = component.reported_flags | signal.reported_flags
    component.reported_config = component.reported_config | signal.reported_config
    component.flags_complete |= signal.flags_complete
    if signal.env_complete and not component.env_complete:
        component.env, component.env_complete = signal.env, True
    component.events = [*component.events, *signal.events]
    component.runs = [*component.runs, *signal.runs]
    component.usage = [*component.usage, *signal.usage]
    listed = {instance.name for instance in component.instances}
    component.instances = [*component.instances, *(each for each in signal.instances if each.name not in listed)]
    component.pages = component.pages | {
        name: [*component.pages.get(name, []), *page] for name, page in signal.pages.items()
    }
    component.machine = _merged_machine(component.machine, signal.machine)


class ProcessNameIndex:
    """Processes, by the words in their names."""

    def __init__(self, processes: list[Component]) -> None:
        self._processes = processes
        self._positions: dict[str, list[int]] = defaultdict(list)
        for position, process in enumerate(processes):
            for word in _names(process):
                self._positions[word].append(position)

    def best_matches(self, described: Component) -> list[Component]:
        """Those that share the most words with a file's or a stream's name: all of them, if none shares any."""
        sharing = (self._positions[word] for word in _file_words(described))
        best = _most_often([each for each in sharing if len(each) < len(self._processes)])
        return [self._processes[position] for position in sorted(best)] or self._processes


def _most_often(groups: Iterable[Iterable[T]]) -> set[T]:
    scores = Counter(chain.from_iterable(groups))
    best = max(scores.values(), default=0)
    return {member for member, score in scores.items() if score == best}


def _file_words(described: Component) -> set[str]:
    return _words(PurePath(described.origin.source).name, *described.hostnames)


def _words(*names: str) -> set[str]:
    return {word for name in names for word in re.findall(r"[a-z]+|\d+", name.lower())} - _COMMON_WORDS


def _names(process: Component) -> set[str]:
    names = (
        PurePath(process.name).name,
        process.output,
        *process.hostnames,
        *(each.name for each in process.instances[:50]),
    )
    program = process.program if process.role is not Role.ROUTER else ""
    return _words(*names, process.role, program) | _ROLE_WORDS.get(process.role, set())


class _Launches:
    """Indexed by all that a signal may know of its launch, since a folder can hold thousands of each."""

    def __init__(self, launches: list[Component]) -> None:
        self._order = {launch: position for position, launch in enumerate(launches)}
        self._index: dict[tuple[str, object], set[Component]] = defaultdict(set)
        for launch in launches:
            keys = [
                *(("role", role) for role in (launch.role, Role.UNKNOWN)),
                *(("host", name) for name in (*launch.hostnames, *(each.name for each in launch.instances))),
                *(("word", word) for word in _names(launch)),
                ("output", launch.output),
                ("port", launch.integer_flag("port") or 0),
            ]
            for key in keys:
                self._index[key].add(launch)

    def launch_of(self, signal: Component) -> Component | None:
        candidates = self._index["role", signal.role]
        port = signal.reported_flags.get("port")
        for key in (
            *(("host", name) for name in signal.hostnames),
            ("output", PurePath(signal.origin.source).name),
            ("port", port.integer if port else None),
        ):
            candidates = candidates & self._index[key] or candidates
        # A word that all of them have tells none from another.
        sharing = (candidates & self._index["word", word] for word in _file_words(signal))
        candidates = _most_often([each for each in sharing if len(each) < len(candidates)]) or candidates
        first = next(iter(candidates), None)
        if not first or any(each.workload != first.workload for each in candidates) or _is_stranger(signal, first):
            return None
        # Of a script's arms, the one that is most like what the process reports.
        return max(
            sorted(candidates, key=self._order.__getitem__),
            key=lambda each: (sum(flag.name in signal.reported_flags for flag in each.flags), len(each.flags)),
        )


def _is_stranger(signal: Component, launch: Component) -> bool:
    """Compose names each stream after its service, and a project has services that are not part of the cache."""
    named = launch.platform is Platform.DOCKER and launch.hostnames and signal.hostnames
    unnamed_there = not any(name in stream for name in launch.hostnames for stream in signal.hostnames)
    return bool(named) and signal.role is Role.UNKNOWN and unnamed_there


def _with_signals(launch: Component, replicas: list[Component]) -> list[Component]:
    if len(replicas) <= 1:
        for signal in replicas:
            merge(launch, signal)
        return [launch]
    copies = [
        replace(launch, name=f"{launch.name} ({PurePath(each.name).name})", replicas=1, network="") for each in replicas
    ]
    for index, (copy, signal) in enumerate(zip(copies, replicas, strict=True)):
        copy.instances = launch.instances if index == 0 else []
        merge(copy, signal)
    copies[0].network = launch.network
    return copies


def _group_replicas(components: list[Component]) -> None:
    """Pages of one role and model that are not successive samples come from replicas."""
    first: dict[tuple[Role, str], Component] = {}
    names: set[str] = set()
    for component in components:
        if component.name in names:
            component.name = component.workload = f"{component.name}:{component.role}"
        names.add(component.name)
        samples = (
            sample for page in component.pages.values() for series in page[-1].series.values() for sample in series[:1]
        )
        model = next((sample.labels["model_name"] for sample in samples if "model_name" in sample.labels), "")
        if component.pages:
            component.workload = first.setdefault((component.role, model), component).workload


def _merged_machine(first: Machine | None, second: Machine | None) -> Machine | None:
    if not first or not second:
        return first or second
    return replace(
        first, **{name: getattr(second, name) for name in Machine.__struct_fields__ if not getattr(first, name)}
    )
