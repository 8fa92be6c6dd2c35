"""Features, tiers and variables that start well and do not do what was meant."""

import json

import pytest

from tests.checks.cases import mp, mp_server, pod, script, serve, together, verify
from tests.support import IN_PROCESS, alarms, deployment, engine, found, report_of, service

NOTHING = "vllm==0.20.0\n"
HYBRID = "Qwen/Qwen3.5-9B"
BLOCK_LINE = "INFO 07-01 10:00:00 [config.py:281] Setting attention block size to 528 tokens to ensure that\n"
KVBM = {"kv_connector": "DynamoConnector", "kv_role": "kv_both", "kv_connector_module_path": "kvbm.connector"}
NIXL = {"kv_connector": "NixlConnector", "kv_role": "kv_both"}
SGLANG = "python -m sglang.launch_server --model-path org/Llama-8B"
DECODER = {
    "enable_pd": "true",
    "pd_role": "receiver",
    "pd_buffer_size": "1073741824",
    "pd_buffer_device": "cuda",
    "pd_peer_host": "0.0.0.0",
}
P2P = {"enable_p2p": "true", "p2p_host": "10.0.0.4", "enable_async_loading": "true"}


def configured(settings, **rest):
    return engine(env={f"LMCACHE_{key.upper()}": value for key, value in settings.items()}, **rest)


def installed(text, lmcache="0.5.2", vllm="0.24.0"):
    return {"run.sh": text, "pip.txt": f"lmcache=={lmcache}\nvllm=={vllm}\n"}


def in_process(*lines, flags=()):
    return script(*lines, serve(*flags, transfer=IN_PROCESS))


def graphs(mode):
    return ["--compilation-config", json.dumps({"cudagraph_mode": mode})]


def mooncake(**extra):
    return configured(
        {"remote_url": "mooncakestore://master:50051/", "extra_config": json.dumps(extra)}, args=["-tp", "4"]
    )


def events(**fields):
    return ["--kv-events-config", json.dumps({"enable_kv_cache_events": True} | fields)]


def dynamo(*workers):
    lines = [serve(*flags, transfer=None).replace("vllm serve", "python -m dynamo.vllm --model") for flags in workers]
    return script("python -m dynamo.frontend --router-mode kv &", *(f"{line} &" for line in lines))


def nixl_pair(decoder_image, *decoder_flags):
    side = {"VLLM_NIXL_SIDE_CHANNEL_HOST": "10.0.0.4"}
    return together(
        engine("prefill", image="vllm/vllm-openai:v0.23.0", transfer=NIXL, env=side),
        engine("decode", image=f"vllm/vllm-openai:{decoder_image}", transfer=NIXL, env=side, args=decoder_flags),
    )


def with_redis(host):
    store = deployment("rag-store", image="redis:7", command=["redis-server"])
    return together(configured({"remote_url": f"redis://{host}:6379"}), store, service("rag-store", 6379))


def on_nodes(engine_node, server_node):
    command = ["lmcache", "server", "--host", "0.0.0.0", "--l1-size-gb", "8", "--eviction-policy", "LRU"]
    server = deployment("cache", image="lmcache/vllm-openai:v0.5.2", command=command, pod={"nodeName": server_node})
    client = engine(version="0.5.2", transfer=mp(host="tcp://cache"), pod={"nodeName": engine_node})
    replicated = server.replace("spec:\n  template", "spec:\n  replicas: 1\n  template")
    return together(replicated, pod(server, "cache"), pod(client), service("cache", 5555))


def probed(delay, **status):
    manifest = engine(livenessProbe={"httpGet": {"path": "/health", "port": 8000}, "initialDelaySeconds": delay})
    return pod(manifest, **status) if status else manifest


def ended(code):
    return {"ready": False, "restartCount": 4, "lastState": {"terminated": {"reason": "Error", "exitCode": code}}}


# The check, what it says, the input on which it fires, and the sound counterpart.
ALARMS = [
    (
        "blending-with-prefix-cache",
        "--no-enable-prefix-caching",
        configured({"enable_blending": "true"}),
        configured({"enable_blending": "true"}, args=["--no-enable-prefix-caching"]),
    ),
    (
        "features-conflict",
        "PIECEWISE",
        configured({"use_layerwise": "true"}, args=graphs("FULL")),
        configured({"use_layerwise": "true"}, args=graphs("PIECEWISE")),
    ),
    (
        "features-conflict",
        "0.4.2",
        configured(DECODER | {"remote_url": "redis://kv:6379"}, version="0.3.10"),
        configured(DECODER | {"remote_url": "redis://kv:6379"}, version="0.4.7"),
    ),
    (
        "features-conflict",
        "--disable-radix-cache",
        script(f"{SGLANG} --enable-hierarchical-cache --disable-radix-cache"),
        script(f"{SGLANG} --enable-hierarchical-cache"),
    ),
    (
        "features-conflict",
        "lazy_offload",
        engine(version="0.5.6", transfer=mp(lazy_offload=True), args=["--no-enable-prefix-caching"]),
        engine(version="0.5.6", transfer=mp(lazy_offload=True)),
    ),
    ("feature-has-no-effect", "ASYNC_LOADING", configured(P2P | {"enable_async_loading": "false"}), configured(P2P)),
    (
        "feature-has-no-effect",
        "USE_LAYERWISE",
        configured({"enable_blending": "true"}),
        configured({"enable_blending": "true", "use_layerwise": "true"}),
    ),
    (
        "feature-has-no-effect",
        "--enable-hierarchical-cache",
        script(f"{SGLANG} --hicache-size 40"),
        script(f"{SGLANG} --hicache-size 40 --enable-hierarchical-cache"),
    ),
    (
        "batch-does-not-suit-mamba-block",
        "at most 528",
        installed(script(mp_server("--chunk-size 528"), serve("--max-num-batched-tokens", "4096", model=HYBRID))),
        installed(script(mp_server("--chunk-size 528"), serve("--max-num-batched-tokens", "528", model=HYBRID))),
    ),
    (
        "chunk-size-not-multiple-of-block-size",
        "--chunk-size 528",
        installed(script(mp_server(), serve(model=HYBRID) + " > v.log")) | {"v.log": BLOCK_LINE},
        installed(script(mp_server("--chunk-size 528"), serve(model=HYBRID) + " > v.log")) | {"v.log": BLOCK_LINE},
    ),
    (
        "cache-keeps-nothing",
        "no disk or remote tier",
        configured({"local_cpu": "false"}),
        configured({"local_cpu": "false", "remote_url": "redis://kv:6379"}),
    ),
    (
        "cache-keeps-nothing",
        "kv_both",
        engine(transfer=IN_PROCESS | {"kv_role": "kv_consumer"}),
        configured(DECODER, transfer=IN_PROCESS | {"kv_role": "kv_consumer"}),
    ),
    ("l1-never-evicts", "IsolatedLRU", script(mp_server("--eviction-policy IsolatedLRU")), script(mp_server())),
    (
        "variable-not-passed",
        "export LMCACHE_CHUNK_SIZE",
        in_process("LMCACHE_CHUNK_SIZE=512"),
        in_process("LMCACHE_CHUNK_SIZE=512", "export LMCACHE_CHUNK_SIZE"),
    ),
    (
        "variable-not-passed",
        "PYTHONHASHSEED and LMCACHE_CHUNK_SIZE",
        in_process("PYTHONHASHSEED=0 \\", "LMCACHE_CHUNK_SIZE=512"),
        in_process("PYTHONHASHSEED=0 \\", "LMCACHE_CHUNK_SIZE=512 \\"),
    ),
    (
        "variable-not-passed",
        "to LMCACHE_CONFIG_FILE",
        engine(env={"LM_CACHE_CONFIG_FILE": "/etc/kv.yaml"}),
        engine(env={"LMCACHE_CONFIG_FILE": "/etc/kv.yaml"}),
    ),
    (
        "socket-path-too-long",
        "VLLM_RPC_BASE_PATH",
        engine(env={"TMPDIR": "/scratch/projects/inference/job-1234/tmp"}),
        engine(env={"TMPDIR": "/scratch/projects/inference/job-1234/tmp"}, version="0.5.4"),
    ),
    (
        "peer-address-is-loopback",
        "PD_PEER_HOST",
        configured(DECODER | {"pd_peer_host": "localhost"}),
        in_process("export LMCACHE_ENABLE_PD=true LMCACHE_PD_ROLE=receiver LMCACHE_PD_PEER_HOST=localhost"),
    ),
    ("mp-server-on-another-node", "DaemonSet", on_nodes("gpu-1", "cpu-1"), on_nodes("gpu-1", "gpu-1")),
    (
        "mp-server-cannot-see-gpus",
        "hides GPU 3",
        script("CUDA_VISIBLE_DEVICES=2 " + mp_server(), "CUDA_VISIBLE_DEVICES=2,3 " + serve("-tp", "2")),
        script("export CUDA_VISIBLE_DEVICES=2,3", mp_server(), serve("-tp", "2")),
    ),
    (
        "transfer-config-invalid",
        "tcp://10.0.0.5",
        engine(transfer=mp(host="10.0.0.5")),
        engine(transfer=mp(host="10.0.0.5"), version="0.5.2"),
    ),
    (
        "remote-url-invalid",
        "fs://localhost:0",
        configured({"remote_url": "fs:///kv/"}),
        configured({"remote_url": "fs://localhost:0/kv/"}),
    ),
    (
        "cpu-cache-exceeds-memory-limit",
        "4 workers x 80 GiB",
        mooncake(global_segment_size=80 * 2**30),
        mooncake(global_segment_size=8 * 2**30),
    ),
    ("probe-gives-up-early", "startupProbe", probed(200, **ended(137)), probed(200, **ended(1))),
    ("replicas-disagree", "the vLLM version", nixl_pair("v0.26.0"), nixl_pair("v0.23.0")),
    (
        "replicas-disagree",
        "hybrid-kv-cache-manager",
        nixl_pair("v0.23.0", "--disable-hybrid-kv-cache-manager"),
        nixl_pair("v0.23.0", "--no-disable-hybrid-kv-cache-manager"),
    ),
    (
        "kv-events-not-published",
        "--no-router-kv-events",
        {"run.sh": dynamo([]), "pip.txt": "ai-dynamo==1.1.0\nvllm==0.23.0\n"},
        {"run.sh": dynamo([]), "pip.txt": "ai-dynamo==1.0.2\nvllm==0.11.0\n"},
    ),
    (
        "kv-events-not-published",
        "publisher",
        engine(image="vllm/vllm-openai:v0.11.0", transfer=None, args=events()),
        engine(image="vllm/vllm-openai:v0.11.1", transfer=None, args=events()),
    ),
    (
        "kv-events-unusable",
        "block sizes 16 and 64",
        dynamo([*events(), "--block-size", "16"], [*events(), "--block-size", "64"]),
        dynamo([*events(), "--block-size", "64"], [*events(), "--block-size", "64"]),
    ),
]

DISK = {"local_disk": "/kv", "max_local_disk_size": "20"}
RAY = ["--distributed-executor-backend", "ray"]
ADVICE = [
    (
        "disk-tier-smaller-than-cpu-tier",
        "above 60",
        configured(DISK | {"max_local_cpu_size": "60"}),
        configured(DISK | {"max_local_cpu_size": "60", "local_cpu": "false"}),
    ),
    ("disk-tier-is-private", "restart", configured(DISK), configured(DISK | {"remote_url": "redis://kv:6379"})),
    ("cache-keeps-nothing", "KVBM", engine(transfer=KVBM), engine(transfer=KVBM, env={"DYN_KVBM_CPU_CACHE_GB": "90"})),
    (
        "variable-not-passed",
        "ray start",
        installed(in_process("export PYTHONHASHSEED=0", flags=RAY), "0.3.12", "0.16.0"),
        installed(in_process("export PYTHONHASHSEED=0", flags=RAY), "0.4.1", "0.17.0"),
    ),
    (
        "feature-has-no-effect",
        "--swap-space 64",
        engine(image="vllm/vllm-openai:v0.11.0", transfer=None, args=["--swap-space", "64"]),
        engine(image="vllm/vllm-openai:v0.11.0", transfer=None, args=["--swap-space", "0"]),
    ),
    ("peer-address-is-loopback", "local_hostname", mooncake(local_hostname="localhost"), mooncake(local_hostname="a")),
    ("link-has-no-listener", "only rag-store", with_redis("store"), with_redis("rag-store")),
    ("probe-gives-up-early", "45 s", probed(15), probed(15, ready=True)),
    (
        "kv-events-unusable",
        "@org/Llama-8B",
        engine(transfer=None, args=events(topic="kv@10.0.0.4@other")),
        engine(transfer=None, args=events(topic="kv@10.0.0.4@org/Llama-8B")),
    ),
    (
        "kv-events-unusable",
        "tcp://*",
        engine(transfer=None, args=events(endpoint="tcp://0.0.0.0:5557")),
        engine(transfer=None, args=events(endpoint="tcp://*:5557")),
    ),
    (
        "chunk-size-not-multiple-of-block-size",
        "Mamba hybrid",
        installed(script(mp_server(), serve(model=HYBRID))),
        installed(script(mp_server(), serve(model=HYBRID)), "0.5.7"),
    ),
]


@pytest.mark.parametrize(("check", "words", "firing", "quiet"), ALARMS, ids=[f"{row[0]}:{row[1]}" for row in ALARMS])
def test_fault_is_an_alarm(check, words, firing, quiet):
    verify(check, firing=firing, quiet=quiet, missing=NOTHING, says=[words])


@pytest.mark.parametrize(("check", "words", "firing", "quiet"), ADVICE, ids=[f"{row[0]}:{row[1]}" for row in ADVICE])
def test_what_depends_on_intent_or_the_unseen_is_advice(check, words, firing, quiet):
    verify(check, firing=firing, quiet=quiet, missing=NOTHING, says=[words], severity="info")


def test_a_config_file_that_is_not_given_may_hold_what_seems_to_lack():
    report = report_of(
        {"chat.yaml": configured({"local_cpu": "false", "enable_blending": "true", "config_file": "/x"})}
    )
    assert {"cache-keeps-nothing", "feature-has-no-effect"}.isdisjoint(alarms(report))


@pytest.mark.parametrize(
    "lines",
    [
        ["set -a", "LMCACHE_CHUNK_SIZE=512"],
        ["LMCACHE_CHUNK_SIZE=512", 'echo "chunk_size: $LMCACHE_CHUNK_SIZE" > other.yaml'],
        ["cat > later.env <<EOF", "LMCACHE_CHUNK_SIZE=512", "EOF"],
        ["PYTHONHASHSEED=0 \\", "  ./client"],
        ["LMCACHE_VERSION=0.4.7"],
    ],
)
def test_an_assignment_that_has_another_use_is_not_a_lost_variable(lines):
    assert not found(report_of({"run.sh": in_process(*lines)}), "variable-not-passed")
