"""Each setting of a component, as it was declared and as it is in effect."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from kvdoctor.analysis.scene import Scene
from kvdoctor.model import UNKNOWN, Component, Platform, Setting
from kvdoctor.products.lmcache.config import PREFIX, Layer, LMCacheConfig
from kvdoctor.syntax.json_values import as_text

_ALWAYS_SHOWN = ("chunk_size", "local_cpu", "max_local_cpu_size", "remote_url")
_FLAG, _OWNER, _IGNORED = "flag", "custom resource", "ignored"
_ONLY_REPORTED = (
    "world-size",
    "use-mla",
    "kv-connector",
    "scheduler-block-size",
    "replication-role",
    "last-save-status",
)
"""Facts that a process tells of itself, which no command line takes."""


class Declaration(Struct, frozen=True):
    layer: str
    setting: Setting


class Row(Struct, frozen=True):
    name: str
    value: str | None
    """What is in effect. None when the setting does nothing."""
    layer: str
    """The layer that won, or `ignored`."""
    winner: Setting | None
    overridden: list[Declaration] = []
    """The declarations that do not hold."""
    note: str = ""


def settings_table(component: Component, scene: Scene) -> list[Row]:
    """Not redacted: pass it through a Redactor before showing it."""
    config = scene.config(component)
    if scene.in_process(component):
        cache_rows = list(_in_process_rows(component, config))
    else:
        cache_rows = [_ignored(entry.setting, entry.layer, "this process does not read it") for entry in config.entries]
    dropped = [_ignored(each.setting, "chart values", each.effect) for each in (component.owner or component).dropped]
    listed = {entry.setting.name for entry in config.entries}
    return [
        *cache_rows,
        *dropped,
        *_flag_rows(component),
        *_rows_of_other_files(component),
        *_variable_rows(component, listed),
    ]


def _ignored(setting: Setting, layer: str, note: str) -> Row:
    return Row(setting.name, None, _IGNORED, None, [Declaration(layer, setting)], note)


def _asked_of_operator(component: Component) -> list[Setting]:
    owner = component.owner
    return owner.env if owner and owner.platform is Platform.OPERATOR else []


def _in_process_rows(component: Component, config: LMCacheConfig) -> Iterator[Row]:
    declared: dict[str, list[Declaration]] = defaultdict(list)
    for layer, settings in ((_OWNER, _asked_of_operator(component)), (Layer.ENVIRONMENT, component.env)):
        for setting in settings:
            if setting.name.startswith(PREFIX):
                declared[setting.name.removeprefix(PREFIX).lower()].append(Declaration(layer, setting))
    for entry in config.entries:
        if entry.layer is not Layer.ENVIRONMENT:
            declared[entry.key].append(Declaration(entry.layer, entry.setting))
    notes = {entry.key: "read as false" for entry in config.read_as_false}
    notes |= {entry.key: f"{entry.setting.value} does not parse" for entry in config.unparsable}
    changed = [key for key, value in config.values.items() if value.layer is not Layer.DEFAULT]
    for key in dict.fromkeys([*(_ALWAYS_SHOWN if declared or changed else ()), *declared, *changed]):
        if key in config.keys or key in config.values:
            value = config[key]
            losers = [each for each in declared[key] if each.setting != value.setting]
            text = as_text(value.value) if value.known else value.setting.value if value.setting else UNKNOWN
            yield Row(
                key,
                text,
                value.layer if value.known or value.setting else "unknown",
                value.setting,
                losers,
                notes.get(key, ""),
            )
    yield from (
        _ignored(entry.setting, entry.layer, "LMCache does not know this name") for entry in config.unrecognised
    )


def _flag_rows(component: Component) -> Iterator[Row]:
    for name in dict.fromkeys([*(flag.name for flag in component.flags), *component.reported_flags]):
        declared = component.declared_flags(name)
        if name == "l2-adapter" and declared:  # Each of them holds.
            yield from (Row(_written(flag), flag.value, _layer(flag), flag) for flag in declared)
        elif winner := component.flag(name):
            losers = [Declaration(_layer(flag), flag) for flag in declared if flag is not winner]
            layer = _layer(winner) if winner in declared else Layer.REPORTED
            yield Row(_written(winner), winner.value, layer, winner, losers)


def _rows_of_other_files(component: Component) -> Iterator[Row]:
    yield from (Row("scaled by", each.value, "autoscaler", each) for each in component.scaled_by)
    yield from (Row(each.title, each.value, "Mooncake's config file", each) for each in component.mooncake_config)
    if picker := component.picker:
        for each in (*picker.indexes, *picker.topic_filters, *picker.score_sources):
            yield Row(each.title, each.value, "endpoint picker", each)


def _layer(flag: Setting) -> str:
    in_file = flag.label.replace("_", "-") == flag.name
    return Layer.FILE if in_file or flag.origin.source.endswith(("redis.conf", "valkey.conf")) else _FLAG


def _written(flag: Setting) -> str:
    if _layer(flag) != _FLAG or flag.name in _ONLY_REPORTED:
        return flag.title
    return f"--{flag.name}"


def _variable_rows(component: Component, listed: set[str]) -> Iterator[Row]:
    for name in dict.fromkeys(setting.name for setting in component.env):
        if name not in listed and (winner := component.variable(name)):
            losers = [
                Declaration(Layer.ENVIRONMENT, each)
                for each in component.env
                if each.name == name and each is not winner
            ]
            yield Row(name, winner.value, Layer.ENVIRONMENT, winner, losers)
