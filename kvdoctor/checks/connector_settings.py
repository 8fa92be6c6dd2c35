"""Flags and connector settings that the program in front of them does not take."""

from collections.abc import Iterator

from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.wording import did_you_mean, predicted_if, release, version_evidence
from kvdoctor.effective.engine import MP_CONNECTOR, TRANSFER_FLAG, Connector, Engine
from kvdoctor.effective.json_values import parse_json
from kvdoctor.effective.scene import Scene
from kvdoctor.model import Certainty, Component, Role, Setting, Severity
from kvdoctor.units import listing
from kvdoctor.upstream import choices
from kvdoctor.upstream import lmcache_catalog as catalog
from kvdoctor.upstream.pairs import TRANSFER_ROLES, VLLM_CONNECTORS, VLLM_FLAGS
from kvdoctor.versions import within

_START_FAILURES = ("engine-crashed", "container-restarting", "mp-server-unreachable")
_DYNAMO_CONNECTORS = {"nixl": "NixlConnector", "lmcache": "LMCacheConnectorV1"}


@check(
    "flag-not-accepted",
    title="This release does not accept the command line",
    severity=Severity.CRITICAL,
    roles=(Role.ENGINE, Role.MP_SERVER, Role.COORDINATOR),
    needs="The command line and the program's version.",
    why="The program exits at once. It commonly follows a new image under an old manifest.",
    remedy="Drop or rename the flag, or pin a release that has it.",
    explains=_START_FAILURES,
)
def flag_not_accepted(component: Component, scene: Scene) -> Verdicts:
    if component.program == "vllm":
        yield from _removed_from_vllm(component)
        yield from _removed_from_dynamo(component, scene)
    elif component.role is not Role.ENGINE and component.flags:
        yield from _unknown_to_lmcache(component)


def _removed_from_vllm(component: Component) -> Iterator[Problem]:
    version = component.version("vllm")
    for flag in component.flags:
        if flag.name in VLLM_FLAGS and within(version, *VLLM_FLAGS[flag.name]) is False:
            first, last = VLLM_FLAGS[flag.name]
            yield Problem(
                summary=(
                    f"{release(component, 'vllm')} does not accept --{flag.name}, which "
                    f"{f'came in {first}' if first else f'was last in {last}'}, so it exits at once."
                ),
                fix=f"Upgrade vLLM, or remove {flag.title}." if first else f"Remove {flag.title}.",
                certainty=predicted_if(not any(each.ready for each in component.instances)),
                evidence=[flag.evidence, *version_evidence(component, "vllm")],
                key=flag.name,
            )


def _removed_from_dynamo(component: Component, scene: Scene) -> Iterator[Problem]:
    if "dynamo.vllm" not in component.command or not within(component.version("ai-dynamo"), "1.0"):
        return
    mode = component.flag("disaggregation-mode")
    prefills = mode if mode and mode.value == "prefill" else component.switched_on("is-prefill-worker")
    if setting := component.declared_flag("connector") or component.variable("DYN_CONNECTOR"):
        summary = f"From 1.0 Dynamo's vLLM worker refuses {setting.title}"
        connector = _DYNAMO_CONNECTORS.get(setting.value.lower())
        fix = f"Remove {setting.title}."
        if setting.value.lower() not in ("none", "null"):
            fix = f"Replace {setting.title} with {_transfer_flag(connector) if connector else f'--{TRANSFER_FLAG}'}."
    elif (setting := prefills) and scene.engine(component).transfer == {}:
        summary = f"From 1.0 Dynamo has no default connector, and refuses a prefill worker without --{TRANSFER_FLAG}"
        fix = f"Pass {_transfer_flag('NixlConnector')} to the prefill and the decode workers."
    else:
        return
    yield Problem(
        summary=f"{summary}, so it exits at once.",
        fix=fix,
        certainty=predicted_if(not any(each.ready for each in component.instances)),
        evidence=[setting.evidence, *version_evidence(component, "ai-dynamo")],
        key="dynamo-connector",
    )


def _transfer_flag(connector: str) -> str:
    return f"""--{TRANSFER_FLAG} '{{"kv_connector":"{connector}","kv_role":"kv_both"}}'"""


def _unknown_to_lmcache(component: Component) -> Iterator[Problem]:
    version = component.version("lmcache")
    known = (catalog.server_flags if component.role is Role.MP_SERVER else catalog.coordinator_flags)(version)
    certainty = predicted_if(bool(version and version <= catalog.NEWEST and not component.pages))
    for flag in component.flags:
        # argparse also takes any unambiguous abbreviation.
        if known and flag.name not in ("help", "h") and not any(name.startswith(flag.name) for name in known):
            yield Problem(
                summary=f"{release(component)} has no flag --{flag.name} for this command, so it exits at once.",
                fix=did_you_mean(flag.name, known, "--") or "Remove it, or use a release that has it.",
                certainty=certainty,
                evidence=[flag.evidence, *version_evidence(component, "lmcache")],
                key=flag.name,
            )
    given = {flag.name for flag in component.flags}
    missing = [
        f"--{name}" for name in ("l1-size-gb", "eviction-policy") if not any(name.startswith(each) for each in given)
    ]
    if (
        component.role is Role.MP_SERVER
        and component.flags_complete
        and missing
        and not given & {"l1-manager", "help", "h"}
    ):
        yield Problem(
            summary=f"The MP server requires {listing(missing)}, and exits at once without.",
            fix="Pass --l1-size-gb with the tier's size in GiB, and --eviction-policy LRU.",
            certainty=certainty if within(version, "0.4.3") else Certainty.POSSIBLE,
            evidence=[component.origin.shows(" ".join(component.command))],
            key="required",
        )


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
    explains=_START_FAILURES,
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
            evidence=[setting.evidence],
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
    return next((each for each in choices.CONNECTOR_NAMES if each.lower() == plain and each != name), None)


def _field_faults(component: Component, fields: dict[str, object]) -> Iterator[tuple[str, str, str]]:
    version, policy = component.version("vllm"), fields.get("kv_load_failure_policy")
    known = isinstance(policy, str) and policy.isascii() and "$" not in policy
    if known and policy not in choices.LOAD_FAILURE_POLICIES and within(version, "0.13"):
        yield "policy", f"vLLM has no kv_load_failure_policy {policy}", "Write recompute or fail."
    if not within(version, "0.23", "0.35"):
        return
    accepted = [name for name, releases in choices.TRANSFER_FIELDS.items() if within(version, *releases)]
    for name in fields:
        if name not in accepted and name.isascii():
            meant = [each for each in accepted if each.endswith(f"_{name}")]
            yield (
                name,
                f"{release(component, 'vllm')} has no field {name} in --{TRANSFER_FLAG}",
                f"Remove {name}."
                if name in choices.TRANSFER_FIELDS
                else f"Write {meant[0]}."
                if meant
                else did_you_mean(name, accepted, "") or "Move it into kv_connector_extra_config, or remove it.",
            )


def _transfer_faults(engine: Engine, setting: Setting) -> Iterator[tuple[str, str, str]]:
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
    if engine.connectors and role not in TRANSFER_ROLES and (role is None or setting.known):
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
        if within(component.version("vllm"), *VLLM_CONNECTORS.get(connector.name, ("", ""))) is False:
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
