"""The settings of LMCache's Mooncake connector: a JSON file of its own, or else LMCache's extra_config."""

from kvdoctor.effective.json_values import as_text
from kvdoctor.effective.lmcache import LMCacheConfig
from kvdoctor.model import Component, Origin, Setting
from kvdoctor.versions import within

CONFIG_PATH = "MOONCAKE_CONFIG_PATH"
FLAG_PREFIX = "mooncake."
"""Marks the file's entries among the engine's flags."""
ADDRESS_KEYS = ("local_hostname", "metadata_server", "master_server_address")
KEYS = (*ADDRESS_KEYS, "global_segment_size")


def uses_mooncake(config: LMCacheConfig) -> bool:
    return (config["remote_url"].value or "").startswith("mooncakestore:")


def mooncake_setting(component: Component, config: LMCacheConfig, key: str) -> Setting | None:
    """The file replaces extra_config altogether."""
    if not uses_mooncake(config):
        return None
    if component.variable(CONFIG_PATH):
        return component.declared_flag(FLAG_PREFIX + key)
    if not within(config.version, last="0.4.2") and config.extra(f"mooncake_{key}") is not None:
        key = f"mooncake_{key}"
    value = config.extra(key)
    if value is None:
        return None
    place = config["extra_config"].evidence[0]
    return Setting(key, as_text(value), Origin(place.source, place.line))
