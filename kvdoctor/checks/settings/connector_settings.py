"""A --kv-transfer-config that vLLM does not take."""

from collections.abc import Iterator

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.wording import did_you_mean, predicted_if, release, version_evidence
from kvdoctor.model import Component, Effect, Setting, Severity
from kvdoctor.model.versions import within
from kvdoctor.products.catalogue import catalogue
from kvdoctor.products.catalogue.builds import build_of
from kvdoctor.products.lmcache import choices
from kvdoctor.products.vllm.engine import MP_CONNECTOR, TRANSFER_FLAG, Connector, EngineSettings
from kvdoctor.syntax.json_values import parse_json


@check(
    "transfer-config-invalid",
    title="vLLM rejects the --kv-transfer-config",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The engine's command line, and vLLM's version.",
    why=(
        "Shell and YAML quoting easily break the JSON, kv_role is mandatory, and connectors come and go between "
        "releases."
    ),
    remedy="Correct the JSON, or name a connector that this release registers.",
    effects=(Effect.SETTING_REFUSED, Effect.MP_SERVER_UNUSABLE),
)
def transfer_config_invalid(component: Component, scene: Scene) -> Verdicts:
    engine = scene.engine(component)
    setting = engine.transfer_setting
    if not setting or not component.declared_flag(TRANSFER_FLAG) or component.program != "vllm":
        return
    for key, summary, fix in _transfer_faults(engine, setting):
        yield Problem(
            summary=f"{summary}, so the engine cannot start.",
            fix=fix,
            certainty=predicted_if(not component.pages),
            evidence=[setting.evidence, *version_evidence(component, "vllm")],
            key=key,
        )


def _host_without_scheme(connector: Connector, component: Component) -> Setting | None:
    host = connector.option("lmcache.mp.host") if connector.name == MP_CONNECTOR else None
    bundled = within(component.version("vllm"), last="0.21") and "kv_connector_module_path" not in connector.fields
    needs_scheme = bundled or within(component.version("lmcache"), last="0.5.0")
    return host if host and needs_scheme and host.known and "$" not in host.value and "://" not in host.value else None


def _respelt(name: str) -> str | None:
    """Only case and punctuation are corrected: a name that is merely close may be a plug-in's."""
    plain = name.lower().replace("_", "").replace("-", "")
    known = (*catalogue("vllm").section("connectors", None), "LMCacheConnectorV1Dynamic")
    return next((each for each in known if each.lower() == plain and each != name), None)


def _lacks(component: Component, section: str, name: str) -> bool:
    """Whether other releases of vLLM have it, and this one does not."""
    build, having = build_of(component, "vllm"), catalogue("vllm").releases_with(section, name)
    return bool(having) and build.known and set(having).isdisjoint(build.releases)


def _field_faults(component: Component, fields: dict[str, object]) -> Iterator[tuple[str, str, str]]:
    version, policy = component.version("vllm"), fields.get("kv_load_failure_policy")
    known = isinstance(policy, str) and policy.isascii() and "$" not in policy
    if known and policy not in choices.LOAD_FAILURE_POLICIES and within(version, "0.13"):
        yield "policy", f"vLLM has no kv_load_failure_policy {policy}", "Write recompute or fail."
    if not within(version, "0.23"):
        return
    accepted, ever = (catalogue("vllm").section("transfer_fields", each) for each in (version, None))
    exact = build_of(component, "vllm").exact
    for name in fields:
        if _lacks(component, "transfer_fields", name) or (exact and name not in ever and name.isascii()):
            meant = [each for each in accepted if each.endswith(f"_{name}")]
            yield (
                name,
                f"{release(component, 'vllm')} has no field {name} in --{TRANSFER_FLAG}",
                f"Remove {name}."
                if name in ever
                else f"Write {meant[0]}."
                if meant
                else did_you_mean(name, accepted, "") or "Move it into kv_connector_extra_config, or remove it.",
            )


def _transfer_faults(engine: EngineSettings, setting: Setting) -> Iterator[tuple[str, str, str]]:
    component = engine.component
    if engine.transfer is None:
        try:
            parse_json(setting.value)
        except ValueError as error:
            if setting.known and "$" not in setting.value:
                yield (
                    "json",
                    f"--{TRANSFER_FLAG} is not valid JSON ({error})",
                    "Put it in single quotes, with double quotes inside and none escaped twice.",
                )
        return
    role = engine.transfer.get("kv_role")
    if engine.connectors and role not in choices.TRANSFER_ROLES and (role is None or setting.known):
        yield (
            "role",
            f"--{TRANSFER_FLAG} has {f'the kv_role {role}' if role else 'no kv_role'}",
            'Set "kv_role" to kv_both, kv_producer or kv_consumer.',
        )
    yield from _field_faults(component, engine.transfer)
    for connector in engine.connectors:
        if host := _host_without_scheme(connector, component):
            yield (
                "scheme",
                f"lmcache.mp.host is {host.value}, and this release of the connector hands it to ZMQ with no scheme",
                f"Write tcp://{host.value}.",
            )
        if connector.fields.get("kv_connector_module_path"):
            continue
        if connector.name != "LMCacheConnector" and _lacks(component, "connectors", connector.name):
            yield (
                "connector",
                f"{release(component, 'vllm')} has no {connector.name}",
                "Use a release that has it, or another connector.",
            )
        elif meant := _respelt(connector.name):
            yield "connector", f"vLLM has no connector named {connector.name}", f"Write {meant}."
        elif connector.name == "LMCacheConnectorV1Dynamic":
            yield (
                "connector",
                f"vLLM does not register {connector.name}",
                'Add "kv_connector_module_path": "lmcache.integration.vllm.lmcache_connector_v1".',
            )
        elif (
            connector.name == "OffloadingConnector"
            and connector.setting is setting
            and not connector.extra.get("spec_module_path")
        ):
            in_bytes = within(component.version("vllm"), "0.14")
            size = "cpu_bytes_to_use" if in_bytes else "num_cpu_blocks"
            if in_bytes is not None and size not in connector.extra:
                yield (
                    "size",
                    f"OffloadingConnector needs {size} in {release(component, 'vllm')}",
                    f"Set {size} in kv_connector_extra_config.",
                )
