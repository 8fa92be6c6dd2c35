"""Flags and entry modules against the catalogue."""

import pytest

from tests.support import alarms, deployment, found, gaps, report_of, snapshot_of

VLLM = "vllm serve org/model"
SGLANG = "python3 -m sglang.launch_server --model-path org/model"
SERVER = "lmcache server --l1-size-gb 4 --eviction-policy LRU"


def judged(installed, command, **options):
    return report_of({"run.sh": f"{installed and f'pip install {installed}'}\n{command}\n"}, **options)


@pytest.mark.parametrize(
    ("installed", "command", "words"),
    [
        ("vllm==0.18.0", f"{VLLM} --swap-space 8", "was last in 0.17.1"),
        ("vllm==0.18.0", f"{VLLM} --swap_space=8", "--swap-space"),
        ("vllm==0.17.0+cpu", f"{VLLM} --no-disable-log-requests", "was last in 0.16.0"),
        ("vllm==0.12.0", f"{VLLM} --guided-decoding-backend xgrammar", "was last in 0.11.2"),
        ("vllm==0.11.0", f"{VLLM} --kv-offloading-size 8", "Upgrade to vLLM 0.11.1"),
        ("vllm==0.99.0", f"{VLLM} --num-scheduler-steps 8", "was last in 0.10.0"),
        ("vllm==0.32.0", f"{VLLM} --enable-prefix-cachng", "Did you mean --enable-prefix-caching?"),
        ("", f"{VLLM} --gpu-memory-utilisation 0.8", "Did you mean --gpu-memory-utilization?"),
        ("", f"{VLLM} --max-modle-len 4096", "Did you mean --max-model-len?"),
        ("vllm==0.32.0", f"{VLLM} --mem-fraction-static 0.8", "has no flag --mem-fraction-static"),
        ("vllm==0.32.0", f"{VLLM} --no-disable-log-stats", "has no flag --no-disable-log-stats"),
        ("vllm==0.32.0", f"{VLLM} --max-model-length 8", "Did you mean --max-model-len?"),
        ("vllm==0.32.0", f"{VLLM} --max-num 8", "the start of --max-num-"),
        ("vllm==0.26.0", "python -m vllm.entrypoints.api_server --model m", "was last in 0.24.0"),
        ("vllm==0.26.0", "python -m vllm.entrypoints.launchers.api_server.entry --model m", "came in 0.29.0"),
        ("sglang==1.0.1", f"{SGLANG} --disable-cuda-graph", "with --disable-decode-cuda-graph --disable-prefill"),
        ("sglang==1.0.1", f"{SGLANG} --cuda-graph-max-bs 8", "was last in 0.5.19"),
        ("sglang==0.5.9", f"{SGLANG} --enable-hicache", "Write --enable-hierarchical-cache."),
        ("sglang==0.5.9.post1", f"{SGLANG} --mem_fraction_static 0.8", "Write --mem-fraction-static."),
        ("sglang==0.5.9", f"{SGLANG} --max-model-len 4096", "has no flag --max-model-len"),
        ("lmcache==0.4.7", f"{SERVER} --chunk-szie 512", "Did you mean --chunk-size?"),
    ],
)
def test_a_refused_command_line_is_critical(installed, command, words):
    finding = found(judged(installed, command), "flag-not-accepted")
    assert finding.severity == "critical"
    assert words in f"{finding.summary} {finding.fix}"


@pytest.mark.parametrize(
    ("installed", "command"),
    [
        ("vllm==0.17.1", f"{VLLM} --swap-space 8 --no-enable-prefix-caching -tp 2 -O3"),
        ("vllm==0.11.0", f"{VLLM} --guided-decoding-backend xgrammar"),
        ("vllm==0.32.0", f"{VLLM} --tensor-parallel 2 --gpu-memory-util 0.8 --max_model_len 4096"),
        ("vllm==0.32.0", f"{VLLM} --compilation-config.cudagraph_mode FULL --limit-mm-per-prompt.image=2"),
        ("vllm==0.32.0 vllm-omni", f"{VLLM} --omni"),
        ("vllm==0.32.0", "python -m dynamo.vllm --model m --migration-limit 3 --dyn-tool-call-parser hermes"),
        ("", f"{VLLM} --swap-space 8"),
        ("vllm==0.18.0rc1", f"{VLLM} --swap-space 8"),
        ("sglang==0.5.9", f"{SGLANG} --tp 8 --dp 8 --ep 8 --enable-dp-attention --mem-fraction 0.8"),
        ("sglang==1.0.1", f"{SGLANG} --tp 8 --dp 2 --enable-hicache --max-loras-per-batch 4"),
        ("sglang==1.0.0", f"{SGLANG} --enable-dp-attention"),
        ("lmcache==0.5.6", f"{SERVER} --no-l1-use-lazy --chunk 512"),
    ],
)
def test_what_argparse_or_a_plug_in_takes_is_not_reported(installed, command):
    assert not found(judged(installed, command), "flag-not-accepted")


@pytest.mark.parametrize(
    ("image", "flag"),
    [
        ("vllm/vllm-openai:latest", "--swap-space"),
        ("vllm/vllm-openai:latest", "--ep-kv-cache-interleave-size"),
        ("vllm/vllm-openai:nightly", "--flag-of-tomorrow"),
        ("vllm/vllm-openai:v0.99.0", "--flag-of-tomorrow"),
        ("vllm/vllm-openai:v0.32.0-acme3", "--swap-space"),
        ("registry.example/team/vllm-openai:v0.32.0", "--flag-of-a-fork"),
        ("vllm/vllm-openai:v0.8.5", "--worker-use-ray"),
    ],
)
def test_where_the_build_is_not_known_a_flag_is_only_possibly_refused(image, flag):
    report = report_of({"chat.yaml": deployment(image=image, args=["org/model", flag, "4"])})
    assert found(report, "flag-not-accepted").severity == "info"


def test_a_plug_in_that_is_installed_from_a_folder_may_add_any_flag():
    report = judged("vllm==0.32.0", f"pip install -e ./extras\n{VLLM} --flag-of-a-plug-in")
    assert found(report, "flag-not-accepted").severity == "info"


def test_nothing_adds_a_flag_to_upstream_s_image():
    manifest = deployment(image="vllm/vllm-openai:v0.32.0-cu130", args=["org/model", "--flag-of-a-plug-in"])
    assert alarms(report_of({"chat.yaml": manifest})) == ["flag-not-accepted"]


def test_a_vendor_s_calendar_tag_is_not_a_release():
    manifest = deployment(image="nvcr.io/nvidia/sglang:25.10-py3", command=[*SGLANG.split(), "--enable-dp-attention"])
    report = report_of({"chat.yaml": manifest})
    assert not alarms(report)
    assert "newer than" not in gaps(report)


def test_keys_of_a_config_file_are_flags_too():
    files = {
        "run.sh": "pip install vllm==0.20.0\nvllm serve m --config serve.yaml\n",
        "serve.yaml": "max_model_len: 4096\ntensor-parallel-size: 2\nno-enable-prefix-caching: true\nswap_space: 4\n",
    }
    assert "--swap-space" in found(report_of(files), "flag-not-accepted").summary


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (f"{VLLM} --device-memory-utilization 0.5", "gpu-memory-utilization"),
        (f"{VLLM} -dpl 2", "data-parallel-size-local"),
        (f"{VLLM} --kv-transfer {{}}", "kv-transfer-config"),
        (f"{SGLANG} --tp-size 2", "tensor-parallel-size"),
        (f"{SGLANG} --mem-fraction 0.5", "mem-fraction-static"),
        (f"{VLLM} --max-num 2", "max-num"),
    ],
)
def test_an_alias_or_an_abbreviation_has_the_usual_name(command, name):
    [component] = snapshot_of({"run.sh": command}).components
    assert [flag.name for flag in component.flags] == ["model", name]


@pytest.mark.parametrize(("installed", "command"), [("vllm==0.99.0", VLLM), ("sglang==9.0.0", SGLANG)])
def test_an_engine_newer_than_the_catalogue_is_said_to_be(installed, command):
    assert "the last that kvdoctor knows" in gaps(judged(installed, command))


def test_a_stated_version_that_the_inputs_overrule_is_said_to_be():
    said = gaps(judged("lmcache==0.5.6", SERVER, lmcache_version="0.5.7"))
    assert "--lmcache-version 0.5.7: run.sh:1 says 0.5.6" in said
    assert "kvdoctor upgrade --to lmcache=0.5.7" in said
    assert "--lmcache-version" not in gaps(judged("lmcache==0.5.7.post1", SERVER, lmcache_version="0.5.7"))
