"""Which optional parts of its products a process has switched on, and by what setting."""

import re
from collections.abc import Iterator

from msgspec import Struct

from kvdoctor.analysis.scene import Scene
from kvdoctor.model import Component, Role, Setting
from kvdoctor.products.base import Feature
from kvdoctor.products.lmcache.features import FEATURES as LMCACHE_FEATURES
from kvdoctor.products.registry import all_products, engine_of

_OFF = ("", "0", "0.0", "false", "none", "null", "{}", "[]")
_LONGEST_VALUE = 60
_CONNECTOR = "kv_connector"


class Switch(Struct, frozen=True):
    feature: Feature
    setting: Setting

    @property
    def name(self) -> str:
        """What to take off the command line."""
        return self.setting.value if self.setting.name == _CONNECTOR else self.setting.title

    def __str__(self) -> str:
        return f"{self.feature.title} ({spelled(self.setting)})"


def spelled(setting: Setting) -> str:
    """With its value, if that is short and says something."""
    plain = setting.known and len(setting.value) <= _LONGEST_VALUE and not setting.enabled
    return f"{setting.title}={setting.value}" if plain else setting.title


def possibly_on(component: Component) -> list[Feature]:
    """For a process whose command line is not known, and whose log may not even say which engine it is."""
    if component.flags_complete:
        return []
    return [*LMCACHE_FEATURES, *(feature for product in all_products() for feature in product.features)]


def switched_on(component: Component, scene: Scene) -> list[Switch]:
    features = (*LMCACHE_FEATURES, *(engine_of(component).features if component.role is Role.ENGINE else ()))
    found = ((feature, next(_settings(feature, component, scene), None)) for feature in features)
    return [Switch(feature, setting) for feature, setting in found if setting]


def _settings(feature: Feature, component: Component, scene: Scene) -> Iterator[Setting]:
    for name, _, pattern in (each.partition("=") for each in feature.settings):
        for setting in filter(None, _candidates(name, component, scene)):
            if re.match(pattern, setting.value) if pattern else setting.value.lower() not in _OFF:
                yield setting


def _candidates(name: str, component: Component, scene: Scene) -> list[Setting | None]:
    if name == "connector":
        connectors = scene.engine(component).connectors
        return [Setting(_CONNECTOR, each.name, each.setting.origin) for each in connectors]
    if name.startswith("--"):
        return [component.flag(name[2:]), *(flag for flag in component.flags if flag.name.startswith(f"{name[2:]}."))]
    if name.isupper():
        return [component.variable(name)]
    config = scene.in_process(component)
    return [config[name].setting] if config and config[name].value else []
