"""Deciding which logs, pages and replies come from the same process, and which launch started it."""

import re
from collections import Counter, defaultdict
from itertools import chain
from pathlib import PurePath

from msgspec.structs import replace

from kvdoctor.effective.metrics import same_process
from kvdoctor.model import Component, Machine, Platform, Role

_IDENTIFYING_FLAGS = ("port", "model", "instance-id")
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
    started: dict[Component, list[Component]] = {launch: [] for launch in launches}
    unlaunched: list[Component] = []
    index = _Launches(launches)
    # Those of unknown role come last, so that they find the others in place.
    for signal in sorted(signals, key=lambda each: each.role is Role.UNKNOWN):
        launch = index.launch_of(signal)
        replicas = started[launch] if launch else unlaunched
        same = [each for each in replicas if _can_be_same(each, signal)]
        if signal.role is Role.UNKNOWN and len(same) > 1:
            same = best_matches(signal, same)
            same = same if len(same) == 1 else []
        if same:
            merge(same[0], signal)
        else:
            replicas.append(signal)
    _group_replicas(unlaunched)
    return [each for launch, replicas in started.items() for each in _with_signals(launch, replicas)] + unlaunched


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
    component.usage = [*component.usage, *signal.usage]
    listed = {instance.name for instance in component.instances}
    component.instances = [*component.instances, *(each for each in signal.instances if each.name not in listed)]
    component.pages = component.pages | {
        name: [*component.pages.get(name, []), *page] for name, page in signal.pages.items()
    }
    component.machine = _merged_machine(component.machine, signal.machine)


def best_matches(described: Component, processes: list[Component]) -> list[Component]:
    """The processes that share the most words with a file's or a stream's name: all of them, if none shares any."""
    words = _file_words(described)
    scores = [len(words & _names(process)) for process in processes]
    return [process for process, score in zip(processes, scores, strict=True) if score == max(scores)]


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
        scores = Counter(chain.from_iterable(each for each in sharing if len(each) < len(candidates)))
        if scores:
            best = max(scores.values())
            candidates = {launch for launch, score in scores.items() if score == best}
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


def _can_be_same(first: Component, second: Component) -> bool:
    if Role.UNKNOWN not in (first.role, second.role) and first.role is not second.role:
        return False
    if first.hostnames and second.hostnames and first.hostnames != second.hostnames:
        return False
    for name in _IDENTIFYING_FLAGS:
        one, other = first.reported_flags.get(name), second.reported_flags.get(name)
        if one and other and one.value != other.value:
            return False
    return all(
        same_process(first.pages[name][-1], page[0]) for name, page in second.pages.items() if name in first.pages
    )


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
