"""A container's variables, as the kubelet builds them."""

import re
from collections.abc import Mapping

from msgspec.structs import replace

from kvdoctor.model import UNKNOWN, Setting
from kvdoctor.syntax.tree import Node
from kvdoctor.syntax.variables import interpolate

_PLACEHOLDER = re.compile(r"\$\{(\w+)")
_REFERENCE = re.compile(r"\$\$|\$\(([A-Za-z_][\w.-]*)\)")


class Environment:
    def __init__(self, container: Node, config_maps: Mapping[str, Node], assumed: Mapping[str, str]) -> None:
        self.settings: list[Setting] = []
        self.complete = True
        self._values: dict[str, str] = {}
        self._config_maps = config_maps
        self._assumed = assumed
        for source in container["envFrom"]:
            self._add_all(source)
        for entry in container["env"]:
            self.add(entry)

    def add(self, entry: Node) -> None:
        """One `name` with its `value` or `valueFrom`."""
        name = entry["name"].text
        if "valueFrom" not in entry:
            self._set(Setting(name, self.expand(entry["value"].text), entry["value"].origin))
            return
        reference = entry.at("valueFrom.configMapKeyRef")
        data = self._config_maps.get(reference["name"].text)
        if data and (value := data[reference["key"].text]):
            self._set(Setting(name, value.text, value.origin))
        else:
            self._set(Setting(name, self._assumed.get(name, UNKNOWN), entry.origin))

    def expand(self, text: str) -> str:
        """`$(NAME)` for the variables defined so far. Any other stays as it is written."""

        def value(match: re.Match[str]) -> str:
            return self._values.get(match[1], match[0] if self.complete else UNKNOWN) if match[1] else "$"

        return _REFERENCE.sub(value, text) if "$" in text else text

    def fill_placeholders(self) -> None:
        """`${NAME}` is for envsubst or Flux, unless NAME is the container's own and `$(NAME)` was meant."""
        for position, setting in enumerate(self.settings):
            names = set(_PLACEHOLDER.findall(setting.value))
            if names and names.isdisjoint(self._values.keys() - {setting.name}):
                value = interpolate(setting.value.replace(":=", ":-"), self._assumed)
                self.settings[position] = replace(setting, value=value)

    def _add_all(self, source: Node) -> None:
        data = self._config_maps.get(source.at("configMapRef.name").text)
        if data is None:
            self.complete = False
            return
        for name, value in data.items():
            self._set(Setting(source["prefix"].text + name, value.text, value.origin))

    def _set(self, setting: Setting) -> None:
        self.settings.append(setting)
        self._values[setting.name] = setting.value
