"""Replicas, prefill and decode, and the versions and models that do not go together."""

import json

import pytest

from tests.checks.cases import script, serve, together, verify
from tests.support import IN_PROCESS, MP, alarms, engine, found, report_of, service

SHARED = {"LMCACHE_REMOTE_URL": "redis://cache:6379"}
UNSEEN = {"envFrom": [{"secretRef": {"name": "unseen"}}]}
NIXL = {"kv_connector": "NixlConnector", "kv_role": "kv_both"}


def test_hash_seed_unset():
    unset = SHARED | {"PYTHONHASHSEED": None}
    verify("hash-seed-unset", firing=engine(env=unset), quiet=engine(env=SHARED), missing=engine(env=unset, **UNSEEN))
    assert alarms(report_of({"e": engine(env={"PYTHONHASHSEED": None})})) == []
    stable = engine(env=unset | {"LMCACHE_PRE_CACHING_HASH_ALGORITHM": "sha256"})
    assert alarms(report_of({"e": stable}, vllm_version="0.29.0")) == []
    assert alarms(report_of({"e": stable}, vllm_version="0.26.0")) == ["hash-seed-unset"]


def test_builtin_hash_on_old_python():
    launch = script(
        "pip install lmcache==0.3.14",
        "export PYTHONHASHSEED=1 LMCACHE_REMOTE_URL=redis://c:1",
        serve(transfer=IN_PROCESS),
    )

    def files(python):
        return {"run.sh": launch, "python.txt": f"$ python --version\nPython {python}\n"}

    verify("builtin-hash-unstable", firing=files("3.11.9"), quiet=files("3.12.1"), missing=launch, says=["Python 3.11"])


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ({"env": SHARED | {"PYTHONHASHSEED": "1"}}, "PYTHONHASHSEED"),
        ({"env": SHARED | {"LMCACHE_CHUNK_SIZE": "128"}}, "chunk_size"),
        ({"env": SHARED, "model": "/models/Llama-8B"}, "model path"),
        ({"env": SHARED, "args": ["-tp", "2"]}, "tensor-parallel"),
        ({"env": SHARED, "version": "0.3.15"}, "key format"),
    ],
)
def test_replicas_disagree(other, words):
    first = engine("a", env=SHARED)
    verify(
        "replicas-disagree",
        firing=together(first, engine("b", **other)),
        quiet=together(first, engine("b", env=SHARED)),
        missing=engine("b", **other),
        says=[words],
    )


def test_different_models_may_share_a_store():
    other = engine("b", env=SHARED, model="org/Qwen-7B", args=["-tp", "2"])
    assert alarms(report_of({"all": together(engine("a", env=SHARED), other)})) == []


def pair(prefill, decode, version="0.12.0", host="192.0.2.5"):
    env = {"VLLM_NIXL_SIDE_CHANNEL_HOST": host}
    sizes = {"x-prefill": prefill, "x-decode": decode}
    image = f"vllm/vllm-openai:v{version}"
    return together(
        *(engine(name, image=image, transfer=NIXL, args=["-tp", str(size)], env=env) for name, size in sizes.items())
    )


def test_prefill_larger_than_decode():
    verify(
        "nixl-prefill-tp-exceeds-decode",
        firing=pair(8, 2),
        quiet=pair(8, 2, "0.14.0"),
        missing=pair(8, 2, "next"),
        says=["0.14"],
    )
    assert alarms(report_of({"all": pair(2, 8)})) == []


def test_side_channel_on_localhost():
    verify(
        "nixl-side-channel-unreachable",
        firing=pair(1, 1, host=None),
        quiet=pair(1, 1),
        missing=engine("x-prefill", transfer=NIXL),
    )


def test_too_few_rank_ports():
    def receiver(ports, model="org/Llama-8B"):
        return engine(
            model=model, args=["-tp", "2"], env={"LMCACHE_ENABLE_PD": "true", "LMCACHE_PD_PEER_INIT_PORT": ports}
        )

    verify(
        "too-few-rank-ports",
        firing=receiver("7300"),
        quiet=receiver("7300,7301"),
        missing=receiver("7300", "/opt/ml/model"),
    )


def test_kv_events():
    def publishing(**fields):
        return script(serve("--kv-events-config", json.dumps({"publisher": "zmq"} | fields), transfer=None))

    unknown = script('vllm serve m --kv-events-config "$EVENTS"')
    verify(
        "kv-events-not-published", firing=publishing(), quiet=publishing(enable_kv_cache_events=True), missing=unknown
    )


def test_service_named_like_the_engine():
    links_off = engine(pod={"enableServiceLinks": False})
    clash = service("vllm", 80, 8000, selects="chat")
    verify(
        "service-link-overrides-setting",
        firing=together(engine(), clash),
        quiet=together(links_off, clash),
        missing=engine(),
        says=["VLLM_PORT"],
    )


def installed(vllm, lmcache, transfer=IN_PROCESS, model="org/Llama-8B", *flags):
    return script(f"pip install vllm=={vllm} lmcache=={lmcache}", serve(*flags, model=model, transfer=transfer))


def test_silent_corruption_comes_first():
    broken = installed("0.27.0", "0.5.2", IN_PROCESS, "org/Llama-8B", "-tp", "2")
    verify(
        "cache-hits-corrupt", firing=broken, quiet=installed("0.27.0", "0.5.2", MP), missing=installed("$V", "0.5.2")
    )
    assert alarms(report_of({"s": broken})) == ["cache-hits-corrupt", "hash-seed-unset"]


def test_lora_adapters_may_share_entries():
    assert found(report_of({"e": engine(args=["--enable-lora"])}), "cache-hits-corrupt").certainty == "possible"


@pytest.mark.parametrize(
    "broken",
    [
        installed("0.32.0", "0.5.7.post1"),
        installed("0.16.0", "0.3.7"),
        installed("0.12.0", "0.3.14", MP),
        installed("0.24.0", "0.5.4", MP, "m", "-dcp", "2"),
    ],
)
def test_version_incompatible(broken):
    verify("version-incompatible", firing=broken, quiet=installed("0.32.0", "0.5.6"), missing=installed("$V", "$L"))


def test_legacy_v0_connector():
    v0 = IN_PROCESS | {"kv_connector": "LMCacheConnector"}
    verify(
        "legacy-v0-connector",
        firing=installed("0.9.1", "0.3.2", v0),
        quiet=installed("0.8.3", "0.2.1", v0),
        missing=installed("$V", "$L", v0),
    )


@pytest.mark.parametrize(
    ("check", "model"),
    [("sparse-attention-unsupported", "org/GLM-5-FP8"), ("hybrid-model-unsupported", "org/Qwen3-Next-80B")],
)
def test_model_families_that_need_mp(check, model):
    verify(
        check,
        firing=engine(model=model),
        quiet=engine(model=model, transfer=MP),
        missing=engine(model="/opt/ml/model"),
        says=["LMCacheMPConnector"],
    )


def test_cachegen():
    def compressed(version):
        return engine(version=version, env=SHARED | {"LMCACHE_REMOTE_SERDE": "cachegen"})

    verify("cachegen-serde-broken", firing=compressed("0.5.0"), quiet=compressed("0.5.6"), missing=compressed("next"))
