"""Stores, volumes and memory that several processes have in common."""

import json

import pytest

from tests.checks.cases import script, serve, together, verify
from tests.support import IN_PROCESS, alarms, deployment, engine, found, report_of, service

REDIS = {"LMCACHE_REMOTE_URL": "redis://store:6379"}
FREE = "     total  used  free  shared  buff/cache  available\nMem: 100Gi  1Gi  90Gi  0Gi  9Gi  98Gi\n"


def with_store(*flags, url="redis://store:6379", replicas=1):
    store = deployment("store", image="redis:7", command=["redis-server", *flags])
    store = store.replace("spec:\n  template", f"spec:\n  replicas: {replicas}\n  template")
    return together(engine(env={"LMCACHE_REMOTE_URL": url}), store, service("store", 6379))


@pytest.mark.parametrize(
    ("broken", "sound", "says"),
    [
        (
            with_store("--requirepass", "hunter22"),
            with_store("--requirepass", "x1y2z3", url="redis://:x1y2z3@store"),
            "password",
        ),
        (with_store("--cluster-enabled", "yes", replicas=3), with_store("--cluster-enabled", "no"), "redis-cluster://"),
        (with_store("--replicaof", "main", "6379"), with_store("--replicaof", "no", "one"), "primary"),
    ],
    ids=["password", "cluster", "replica"],
)
def test_store_set_up_to_refuse(broken, sound, says):
    verify("remote-store-refuses", firing=broken, quiet=sound, missing=engine(env=REDIS), says=[says])


def test_second_word_of_a_directive_is_no_config_file():
    assert "redis-cannot-evict" in alarms(report_of({"in": with_store("--save", "60", "1", "--maxmemory", "4gb")}))


def pair(first, second, **both):
    return together(engine("a", args=first, env=REDIS, **both), engine("b", args=second, env=REDIS, **both))


def test_cache_dtype_against_the_default():
    fp8 = ["--kv-cache-dtype", "fp8"]
    verify(
        "replicas-disagree",
        firing=pair(fp8, []),
        quiet=pair([*fp8, "--dtype", "half"], ["--kv-cache-dtype", "fp8_e4m3", "--dtype", "float16"]),
        missing=pair(fp8, [], model="org/Llama-8B-FP8"),
    )


def test_latent_attention_shares_across_parallelism():
    sizes = (["-tp", "2"], ["-tp", "4"])
    verify(
        "replicas-disagree",
        firing=pair(*sizes),
        quiet=pair(*sizes, model="org/DeepSeek-V3"),
        missing=engine(args=sizes[0], env=REDIS),
    )


def job(*devices, memory="#SBATCH --mem=100G"):
    launches = (
        f"CUDA_VISIBLE_DEVICES={gpus} {serve('--port', str(8000 + index), transfer=IN_PROCESS)} &"
        for index, gpus in enumerate(devices)
    )
    return script(memory, "export LMCACHE_MAX_LOCAL_CPU_SIZE=60", *launches)


def test_engines_of_one_job_add_up():
    verify(
        "cpu-cache-exceeds-memory-limit",
        firing=job("0", "1"),
        quiet=job("0", "0,1"),
        missing=job("0", "1", memory=""),
        says=["120 GiB", "at most 45"],
    )


def test_engines_that_take_turns_do_not_add_up():
    verify(
        "cpu-cache-exceeds-host-memory",
        firing={"run.sh": job("0", "1", memory=""), "free.txt": FREE},
        quiet={"run.sh": job("0", "0", memory=""), "free.txt": FREE},
        missing=job("0", "1", memory=""),
    )


def on_volume(**empty_dir):
    return {
        "volumeMounts": [{"name": "kv", "mountPath": "/kv"}],
        "pod": {"volumes": [{"name": "kv", "emptyDir": empty_dir}]},
    }


def test_disk_tier_on_a_memory_volume():
    disk = {"LMCACHE_LOCAL_DISK": "/kv/chunks", "LMCACHE_MAX_LOCAL_DISK_SIZE": "300"}
    verify(
        "cpu-cache-exceeds-memory-limit",
        firing=engine(env=disk, **on_volume(medium="Memory")),
        quiet=engine(env=disk, **on_volume(sizeLimit="1Ti")),
        missing=engine(env=disk),
        says=["/kv/chunks is in memory"],
    )


def test_l2_capacity_against_its_volume():
    adapter = json.dumps({"type": "fs_native", "base_path": "/kv", "max_capacity_gb": 200})
    command = ["lmcache", "server", "--l1-size-gb", "8", "--eviction-policy", "LRU", "--l2-adapter", adapter]
    small, large, unsized = (
        deployment(image="lmcache/vllm-openai:v0.5.6", command=command, **on_volume(sizeLimit=size))
        for size in ("100Gi", "1Ti", None)
    )
    verify("disk-tier-exceeds-volume", firing=small, quiet=large, missing=unsized, says=["at most 90"])


def endpoint(version="v1", **cache):
    spec = {"kvCacheSpec": cache, "worker": {"image": "lmcache/vllm-openai:v0.4.7"}}
    kind = {"apiVersion": f"inference.sagemaker.aws.amazon.com/{version}", "kind": "InferenceEndpointConfig"}
    return json.dumps(kind | {"metadata": {"name": "chat"}, "spec": spec})


def test_hyperpod_cache_that_is_not_switched_on():
    backend = {"l2CacheSpec": {"l2CacheBackend": "redis"}}
    sound, unseen = endpoint(enableL2Cache=True, **backend), endpoint(cacheConfigFile="/unseen.yaml", **backend)
    verify("helm-value-ignored", firing=endpoint(**backend), quiet=sound, missing=unseen, says=["enableL2Cache"])
    verify("helm-value-ignored", firing=endpoint("v1alpha1", enableL1Cache=True), quiet=sound, missing=endpoint())


def test_reply_port_that_an_old_chart_drops():
    cache = {"enabled": True, "enableController": True, "controllerPort": 9000, "controllerReplyPort": 9001}
    model = {"name": "m", "repository": "lmcache/vllm-openai", "tag": "v0.4.7", "modelURL": "m", "lmcacheConfig": cache}
    values = (
        f"# helm install a vllm/vllm-stack --version 0.1.10\nservingEngineSpec:\n  modelSpec: [{json.dumps(model)}]\n"
    )
    assert "Upgrade the chart" in found(report_of({"values.yaml": values}), "controller-address-unset").fix
