"""Faults that no signature names, worked out from an error's place, from sizes and from settings."""

import json

import pytest

from tests.checks.cases import log, page, script, serve, verify
from tests.support import IN_PROCESS, alarms, found, report_of

READY = "INFO:     Application startup complete.\n"
SGLANG = "python3 -m sglang.launch_server --model-path org/Qwen-32B "
SGLANG_READY = "[2026-03-01 10:00:00] The server is fired up and ready to roll!\n"


def traceback(error, *files):
    frames = "".join(f'  File "/venv/lib/site-packages/{name}.py", line 9, in run\n    step()\n' for name in files)
    return f"Traceback (most recent call last):\n{frames}{error}\n"


def status(lines=10, *, running=2, waiting=0, usage=9.0, hits=0.0):
    return "".join(
        f"INFO 03-01 10:{minute:02}:00 [loggers.py:1] Engine 000: Avg prompt throughput: 900.0 tokens/s, Avg "
        f"generation throughput: 9.0 tokens/s, Running: {running} reqs, Waiting: {waiting} reqs, GPU KV cache usage: "
        f"{usage}%, Prefix cache hit rate: {hits}%\n"
        for minute in range(lines)
    )


def first_words(files):
    finding = report_of(files).findings[0]
    return f"{finding.summary} {finding.fix}"


@pytest.mark.parametrize(
    ("launch", "module", "setting"),
    [
        (
            serve("--kv-offloading-size", "8", transfer=None),
            "vllm/v1/kv_offload/worker/cpu_gpu",
            "--kv-offloading-size",
        ),
        (serve("--enable-lora", "--enable-sleep-mode", transfer=None), "vllm/lora/models", "without --enable-lora"),
        (SGLANG + "--enable-hierarchical-cache", "sglang/srt/mem_cache/hiradix_cache", "--enable-hierarchical-cache"),
        (
            "LMCACHE_USE_LAYERWISE=true " + serve(transfer=IN_PROCESS),
            "lmcache/v1/gpu_connector/layerwise",
            "LMCACHE_USE_LAYERWISE",
        ),
    ],
)
def test_an_unknown_traceback_names_the_setting_that_brings_its_code_in(launch, module, setting):
    error = traceback("KeyError: 7", "app/main", module)
    assert setting in first_words({"run.sh": script("export PYTHONHASHSEED=0", launch), "engine.log": error})


def test_a_feature_that_is_off_is_not_blamed():
    error = traceback("KeyError: 7", "vllm/lora/models")
    assert "LoRA" not in first_words({"run.sh": script(serve(transfer=None)), "engine.log": error})


def test_an_errno_is_explained_with_the_setting_that_holds_its_path():
    error = traceback("OSError: [Errno 30] Read-only file system: '/srv/kv/0'", "vllm/engine")
    said = first_words(
        {"run.sh": script("export LMCACHE_LOCAL_DISK=/srv/kv", serve(transfer=IN_PROCESS)), "e.log": error}
    )
    assert "read-only file system" in said
    assert "LMCACHE_LOCAL_DISK" in said


def test_an_address_that_cannot_be_bound_is_traced_to_its_setting():
    launch = script("export VLLM_NIXL_SIDE_CHANNEL_HOST=10.4.0.9", serve(transfer=None))
    error = "zmq.error.ZMQError: Cannot assign requested address (addr='tcp://10.4.0.9:5600')"
    verify(
        "bind-address-not-local",
        firing={"run.sh": launch, "e.log": READY + traceback(error, "zmq/sugar/socket")},
        quiet={"run.sh": launch, "e.log": READY},
        missing=launch,
        says=["VLLM_NIXL_SIDE_CHANNEL_HOST"],
    )


def test_the_same_errno_on_connecting_means_that_the_ports_are_used_up():
    line = "E0301 10:00:01.000000  91 tcp_transport.cpp:400] connect failed: Cannot assign requested address\n"
    report = report_of({"e.log": SGLANG_READY + line * 3})
    assert "ephemeral ports" in found(report, "system-limit-reached").summary
    assert not found(report, "bind-address-not-local")


@pytest.mark.parametrize(
    ("available", "inodes", "said"),
    [
        ("700G", "9000000", "one directory /data/kv"),
        ("700G", "0", "no free inodes"),
        ("0", "9000000", "Free the volume"),
    ],
)
def test_no_space_is_read_against_df(available, inodes, said):
    space = f"$ df -h\nFilesystem Size Used Avail Use% Mounted on\n/dev/sdb 900G 200G {available} 22% /data\n"
    names = f"$ df -i\nFilesystem Inodes IUsed IFree IUse% Mounted on\n/dev/sdb 9000100 100 {inodes} 1% /data\n"
    error = log("put failed: [Errno 28] No space left on device: '/data/kv/a.pt'", level="ERROR")
    finding = found(report_of({"df.txt": space + names, "e.log": READY + error}), "system-limit-reached")
    assert said in f"{finding.summary} {finding.fix}"


def test_only_a_socket_s_bad_address_is_put_down_to_gpu_memory():
    def failing(where):
        return SGLANG_READY + f"E0301 10:00:01.000000  91 {where}.cpp:13] failed: Bad address\n"

    verify("socket-given-gpu-memory", firing=failing("tcp_transport"), quiet=failing("hugepages"), missing=SGLANG_READY)


def test_undecodable_messages_count_only_between_processes():
    def failing(module):
        return READY + traceback("msgspec.ValidationError: Expected `array`, got `str`", module)

    verify(
        "peer-messages-undecodable",
        firing=failing("vllm/distributed/kv_transfer/nixl/worker"),
        quiet=failing("vllm/entrypoints/openai/protocol"),
        missing=READY,
    )


def test_a_refusal_in_a_log_finds_the_server_that_listens_on_loopback():
    refusal = log("call failed: Error 111 connecting to 10.2.0.4:30000. Connection refused.", level="ERROR")
    verify(
        "listener-on-loopback",
        firing={"run.sh": script(SGLANG), "client.log": refusal},
        quiet={"run.sh": script(SGLANG + "--host 0.0.0.0"), "client.log": refusal},
        missing=script(SGLANG),
        says=["--host 0.0.0.0"],
    )


def test_weights_are_held_against_the_share_of_the_gpu():
    gpu = "index, name, memory.total [MiB], memory.used [MiB]\n0, NVIDIA L4, 23034 MiB, 0 MiB\n"

    def stack(share, model="org/Llama-8B"):
        return {"run.sh": script(serve("--gpu-memory-utilization", share, model=model, transfer=None)), "gpu.txt": gpu}

    verify(
        "weights-exceed-gpu-share",
        firing=stack("0.5"),
        quiet=stack("0.5", "org/Llama-8B-AWQ"),
        missing=stack("0.5")["run.sh"],
        says=["Raise --gpu-memory-utilization to 0.7"],
    )
    assert "more GPUs" in first_words(stack("0.9", "org/Llama-70B"))


def test_a_context_longer_than_the_pool_is_an_alarm_once_a_prompt_is_refused():
    def lines(context, *more):
        pool = f"[2026-03-01 09:59:00 TP0] max_total_num_tokens=60000, max_running_requests=9, context_len={context}\n"
        return pool + SGLANG_READY + "".join(more)

    refusal = (
        "[2026-03-01 10:01:00 TP0] Input length (70000 tokens) exceeds the maximum allowed length (59994 tokens).\n"
    )
    verify(
        "context-exceeds-kv-pool",
        firing=lines(131072, refusal),
        quiet=lines(32768, refusal),
        missing=lines(131072),
        says=["--context-length to 60000"],
    )


def test_a_burst_is_held_against_the_cpu_pool():
    def stack(size):
        lookup = "Reqid: 1, Total tokens 8000, LMCache hit tokens: 0, need to load: 0"
        stored = "Stored 8000 out of total 8000 tokens. size: 1.0000 GB, cost 9 ms"
        full = "No eviction candidates found in local cpu backend. Local cpu memory is under pressure."
        text = READY + log(lookup, stored, level="INFO") + status(running=30) + log(*[full] * 30)
        variables = f"export PYTHONHASHSEED=0 LMCACHE_MAX_LOCAL_CPU_SIZE={size}"
        return {"run.sh": script(variables, serve(transfer=IN_PROCESS)), "e.log": text}

    verify(
        "burst-exceeds-offload-pool", firing=stack(5), quiet=stack(50), missing=stack(5)["run.sh"], says=["30.0 GiB"]
    )


def test_speculation_explains_low_hits_only_on_a_hybrid_model():
    def stack(model, hits=0.0):
        speculation = json.dumps({"method": "eagle3", "num_speculative_tokens": 2})
        launch = serve("--speculative-config", speculation, model=model, transfer=None)
        return {"run.sh": script(launch), "e.log": READY + status(hits=hits)}

    hybrid = "org/Qwen3-Next-80B"
    verify(
        "speculation-defeats-hybrid-cache", firing=stack(hybrid), quiet=stack("org/Llama-8B"), missing=stack(hybrid, 70)
    )


def test_data_parallel_ranks_explain_low_hits_in_the_engine_s_own_terms():
    def stack(cached):
        line = f"[2026-03-01 10:00:09 DP0] Prefill batch, #new-seq: 1, #new-token: 4000, #cached-token: {cached},\n"
        return {"run.sh": script(SGLANG + "--dp 4"), "e.log": SGLANG_READY + line * 12}

    verify(
        "turns-rotate-over-caches",
        firing=stack(300),
        quiet=stack(9000),
        missing=stack(0)["run.sh"],
        says=["4 data-parallel ranks", "cache_aware"],
    )


def test_a_round_robin_router_explains_low_hits():
    numbers = {"request_success_total": 900, "prefix_cache_queries_total": 9e5, "prefix_cache_hits_total": 9e4}

    def checks(logic):
        engine = {"image": "vllm/vllm-openai", "command": ["org/Llama-8B"], "deploy": {"replicas": 3}}
        router = {"image": "lmcache/lmstack-router", "command": ["--routing-logic", logic]}
        compose = json.dumps({"services": {"engine": engine, "router": router}})
        series = page(**{f"vllm__{name}": value for name, value in numbers.items()})
        return alarms(report_of({"compose.yaml": compose, "engine.prom": series}))

    assert "turns-rotate-over-caches" in checks("roundrobin")
    assert "turns-rotate-over-caches" not in checks("prefixaware")


def test_sglang_is_given_its_own_flags():
    error = traceback("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.", "sglang/srt/layers/x")
    fix = found(report_of({"run.sh": script(SGLANG), "e.log": SGLANG_READY + error}), "gpu-out-of-memory").fix
    assert "--mem-fraction-static" in fix
    assert "--gpu-memory-utilization" not in fix


@pytest.mark.parametrize("root", ["/sgl-workspace/sglang/python", "/home/ana/src", "..."])
def test_a_checkout_is_traced_to_its_feature_as_an_installed_package_is(root):
    error = traceback("KeyError: 7", "sglang/srt/mem_cache/hiradix_cache").replace("/venv/lib/site-packages", root)
    launch = script(SGLANG + "--enable-hierarchical-cache --enable-lora")
    assert "code of HiCache" in first_words({"run.sh": launch, "engine.log": error})


@pytest.mark.parametrize(
    "line",
    [
        "[2026-03-01 10:01:00,000] LMCache WARNING: Valkey EXISTS failed (batch=2, idx=0): no reply",
        "WARNING 03-01 10:01:00 [nixl_connector.py:9] Notification for request a7 was dropped",
        "2026-03-01T10:01:00.000Z  WARN dynamo_llm::kv_router::indexer: Failed to find parent block",
        "[2026-03-01 10:01:00 DP0 TP1] Write page to storage: 8 pages failed.",
        "W0301 10:01:00.000000  91 client.cpp:7] Transfer submission failed for key k1",
    ],
)
def test_a_cache_failure_that_is_only_a_warning_is_an_alarm_until_work_goes_on_without_it(line):
    served = 'INFO:     10.0.0.1:4000 - "POST /v1/completions HTTP/1.1" 200 OK\n'
    assert alarms(report_of({"e.log": READY + line + "\n" + served * 5})) == ["cache-operation-failed"]
    assert alarms(report_of({"e.log": READY + line + "\n" + served * 150})) == []


@pytest.mark.parametrize(
    "message",
    [
        "Failed to get the IP address, using 0.0.0.0",
        "Failed to unregister the KV buffers during shutdown",
        "Failed to load the fused KV kernel, falling back to Triton",
        "Connector option timeout=30 is set",
        "Failed to read /root/.cache/kv-models/offload/README",
    ],
)
def test_a_warning_of_something_else_or_of_a_fallback_is_no_alarm(message):
    assert alarms(report_of({"e.log": f"{READY}WARNING 03-01 10:01:00 [utils.py:9] {message}\n"})) == []


@pytest.mark.parametrize(("module", "is_alarm"), [("vllm/v1/kv_offload/worker", True), ("vllm/usage/report", False)])
def test_a_traceback_that_is_logged_as_a_warning_counts_only_in_the_code_of_a_cache(module, is_alarm):
    lines = traceback("KeyError: 7", module).splitlines(keepends=True)
    caught = "".join(f"WARNING 03-01 10:01:00 [base.py:9] {line}" for line in lines)
    assert bool(alarms(report_of({"e.log": READY + caught}))) is is_alarm


@pytest.mark.parametrize(
    ("error", "first"), [("KeyError: 7", "log-ends-in-exception"), ("OSError: no room in /dev/shm", "shm-too-small")]
)
def test_a_prediction_goes_before_an_observed_exception_only_if_that_bears_it_out(error, first):
    launch = "docker run --gpus all vllm/vllm-openai:v0.20.0 org/Llama-8B --tensor-parallel-size 4"
    report = report_of({"run.sh": script(launch), "engine.log": traceback(error, "vllm/v1/engine/core")})
    assert report.findings[0].check == first
    assert found(report, "shm-too-small")


@pytest.mark.parametrize(("policy", "is_named"), [("write_back", True), ("write_through", False)])
def test_revoked_prefetches_are_put_down_to_write_back(policy, is_named):
    launch = f"{SGLANG}--enable-hierarchical-cache --hicache-storage-backend file --hicache-write-policy {policy}"
    revoked = "[2026-03-01 10:01:00 TP0] Revoking prefetch for request 7 due to insufficient hits (0).\n"
    report = report_of({"run.sh": script(launch), "engine.log": SGLANG_READY + revoked * 4})
    assert ("write-back-starves-storage" in alarms(report)) is is_named


ALIGNED = (
    "INFO 03-01 09:59:00 [config.py:9] Warning: Prefix caching in Mamba cache 'align' mode is currently enabled.\n"
)


@pytest.mark.parametrize(("flags", "start"), [(["--mamba-cache-mode=align"], ""), ([], ALIGNED)])
@pytest.mark.parametrize("sound", [{"version": "0.24.0"}, {"hits": 20}, {"step": 544}])
def test_align_mode_explains_no_hits_on_an_older_vllm(flags, start, sound):
    def stack(version="0.19.1", hits=0.0, step=4096):
        launch = serve(*flags, "--block-size=544", f"--max-num-batched-tokens={step}", model="/weights", transfer=None)
        files = {"run.sh": script(launch), "e.log": start + READY + status(hits=hits)}
        return files | ({"requirements.txt": f"vllm=={version}\n"} if version else {})

    check = "hybrid-state-skips-shared-prefix"
    verify(check, firing=stack(), quiet=stack(**sound), missing=stack(version=None), says=["(544)"])


def test_a_crash_by_signal_names_the_features_that_are_on():
    launch = script(SGLANG + "--enable-hierarchical-cache --enable-lora")
    words = first_words({"run.sh": launch, "e.log": SGLANG_READY + "Fatal Python error: Segmentation fault\n"})
    assert "Restart without --enable-hierarchical-cache and --enable-lora, one at a time" in words


@pytest.mark.parametrize("sound", [{"version": "0.5.4"}, {"ranks": 1}, {"backend": "file"}, {"model": "DeepSeek-V3"}])
def test_ranks_that_share_their_files(sound):
    def stack(version="0.5.1", ranks=2, backend="nixl", model="Llama-70B"):
        flags = f"--tp {ranks} --enable-hierarchical-cache --hicache-storage-backend {backend}"
        launch = script(f"python3 -m sglang.launch_server --model-path org/{model} {flags}")
        return {"run.sh": launch, "requirements.txt": f"sglang=={version}\n"}

    verify("cache-hits-corrupt", firing=stack(), quiet=stack(**sound), missing=stack("0.5.3.post3"), says=["2 tensor"])


@pytest.mark.parametrize(
    "sound",
    [{"version": "0.5.8"}, {"version": "0.5.2"}, {"prefill": "NEXTN"}, {"decode": "NGRAM"}, {"model": "Kimi-K2"}],
)
def test_a_draft_model_on_decode_alone(sound):
    def stack(version="0.5.5", prefill="", decode="NEXTN", model="Qwen3-32B"):
        launches = [
            f"CUDA_VISIBLE_DEVICES={number} python -m sglang.launch_server --model-path org/{model} --port 900{number} "
            f"--disaggregation-mode {mode} {draft and f'--speculative-algorithm {draft}'} &"
            for number, (mode, draft) in enumerate((("prefill", prefill), ("decode", decode)))
        ]
        return {"run.sh": script(*launches), "requirements.txt": f"sglang=={version}\n"}

    verify("draft-only-on-decode", firing=stack(), quiet=stack(**sound), missing=stack(model="ours"), says=["NEXTN"])


def test_a_sparse_attention_model_in_an_old_storage_backend():
    def stack(*versions):
        flags = "--model-path org/GLM-5 --enable-hierarchical-cache --hicache-storage-backend file"
        return {"run.sh": script(*versions, f"python3 -m sglang.launch_server {flags}")}

    verify("cache-hits-corrupt", firing=stack("# sglang 0.5.10"), quiet=stack("# sglang 0.5.11"), missing=stack())


@pytest.mark.parametrize(
    ("after", "is_stalled"),
    [
        ("", True),
        (page(vllm__kv_cache_usage_perc=0.4, vllm__num_requests_running=0, vllm__num_requests_waiting=1), True),
        (page(vllm__kv_cache_usage_perc=0, vllm__num_requests_running=0, vllm__num_requests_waiting=0), False),
        (status(1), False),
        ('INFO:     10.0.0.1:4000 - "POST /v1/completions HTTP/1.1" 200 OK\n', False),
        ("INFO:     Application shutdown complete.\n", False),
    ],
)
def test_a_log_that_ends_with_one_request_waiting_and_none_running(after, is_stalled):
    stuck = status(1, running=0, waiting=1, usage=40.0).replace("900.0", "0.0").replace(" 9.0 ", " 0.0 ")
    files = {"e.log": READY + status(3) + stuck}
    files |= {"e.prom": after} if after.startswith("vllm:") else {"e.log": files["e.log"] + after}
    assert ("requests-queueing" in alarms(report_of(files))) is is_stalled


def test_a_transfer_librarys_errors_that_no_work_follows():
    error = "E0301 10:05:00.000000  91 rdma_context.cpp:70] Something new went wrong\n"
    work = '[2026-03-01 10:06:00] INFO:     10.0.0.1:4000 - "POST /generate HTTP/1.1" 200 OK\n'
    assert alarms(report_of({"e.log": SGLANG_READY + work + error * 2})) == ["unexplained-error"]
    assert not alarms(report_of({"e.log": SGLANG_READY + error * 2 + work * 5}))


@pytest.mark.parametrize(("own", "severity"), [(528, "warning"), (16, "info")])
def test_dynamo_drops_blocks_of_another_size(own, severity):
    text = (
        f"INFO 03-01 10:00:00 [interface.py:6] Setting attention block size to {own} tokens to ensure that it fits\n"
        "2026-03-01T10:01:00.000000Z  WARN dynamo_llm: Block not published. Block size must be 16 tokens to be "
        "published. Block size is: 528\n"
    )
    assert found(report_of({"e.log": text + READY}), "kv-events-unusable").severity == severity
