"""Engines and LMCache releases that cannot start together, and advice that stays clear of them."""

import json

import pytest

from tests.support import IN_PROCESS, MP, engine, found, report_of

DYNAMIC = IN_PROCESS | {
    "kv_connector": "LMCacheConnectorV1Dynamic",
    "kv_connector_module_path": "lmcache.integration.vllm.lmcache_connector_v1",
}
NATIVE = IN_PROCESS | {"kv_connector_extra_config": {"use_native": True}}


def judged(installed, transfer, model="org/model", before=""):
    command = f"vllm serve {model} --kv-transfer-config '{json.dumps(transfer)}'"
    if transfer == "sglang":
        command = "python -m sglang.launch_server --model-path m --enable-lmcache"
    return report_of({"run.sh": f"pip install {installed}\n{before} {command}\n"})


@pytest.mark.parametrize(
    ("installed", "transfer", "cause", "fix"),
    [
        ("vllm==0.35.0 lmcache==0.5.6", MP, "get_kv_cache_spec_kind", "vLLM 0.33.0 with LMCache 0.5.6"),
        ("vllm==0.36.0 lmcache==0.5.7", MP, "get_kv_cache_spec_kind", "vLLM 0.33.0 with LMCache 0.5.7"),
        ("vllm==0.21.0 lmcache==0.4.7", MP, "calls ParallelStrategy", "vLLM 0.22.0 with LMCache 0.4.7"),
        ("vllm==0.32.0 lmcache==0.5.7", IN_PROCESS, "vllm_v1_adapter", "Pin LMCache 0.5.6, or switch"),
        ("vllm==0.35.0 lmcache==0.5.7", IN_PROCESS, "vllm_v1_adapter", "vLLM 0.33.0 with LMCache 0.5.6, the nearest"),
        ("vllm==0.23.0 lmcache==0.4.7", NATIVE, "lmcache.config", "LMCacheMPConnector"),
        ("sglang==0.5.15 lmcache==0.5.7", "sglang", "multi_process_adapter", "Pin LMCache 0.5.6"),
    ],
)
def test_a_pair_that_cannot_import_names_the_cause_and_one_that_can(installed, transfer, cause, fix):
    finding = found(judged(installed, transfer), "version-incompatible")
    assert finding.severity == "critical"
    assert cause in finding.summary
    assert fix in finding.fix


@pytest.mark.parametrize(
    ("installed", "transfer"),
    [
        ("vllm==0.34.0 lmcache==0.5.7", MP),
        ("vllm==0.32.0 lmcache==0.5.7", DYNAMIC),
        ("vllm==0.36.0 lmcache==0.5.8", MP),
        ("vllm==0.35.0.dev40 lmcache==0.5.7", MP),
        ("lmcache==0.5.7", MP),
        ("sglang==1.0.1 lmcache==0.5.7", "sglang"),
    ],
)
def test_a_pair_that_imports_or_may_do_so_is_not_reported(installed, transfer):
    assert not found(judged(installed, transfer), "version-incompatible")


@pytest.mark.parametrize(
    "installed", ["vllm==0.36.0", "vllm==0.35.0+acme lmcache==0.5.7", "vllm==0.99.0 lmcache==0.5.7"]
)
def test_with_an_unknown_build_a_broken_pair_is_only_possible(installed):
    assert found(judged(installed, MP), "version-incompatible").severity == "info"


def test_forcing_the_bundled_connector_breaks_a_pair_that_works():
    report = judged("vllm==0.32.0 lmcache==0.5.7", MP, before="LMCACHE_USE_UPSTREAM_MP=1")
    assert "LMCACHE_USE_UPSTREAM_MP unset" in found(report, "version-incompatible").fix


def test_advice_to_change_the_connector_names_a_pair_in_which_that_starts():
    def fix(vllm):
        report = judged(f"vllm=={vllm} lmcache==0.5.6", IN_PROCESS, model="deepseek-ai/DeepSeek-V3.2")
        return found(report, "sparse-attention-unsupported").fix

    assert fix("0.35.0").endswith("use vLLM 0.33.0 with LMCache 0.5.6.")
    assert "But" not in fix("0.32.0")


def test_advice_to_upgrade_stops_short_of_a_release_that_cannot_start():
    report = judged("vllm==0.25.0 lmcache==0.5.1", IN_PROCESS, model="Qwen/Qwen2.5-VL-7B-Instruct")
    assert "Go no further than LMCache 0.5.6" in found(report, "cache-hits-corrupt").fix


@pytest.mark.parametrize(("tag", "judged"), [("2025-05-17-v1", False), ("nightly-2026-03-01", True), ("latest", True)])
def test_an_image_s_date_rules_out_the_settings_of_later_releases(tag, judged):
    manifest = engine(image=f"lmcache/vllm-openai:{tag}", env={"LMCACHE_ENABLE_CONTROLLER": "true"})
    assert bool(found(report_of({"chat.yaml": manifest}), "controller-port-count")) is judged
