"""The format of a bundle, and reading one."""

import re
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.errors import InputError
from kvdoctor.inputs.intake import Document, Intake
from kvdoctor.model import Component, Setting, Snapshot
from kvdoctor.model.component import PickerPlugins

_START = re.compile(r'\s*\{\s*"kvdoctor_bundle"\s*:')


FORMAT = 2
"""A field may be added to the model with a default. Any other change needs a new format and a migration."""


class _Header(Struct):
    kvdoctor_bundle: int


class Bundle(Struct):
    kvdoctor_bundle: int
    written_by: str
    snapshot: Snapshot


def is_bundle(text: str) -> bool:
    return bool(_START.match(text))


def read(document: Document, intake: Intake) -> bool:
    if not is_bundle(document.text):
        return False
    intake.replayed.append(read_bundle(document.text))
    return True


def read_bundle(text: str) -> Snapshot:
    """Raises InputError."""
    if not 1 <= (found := _decode(text, _Header).kvdoctor_bundle) <= FORMAT:
        raise InputError(f"a bundle of format {found}, and this kvdoctor reads up to {FORMAT}; upgrade kvdoctor")
    snapshot: Snapshot = _decode(text, Bundle).snapshot
    if found == 1:
        for component in snapshot.components:
            _migrate_from_format_1(component)
    return replace(snapshot, sources=[], replayed=True)


def _migrate_from_format_1(component: Component) -> None:
    """Format 1 kept what autoscalers, Mooncake's JSON and the endpoint picker say among the flags, and had no runs."""

    def take(prefix: str) -> list[Setting]:
        taken = [flag for flag in component.flags if flag.name.startswith(prefix)]
        component.flags = [flag for flag in component.flags if flag not in taken]
        return taken

    component.scaled_by = take("autoscaler-metric")
    component.mooncake_config = [replace(each, name=each.label) for each in take("mooncake.")]
    if indexes := take("kv-event-index"):
        component.picker = PickerPlugins(indexes, take("kv-topic-filter"), take("prefix-source"))
    if component.events:
        from kvdoctor.inputs.logs.stored import add_runs

        add_runs(component)
    if component.owner:
        _migrate_from_format_1(component.owner)


def _decode(text: str, kind: type) -> Any:
    try:
        return msgspec.json.decode(text, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"a damaged bundle: {error}") from None
