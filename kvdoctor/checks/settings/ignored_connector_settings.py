"""Connector settings that are accepted, and then skipped or replaced."""

import shlex
from collections.abc import Iterator

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.wording import did_you_mean, evidence_for, on_kubernetes, predicted_if, release, version_evidence
from kvdoctor.model import Action, Certainty, Change, Component, Role, Severity
from kvdoctor.model.units import listing
from kvdoctor.model.versions import within
from kvdoctor.products.lmcache import catalog
from kvdoctor.products.lmcache.config import LMCacheConfig
from kvdoctor.products.mooncake.settings import mooncake_setting
from kvdoctor.products.vllm.engine import MP_CONNECTOR, TRANSFER_FLAG, Connector, EngineSettings

_MP_PREFIX = "lmcache.mp."


@check(
    "connector-setting-ignored",
    title="The connector ignores a part of its configuration",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The engine's command line.",
    why=(
        "Each connector reads only its own keys, and skips the rest without a word. --kv-offloading-size replaces "
        "the connector altogether."
    ),
    remedy="Use the keys of the connector that is in effect.",
)
def connector_setting_ignored(component: Component, scene: Scene) -> Verdicts:
    engine = scene.engine(component)
    if config := scene.in_process(component):
        yield from _replaced_mooncake_master(component, config)
    for connector in engine.connectors:
        if connector.setting.name == "kv-offloading-size":
            yield from _replaced_connector(engine, connector)
            yield from _size_left_to_server(component, connector, scene)
            continue
        yield from _ignored_module_path(component, connector)
        yield from _consumer_that_stores(component, connector)
        ignored = dict(_ignored_keys(connector, component))
        if ignored:
            version = component.version("lmcache")
            yield Problem(
                summary=f"{connector.name} does not read {listing(list(ignored))} in kv_connector_extra_config.",
                fix=" ".join(dict.fromkeys(ignored.values())),
                certainty=predicted_if(not version or version <= catalog.NEWEST),
                evidence=[connector.setting.evidence],
            )


def _size_left_to_server(component: Component, connector: Connector, scene: Scene) -> Iterator[Problem]:
    if connector.name != MP_CONNECTOR or any(scene.topology.each_in_scope(component, Role.MP_SERVER)):
        return
    alone = on_kubernetes(component) and not component.container.host_network and not connector.extra
    yield Problem(
        summary=(
            "From vLLM 0.23 --kv-offloading-backend lmcache connects to an `lmcache server`, by default at "
            "localhost:5555, and does not use the size. No such server is among the inputs."
        ),
        fix=(
            f"Run `lmcache server --l1-size-gb {shlex.quote(connector.setting.value)} --eviction-policy LRU` "
            "beside the engine, or pass --kv-offloading-backend native."
        ),
        certainty=predicted_if(alone and not component.pages and not any(each.ready for each in component.instances)),
        evidence=[connector.setting.evidence, *version_evidence(component, "vllm")],
        key="offloading-server",
    )


def _ignored_module_path(component: Component, connector: Connector) -> Iterator[Problem]:
    registered = connector.name in (MP_CONNECTOR, "LMCacheConnectorV1")
    path = connector.fields.get("kv_connector_module_path")
    if registered and path and within(component.version("vllm"), "0.11.1", "0.19"):
        yield Problem(
            summary=(
                f"{release(component, 'vllm')} ignores kv_connector_module_path for a name that it registers, so it "
                f"runs its own {connector.name} and not the one in {path}."
            ),
            fix="Upgrade to vLLM 0.20 or later.",
            certainty=Certainty.PREDICTED,
            evidence=[connector.setting.evidence, *version_evidence(component, "vllm")],
            severity=Severity.INFO,
            key="module-path",
        )


def _consumer_that_stores(component: Component, connector: Connector) -> Iterator[Problem]:
    consumer = connector.name == MP_CONNECTOR and connector.fields.get("kv_role") == "kv_consumer"
    if consumer and within(component.version("lmcache"), "0.4.5", "0.5.5"):
        yield Problem(
            summary=(
                f"The MP connector of {release(component)} does not read kv_role, so this kv_consumer also stores "
                "what it computes, and takes room in the shared L1."
            ),
            fix="Upgrade to LMCache 0.5.6 if it must only read.",
            certainty=Certainty.PREDICTED,
            evidence=[connector.setting.evidence, *version_evidence(component, "lmcache")],
            severity=Severity.INFO,
            key="role",
        )


def _replaced_mooncake_master(component: Component, config: LMCacheConfig) -> Iterator[Problem]:
    master, url = mooncake_setting(component, config, "master_server_address"), config["remote_url"]
    if not master or not master.known or not url.known or not within(config.version, last="0.3.8"):
        return
    used = url.value.partition("://")[2].partition("/")[0].partition("?")[0]
    if ":" in used and used != master.value:
        yield Problem(
            summary=(
                f"{release(component)} replaces master_server_address ({master.value}) with the address in "
                f"{url.title}, and calls Mooncake's master at {used}."
            ),
            fix=f"Put the master's address in {url.title}. To find it through etcd, upgrade to LMCache 0.3.10.",
            certainty=Certainty.PREDICTED,
            evidence=[master.evidence, *url.evidence],
            key="mooncake",
        )


def _replaced_connector(engine: EngineSettings, connector: Connector) -> Iterator[Problem]:
    asked = connector.fields.get("kv_connector")
    if asked and asked != connector.name and connector.name.isascii() and engine.component.declared_flag(TRANSFER_FLAG):
        yield Problem(
            summary=(
                f"--kv-offloading-size overwrites the connector, so the engine runs {connector.name} and not the "
                f"{asked} that --{TRANSFER_FLAG} names."
            ),
            fix="Drop --kv-offloading-size, or name both under a MultiConnector.",
            certainty=Certainty.PREDICTED,
            evidence=evidence_for(connector.setting, engine.transfer_setting),
            changes=[Change(Action.REMOVE, connector.setting.name, origin=connector.setting.origin)],
        )


def _ignored_keys(connector: Connector, component: Component) -> Iterator[tuple[str, str]]:
    """Each key with what to do about it."""
    version = component.version("lmcache")
    keys = catalog.config_keys(version)
    for name in connector.extra:
        if connector.name.startswith(MP_CONNECTOR):
            known = catalog.connector_keys(version)
            if name.startswith(_MP_PREFIX) and name.removeprefix(_MP_PREFIX) not in known:
                if name.removeprefix(_MP_PREFIX) in catalog.connector_keys(None):
                    yield name, f"Upgrade LMCache: {name} is newer than {release(component)}."
                elif guess := did_you_mean(name.removeprefix(_MP_PREFIX), known, _MP_PREFIX):
                    yield name, guess
            elif name.startswith("lmcache.") and name.removeprefix("lmcache.") in keys:
                yield name, "In MP mode, set the cache up with the flags of `lmcache server`."
        elif connector.name.startswith("LMCacheConnector"):
            if name.startswith(_MP_PREFIX):
                yield name, f"Use {MP_CONNECTOR} to reach an MP server."
            elif name in keys and name != "use_layerwise":  # vLLM reads that one itself.
                yield name, f"Write lmcache.{name}."
