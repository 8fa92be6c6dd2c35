"""Joining what the files of a folder say: a log to its manifest, a config file to the process that names it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from msgspec.structs import replace

from kvdoctor.effective.topology import same_namespace
from kvdoctor.launch.processes import outside_path
from kvdoctor.model import Basis, Component, ConfigFile, MountKind, Origin, Role, Service, Setting, Snapshot
from kvdoctor.options import Options
from kvdoctor.readers.config_files import attach_config, is_unnamed, named_config_files
from kvdoctor.readers.contexts import apply_contexts, combine_contexts
from kvdoctor.readers.joining import join_signals
from kvdoctor.readers.sightings import join_sightings


def assemble(
    snapshot: Snapshot, options: Options, sightings: Sequence[Component] = (), listed: Sequence[Service] = ()
) -> Snapshot:
    scopes: dict[str, list[Component]] = defaultdict(list)
    files: dict[str, list[ConfigFile]] = defaultdict(list)
    for component in snapshot.components:
        scopes[component.scope].append(component)
    for file in snapshot.config_files:
        files[file.scope].append(file)
    seen: dict[str, list[Component]] = defaultdict(list)
    for sighting in sightings:
        seen[sighting.scope].append(sighting)
    components = [
        each
        for scope in {**scopes, **files, **seen}
        for each in _assemble_scope(scopes[scope], files[scope], seen[scope])
    ]
    described = {(service.scope, service.name) for service in snapshot.services}
    services = [*snapshot.services, *(each for each in listed if (each.scope, each.name) not in described)]
    assume_versions(components, options)
    return replace(snapshot, components=components, services=services, config_files=[])


def assume_versions(components: list[Component], options: Options) -> None:
    """What the user states fills in only what the inputs leave open."""
    for package, version in (("lmcache", options.lmcache_version), ("vllm", options.vllm_version)):
        if version:
            stated = Setting(package, version, Origin(f"--{package}-version"))
            for component in components:
                if component.role not in (Role.STORE, Role.HOST, Role.ROUTER, Role.DAEMON):
                    component.versions = {package: stated} | component.versions


def _assemble_scope(
    components: list[Component], files: list[ConfigFile], sightings: list[Component]
) -> list[Component]:
    for component in components:
        component.versions = {name: version for name, version in component.versions.items() if version.known}
    by_basis = {basis: [each for each in components if each.basis is basis] for basis in Basis}
    launches = by_basis[Basis.LAUNCH]
    launches += [each for each in by_basis[Basis.DECLARATION] if not adopt_rendered(each, launches)]
    hosts = [each for each in by_basis[Basis.SIGNALS] if each.role is Role.HOST]
    processes = join_signals(launches, [each for each in by_basis[Basis.SIGNALS] if each.role is not Role.HOST])
    processes += join_sightings(sightings, processes)
    unused = apply_contexts(by_basis[Basis.CONTEXT], processes)
    stand_ins = _attach_config_files(files, processes)
    processes += stand_ins
    unused = combine_contexts(apply_contexts(unused, stand_ins))
    return [*processes, *join_signals([], hosts), *unused]


def adopt_rendered(declaration: Component, launches: list[Component]) -> bool:
    """Make it the owner of what was rendered from it, whose settings then point to where the user wrote them."""
    rendered = [
        launch
        for launch in launches
        if launch.role is declaration.role
        and launch.basis is Basis.LAUNCH
        and launch.container.image
        and declaration.selector.items() <= launch.labels.items()
        and same_namespace(declaration.namespace, launch.namespace)
    ]
    declared = {(setting.name, setting.value): setting for setting in (*declaration.env, *declaration.flags)}
    for launch in rendered:
        launch.owner = declaration
        launch.versions = declaration.versions | launch.versions
        launch.env = [declared.get((setting.name, setting.value), setting) for setting in launch.env]
        launch.flags = [declared.get((setting.name, setting.value), setting) for setting in launch.flags]
        asked, given = declaration.container, launch.container
        for amount in ("memory_limit", "memory_request"):
            if (
                getattr(asked, amount)
                and getattr(given, amount)
                and getattr(asked, amount).size == getattr(given, amount).size
            ):
                setattr(given, amount, getattr(asked, amount))
    return bool(rendered)


def _attach_config_files(files: list[ConfigFile], processes: list[Component]) -> list[Component]:
    """Returns a stand-in engine for each file that no process can be shown to read."""
    unread = dict.fromkeys(files)
    paths: dict[str, set[str]] = defaultdict(set)
    for program, path in (named for process in processes for named in named_config_files(process)):
        paths[program].add(path)
    shelves: dict[str, _Shelf] = defaultdict(_Shelf)
    for each in files:
        shelves[each.program].add(each)
    for process in processes:
        for program, path in named_config_files(process):
            candidates = shelves[program].files
            file = shelves[program].find(path, process)
            if not file and len(candidates) == len(paths[program]) == 1 and is_unnamed(candidates[0]):
                file = candidates[0]  # The one pasted config, for the one path that is named.
            if file and (program != "lmcache" or process.config is None):
                attach_config(process, file)
                unread.pop(file, None)
    stand_ins = []
    unknown = [each for each in processes if each.role is Role.ENGINE and each.basis is Basis.SIGNALS]
    unread_counts = Counter(each.program for each in unread)
    for file in unread:
        if file.program == "mooncake":
            continue  # It says nothing of an engine by itself.
        alone = unread_counts[file.program] == 1
        if alone and len(unknown) == 1 and (file.program != "lmcache" or unknown[0].config is None):
            attach_config(unknown[0], file)
            continue
        name = f"{file.origin.source}:{file.volume}" if file.volume else file.origin.source
        engine = Component(
            name=name, role=Role.ENGINE, basis=Basis.CONTEXT, origin=file.origin, scope=file.scope, program="vllm"
        )
        attach_config(engine, file)
        stand_ins.append(engine)
    return stand_ins


class _Shelf:
    """The config files of one program."""

    def __init__(self) -> None:
        self.files: list[ConfigFile] = []
        self._by_volume: dict[str, list[ConfigFile]] = defaultdict(list)
        self._by_name: dict[str, list[ConfigFile]] = defaultdict(list)

    def add(self, file: ConfigFile) -> None:
        self.files.append(file)
        self._by_volume[file.volume].append(file)
        self._by_name[file.filename].append(file)

    def find(self, path: str, process: Component) -> ConfigFile | None:
        covering = [mount for mount in process.container.mounts if f"{path}/".startswith(f"{mount.path}/")]
        mount = max(covering, key=lambda each: len(each.path), default=None)
        name = PurePosixPath(outside_path(process, path)).name
        named = self._by_name[name]
        if mount and mount.kind is MountKind.CONFIG:
            held = [file for file in self._by_volume[mount.source] if same_namespace(file.namespace, process.namespace)]
            if len(held) == 1:
                return held[0]
            if held:
                named = [file for file in held if file.filename == name]
        elif self._by_volume[""]:
            named = [file for file in named if not file.volume]
        return named[0] if len(named) == 1 else None
