"""Dynamo, llm-d, SGLang and Mooncake, and vLLM's own transfer connectors."""

import json
import textwrap

import pytest
import yaml

from tests.checks.cases import script, serve, verify
from tests.support import IN_PROCESS, alarms, deployment, found, report_of

NIXL = {"kv_connector": "NixlConnector", "kv_role": "kv_both"}
P2P = {"kv_connector": "P2pNcclConnector", "kv_role": "kv_producer"}
EVENTS = json.dumps({"enable_kv_cache_events": True, "publisher": "zmq"})
STARTED = "INFO 03-02 10:00:00 [api_server.py:9] vLLM API server version 0.23.0\n"
PRODUCER = {"type": "precise-prefix-cache-producer", "name": "exact"}
SCORER = {"type": "prefix-cache-scorer"}
WIRED = SCORER | {"parameters": {"prefixMatchInfoProducerName": "exact"}}


def worker(*flags, tag="1.1.0", env=None):
    image = f"nvcr.io/nvidia/ai-dynamo/vllm-runtime:{tag}"
    return deployment(image=image, command=["python3", "-m", "dynamo.vllm"], args=["--model", "m", *flags], env=env)


def vllm(*flags, role=None):
    text = deployment(image="vllm/vllm-openai:v0.23.0", args=["org/m", *flags])
    return text.replace("app: chat", f"llm-d.ai/role: {role}") if role else text


def picker(*plugins):
    return yaml.safe_dump({"apiVersion": "llm-d.ai/v1alpha1", "kind": "EndpointPickerConfig", "plugins": list(plugins)})


@pytest.mark.parametrize(
    ("flags", "env", "advice"),
    [
        (["--connector", "nixl"], None, '"NixlConnector"'),
        (["--connector", "none"], None, "Remove --connector"),
        ([], {"DYN_CONNECTOR": "kvbm"}, "Replace DYN_CONNECTOR"),
        (["--is-prefill-worker"], None, "no default connector"),
        (["--disaggregation-mode", "prefill"], None, "no default connector"),
    ],
)
def test_dynamo_takes_its_connector_from_the_transfer_config(flags, env, advice):
    verify(
        "flag-not-accepted",
        firing=worker(*flags, env=env),
        quiet=worker(*flags, env=env, tag="0.9.1"),
        missing=worker(*flags, env=env, tag="latest"),
        says=[advice],
    )


def test_a_dynamo_prefill_worker_with_a_transfer_config_is_quiet():
    manifest = worker("--disaggregation-mode", "prefill", "--kv-transfer-config", json.dumps(NIXL))
    assert not found(report_of({"input": manifest}), "flag-not-accepted")


def p2p(version, *lines):
    return {"run.sh": script(*lines, serve(transfer=P2P)), "requirements.txt": f"vllm{version}\n"}


@pytest.mark.parametrize(
    ("firing", "quiet", "advice"),
    [
        (p2p("==0.19.0"), p2p("==0.19.0", "export VLLM_DISABLE_REQUEST_ID_RANDOMIZATION=1"), "Set VLLM_DISABLE"),
        (p2p("==0.15.1", "export VLLM_DISABLE_REQUEST_ID_RANDOMIZATION=1"), p2p("==0.13.0"), "Upgrade to vLLM 0.17"),
    ],
)
def test_random_request_ids_break_the_nccl_connector(firing, quiet, advice):
    verify("request-ids-differ", firing=firing, quiet=quiet, missing=p2p(""), says=[advice])


def test_the_nccl_connector_is_gone_from_0_24():
    assert alarms(report_of(p2p("==0.24.0"))) == ["transfer-config-invalid"]


def test_a_prefill_engine_needs_a_connector():
    verify(
        "connector-absent",
        firing=vllm(role="prefill"),
        quiet=vllm("--kv-transfer-config", json.dumps(NIXL), role="prefill"),
        missing=vllm("--config", "/etc/unseen.yaml", role="prefill"),
        says=["second time"],
    )
    assert not found(report_of({"input": vllm(role="decode")}), "connector-absent")


def test_transfer_parameters_at_an_engine_of_unknown_role_are_only_noted():
    line = "WARNING 03-02 10:00:05 [core.py:3] Got kv_transfer_params, but no KVConnector found.\n"
    assert found(report_of({"a.log": STARTED + line}), "connector-absent").severity == "info"


@pytest.mark.parametrize(
    "wrap",
    [
        lambda text: text,
        lambda text: f"kind: ConfigMap\nmetadata: {{name: epp}}\ndata:\n  p.yaml: |\n{textwrap.indent(text, '    ')}",
        lambda text: yaml.safe_dump({"inferenceExtension": {"pluginsCustomConfig": {"p.yaml": text}}}),
        lambda text: yaml.safe_dump({"scheduler": {"config": {"inline": yaml.safe_load(text)}}}),
    ],
    ids=["file", "config map", "values", "inline"],
)
def test_the_scorer_must_name_the_precise_producer(wrap):
    verify(
        "precise-index-unused",
        firing=wrap(picker(PRODUCER, SCORER)),
        quiet=wrap(picker(PRODUCER, WIRED)),
        missing=wrap(picker(PRODUCER)),
        says=["prefixMatchInfoProducerName: exact"],
    )


def test_a_second_scorer_may_use_the_approximate_index():
    assert alarms(report_of({"epp.yaml": picker(PRODUCER, WIRED, SCORER)})) == []


def test_a_precise_index_needs_an_engine_that_publishes():
    epp = {"epp.yaml": picker({"type": "precise-prefix-cache-scorer"})}
    verify(
        "kv-events-not-published",
        firing=epp | {"a.yaml": vllm()},
        quiet=epp | {"a.yaml": vllm(), "b.yaml": vllm("--kv-events-config", EVENTS).replace("chat", "other")},
        missing=epp | {"a.yaml": vllm("--config", "/etc/unseen.yaml")},
        says=["endpoint picker"],
    )
    assert alarms(report_of({"epp.yaml": picker(SCORER), "a.yaml": vllm()})) == []


def hicache(*flags, **rest):
    args = ["--model-path", "m", "--enable-hierarchical-cache", "--hicache-storage-backend", "mooncake", *flags]
    return deployment(image="lmsysorg/sglang:v0.5.2", command=["sglang", "serve"], args=args, **rest)


@pytest.mark.parametrize(
    "quiet",
    [
        hicache(env={"MOONCAKE_MASTER": "kv:50051"}),
        hicache("--hicache-storage-backend-extra-config", '{"master_server_address": "kv:50051"}'),
        hicache("--hicache-storage-backend-extra-config", "@store.toml"),
    ],
)
def test_hicache_must_be_told_of_mooncakes_master(quiet):
    unseen = hicache(envFrom=[{"secretRef": {"name": "store"}}])
    verify("required-setting-missing", firing=hicache(), quiet=quiet, missing=unseen, says=["MOONCAKE_MASTER"])


def test_a_reply_without_cached_tokens_names_the_flag():
    def files(details, *flags):
        usage = {"prompt_tokens": 900, "prompt_tokens_details": details}
        reply = json.dumps({"object": "chat.completion", "choices": [], "usage": usage})
        return {"reply.json": reply, "chat.yaml": vllm(*flags)}

    verify(
        "feature-has-no-effect",
        firing=files(None),
        quiet=files(None, "--enable-prompt-tokens-details"),
        missing=vllm(),
        says=["--enable-prompt-tokens-details"],
        severity="info",
    )
    assert not found(report_of(files({"cached_tokens": 0})), "feature-has-no-effect")


def test_a_late_read_counts_only_after_an_expiry():
    expiry = "WARNING 03-02 10:01:00 [w.py:1] Releasing expired KV blocks for request a which were retrieved by 0\n"
    read = "ERROR 03-02 10:01:09 [w.py:2] Potentially invalid KV blocks for unrecognized request a were retrieved\n"
    verify("expired-blocks-read", firing=STARTED + expiry + read, quiet=STARTED + expiry, missing=STARTED + read)


def test_a_master_that_is_back_is_no_longer_unreachable():
    lost = "E0302 10:01:00.000000 7 master_client.cpp:361] Client not available\n" * 3
    back = "I0302 10:01:09.000000 7 client_service.cpp:49] Reconnected to master kv:50051\n"
    verify("remote-store-unreachable", firing=STARTED + lost, quiet=STARTED + lost + back, missing=STARTED)


@pytest.mark.parametrize(("letter", "shown"), [("E", True), ("F", True), ("W", False), ("I", False)])
def test_an_unknown_error_of_a_native_library_is_shown(letter, shown):
    line = f"{letter}0302 10:01:00.000000 7 allocator.cpp:12] the slab has melted\n"
    finding = found(report_of({"a.log": STARTED + line}), "unexplained-error")
    assert bool(finding and "the slab has melted" in finding.summary) is shown


def test_a_fault_of_later_requests_is_not_blamed_for_a_failed_start():
    launch = script("export LMCACHE_ENABLE_BLENDING=true LMCACHE_USE_LAYERWISE=true", serve(transfer=IN_PROCESS))
    error = "ERROR 03-02 10:00:09 [core.py:7] ValueError: vllm model for vllm-instance not found.\n"
    assert alarms(report_of({"run.sh": launch, "a.log": STARTED + error}))[0] == "setting-refused"


@pytest.mark.parametrize("info", ["", "{code-block} bash", 'bash title="node one"'])
def test_commands_that_are_pasted_apart_may_run_on_different_machines(info):
    first, second = (f"CUDA_VISIBLE_DEVICES=0 {serve('--port', port, transfer=None)} &" for port in ("1", "2"))
    apart = f"```{info}\nls\n```\n# One\n```\n{first}\n```\n# Two\n```\n{second}\n```\n"
    assert alarms(report_of({"issue.md": apart})) == []
    assert alarms(report_of({"run.sh": script(first, second)})) == ["gpu-memory-unavailable"]


@pytest.mark.parametrize(
    "transfer",
    [
        NIXL | {"kv_connector": "MooncakeStoreConnector"},
        NIXL | {"kv_connector": "OffloadingConnector", "kv_connector_extra_config": {"secondary_tiers": [{}]}},
    ],
)
def test_a_store_that_is_keyed_by_block_hashes_needs_a_seed(transfer):
    def engine(tag, *flags, **env):
        args = ["org/m", "--kv-transfer-config", json.dumps(transfer), *flags]
        return deployment(image=f"vllm/vllm-openai:{tag}", args=args, env=env)

    seeded, unseen = engine("v0.23.0", PYTHONHASHSEED="0"), engine("latest")
    verify("hash-seed-unset", firing=engine("v0.23.0"), quiet=seeded, missing=unseen, says=["restart"])
    fast = engine("v0.32.0", "--prefix-caching-hash-algo", "xxhash")
    verify("hash-seed-unset", firing=fast, quiet=engine("v0.32.0"), missing=unseen)


def test_no_variable_selects_nixls_backend():
    def engine(extra, **env):
        args = ["org/m", "--kv-transfer-config", json.dumps(NIXL | {"kv_connector_extra_config": extra})]
        return deployment(image="vllm/vllm-openai:v0.23.0", args=args, env=env)

    verify(
        "nixl-backend-not-selected",
        firing=engine({}, NIXL_BACKEND="LIBFABRIC"),
        quiet=engine({"backends": ["LIBFABRIC"]}, NIXL_BACKEND="LIBFABRIC"),
        missing=engine({}, FI_PROVIDER="efa"),
        says=['"backends"'],
    )


def test_sglang_killing_its_own_processes_is_not_the_oom_killer():
    start = "[2026-03-02 10:00:00] Load weight begin. avail mem=70 GB\n"
    failed = "[2026-03-02 10:00:09] Received sigquit from a child process. It usually means the child failed.\n"
    killed = "run.sh: line 2: 41 Killed                  python -m sglang.launch_server\n"
    verify("process-killed", firing=start + killed, quiet=start + failed + killed, missing=start)
