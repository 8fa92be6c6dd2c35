"""What a snapshot declares, without what it observed: all that an edit can be judged on."""

from collections.abc import Collection, Iterator
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.effective.engine import TRANSFER_FLAG, Engine
from kvdoctor.effective.json_values import as_text
from kvdoctor.model import Component, Setting, Snapshot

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
    engine = Engine(component)
    for name, value in (engine.transfer or {}).items():
        if name != _EXTRA_CONFIG:
            yield Setting(name, as_text(value), flag.origin)
    for connector in engine.connectors:
        yield from filter(None, map(connector.option, connector.extra))
