"""Each incident's fault, with other names and numbers, in another format, and from its log alone."""

import json
import shlex
from functools import cache

import pytest

from tests.checks.cases import log, mp, mp_server, page, pod, serve, together
from tests.formats import compose, describe, docker_run, helm_values, pasted, pip, shell, unit
from tests.support import IN_PROCESS, INCIDENTS, deployment, engine, report_of, service

CASES = {path.parent.name: path.parent for path in INCIDENTS.glob("*/*/case.yaml")}
SEED = {"PYTHONHASHSEED": "7"}
NIXL = {"kv_connector": "NixlConnector", "kv_role": "kv_both"}
CONTROLLED = SEED | {
    "LMCACHE_ENABLE_CONTROLLER": "true",
    "LMCACHE_LMCACHE_INSTANCE_ID": "tutor-a",
    "LMCACHE_CONTROLLER_PULL_URL": "router:9100",
    "LMCACHE_LMCACHE_WORKER_PORTS": "8501",
    "LMCACHE_LMCACHE_WORKER_HEARTBEAT_TIME": "5",
}
MP_SERVER = "lmcache server --host 0.0.0.0 --l1-size-gb 24 --eviction-policy LRU"
LEGACY_SERVER = "lmcache_server 0.0.0.0 7100"
ODIRECT = shlex.quote(json.dumps({"type": "fs", "base_path": "/nvme/kv", "use_odirect": True}))


def image(version):
    return f"lmcache/vllm-openai:v{version}"


def cached(*flags, model="org/Gemma-9B"):
    return serve(*flags, model=model, transfer=IN_PROCESS)


def plain(*flags, model="org/Gemma-9B"):
    return serve(*flags, model=model, transfer=None)


def routed(logic="kvaware", version="0.3.11", router_env=SEED, **env):
    """An engine that reports to production-stack's router. A variable set to None is left out."""
    variables = {name: value for name, value in (CONTROLLED | env).items() if value}
    router = f"vllm-router --routing-logic {logic} --lmcache-controller-port 9100"
    return compose(
        tutor={"run": cached(), "image": image(version), "environment": variables},
        router={"run": router, "image": image("0.3.11"), "environment": router_env},
    )


def endpoint(**spec):
    """HyperPod's resource, and the description of a pod that ignores all that it asks for."""
    resource = {"apiVersion": "inference.sagemaker.aws.amazon.com/v1", "kind": "InferenceEndpointConfig"}
    resource |= {"metadata": {"name": "tutor", "namespace": "school"}, "spec": {"modelName": "tutor"} | spec}
    rendered = SEED | {"LMCACHE_REMOTE_URL": "sagemaker-hyperpod://192.0.2.9:9200"}
    return {"endpoint.json": json.dumps(resource)} | describe(image("0.4.6"), cached(), env=rendered)


def journal(text):
    return "".join(f"Mar 01 10:00:00 gpu-7 llm[812]: {line}\n" for line in text.splitlines())


def crash(error, *frames):
    calls = [f'  File "/opt/venv/lib/python3.12/site-packages/{frame}", line 9, in <module>' for frame in frames]
    lines = ["EngineCore failed to start.", "Traceback (most recent call last):", *calls, error]
    return "".join(f"(EngineCore pid=41) ERROR 03-01 10:00:00 [core.py:900] {line}\n" for line in lines)


def vllm_log(*messages, level="INFO"):
    return "".join(f"{level} 03-01 10:00:{second:02} [x.py:1] {text}\n" for second, text in enumerate(messages))


def quotas(used, limit):
    tenant = {"cache_salt": "acme", "quota_limit_gb": limit, "quota_exists": bool(limit), "usage_gb": used}
    return json.dumps({"total_gb": used, "by_cache_salt": [tenant]})


def lookups(prompt, hit, load):
    line = f"Total tokens {prompt}, LMCache hit tokens: {hit}, need to load: {load}"
    return log(*(f"Reqid: cmpl-{number}, {line}" for number in range(12)), level="INFO")


def original_log(case, name):
    return (CASES[case] / "broken" / name).read_text()


ADAPTER = "lmcache/integration/vllm/vllm_v1_adapter.py"
BLANK_ERROR = log(
    "Failed to initialize LMCacheManager components: . System will operate in degraded mode (recompute).", level="ERROR"
)
NO_CUPY = crash("ModuleNotFoundError: No module named 'cupy'", "lmcache/v1/multiprocess/gpu_context.py")
HYBRID_BLOCK = vllm_log("Setting attention block size to 2128 tokens to ensure that attention page size is >= mamba")

# What upstream logs of each fault. A pair names the check that the log raises, where the log cannot tell the cause.
LOGS = {
    "cache-server-oom-loop": (
        "legacy-client-stranded",
        log("Put task failed for key CacheEngineKey(model_name='g'): [Errno 32] Broken pipe", level="ERROR"),
    ),
    "controller-blank-error-a": ("lmcache-init-failed", BLANK_ERROR),
    "controller-blank-error-b": crash(
        "ValueError: lmcache_worker_ports must have at least 8 port(s) (one per lmcache worker), got 2"
    ),
    "launch-script-a": crash("ValueError: LMCache chunk size 384 must be a multiple of 256 (the vLLM block size)."),
    "launch-script-b": crash("RuntimeError: cudaIpcGetMemHandle failed: cudaError_t.cudaErrorInvalidValue (ptr=0x7e)."),
    "launch-script-c": ("package-missing", NO_CUPY),
    "launch-script-d": "ERROR:    [Errno 98] error while attempting to bind on address ('0.0.0.0', 9000): "
    "address already in use\n",
    "launch-script-e": ("package-missing", NO_CUPY),
    "operator-replaces-backend": ("daemon-missing", original_log("operator-replaces-backend", "worker.log")),
    "shared-tier-empties": original_log("shared-tier-empties", "coordinator.log"),
    "tenant-hit-rate-drops": original_log("tenant-hit-rate-drops", "coordinator.log"),
    "tiered-storage-without-daemon": original_log("tiered-storage-without-daemon", "worker.log"),
    "engine-degraded-metrics-only": log("LMCache is unhealthy, skipping store operation"),
    "engine-exits-after-upgrade": crash(
        "ModuleNotFoundError: No module named 'lmcache.integration.vllm.vllm_v1_adapter'"
    ),
    "engine-green-but-no-hits": log("batched put error: Error 111 connecting to kv.school:7000. Connect call failed."),
    "mp-engine-exits": crash("AssertionError: LMCache chunk size should be a multiple of vLLM block size"),
    "mp-green-but-not-storing": log(*["Store task 3 to adapter 1 failed for keys: [ObjectKey(...)]"] * 5),
    "mp-requests-hang": log(
        *["No GPU context found for model org/Gemma-9B with world size 2 during lookup!"] * 5, level="ERROR"
    ),
    "mp-server-exits": "zmq.error.ZMQError: Address already in use (addr='tcp://0.0.0.0:6100')\n",
    "mp-store-refuses-writes": log("batched put error: command not allowed when used memory > 'maxmemory'."),
    "crash-after-image-bump": crash("ModuleNotFoundError: No module named 'vllm.utils.math_utils'", ADAPTER),
    "decode-pod-assertion": crash("AssertionError: Buffer size 2147483648 must be a multiple of align bytes 29360128"),
    "dynamo-kv-router-flat": ("router-sees-no-cache", original_log("dynamo-kv-router-flat", "frontend.log")),
    "external-hit-rate-flat-zero": lookups(90, 0, 0),
    "hits-but-no-speedup": lookups(6000, 5888, -96),
    "import-error-after-rebuild": crash(
        "ImportError: /venv/lmcache/c_ops.cpython-311-x86_64-linux-gnu.so: undefined symbol: _ZN3c106detail14torchE"
    ),
    "kserve-cpu-tier-rendered": crash(
        "RuntimeError: Insufficient space in /dev/shm for CPU KV offload: 20480 MiB required, 2048 MiB free."
    ),
    "l2-directory-empty": original_log("l2-directory-empty", "lmcache.log"),
    "mooncake-hits-not-loaded": log(
        "batch_get_into failed: 'mooncake.store.MooncakeDistributedStore' object has no attribute 'batch_get_into'",
        level="ERROR",
    ),
    "mooncake-prefill-register-fails": (
        "transport-unusable",
        original_log("mooncake-prefill-register-fails", "prefill.log"),
    ),
    "mp-engine-never-ready": "torch.AcceleratorError: CUDA error: mapping of buffer object failed\n",
    "ps-cache-server-start-error": 'Error: exec: "lmcache_experimental_server": executable file not found in $PATH\n',
    "ps-kvaware-index-empties": original_log("ps-kvaware-index-empties", "router.log"),
    "ps-old-chart-new-image": crash("ModuleNotFoundError: No module named 'lmcache.experimental'"),
    "ps-tp-in-extra-args": (
        "shm-too-small",
        "gpu-7:41:41 [0] NCCL WARN Error while creating shared memory segment /dev/shm/nccl-a1 (size 5767520)\n",
    ),
    "redis-stays-empty": original_log("redis-stays-empty", "vllm.log"),
    "register-kv-cache-fails": original_log("register-kv-cache-fails", "lmcache-node.log"),
    "replicas-never-share": log(
        "Centralized cache sharing detected but PYTHONHASHSEED not set. For consistent caching, set: export "
        "PYTHONHASHSEED=0",
        level="ERROR",
    ),
    "sglang-hicache-tp8": ("process-killed", original_log("sglang-hicache-tp8", "sglang.log")),
    "sparse-attention-model-crash": original_log("sparse-attention-model-crash", "slurm-88213.out"),
    "ssd-tier-unused": log("Unknown configuration key: max_local_cache_size (source: file: /etc/kv.yaml)"),
    "vllm-hybrid-model-zero-hits": HYBRID_BLOCK + vllm_log("Maximum concurrency for 2,048 tokens per request: 9.00x"),
    "vllm-k8s-manifests": crash(
        "ValueError: VLLM_PORT 'tcp://10.0.7.1:80' appears to be a URI. This may be caused by a Kubernetes service "
        "discovery issue"
    ),
    "vllm-offload-added-then-no-start": original_log("vllm-offload-added-then-no-start", "serve.log"),
    "vllm-pd-uneven-parallelism": crash(
        "AssertionError: 4 is not divisible by 8",
        "vllm/distributed/kv_transfer/kv_connector/v1/nixl_connector.py",
        "vllm/distributed/utils.py",
    ),
    "vllm-second-engine-same-gpu": original_log("vllm-second-engine-same-gpu", "compose.log"),
    "vllm-shared-l40s-startup": crash(
        "ValueError: Free memory on device (11.2/23.6 GiB) on startup is less than desired GPU memory utilization "
        "(0.8, 18.88 GiB)."
    ),
    "vllm-slow-under-load-metrics": vllm_log(
        *[
            "Engine 000: Avg prompt throughput: 900.0 tokens/s, Avg generation throughput: 80.0 tokens/s, Running: 9 "
            "reqs, Waiting: 41 reqs, GPU KV cache usage: 99.6%, Prefix cache hit rate: 30.0%"
        ]
        * 12
    ),
}
NOT_LOGGED = {
    "the kernel or the kubelet kills the process, which logs nothing": (
        "cache-server-restarts-each-minute",
        "unlimited-pod-overcommits",
        "aibrix-l1-tp4",
        "helm-pod-restart-loop",
        "ps-router-crashloop",
    ),
    "the setting is dropped without a word": (
        "cache-server-runs-latest",
        "operator-strips-variable",
        "mp-settings-have-no-effect",
    ),
    "each side's log looks healthy": (
        "connection-drops-after-30s",
        "decoder-zero-hits-with-seed",
        "ps-controller-wired-not-used",
        "ps-kvaware-router-env",
        "ps-kvaware-upgraded-engines",
        "wrong-answers-on-repeat",
    ),
}


def log_of(case):
    return LOGS[case][1] if isinstance(LOGS[case], tuple) else LOGS[case]


SECOND_FORMATS = {
    "cache-server-oom-loop": compose(store={"run": LEGACY_SERVER, "image": image("0.4.2"), "mem_limit": "30g"}),
    "cache-server-restarts-each-minute": {
        "store.yaml": deployment(
            image=image("0.4.1"),
            command=LEGACY_SERVER.split(),
            livenessProbe={"exec": {"command": ["python3", "/workspace/LMCache/examples/health_probe.py"]}},
        )
    },
    "cache-server-runs-latest": pasted(
        "NAME   NAMESPACE  REVISION  UPDATED  STATUS    CHART              APP VERSION\n"
        "tutor  school     2         today    deployed  vllm-stack-0.1.12",
        helm_values("v0.4.6", top={"cacheserverSpec": {"enabled": True, "tag": "v0.4.6", "servicePort": 90}}),
    ),
    "controller-blank-error-a": routed(version="0.3.14", LMCACHE_LMCACHE_INSTANCE_ID=None),
    "controller-blank-error-b": unit(cached("-tp", "2"), env=CONTROLLED | {"LMCACHE_LMCACHE_WORKER_PORTS": "1,2,3"})
    | pip(lmcache="0.3.15", vllm="0.16.0"),
    "launch-script-a": compose(
        cache={"run": f"{MP_SERVER} --chunk-size 384", "image": image("0.5.5"), "ipc": "host", "gpus": "all"},
        tutor={"run": serve("--block-size", "128", "-dcp", "2", transfer=mp(host="tcp://cache")), "ipc": "host"},
    ),
    "launch-script-b": describe(image("0.5.3"), serve("--enable-sleep-mode")),
    "launch-script-c": {
        "Dockerfile": "FROM vllm/vllm-openai:v0.26.0\nRUN pip install --no-deps lmcache==0.5.3\n"
        f"ENTRYPOINT {json.dumps(MP_SERVER.split())}\n"
    },
    "launch-script-d": {
        "pod.yaml": deployment(
            image=image("0.5.3"), command=["bash", "-c", f"{mp_server('--http-port 9000')} {serve('--port', '9000')}"]
        )
    },
    "launch-script-e": compose(cache=shlex.join(["sh", "-c", f"uv pip install --no-deps lmcache && {MP_SERVER}"])),
    "operator-replaces-backend": endpoint(
        kvCacheSpec={
            "enableL2Cache": True,
            "l2CacheSpec": {"l2CacheBackend": "redis", "l2CacheLocalUrl": "redis://kv.school:7000"},
        }
    ),
    "operator-strips-variable": endpoint(
        worker={"environmentVariables": [{"name": "LMCACHE_CHUNK_SIZE", "value": "1024"}]}
    ),
    "shared-tier-empties": pasted(quotas(3.5, 0), json.dumps({"default_limit_gb": 0})),
    "tenant-hit-rate-drops": pasted(quotas(61.5, 40)),
    "tiered-storage-without-daemon": pasted(
        journal(log_of("tiered-storage-without-daemon").replace("ai_toolkit_cache", "tier_segment"))
    ),
    "unlimited-pod-overcommits": describe(
        image("0.4.6"), cached("-tp", "8"), "Requests:", "  memory:  100Gi", env={"LMCACHE_MAX_LOCAL_CPU_SIZE": "25"}
    ),
    "engine-degraded-metrics-only": pasted(page(lmcache__lmcache_is_healthy={'role="worker",worker_id="3"': 0})),
    "engine-exits-after-upgrade": unit(cached()) | pip(lmcache="0.5.7", vllm="0.35.0"),
    "engine-green-but-no-hits": pasted(journal(log_of("engine-green-but-no-hits"))),
    "mp-engine-exits": unit(f"{MP_SERVER} --chunk-size 100", name="cache.service")
    | unit(serve("--block-size", "32"))
    | pip(lmcache="0.5.4", vllm="0.27.0"),
    "mp-green-but-not-storing": pasted(
        page(
            lmcache_mp_l2_store_submitted_objects_chunks_total=9000,
            lmcache_mp_l2_store_completed_objects_chunks_total=0,
        )
    ),
    "mp-requests-hang": pasted(journal(log_of("mp-requests-hang"))),
    "mp-server-exits": shell(mp_server("--port 6100"), mp_server("--port 6200 --http-port 6100")),
    "mp-settings-have-no-effect": compose(cache={"run": MP_SERVER, "environment": {"LMCACHE_CHUNK_SIZE": "1024"}}),
    "mp-store-refuses-writes": pasted(
        "# Server\nredis_version:7.4.1\n# Memory\nused_memory:2147480000\nmaxmemory:2147483648\n"
        "maxmemory_policy:volatile-lru\n"
    ),
    "aibrix-l1-tp4": shell(
        docker_run(
            "aibrix/vllm-openai-aibrix-kvcache:v0.10.2",
            serve("-tp", "2", transfer={"kv_connector": "AIBrixOffloadingConnectorV1Type3", "kv_role": "kv_both"}),
            "--memory=100g",
            "--ipc=host",
            env={"AIBRIX_KV_CACHE_OL_L1_CACHE_CAPACITY_GB": "70"},
        )
    ),
    "connection-drops-after-30s": {
        "all.yaml": together(
            deployment("cache", image=image("0.5.1"), command=MP_SERVER.split()),
            service("cache", 7100, 5555),
            engine(version="0.5.1", env={"LMCACHE_REMOTE_URL": "lm://cache:7100"}),
        )
    },
    "crash-after-image-bump": pasted(pip(lmcache="0.3.9", vllm="0.10.2"), log_of("crash-after-image-bump")),
    "decode-pod-assertion": pasted(journal(log_of("decode-pod-assertion"))),
    "decoder-zero-hits-with-seed": {
        "Dockerfile": "FROM python:3.11-slim\nRUN pip install vllm==0.14.0 lmcache==0.3.13\n"
        f"ENV PYTHONHASHSEED=7 LMCACHE_REMOTE_URL=redis://kv:7000\nCMD {json.dumps(shlex.split(cached()))}\n"
    },
    "dynamo-kv-router-flat": compose(
        frontend="python -m dynamo.frontend --router-mode kv",
        worker="""python -m dynamo.vllm --model org/Gemma-9B --kv-events-config '{"publisher": "zmq"}'""",
    ),
    "external-hit-rate-flat-zero": pasted(unit(cached(), env={"LMCACHE_CHUNK_SIZE": "2048"}), lookups(700, 0, 0)),
    "helm-pod-restart-loop": unit(
        cached("-tp", "4"), "MemoryMax=120G", env=SEED | {"LMCACHE_MAX_LOCAL_CPU_SIZE": "50"}
    ),
    "hits-but-no-speedup": {
        "metrics.prom": page(
            vllm__prefix_cache_hits_total=800000,
            lmcache__num_lookup_requests_total=400,
            lmcache__num_lookup_hits_total=790000,
            lmcache__num_requested_tokens_total=900,
        )
    },
    "import-error-after-rebuild": pasted(journal(log_of("import-error-after-rebuild"))),
    "kserve-cpu-tier-rendered": compose(
        tutor={"run": plain("--kv-offloading-size", "20"), "image": "vllm/vllm-openai:v0.28.0", "shm_size": "2g"}
    ),
    "l2-directory-empty": describe(image("0.5.3"), f"{MP_SERVER} --l2-adapter {ODIRECT}"),
    "mooncake-hits-not-loaded": pasted(journal(log_of("mooncake-hits-not-loaded"))),
    "mooncake-prefill-register-fails": compose(
        prefill={
            "run": "python -m sglang.launch_server --model-path org/Gemma-9B --disaggregation-mode prefill",
            "environment": {"PYTORCH_CUDA_ALLOC_CONF": "max_split_size_mb:64,expandable_segments:True"},
        }
    ),
    "mp-engine-never-ready": shell(
        docker_run(image("0.5.3"), MP_SERVER, "--gpus=all", "--network=host", "--ipc=host"),
        docker_run(image("0.5.3"), serve(), "--gpus=all", "--network=host", "--shm-size=8g"),
    ),
    "ps-cache-server-start-error": compose(
        store={"run": "lmcache_experimental_server 0.0.0.0 7100", "image": image("0.3.9")}
    ),
    "ps-controller-wired-not-used": routed("roundrobin"),
    "ps-kvaware-index-empties": routed(LMCACHE_LMCACHE_WORKER_HEARTBEAT_TIME=None),
    "ps-kvaware-router-env": routed(router_env={}),
    "ps-kvaware-upgraded-engines": routed(version="0.4.3"),
    "ps-old-chart-new-image": shell(
        docker_run(image("0.3.3"), serve(transfer=IN_PROCESS | {"kv_connector": "LMCacheConnector"}))
    ),
    "ps-router-crashloop": {
        "pod.yaml": pod(
            deployment(image="lmcache/lmstack-router:v0.1.8", resources={"limits": {"memory": "400Mi"}}),
            restartCount=9,
            lastState={"terminated": {"reason": "OOMKilled", "exitCode": 137}},
        )
    },
    "ps-tp-in-extra-args": pasted(
        helm_values("v0.4.6", requestGPU=2, shmSize="4Gi", vllmConfig={"extraArgs": ["-tp", "2"]})
    ),
    "redis-stays-empty": shell(
        docker_run(
            image("0.4.3"),
            cached(),
            env=SEED | {"LMCACHE_REMOTE_URL": "redis://kv", "LMCACHE_REMOTE_SERDE": "cachegen"},
        )
    ),
    "register-kv-cache-fails": compose(
        cache={"run": MP_SERVER, "ipc": "host"},
        tutor={"run": serve(transfer=mp(host="tcp://cache")), "ipc": "host", "gpus": "all"},
    ),
    "replicas-never-share": unit(cached(), env={"LMCACHE_REMOTE_URL": "valkey://kv.school:7000"}),
    "sglang-hicache-tp8": pasted(
        unit(
            "python3 -m sglang.launch_server --model org/Gemma-9B --tp 4 --enable-hierarchical-cache --hicache-size 150"
        ),
        "               total        used        free      shared  buff/cache   available\n"
        "Mem:           503Gi        11Gi       480Gi       1.0Gi        12Gi       489Gi",
    ),
    "sparse-attention-model-crash": helm_values(
        "v0.5.3", modelURL="deepseek-ai/DeepSeek-V3.2", lmcacheConfig={"enabled": True, "cpuOffloadingBufferSize": "20"}
    ),
    "ssd-tier-unused": describe(
        image("0.4.6"), cached(), env={"LMCACHE_LOCAL_DEVICE": "file:///nvme/", "LMCACHE_MAX_LOCAL_CACHE_SIZE": "300"}
    ),
    "vllm-hybrid-model-zero-hits": compose(tutor=plain("--max-model-len", "2000")) | {"tutor.log": HYBRID_BLOCK},
    "vllm-k8s-manifests": describe("vllm/vllm-openai:v0.11.0", plain(), env={"VLLM_PORT": "tcp://10.0.7.1:80"}),
    "vllm-offload-added-then-no-start": pasted(
        journal(log_of("vllm-offload-added-then-no-start").replace("65536", "98304").replace("gemma-3-27b", "tutor"))
    ),
    "vllm-pd-uneven-parallelism": compose(
        prefill={"run": serve("-tp", "8", transfer=NIXL), "image": "vllm/vllm-openai:v0.12.0", "ipc": "host"},
        decode={"run": serve("-tp", "4", transfer=NIXL), "image": "vllm/vllm-openai:v0.12.0", "ipc": "host"},
    ),
    "vllm-second-engine-same-gpu": shell(
        plain("--gpu-memory-utilization", "0.5") + " &",
        plain("--gpu-memory-utilization", "0.3", "--port", "8001", model="org/Phi-4"),
        env={"CUDA_VISIBLE_DEVICES": "3"},
    )
    | pip(vllm="0.8.4"),
    "vllm-shared-l40s-startup": pasted(
        unit(plain()), original_log("vllm-shared-l40s-startup", "nvidia-smi.txt").replace("L40S", "A40 ")
    ),
    "vllm-slow-under-load-metrics": pasted(journal(log_of("vllm-slow-under-load-metrics"))),
    "wrong-answers-on-repeat": {"chat.yaml": engine(image="registry.example.com/llm:1")}
    | pip(lmcache="0.5.2", vllm="0.27.0"),
}


@cache
def check_of(case):
    """The check that names the incident as it was first stated."""
    return report_of({path.name: path for path in (CASES[case] / "broken").iterdir()}).findings[0].check


def first_three(files):
    return [finding.check for finding in report_of(files).findings[:3]]


def test_no_case_is_left_out():
    assert set(SECOND_FORMATS) == set(CASES)
    assert sorted([*LOGS, *(case for cases in NOT_LOGGED.values() for case in cases)]) == sorted(CASES)


@pytest.mark.parametrize("case", SECOND_FORMATS)
def test_fault_is_found_in_a_second_format(case):
    assert check_of(case) in first_three(SECOND_FORMATS[case])


@pytest.mark.parametrize("case", LOGS)
def test_fault_is_found_from_the_log_alone(case):
    check = LOGS[case][0] if isinstance(LOGS[case], tuple) else check_of(case)
    assert check in first_three({"server.log": log_of(case)})
