"""The in-process LMCache configuration, by LMCache's own rules of precedence and parsing."""

from collections.abc import Iterator
from enum import StrEnum
from typing import Any

from msgspec import Struct

from kvdoctor.model import UNKNOWN, Evidence, Setting
from kvdoctor.model.units import is_in_range
from kvdoctor.model.versions import within
from kvdoctor.products.images import image_date
from kvdoctor.products.lmcache import catalog
from kvdoctor.products.vllm.engine import EngineSettings
from kvdoctor.syntax.json_values import as_text, parse_json

PREFIX = "LMCACHE_"
CONFIG_FILE = "LMCACHE_CONFIG_FILE"


class Layer(StrEnum):
    """From the weakest to the strongest."""

    DEFAULT = "default"
    FILE = "config file"
    ENVIRONMENT = "environment"
    CONNECTOR = "connector config"
    REPORTED = "running process"


class Entry(Struct, frozen=True):
    """One place where a key is set."""

    key: str
    layer: Layer
    setting: Setting


class Value(Struct, frozen=True):
    key: str
    value: Any
    layer: Layer
    setting: Setting | None = None
    known: bool = True
    """False when it is set to something unknown, or when a layer that could set it was not among the inputs."""

    @property
    def title(self) -> str:
        return self.setting.title if self.setting else self.key

    @property
    def evidence(self) -> list[Evidence]:
        return [self.setting.evidence] if self.setting else []


class LMCacheConfig:
    """Every key's value, and every entry that does not do what it says."""

    def __init__(self, engine: EngineSettings) -> None:
        self.engine = engine
        self._component = component = engine.component
        self.version = component.version("lmcache")
        image = component.container.image
        day = image_date(image.value) if image and not self.version and not component.installs else ""
        self.keys = catalog.keys_up_to(catalog.newest_possible(day)) if day else catalog.config_keys(self.version)
        self.predates_catalogue = catalog.predates_catalogue(day) if day else (self.version or (1,)) < catalog.OLDEST
        """Whether it is older than any release whose keys are known, so that it may lack any of `keys`."""
        self.file = component.flag("lmcache-config-file") or component.variable(CONFIG_FILE)
        self.values: dict[str, Value] = {}
        """The keys that some layer sets."""
        self.entries: list[Entry] = []
        self.unrecognised: list[Entry] = []
        self.unparsable: list[Entry] = []
        self.out_of_range: list[Entry] = []
        self.read_as_false: list[Entry] = []
        self.overridden: list[tuple[Entry, Setting]] = []
        """Each entry that loses to another value, with the winner."""
        self._has_file = self.file is not None or component.config is not None
        self._file_unseen = self.file is not None and component.config is None
        self._defaults_hold = component.env_complete and not self._file_unseen
        for entry in self._declared():
            self.entries.append(entry)
            self._apply(entry)
        self._apply_reported()

    def __getitem__(self, key: str) -> Value:
        if key in self.values:
            return self.values[key]
        default = self.keys[key].default if key in self.keys else None
        return Value(key, default, Layer.DEFAULT, known=self._defaults_hold and "remote_config_url" not in self.values)

    def extra(self, name: str) -> Any:
        """An entry of `extra_config`."""
        extra = self["extra_config"].value
        return extra.get(name) if isinstance(extra, dict) else None

    def name_for(self, key: str) -> str:
        """What to call a key in a fix: as the user already writes it, or its neighbours."""
        value = self[key]
        if value.setting and value.layer is not Layer.REPORTED:
            return value.setting.title
        return key if self._has_file else PREFIX + key.upper()

    def _declared(self) -> Iterator[Entry]:
        component = self._component
        for setting in component.config or []:
            yield Entry(setting.name, Layer.FILE, setting)
        for setting in {setting.name: setting for setting in component.env}.values():
            if setting.name.startswith(PREFIX):
                key = setting.name.removeprefix(PREFIX).lower()
                if key in self.keys or not catalog.is_other_variable(setting.name, self.version):
                    yield Entry(key if setting.name.isupper() else setting.name, Layer.ENVIRONMENT, setting)
        connector = self.engine.connector("LMCacheConnector")
        if not connector:
            return
        for name in connector.extra:
            if name.startswith("lmcache.") and (option := connector.option(name)):
                yield Entry(name.removeprefix("lmcache."), Layer.CONNECTOR, option)
        total = connector.setting
        if total.name == "kv-offloading-size" and total.number and self.engine.world_size:
            share = str(total.number / self.engine.world_size)
            yield Entry(
                "max_local_cpu_size",
                Layer.CONNECTOR,
                Setting(total.name, share, total.origin, f"{total.title} per rank"),
            )

    def _apply(self, entry: Entry) -> None:
        key, setting = catalog.mapped_aliases(self.version).get(entry.key, entry.key), entry.setting
        if key not in self.keys:
            self.unrecognised.append(entry)
            return
        from_environment = entry.layer is Layer.ENVIRONMENT
        if from_environment and self.file and within(self.version, "0.3.3", "0.3.5"):
            self.overridden.append((entry, self.file))
            return
        kind = self.keys[key].kind
        try:
            value = _parse(setting.value, kind, entry.layer) if setting.known or kind == "json" else setting.value
        except ValueError:
            if not setting.known:
                self.values[key] = Value(key, None, entry.layer, setting, known=False)
                return
            self.unparsable.append(entry)
            if from_environment and (self._has_file or within(self.version, last="0.3.11")):
                return
            value = None
        if isinstance(value, int | float) and not is_in_range(value):
            self.out_of_range.append(entry)
            self.values[key] = Value(key, None, entry.layer, setting, known=False)
            return
        if value is False and setting.value.strip("\"'").lower() in ("yes", "y", "on", "enable", "enabled", "t"):
            self.read_as_false.append(entry)
        if entry.layer is Layer.CONNECTOR and kind == "bool" and within(self.version, last="0.3.13"):
            connector = self.engine.connector("LMCacheConnector")
            value = bool(connector and connector.extra.get(setting.name))  # Unconverted, so "false" is true.
        previous = self.values.get(key)
        if previous and previous.setting and previous.known and setting.known and previous.value != value:
            self.overridden.append((Entry(key, previous.layer, previous.setting), setting))
        self.values[key] = Value(key, value, entry.layer, setting, setting.known)

    def _apply_reported(self) -> None:
        for key, setting in self._component.reported_config.items():
            try:
                value = _parse(setting.value, self.keys[key].kind if key in self.keys else "str", Layer.REPORTED)
            except ValueError:
                continue
            if isinstance(value, int | float) and not is_in_range(value):
                continue
            current = self[key]
            if current.setting and not current.known and _fits(setting.value, current.setting.value):
                self.values[key] = Value(key, value, current.layer, current.setting)
            elif not current.known or current.value != value:
                is_default = key in self.keys and value == self.keys[key].default and not current.setting
                self.values[key] = Value(key, value, Layer.DEFAULT if is_default else Layer.REPORTED, setting)


def _fits(text: str, partly_known: str) -> bool:
    parts = partly_known.split(UNKNOWN)
    return text.startswith(parts[0]) and text.endswith(parts[-1])


def _parse(text: str, kind: str, layer: Layer) -> Any:
    """Raises ValueError where LMCache's converter would."""
    if layer is Layer.ENVIRONMENT:
        if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
            text = text[1:-1]
    elif text == "null":
        return None
    if kind == "bool":
        return text.strip().lower() in ("true", "1")
    if kind == "json":
        return parse_json(text) if text else None
    convert = {"int": int, "float": float, "str": str}[kind.removesuffix("_list")]
    if not kind.endswith("_list"):
        # YAML and JSON hand over numbers, which int() truncates; the environment hands over text, which it refuses.
        truncates = convert is int and layer is not Layer.ENVIRONMENT and text.replace(".", "", 1).isdigit()
        return convert(text.partition(".")[0] if truncates else text)
    items = parse_json(text) if layer is not Layer.ENVIRONMENT and text.startswith("[") else text.split(",")
    return [convert(as_text(item).strip()) for item in items if as_text(item).strip()]
