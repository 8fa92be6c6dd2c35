"""Values that parse, and that the program cannot use."""

import json

import pytest

from tests.checks.cases import mp, mp_server, script, serve, verify
from tests.support import IN_PROCESS, MP, alarms, deployment, engine, found, report_of

PD = {"LMCACHE_ENABLE_PD": "true", "LMCACHE_PD_BUFFER_DEVICE": "cuda", "LMCACHE_PD_ROLE": "sender"}
PD |= {"LMCACHE_PD_BUFFER_SIZE": str(2**30)}
REDIS = {"LMCACHE_REMOTE_URL": "redis://store:6379"}
SECRET = "${FROM_THE_CALLER}"


def with_vllm(version, transfer):
    return deployment(image=f"vllm/vllm-openai:v{version}", args=["m", "--kv-transfer-config", json.dumps(transfer)])


def server(*flags, version="0.4.7", **rest):
    command = ["lmcache", "server", "--l1-size-gb", "8", "--eviction-policy", "LRU", *flags]
    return deployment("cache", image=f"lmcache/vllm-openai:v{version}", command=command, **rest)


@pytest.mark.parametrize(
    ("name", "wrong", "right", "others", "says"),
    [
        ("CACHE_POLICY", "ARC", "lfu", {}, "LRU, LFU"),
        ("REMOTE_SERDE", "cache-gen", "naive", REDIS, "cachegen"),
        ("PD_ROLE", "prefill", "sender", PD, "Write sender"),
        ("PRE_CACHING_HASH_ALGORITHM", "sha-256", "sha256", {}, "builtin"),
        ("PD_BUFFER_SIZE", "2", str(2**31), PD, str(2**31)),
        ("MAX_LOCAL_CPU_SIZE", str(2**33), "8", {}, "write 8"),
        ("CONFIG_FILE", "", "/etc/cache.yaml", {}, "empty"),
    ],
)
def test_in_process_value(name, wrong, right, others, says):
    name = f"LMCACHE_{name}"
    verify(
        "value-not-usable",
        firing=engine(env=others | {name: wrong}),
        quiet=engine(env=others | {name: right}),
        missing=script(f'export {name}="{SECRET}"', serve(transfer=IN_PROCESS)),
        says=[says],
    )


def test_choices_of_an_unknown_release_are_no_alarm():
    report = report_of({"in": engine(version="9.0.0", env={"LMCACHE_CACHE_POLICY": "ARC"})})
    assert "value-not-usable" not in alarms(report)


def test_legacy_engine_switch():
    off = {"LMCACHE_USE_EXPERIMENTAL": "False"}
    verify(
        "value-not-usable",
        firing=engine(version="0.3.10", env=off),
        quiet=engine(env=off),
        missing=engine(image="own/image", env=off),
    )


def test_model_path_too_long_for_the_legacy_protocol():
    legacy, path = {"LMCACHE_REMOTE_URL": "lm://store:81"}, "/weights" * 17
    verify(
        "value-not-usable",
        firing=engine(model=path, env=legacy),
        quiet=engine(model=path, env=REDIS),
        missing=engine(model="$(MODEL)", env=legacy),
        says=["136 characters"],
    )


@pytest.mark.parametrize(
    ("flag", "wrong", "right", "says"),
    [
        ("--eviction-policy", "ARC", "IsolatedLRU", "0.5.6"),
        ("--l2-adapter", '{"type": "redis"}', '{"type": "resp"}', "resp"),
        ("--eviction-trigger-watermark", "90", "0.9", "Write 0.9"),
        ("--l1-size-gb", str(2**34), "16", "write 16"),
    ],
)
def test_server_value(flag, wrong, right, says):
    verify(
        "value-not-usable",
        firing=server(flag, wrong),
        quiet=server(flag, right),
        missing=script(mp_server(flag, f'"{SECRET}"')),
        says=[says],
    )


def test_heartbeat_slower_than_reaping():
    def launch(seconds, install="pip install lmcache==0.5.6"):
        return script(install, mp_server(), serve(transfer=mp(heartbeat_interval=seconds)))

    verify("value-not-usable", firing=launch(150), quiet=launch(30), missing=launch(150, ""), says=["450"])


@pytest.mark.parametrize(
    ("fields", "says"),
    [
        ({"kv_rank": 0}, "Remove kv_rank"),
        ({"extra_config": {}}, "Write kv_connector_extra_config"),
        ({"kv_load_failure_policy": "retry"}, "recompute or fail"),
    ],
)
def test_transfer_field(fields, says):
    verify(
        "transfer-config-invalid",
        firing=with_vllm("0.35.0", MP | fields),
        quiet=with_vllm("0.35.0", MP),
        missing=script(serve(transfer=MP | fields)),
        says=[says],
    )


def test_connector_in_another_case_but_not_a_plugin():
    verify(
        "transfer-config-invalid",
        firing=with_vllm("0.23.0", MP | {"kv_connector": "NIXLConnector"}),
        quiet=with_vllm("0.23.0", MP | {"kv_connector": "MooncakeConnectorV1", "kv_rank": 0}),
        missing=script("vllm serve m $FLAGS"),
        says=["Write NixlConnector"],
    )


def test_quoted_false_in_the_connector_config():
    quoted = IN_PROCESS | {"kv_connector_extra_config": {"lmcache.save_decode_cache": "false"}}
    verify(
        "setting-unparsable",
        firing=engine(version="0.3.12", transfer=quoted),
        quiet=engine(transfer=quoted),
        missing=script(serve(transfer=quoted)),
    )


def test_unparsable_disk_size_is_said_once():
    report = report_of({"in": engine(env={"LMCACHE_LOCAL_DISK": "/kv", "LMCACHE_MAX_LOCAL_DISK_SIZE": "9Gi"})})
    assert alarms(report) == ["setting-unparsable"]


@pytest.mark.parametrize(
    ("given", "needed", "says"),
    [
        ({"LMCACHE_REMOTE_URL": "s3://bucket"}, {"LMCACHE_EXTRA_CONFIG": '{"s3_region": "eu-west-1"}'}, "s3_region"),
        (
            {"LMCACHE_EXTRA_CONFIG": '{"enable_nixl_storage": true, "nixl_backend": "GDS"}'},
            {"LMCACHE_EXTRA_CONFIG": '{"enable_nixl_storage": true, "nixl_backend": "GDS", "nixl_pool_size": 0}'},
            "nixl_pool_size",
        ),
        (
            PD | {"LMCACHE_PD_ROLE": "receiver", "LMCACHE_PD_PEER_INIT_PORT": "1", "LMCACHE_PD_PEER_ALLOC_PORT": "2"},
            {"LMCACHE_PD_PEER_HOST": "10.0.0.2"},
            "LMCACHE_PD_PEER_HOST",
        ),
    ],
)
def test_what_a_backend_needs(given, needed, says):
    verify(
        "required-setting-missing",
        firing=engine(env=given),
        quiet=engine(env=given | needed),
        missing=engine(env=given | {"LMCACHE_CONFIG_FILE": "/unseen.yaml", "LMCACHE_EXTRA_CONFIG": None}),
        says=[says],
    )


def test_resp_with_partial_chunks():
    partial = {"LMCACHE_SAVE_UNFULL_CHUNK": "true"}
    verify(
        "features-conflict",
        firing=engine(env=partial | {"LMCACHE_REMOTE_URL": "resp://store:6379"}),
        quiet=engine(env=partial | REDIS),
        missing=engine(env=partial),
    )


def test_prefill_without_partial_chunks():
    verify(
        "feature-has-no-effect",
        firing=engine(version="0.3.15", env=PD),
        quiet=engine(env=PD),
        missing=engine(image="own/image", env=PD),
        says=["LMCACHE_SAVE_UNFULL_CHUNK"],
    )


def annotated(manifest, key, value):
    return manifest.replace("      labels:", f"      annotations: {{{key}: '{value}'}}\n      labels:")


def test_skipped_injection():
    plain = engine(transfer=None)
    skipped = annotated(plain, "lmcache.ai/lmcache-skip-reason", "command-override")
    verify("feature-has-no-effect", firing=skipped, quiet=plain, missing=script(serve()), says=["command-override"])


def test_scrape_of_a_port_that_is_never_opened():
    verify(
        "setting-not-read",
        firing=annotated(server(), "prometheus.io/port", 9090),
        quiet=annotated(server(version="0.4.4"), "prometheus.io/port", 9090),
        missing=server(),
        says=["8080"],
    )


def test_variable_of_another_integration():
    verify(
        "setting-not-read",
        firing=engine(transfer=MP, env={"LMCACHE_MP_PORT": "6000"}),
        quiet=engine(transfer=mp(port=6000), env={"LMCACHE_MP_PORT": "6000"}),
        missing=script(f'export LMCACHE_MP_PORT="{SECRET}"', serve()),
        says=['"lmcache.mp.port": 6000'],
    )


def test_connector_key_of_a_later_release():
    later = mp(isolated_ipc=True)
    verify(
        "connector-setting-ignored",
        firing=engine(transfer=later),
        quiet=engine(version="0.5.6", transfer=later),
        missing=script(serve(transfer=later)),
        says=["Upgrade"],
    )


def test_offloading_to_a_server_that_is_not_there():
    def offloading(tag):
        flags = ["--kv-offloading-size", "8", "--kv-offloading-backend", "lmcache"]
        return engine(image=f"vllm/vllm-openai:{tag}", transfer=None, args=flags)

    verify(
        "connector-setting-ignored", firing=offloading("v0.23.0"), quiet=offloading("v0.22.0"), missing=offloading("x")
    )


def test_module_path_that_loses_to_a_registered_name():
    own = MP | {"kv_connector_module_path": "lmcache.integration.vllm.lmcache_mp_connector"}
    verify(
        "connector-setting-ignored",
        firing=with_vllm("0.19.0", own),
        quiet=with_vllm("0.20.0", own),
        missing=script(serve(transfer=own)),
        severity="info",
    )


def test_misplaced_failure_policy_of_any_connector():
    nixl = {"kv_connector": "NixlConnector", "kv_role": "kv_both"}
    policy = {"kv_load_failure_policy": "recompute"}
    verify(
        "load-failure-policy",
        firing=with_vllm("0.23.0", nixl | {"kv_connector_extra_config": policy}),
        quiet=with_vllm("0.23.0", nixl),
        missing=script("vllm serve m $FLAGS"),
    )


def test_route_finding_keeps_the_product_name():
    probe = {"httpGet": {"path": "/api/healthcheck", "port": 8080}}
    assert "LMCache 0.4.7" in found(report_of({"in": server(livenessProbe=probe)}), "probe-cannot-pass").summary
