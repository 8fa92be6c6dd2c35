"""What a snapshot declares, without what it observed: all that an edit can be judged on."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.model import Basis, Component, Finding, Setting, Severity, Snapshot
from kvdoctor.products.vllm.engine import TRANSFER_FLAG, EngineSettings
from kvdoctor.syntax.json_values import as_text

SHARED_MEMORY = "/dev/shm"
_EXTRA_CONFIG = "kv_connector_extra_config"


class Kind(StrEnum):
    VARIABLE = "variable"
    FLAG = "flag"
    CONFIG = "config"
    TRANSFER = "transfer"
    """A field of `--kv-transfer-config`, or of the connector's extra config in it."""
    CONTAINER = "container"
    INSTALL = "install"
    DROPPED = "dropped"


class Declared(Struct, frozen=True):
    kind: Kind
    setting: Setting

    @property
    def identity(self) -> tuple[Kind, str, str]:
        """It stays the same when other edits move the setting's line."""
        return self.kind, self.setting.name, self.setting.value


class Reading:
    """What some texts declare, and the findings on that."""

    def __init__(self, declared: Snapshot, findings: Iterable[Finding]) -> None:
        self.findings = {finding.id: finding for finding in findings}
        self.gaps = len(declared.gaps)
        self.launches = Counter((each.origin.source, each.origin.line) for each in declared.components)
        self.by_name: dict[str, list[Component]] = defaultdict(list)
        self._by_declaration: dict[Hashable, list[Component]] = defaultdict(list)
        for component in declared.components:
            self.by_name[component.name].append(component)
            self._by_declaration[_place_of(component)].append(component)

    def counterpart(self, wanted: Component) -> Component | None:
        """A component of an earlier reading, as it is in this one."""
        same = [each for each in self.by_name.get(wanted.name, []) if each.role is wanted.role]
        return max(
            same,
            key=lambda each: (each.origin.source == wanted.origin.source, each.scenario == wanted.scenario),
            default=None,
        )

    def counterparts(self, wanted: Iterable[Component]) -> list[Component]:
        """With the same command on a script's other branches, and all that one declaration is rendered into."""
        places = dict.fromkeys(_place_of(each) for each in map(self.counterpart, wanted) if each)
        return [each for place in places for each in self._by_declaration[place]]

    def alarms_since(self, before: "Reading") -> list[Finding]:
        """The warnings and critical findings that are new, or worse."""
        ranks = {each.id: each.severity.rank for each in before.findings.values()}
        return [each for each in self.findings.values() if each.severity.rank > ranks.get(each.id, Severity.INFO.rank)]


def _place_of(component: Component) -> Hashable:
    return component.origin, component.role, "" if component.basis is Basis.DECLARATION else component.name


def settings_of(component: Component, leaving_out: Collection[str] = ()) -> Hashable:
    """All that decides how it runs, apart from what it shares with its pod or installs with its script."""
    values: dict[tuple[Kind, str], tuple[str, ...]] = {}
    for each in declarations(component):
        kind, name, value = each.identity
        if kind not in (Kind.CONTAINER, Kind.DROPPED, Kind.INSTALL) and name not in leaving_out:
            values[kind, name] = (*values.get((kind, name), ()), value) if kind is Kind.FLAG else (value,)
    container = component.container
    amounts = (container.memory_limit, container.memory_request)
    return (
        (component.role, component.program, component.replicas, component.output, component.command.count("")),
        frozenset(values.items()),
        (container.image and container.image.value, container.gpus, *(each and each.size for each in amounts)),
        frozenset((each.path, each.kind, each.source) for each in container.mounts if each.path != SHARED_MEMORY),
        frozenset(
            (each.purpose, each.target, each.port) for each in container.probes if each.purpose not in leaving_out
        ),
        frozenset(container.ports.values()),
    )


def declarations(component: Component) -> Iterator[Declared]:
    yield from (Declared(Kind.DROPPED, each.setting) for each in component.dropped)
    yield from (Declared(Kind.VARIABLE, setting) for setting in component.env)
    yield from (Declared(Kind.CONFIG, setting) for setting in component.config or [])
    yield from (Declared(Kind.FLAG, setting) for setting in component.flags)
    yield from (Declared(Kind.TRANSFER, setting) for setting in _transfer_fields(component))
    for origin in dict.fromkeys(each.origin for each in component.installs if not each.with_dependencies):
        yield Declared(Kind.INSTALL, Setting("no-deps", "true", origin, "--no-deps"))
    container = component.container
    amounts = (container.memory_limit, container.memory_request, *(mount.size for mount in container.mounts))
    yield from (Declared(Kind.CONTAINER, amount.setting) for amount in amounts if amount)
    if container.image:
        yield Declared(Kind.CONTAINER, container.image)


def declared_only(snapshot: Snapshot, changed_flags: Collection[str] = ()) -> Snapshot:
    """Old logs, metrics and rendered manifests still show a fault that the files no longer have."""
    components = [_declaration_of(component, changed_flags) for component in snapshot.components]
    return replace(snapshot, components=components, findings=[])


def _declaration_of(component: Component, changed_flags: Collection[str]) -> Component:
    declaration = component
    if owner := component.owner:
        declaration = replace(
            owner,
            name=component.name,
            workload=component.workload,
            namespace=component.namespace,
            labels=component.labels | owner.labels,
            versions=component.versions | owner.versions,
        )
    # What only the process can tell, such as the block size that it chose, still holds.
    reported = {
        name: setting
        for name, setting in component.reported_flags.items()
        if name not in changed_flags and not declaration.declared_flag(name)
    }
    return replace(
        declaration,
        replicas=declaration.replicas or len(component.instances) or None,
        reported_flags=reported,
        reported_config={},
        instances=[],
        pages={},
        events=[],
        usage=[],
    )


def _transfer_fields(component: Component) -> Iterator[Setting]:
    flag = component.declared_flag(TRANSFER_FLAG)
    if not flag:
        return
    engine = EngineSettings(component)
    for name, value in (engine.transfer or {}).items():
        if name != _EXTRA_CONFIG:
            yield Setting(name, as_text(value), flag.origin)
    for connector in engine.connectors:
        yield from filter(None, map(connector.option, connector.extra))
