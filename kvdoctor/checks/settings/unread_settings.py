"""Settings that are given to a process that never reads them."""

from collections import defaultdict
from collections.abc import Iterator

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import Problem, Verdicts, check
from kvdoctor.checks.wording import evidence_for
from kvdoctor.model import Certainty, Component, Role, Setting, Severity
from kvdoctor.model.units import listing
from kvdoctor.model.versions import within
from kvdoctor.products.lmcache import catalog
from kvdoctor.products.lmcache.config import Layer
from kvdoctor.products.lmcache.renamed_keys import MP_FLAGS
from kvdoctor.products.vllm.engine import MP_CONNECTOR, Mode
from kvdoctor.topology import beside

_CONNECTOR_KEYS = {"LMCACHE_MP_HOST": "host", "LMCACHE_MP_PORT": "port", "LMCACHE_MQ_TIMEOUT": "mq_timeout"}
"""Variables that serve LMCache's other integrations, with the key that vLLM's MP connector reads instead."""


def _holders(scene: Scene) -> dict[tuple[str, Setting], list[Component]]:
    """The components that were given each variable, by scope."""
    holders = defaultdict(list)
    for component in scene.snapshot.components:
        for setting in component.env:
            holders[component.scope, setting].append(component)
    return holders


def _is_meant_for_another(setting: Setting, component: Component, scene: Scene) -> bool:
    """A script exports its variables to everything that it starts, so one reader among them is enough."""
    return any(
        scene.in_process(other) or (component.role, other.role) == (Role.ENGINE, Role.MP_SERVER)
        for other in beside(component, scene.once(_holders).get((component.scope, setting), []))
    )


@check(
    "setting-not-read",
    title="In-process settings are given to a process that never reads them",
    severity=Severity.WARNING,
    roles=(Role.ENGINE, Role.MP_SERVER, Role.LEGACY_SERVER),
    needs="The process's variables and command line.",
    why=(
        "Only the in-process connector reads LMCACHE_* keys and the config file. The MP server, its connector and "
        "lmcache_server ignore them without a word."
    ),
    remedy="In MP mode use the flags of `lmcache server`. With no connector, add one with --kv-transfer-config.",
    caused_by=("cache-server-unbounded",),
)
def setting_not_read(component: Component, scene: Scene) -> Verdicts:
    mode, config = scene.engine(component).mode, scene.config(component)
    if component.role is Role.ENGINE and mode not in (Mode.MP, Mode.NONE):
        return
    yield from _of_other_integrations(component, scene)
    yield from _unopened_metrics_port(component)
    unread = {
        entry.key: entry.setting
        for entry in config.entries
        if entry.layer is Layer.ENVIRONMENT
        and entry.key in config.keys
        and entry.setting.name not in _CONNECTOR_KEYS
        and not catalog.is_other_variable(entry.setting.name, config.version)
    } | ({"config_file": config.file} if config.file else {})
    unread = {key: setting for key, setting in unread.items() if not _is_meant_for_another(setting, component, scene)}
    if component.program == "sglang" and mode is Mode.MP:
        unread = {key: setting for key, setting in unread.items() if key not in ("config_file", "extra_config")}
    if not unread:
        return
    names = listing([setting.title for setting in unread.values()])
    severity = None
    if component.role is Role.LEGACY_SERVER:
        summary = f"lmcache_server reads no settings at all, so setting {names} on it does nothing."
        fix = "Remove them: nothing bounds this server."
    elif component.role is Role.ENGINE and mode is Mode.NONE:
        summary = f"The engine is given {names} but no LMCache connector, so LMCache is never loaded."
        fix = "Add --kv-transfer-config with LMCacheConnectorV1 and kv_role kv_both, or remove the variables."
        if within(config.version, "0.5.7"):
            fix = (
                "Start `lmcache server` and add --kv-transfer-config with LMCacheMPConnector, or remove the variables."
            )
        if component.program == "sglang":
            fix = "Add --enable-lmcache, or remove the variables."
        # An arm of a script that turns the cache off, or a baseline beside it, means to.
        # A Python program may load LMCache in ways that its text does not show.
        is_program = any(word.endswith(".py") for word in (component.origin.source, *component.command))
        severity = Severity.INFO if component.scenario or is_program or scene.engine(component).connectors else None
    else:
        flags = list(dict.fromkeys(MP_FLAGS[key] for key in unread if key in MP_FLAGS))
        summary = (
            f"In MP mode nothing reads {names}: neither the server nor its connector loads the in-process settings."
        )
        fix = f"Use {listing(flags) if flags else 'the flags'} of `lmcache server` instead, and remove the variables."
        severity = Severity.INFO if _agrees_with_flags(component, unread) else None
    yield Problem(
        summary=summary,
        fix=fix,
        certainty=Certainty.PREDICTED,
        evidence=evidence_for(*unread.values()),
        severity=severity,
    )


def _agrees_with_flags(server: Component, unread: dict[str, Setting]) -> bool:
    """Whether nothing is lost: the server's flags say the same, or the variables have no counterpart."""
    pairs = [
        (setting, server.flag(MP_FLAGS[key].removeprefix("--"))) for key, setting in unread.items() if key in MP_FLAGS
    ]
    return "config_file" not in unread and all(flag and flag.value == setting.value for setting, flag in pairs)


def _of_other_integrations(component: Component, scene: Scene) -> Iterator[Problem]:
    connector = scene.engine(component).connector(MP_CONNECTOR)
    if not connector or not connector.fields or connector.option("lmcache.mp.server_urls"):
        return
    for name, key in _CONNECTOR_KEYS.items():
        setting = component.variable(name)
        if not setting or not setting.known or connector.option(f"lmcache.mp.{key}"):
            continue
        if setting.value.removeprefix("tcp://") not in ("", "localhost", "127.0.0.1", "0.0.0.0", "5555", "300"):
            value = setting.value if setting.number else f'"tcp://{setting.value.removeprefix("tcp://")}"'
            yield Problem(
                summary=f"vLLM's MP connector does not read {name}, so it keeps its default {key}.",
                fix=f'Put "lmcache.mp.{key}": {value} in kv_connector_extra_config.',
                certainty=Certainty.PREDICTED,
                evidence=[setting.evidence],
                key=key,
            )


def _unopened_metrics_port(server: Component) -> Iterator[Problem]:
    if server.role is not Role.MP_SERVER or "lmcache.v1.multiprocess.server" in server.command:
        return
    scraped, http = server.annotations.get("prometheus.io/port"), server.integer_flag("http-port", 8080)
    unopened = server.integer_flag("prometheus-port", 9090)
    if http and scraped == str(unopened) != str(http) and within(server.version("lmcache"), "0.4.5"):
        yield Problem(
            summary=(
                f"Prometheus is told to scrape port {scraped}, but from 0.4.5 `lmcache server` does not open "
                "--prometheus-port, so no metrics are collected."
            ),
            fix=f"Set prometheus.io/port to {http}, the HTTP port, which serves /metrics.",
            certainty=Certainty.PREDICTED,
            evidence=[
                server.origin.shows(f"prometheus.io/port: {scraped}"),
                *evidence_for(server.flag("prometheus-port")),
            ],
            key="prometheus-port",
        )
