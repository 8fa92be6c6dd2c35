"""The settings of LMCache's Mooncake connector: a JSON file of its own, or else LMCache's extra_config."""

from kvdoctor.model import Component, Origin, Setting
from kvdoctor.model.versions import within
from kvdoctor.products.lmcache.config import LMCacheConfig
from kvdoctor.products.mooncake.product import MOONCAKE
from kvdoctor.syntax.json_values import as_text

CONFIG_PATH = "MOONCAKE_CONFIG_PATH"
ADDRESS_KEYS = ("local_hostname", "metadata_server", "master_server_address")
KEYS = (*ADDRESS_KEYS, "global_segment_size")


def uses_mooncake(config: LMCacheConfig) -> bool:
    return (config["remote_url"].value or "").partition(":")[0] in MOONCAKE.schemes


def mooncake_setting(component: Component, config: LMCacheConfig, key: str) -> Setting | None:
    """The file replaces extra_config altogether."""
    if not uses_mooncake(config):
        return None
    if component.variable(CONFIG_PATH):
        return next((entry for entry in component.mooncake_config if entry.name == key), None)
    if not within(config.version, last="0.4.2") and config.extra(f"mooncake_{key}") is not None:
        key = f"mooncake_{key}"
    value = config.extra(key)
    if value is None:
        return None
    place = config["extra_config"].evidence[0]
    return Setting(key, as_text(value), Origin(place.source, place.line))
