"""Joining what the files of a folder say: a log to its manifest, a config file to the process that names it."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.inputs.joining.contexts import (
    apply_contexts,
    apply_own_contexts,
    combine_contexts,
    with_printed_variables,
)
from kvdoctor.inputs.joining.deployments import (
    Layout,
    alternatives,
    join_across_folders,
    make_names_unique,
    separate,
)
from kvdoctor.inputs.joining.sightings import join_sightings
from kvdoctor.inputs.joining.signals import join_signals
from kvdoctor.inputs.launch.processes import outside_path
from kvdoctor.inputs.settings.config_files import attach_config, is_unnamed, named_config_files
from kvdoctor.model import UNKNOWN, Basis, Component, ConfigFile, MountKind, Origin, Role, Service, Setting, Snapshot
from kvdoctor.model.options import Assumptions
from kvdoctor.topology import same_namespace

_MOST_FOLDERS_OF_AN_INCIDENT = 3


def assemble(
    snapshot: Snapshot,
    assumptions: Assumptions,
    sightings: Sequence[Component] = (),
    listed: Sequence[Service] = (),
    layout: Layout | None = None,
) -> Snapshot:
    """Without a `layout`, each scope is one deployment."""
    described = {(service.scope, service.name) for service in snapshot.services}
    scopes: dict[str, _Scope] = defaultdict(_Scope)
    for component in snapshot.components:
        scopes[component.scope].components.append(component)
    for file in _attach_by_path(snapshot):
        scopes[file.scope].files.append(file)
    for sighting in sightings:
        scopes[sighting.scope].sightings.append(sighting)
    for service in (*snapshot.services, *(each for each in listed if (each.scope, each.name) not in described)):
        scopes[service.scope].services.append(service)
    if layout and not layout.in_repository:
        _gather_incident(scopes)
    assembled = replace(snapshot, components=[], services=[], config_files=[])
    for name, scope in scopes.items():
        assembled.absorb(_assemble_scope(name, scope, layout))
    if layout:
        join_across_folders(assembled)
        make_names_unique(assembled.components)
    assume_versions(assembled.components, assumptions)
    return assembled


class _Scope(Struct):
    components: list[Component] = []
    files: list[ConfigFile] = []
    sightings: list[Component] = []
    services: list[Service] = []


def _gather_incident(scopes: dict[str, _Scope]) -> None:
    """An incident may be saved with its logs and readings in folders beside that of its one deployment."""
    bases = {name: {each.basis for each in scope.components} for name, scope in scopes.items()}
    launching = [name for name in scopes if bases[name] & {Basis.LAUNCH, Basis.DECLARATION}]
    observing = [
        name for name in scopes if name not in launching and (Basis.SIGNALS in bases[name] or scopes[name].sightings)
    ]
    if len(launching) != 1 or len(observing) > _MOST_FOLDERS_OF_AN_INCIDENT or Basis.SIGNALS in bases[launching[0]]:
        return
    for name in observing:
        moved, home = scopes[name], scopes[launching[0]]
        for each in (*moved.components, *moved.sightings):
            each.scope = launching[0]
        home.components += moved.components
        home.sightings += moved.sightings
        moved.components, moved.sightings = [], []


def assume_versions(components: list[Component], assumptions: Assumptions) -> None:
    """What the user states fills in only what the inputs leave open."""
    for package, version in assumptions.versions.items():
        stated = Setting(package, version, Origin(f"--{package}-version"))
        for component in components:
            if component.role not in (Role.STORE, Role.HOST, Role.ROUTER, Role.DAEMON):
                component.versions = {package: stated} | component.versions


def _assemble_scope(name: str, scope: _Scope, layout: Layout | None) -> Snapshot:
    for component in scope.components:
        component.versions = {name: version for name, version in component.versions.items() if version.known}
    by_basis = {basis: [each for each in scope.components if each.basis is basis] for basis in Basis}
    rendered = by_basis[Basis.LAUNCH]
    launches = [*rendered, *(each for each in by_basis[Basis.DECLARATION] if not adopt_rendered(each, rendered))]
    if by_basis[Basis.SIGNALS]:
        launches = with_printed_variables(launches, by_basis[Basis.CONTEXT])
    is_guide = bool(layout and name in layout.guides)
    is_one = not layout or (
        not is_guide and bool(layout.is_one_deployment or by_basis[Basis.SIGNALS] or scope.sightings)
    )
    rivals = alternatives(launches, is_one) if layout else set()
    hosts = [each for each in by_basis[Basis.SIGNALS] if each.role is Role.HOST]
    processes = join_signals(launches, [each for each in by_basis[Basis.SIGNALS] if each.role is not Role.HOST])
    processes += join_sightings(scope.sightings, processes)
    if rivals and not is_one:
        apply_own_contexts(by_basis[Basis.CONTEXT], processes, is_guide)
        by_basis[Basis.CONTEXT] = []
    unused = apply_contexts(by_basis[Basis.CONTEXT], processes)
    stand_ins = _attach_config_files(scope.files, processes)
    # A project's requirements describe no engine by themselves.
    unused = [
        each
        for each in unused
        if each.env or each.installs or not (layout and each.origin.source in layout.in_repository)
    ]
    if not is_guide:
        processes += [*stand_ins, *join_signals([], hosts), *combine_contexts(apply_contexts(unused, stand_ins))]
    joined = Snapshot(components=processes, services=scope.services)
    return separate(name, joined, rivals, is_guide) if layout else joined


def _attach_by_path(snapshot: Snapshot) -> list[ConfigFile]:
    """Give each process the config file that it names outside its own scope. Returns the other files."""
    by_name: dict[tuple[str, str], list[ConfigFile]] = defaultdict(list)
    for file in snapshot.config_files:
        by_name[file.program, file.filename].append(file)
    used: dict[ConfigFile, None] = {}
    wanted_at_home: set[ConfigFile] = set()
    for process in snapshot.components:
        for program, path in named_config_files(process):
            written = PurePosixPath(outside_path(process, path).replace(UNKNOWN, "."))
            files = by_name.get((program, written.name), [])
            at_home = [file for file in files if file.scope == process.scope]
            wanted_at_home.update(at_home)
            folder = PurePosixPath(process.origin.source).parent
            places = (os.path.normpath(folder / written), str(folder / written.name))
            found = (file for place in places for file in files if not file.volume and file.origin.source == place)
            if not at_home and (named := next(found, None)) and (program != "lmcache" or process.config is None):
                attach_config(process, named)
                used[named] = None
    return [file for file in snapshot.config_files if file not in used or file in wanted_at_home]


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
        launch.owner, launch.deployment = declaration, declaration.deployment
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
    shelves: dict[str, _ConfigFileIndex] = defaultdict(_ConfigFileIndex)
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


class _ConfigFileIndex:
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
            held = [file for file in held if file.origin.source == process.origin.source] or held
            if mount.keys:
                return next((file for file in held if file.filename == dict(mount.keys).get(path)), None)
            if len(held) == 1:
                return held[0]
            if held:
                named = [file for file in held if file.filename == name]
        elif self._by_volume[""]:
            named = [file for file in named if not file.volume]
        if len(named) > 1:
            named = [file for file in named if file.origin.source == process.origin.source]
        return named[0] if len(named) == 1 else None
