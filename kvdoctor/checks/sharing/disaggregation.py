"""Prefill and decode on separate engines."""

from kvdoctor.analysis.peers import disaggregation_role, sharing_peers
from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.wording import evidence_for, on_kubernetes, predicted_if, release, version_evidence
from kvdoctor.model import Certainty, Component, Effect, Platform, Severity
from kvdoctor.model.versions import within
from kvdoctor.products.addresses import is_loopback
from kvdoctor.products.vllm.engine import SIDE_CHANNEL_HOST, SIDE_CHANNEL_PORT

_STABLE_IDS = "VLLM_DISABLE_REQUEST_ID_RANDOMIZATION"
_PREFILL_LABELS = {
    ("llm-d.ai/role", "prefill"),
    ("app.kubernetes.io/component", "llminferenceservice-workload-prefill"),
}


def _decoders(prefiller: Component, scene: Scene) -> list[Component]:
    if not scene.engine(prefiller).connector("Nixl") or disaggregation_role(prefiller, scene) != "prefill":
        return []
    return [each for each in sharing_peers(prefiller, scene) if disaggregation_role(each, scene) == "decode"]


@check(
    "nixl-prefill-tp-exceeds-decode",
    title="NIXL cannot map the prefiller's ranks onto the decoder's",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The command lines of the prefiller and the decoder, and vLLM's version.",
    why=(
        "One tensor-parallel size must be a multiple of the other, and through vLLM 0.13 the decoder's must be the "
        "larger. Both start well, and the decoder crashes at the first hand-off."
    ),
    remedy="Make the decoder's tensor-parallel size a multiple of the prefiller's, or upgrade to vLLM 0.14.",
    effects=(Effect.CRASH, Effect.TRANSFERS_FAIL),
)
def uneven_parallelism(component: Component, scene: Scene) -> Verdicts:
    prefill = component.integer_flag("tensor-parallel-size", 1)
    for decoder in _decoders(component, scene):
        decode = decoder.integer_flag("tensor-parallel-size", 1)
        if not prefill or not decode or decode % prefill == 0:
            continue
        divides = prefill % decode == 0
        old = within(decoder.version("vllm"), last="0.13")
        if divides and old is False:
            continue
        rule = (
            f"{release(decoder, 'vllm') if old else 'vLLM through 0.13'} does not support a larger prefill TP"
            if divides
            else "neither is a multiple of the other"
        )
        yield Problem(
            summary=(
                f"Prefill runs at tensor-parallel size {prefill} and decode at {decode}. With NixlConnector {rule}, "
                "so the decoder crashes at the first hand-off."
            ),
            fix=(
                "Make decode TP equal to, or a multiple of, prefill "
                f"TP{', or upgrade to vLLM 0.14' if divides else ''}."
            ),
            certainty=predicted_if(old or not divides),
            evidence=[
                *evidence_for(component.flag("tensor-parallel-size"), decoder.flag("tensor-parallel-size")),
                *version_evidence(decoder, "vllm"),
            ],
        )


@check(
    "nixl-side-channel-unreachable",
    title="The NIXL side channel is on loopback, or shares its port",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The variables of the prefiller and the decoder.",
    why="The prefiller tells the decoder to call it at this address, which defaults to localhost and one fixed port.",
    remedy=(
        f"Set {SIDE_CHANNEL_HOST} to the pod's or host's address, and give engines on one host a "
        f"{SIDE_CHANNEL_PORT} each."
    ),
    effects=(Effect.CRASH, Effect.TRANSFERS_FAIL, Effect.NO_HITS),
)
def side_channel(component: Component, scene: Scene) -> Verdicts:
    # Dynamo sets both variables itself.
    if (
        not component.env_complete
        or "dynamo.vllm" in component.command
        or (component.owner and component.owner.platform is Platform.OPERATOR)
    ):
        return
    host, port = component.variable(SIDE_CHANNEL_HOST), component.variable(SIDE_CHANNEL_PORT)
    for decoder in _decoders(component, scene)[:1]:
        together = decoder.network == component.network
        theirs = decoder.variable(SIDE_CHANNEL_PORT)
        if (
            together
            and (port.value if port else None) == (theirs.value if theirs else None)
            and (not port or port.known)
        ):
            summary = (
                f"The prefiller and the decoder run on one host with the same {SIDE_CHANNEL_PORT}, so the second "
                "cannot bind it."
            )
            fix, setting = f"Give each its own {SIDE_CHANNEL_PORT}, further apart than their ranks.", port
        elif not together and on_kubernetes(component) and (not host or is_loopback(host.value)):
            summary = (
                f"{SIDE_CHANNEL_HOST} is {host.value if host else 'unset, which means localhost'}, so the decoder "
                "in another pod calls itself instead of this prefiller."
            )
            fix, setting = f"Set {SIDE_CHANNEL_HOST} from the pod's address (fieldRef status.podIP).", host
        else:
            continue
        yield Problem(
            summary=summary,
            fix=fix,
            certainty=Certainty.PREDICTED,
            evidence=evidence_for(setting or scene.engine(component).transfer_setting),
        )


@check(
    "request-ids-differ",
    title="Prefill and decode name one request differently",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The engine's command line and variables, and vLLM's version.",
    why=(
        "P2pNcclConnector files each tensor under the request's id, and from vLLM 0.14 every engine adds a random "
        "suffix of its own to that id. Both start well, and the first request hangs."
    ),
    remedy=f"Use NixlConnector. From vLLM 0.17, {_STABLE_IDS}=1 on both engines also works.",
    effects=(Effect.HANG, Effect.TRANSFERS_FAIL, Effect.QUEUEING),
)
def request_ids_differ(component: Component, scene: Scene) -> Verdicts:
    connector, version = scene.engine(component).connector("P2pNcclConnector"), component.version("vllm")
    if not connector or connector.fields.get("kv_connector_module_path") or within(version, "0.14", "0.23") is False:
        return
    switch, too_early = component.variable(_STABLE_IDS), within(version, last="0.16")
    if not too_early and (switch.value != "0" if switch else not component.env_complete):
        return
    yield Problem(
        summary=(
            f"{release(component, 'vllm') if version else 'From 0.14 vLLM'} adds a random suffix to each request's "
            "id, and P2pNcclConnector matches tensors by that id, so decode waits for ever for prefill's KV cache."
        ),
        fix=(
            f"{'Upgrade to vLLM 0.17 and set' if too_early else 'Set'} {_STABLE_IDS}=1 on both engines, or use "
            "NixlConnector: vLLM 0.24 drops this connector."
        ),
        certainty=predicted_if(bool(version)),
        evidence=[connector.setting.evidence, *version_evidence(component, "vllm")],
    )


@check(
    "draft-only-on-decode",
    title="A draft model on decode alone displaces the transferred KV cache",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The command lines of SGLang's prefill and decode, and prefill's version.",
    why=(
        "In SGLang 0.5.3 to 0.5.7, prefill counts the draft model's layers when it looks for decode's value buffers, "
        "and writes each layer's values to another. Nothing fails, and the answers are wrong. MLA models are spared."
    ),
    remedy="Give prefill the same speculative flags, or upgrade to SGLang 0.5.8.",
    effects=(Effect.DATA_CORRUPT,),
)
def draft_only_on_decode(component: Component, scene: Scene) -> Verdicts:
    is_latent = scene.engine(component).latent_attention
    if is_latent or not within(component.version("sglang"), "0.5.3", "0.5.7") or not component.flags_complete:
        return
    if disaggregation_role(component, scene) != "prefill" or component.flag("speculative-algorithm"):
        return
    decoders = (each for each in sharing_peers(component, scene) if disaggregation_role(each, scene) == "decode")
    drafts = (each.flag("speculative-algorithm") for each in decoders)
    if draft := next((each for each in drafts if each and each.known and each.value.upper() != "NGRAM"), None):
        transport = component.flag("disaggregation-transfer-backend")
        yield Problem(
            summary=(
                f"Decode has speculative decoding ({draft.value}) and prefill has none. {release(component, 'sglang')} "
                "then transfers each layer's values to the wrong buffer, and decode answers wrongly with no error."
            ),
            fix="Give prefill the same --speculative-* flags, or upgrade to SGLang 0.5.8 or later.",
            certainty=predicted_if(is_latent is False and (not transport or transport.value == "mooncake")),
            evidence=[draft.evidence, *version_evidence(component, "sglang")],
        )


@check(
    "connector-absent",
    title="Requests ask for a KV transfer from an engine with no connector",
    severity=Severity.INFO,
    roles=ENGINES,
    needs="The engine's log, or the manifest of an llm-d or KServe prefill engine.",
    why=(
        "The engine ignores the transfer parameters and computes the whole prompt itself. On a prefill engine that is "
        "a warning: every prompt is then computed twice."
    ),
    remedy="Add --kv-transfer-config to the engine, or stop sending the parameters.",
)
def connector_absent(component: Component, scene: Scene) -> Verdicts:
    logged = [event.evidence for event in component.logged("transfer-without-connector")]
    if component.program == "vllm" and _PREFILL_LABELS & (component.labels | component.selector).items():
        engine = scene.engine(component)
        if logged or (engine.transfer == {} and not engine.connectors and component.replicas != 0):
            yield Problem(
                summary="This prefill engine has no KV connector, so decode computes every prompt a second time.",
                fix='Give prefill and decode a --kv-transfer-config with the same connector, such as "NixlConnector".',
                certainty=Certainty.OBSERVED if logged else Certainty.PREDICTED,
                evidence=logged or [component.origin.shows("no --kv-transfer-config")],
                severity=Severity.WARNING,
            )
    elif logged:
        yield Problem(
            summary=(
                "Requests carry kv_transfer_params, but this engine has no KV connector, so it computes every prompt "
                "itself."
            ),
            fix="If it is a prefill or decode engine, give it --kv-transfer-config with its peer's connector.",
            certainty=Certainty.OBSERVED,
            evidence=logged,
        )


@check(
    "nixl-backend-not-selected",
    title="NIXL runs on UCX where libfabric is meant",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The engine's command line and variables.",
    why=(
        "vLLM takes NIXL's backend only from the connector's own configuration, and defaults to UCX. On AWS EFA, UCX "
        "is reported to fail its handshake between nodes, or to fall back to TCP."
    ),
    remedy='Add "backends": ["LIBFABRIC"] to kv_connector_extra_config on prefill and decode.',
    effects=(Effect.TRANSFERS_FAIL, Effect.SLOW),
)
def nixl_backend_not_selected(component: Component, scene: Scene) -> Verdicts:
    connector = scene.engine(component).connector("Nixl")
    if not connector or not connector.fields or not connector.setting.known or "backends" in connector.extra:
        return
    nixl = (each for each in component.env if "NIXL" in each.name and each.value.upper() == "LIBFABRIC")
    asked, provider = next(nixl, None), component.variable("FI_PROVIDER")
    if hint := asked or (provider if provider and provider.value == "efa" else None):
        yield Problem(
            summary=(
                f"{hint.name} is {hint.value}, but no variable selects NIXL's backend in vLLM, so KV transfers use "
                "UCX and not libfabric."
            ),
            fix='Add "backends": ["LIBFABRIC"] to kv_connector_extra_config on prefill and decode.',
            # FI_PROVIDER may be there for NCCL alone.
            certainty=predicted_if(bool(asked)),
            evidence=evidence_for(hint, connector.setting),
        )
