"""Features that are switched on without the settings that they need."""

from collections.abc import Iterator

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.wording import evidence_for, predicted_if, release
from kvdoctor.model import Component, Effect, Severity
from kvdoctor.model.units import listing
from kvdoctor.model.versions import within
from kvdoctor.products.lmcache.config import LMCacheConfig
from kvdoctor.products.mooncake.settings import ADDRESS_KEYS, CONFIG_PATH, uses_mooncake
from kvdoctor.products.vllm.engine import Mode
from kvdoctor.syntax.json_values import parse_object


@check(
    "required-setting-missing",
    title="A feature is on without the settings that it needs",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The engine's LMCache settings, or SGLang's command line and variables.",
    why=(
        "It is rejected at start, by LMCache often with a bare AssertionError. The releases that skip validation "
        "fail later."
    ),
    remedy="Set the keys that the finding names.",
    reports=(Effect.SETTING_IGNORED,),
    effects=(Effect.SETTING_REFUSED, Effect.CACHE_START_FAILS),
)
def required_setting_missing(component: Component, scene: Scene) -> Verdicts:
    yield from _mooncake_without_master(component)
    yield from _mp_client_without_host(component, scene)
    config = scene.in_process(component)
    if not config:
        return
    if uses_mooncake(config):
        yield from _mooncake_without_addresses(component, config)
    yield from _missing_from_extra_config(component, config)
    for feature, keys in _requirements(config):
        missing = [
            config.name_for(key) for key in keys if key in config.keys and config[key].known and not config[key].value
        ]
        if missing:
            yield Problem(
                summary=(
                    f"{config[feature].title} is set, and {release(component)} fails at start without "
                    f"{', '.join(missing)}."
                ),
                fix=f"Set {', '.join(missing)}.",
                certainty=predicted_if(bool(config.version)),
                evidence=evidence_for(config[feature].setting),
                key=feature,
            )


def _mp_client_without_host(component: Component, scene: Scene) -> Iterator[Problem]:
    switch = component.switched_on("enable-lmcache")
    if not switch or scene.engine(component).mode is not Mode.MP or not component.flags_complete:
        return
    config = scene.config(component)
    if "mp_host" in config.keys and config["mp_host"].known and not config["mp_host"].value:
        yield Problem(
            summary="With --enable-lmcache SGLang is a client of `lmcache server`, and cannot start without mp_host.",
            fix="Start `lmcache server`, and set mp_host and mp_port in the file that --lmcache-config-file names.",
            certainty=predicted_if(bool(component.version("sglang"))),
            evidence=evidence_for(switch, config.file),
            key="mp_host",
        )


def _mooncake_without_master(component: Component) -> Iterator[Problem]:
    backend, extra = map(component.flag, ("hicache-storage-backend", "hicache-storage-backend-extra-config"))
    if not backend or backend.value != "mooncake" or not component.switched_on("enable-hierarchical-cache"):
        return
    fields = parse_object(extra.value) if extra else {}
    if fields is None or fields.keys() & {"master_server_address", "client_server_address"}:
        return
    named = map(component.variable, ("MOONCAKE_MASTER", "MOONCAKE_CLIENT", "SGLANG_HICACHE_MOONCAKE_CONFIG_PATH"))
    if component.env_complete and component.flags_complete and not any(named) and not component.started:
        yield Problem(
            summary="--hicache-storage-backend is mooncake, and no setting names a master, so SGLang cannot start.",
            fix=(
                "Set MOONCAKE_MASTER to its HOST:PORT, or give master_server_address in "
                "--hicache-storage-backend-extra-config."
            ),
            # A script also inherits its caller's variables.
            certainty=predicted_if(bool(component.container.image) and not component.pages),
            evidence=[backend.evidence],
            key="mooncake",
        )


def _mooncake_without_addresses(component: Component, config: LMCacheConfig) -> Iterator[Problem]:
    extra = config["extra_config"]
    if component.variable(CONFIG_PATH) or not component.env_complete or not extra.known:
        return
    # Later releases pass on whatever they are given, under other names too.
    if extra.value is not None and not within(config.version, last="0.4.2"):
        return
    missing = [key for key in ADDRESS_KEYS if not isinstance(extra.value, dict) or key not in extra.value]
    if missing:
        yield Problem(
            summary=(
                f"{config['remote_url'].title} names Mooncake, but {config.name_for('extra_config')} lacks "
                f"{listing(missing)} and {CONFIG_PATH} is not set. The connector fails, and the engine serves "
                "without its remote tier."
            ),
            fix=f"Add {listing(missing)} to {config.name_for('extra_config')}, or name a JSON file in {CONFIG_PATH}.",
            # A script also inherits its caller's variables.
            certainty=predicted_if(bool(component.container.image)),
            evidence=[*config["remote_url"].evidence, *extra.evidence],
            key="mooncake",
        )


def _missing_from_extra_config(component: Component, config: LMCacheConfig) -> Iterator[Problem]:
    extra, url = config["extra_config"], config["remote_url"]
    if not extra.known:
        return
    for used, feature, keys, since in (
        (config.extra("enable_nixl_storage"), "enable_nixl_storage", ("nixl_backend", "nixl_pool_size"), "0.3.9"),
        ((url.value or "").startswith("s3://"), f"An s3:// {url.title}", ("s3_region",), "0.3.15"),
    ):
        if used and (missing := listing([key for key in keys if config.extra(key) is None])):
            yield Problem(
                summary=f"{feature} needs {missing} in extra_config, or the tier is not created.",
                fix=f"Add {missing} to {config.name_for('extra_config')}.",
                certainty=predicted_if(within(config.version, since)),
                evidence=[*extra.evidence, *url.evidence],
                key=keys[0],
            )


def _requirements(config: LMCacheConfig) -> Iterator[tuple[str, tuple[str, ...]]]:
    if config["enable_pd"].value is True:
        receives = config["pd_role"].value in ("receiver", "both")
        peer = ("pd_peer_host", "pd_peer_init_port", "pd_peer_alloc_port") if receives else ()
        yield "enable_pd", ("pd_role", "pd_buffer_size", "pd_buffer_device", *peer)
    if config["enable_p2p"].value is True and "p2p_host" in config.keys:
        yield "enable_p2p", ("enable_controller", "p2p_host", "p2p_init_ports", "p2p_lookup_ports", "transfer_channel")
    if config["gds_path"].value and config.version:
        yield "gds_path", ("gds_buffer_size" if "gds_buffer_size" in config.keys else "cufile_buffer_size",)
