"""Tiers times ranks, against memory, /dev/shm, disks and GPUs."""

import pytest

from tests.checks.cases import mp_server, pod, script, serve, verify
from tests.support import IN_PROCESS, alarms, deployment, engine, found, report_of

OVER_LIMIT = "cpu-cache-exceeds-memory-limit"
FREE = "              total        used        free\nMem:          100Gi        10Gi        90Gi\n"


def tiered(size, model="org/Llama-70B", resources=None, **env):
    resources = {"limits": {"memory": "128Gi"}} if resources is None else resources
    return engine(
        model=model, args=["-tp", "4"], env={"LMCACHE_MAX_LOCAL_CPU_SIZE": str(size)} | env, resources=resources
    )


def test_every_rank_pins_the_tier():
    finding = verify(
        OVER_LIMIT,
        firing=tiered(40),
        quiet=tiered(28),
        missing=tiered(40, resources={}),
        says=["4 workers x 40 GiB = 160 GiB", "at most 28"],
    )
    assert finding.severity == "critical"


def test_a_tier_that_leaves_no_room_is_a_warning():
    assert found(report_of({"e": tiered(31)}), OVER_LIMIT).severity == "warning"


def test_mla_allocates_once_unless_layerwise():
    mla = "org/DeepSeek-V3"
    verify(
        OVER_LIMIT,
        firing=tiered(40, mla, LMCACHE_USE_LAYERWISE="true"),
        quiet=tiered(40, mla),
        missing=tiered(40, "/opt/ml/model"),
    )


def test_an_oom_kill_turns_a_possible_overflow_into_its_cause():
    killed = pod(
        tiered(40, "/opt/ml/model"), ready=False, restartCount=5, lastState={"terminated": {"reason": "OOMKilled"}}
    )
    assert alarms(report_of({"pod": killed})) == [OVER_LIMIT, "container-oom-killed"]


@pytest.mark.parametrize(
    ("command", "arithmetic"),
    [
        ("lmcache server --eviction-policy LRU --l1-size-gb {}", "90 GiB"),
        ("vllm serve m -tp 4 --kv-offloading-size {}", "90 GiB"),
        (
            "python -m sglang.launch_server --model-path m --tp 2 --enable-hierarchical-cache --hicache-size {}",
            "2 workers x 83.8 GiB",
        ),
        ("redis-server --maxmemory-policy allkeys-lru --maxmemory {}gb", "90 GiB"),
    ],
)
def test_other_caches(command, arithmetic):
    def limited(size, resources):
        return deployment(image="own/image", command=command.format(size).split(), resources=resources)

    limit = {"limits": {"memory": "64Gi"}}
    verify(OVER_LIMIT, firing=limited(90, limit), quiet=limited(9, limit), missing=limited(90, {}), says=[arithmetic])


def test_request_without_a_limit():
    request = {"requests": {"memory": "64Gi"}}
    verify(
        "cpu-cache-exceeds-memory-request",
        firing=tiered(20, resources=request),
        quiet=tiered(10, resources=request),
        missing=tiered(20, resources={}),
    )


def test_the_tiers_of_one_machine_add_up():
    def launched(size):
        return script(
            f"export PYTHONHASHSEED=0 LMCACHE_MAX_LOCAL_CPU_SIZE={size}",
            mp_server(),
            serve("-tp", "2", transfer=IN_PROCESS),
        )

    verify(
        "cpu-cache-exceeds-host-memory",
        firing={"run.sh": launched(48), "free.txt": FREE},
        quiet={"run.sh": launched(30), "free.txt": FREE},
        missing=launched(48),
        says=["104 GiB with the other tiers"],
    )


def test_ranks_need_shared_memory():
    ranks = {"args": ["-tp", "2"], "volumeMounts": []}
    verify(
        "shm-too-small",
        firing=engine(**ranks),
        quiet=engine(**ranks, pod={"hostIPC": True}),
        missing=script(serve("-tp", "2")),
        says=["64 MiB"],
    )


def test_offloading_lives_in_shared_memory_from_0_27():
    def offloading(version):
        volumes = {"volumes": [{"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "2Gi"}}]}
        return engine(
            image=f"vllm/vllm-openai:v{version}", transfer=None, args=["--kv-offloading-size", "10"], pod=volumes
        )

    verify(
        "shm-too-small",
        firing=offloading("0.27.0"),
        quiet=offloading("0.26.0"),
        missing=offloading("next"),
        says=["12Gi"],
    )


def test_disk_tier_is_per_worker():
    def on_volume(volume):
        env = {"LMCACHE_LOCAL_DISK": "file:///cache/kv", "LMCACHE_MAX_LOCAL_DISK_SIZE": "60"}
        mounts = [{"name": "d", "mountPath": "/cache"}]
        return engine(
            args=["-tp", "2"], env=env, volumeMounts=mounts, pod={"volumes": [{"name": "d", "emptyDir": volume}]}
        )

    verify(
        "disk-tier-exceeds-volume",
        firing=on_volume({"sizeLimit": "100Gi"}),
        quiet=on_volume({"sizeLimit": "200Gi"}),
        missing=on_volume({}),
        says=["at most 45"],
    )


def on_gpus(version, *placements):
    starts = [
        f"CUDA_VISIBLE_DEVICES={gpu} vllm serve m --port {8000 + index} --gpu-memory-utilization {share} &"
        for index, (gpu, share) in enumerate(placements)
    ]
    return script(f"pip install vllm=={version}", *starts)


def test_engines_that_share_a_gpu():
    verify(
        "gpu-memory-unavailable",
        firing=on_gpus("0.20.0", (1, 0.6), (1, 0.6)),
        quiet=on_gpus("0.20.0", (0, 0.6), (1, 0.6)),
        missing=on_gpus("0.20.0", ("$A", 0.6), ("$B", 0.6)),
        says=["120%"],
    )


@pytest.mark.parametrize(
    ("between", "together"),
    [("kill $!", False), ("pkill -f vllm", False), ("stop_server", False), ("STOP=1", True), ("stop() { :; }", True)],
)
def test_an_engine_that_was_stopped_holds_no_memory(between, together):
    text = on_gpus("0.20.0", (1, 0.6), (1, 0.6)).replace("&\n", f"&\n{between}\n", 1)
    assert bool(found(report_of({"run.sh": text}), "gpu-memory-unavailable")) is together


def test_old_engines_count_each_others_memory():
    shares = ((0, 0.45), (0, 0.4))
    verify(
        "gpu-memory-unavailable",
        firing=on_gpus("0.8.4", *shares),
        quiet=on_gpus("0.9.1", *shares),
        missing=on_gpus("$V", *shares),
        says=["0.9.1"],
    )


def test_too_few_gpus():
    def given(gpus):
        return engine(args=["-tp", "4"], resources={"limits": {"nvidia.com/gpu": gpus} if gpus else {}})

    verify("too-few-gpus", firing=given(2), quiet=given(4), missing=given(None))
