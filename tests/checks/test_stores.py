"""The lm:// server, Redis, and containers that die."""

import pytest

from tests.checks.cases import log, pod, together, verify
from tests.support import alarms, deployment, engine, found, report_of, service

KILLED = {"restartCount": 4, "lastState": {"terminated": {"reason": "OOMKilled", "exitCode": 137}}}
SCRIPT_PROBE = {"exec": {"command": ["python3", "/workspace/LMCache/examples/kubernetes/health_probe.py"]}}


def legacy(tag="v0.4.7", command="lmcache_server", image="lmcache/vllm-openai", **rest):
    return deployment("cache", image=f"{image}:{tag}", command=[command, "0.0.0.0", "7100"], **rest)


def redis(*flags, **rest):
    return deployment("cache", image="valkey/valkey:8", args=flags, **rest)


def info(**fields):
    return "redis_version:7.2.0\n" + "".join(f"{name}:{value}\n" for name, value in fields.items())


def test_unbounded_from_the_server_or_from_its_client():
    bounded = redis("--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru")
    verify("cache-server-unbounded", firing=legacy(), quiet=bounded, missing=engine())
    assert alarms(report_of({"e": engine(env={"LMCACHE_REMOTE_URL": "lm://cache:81"})})) == ["cache-server-unbounded"]


def test_the_popular_advice_is_refuted_and_never_given():
    advice = {"LMCACHE_CACHE_POLICY": "LRU", "LMCACHE_MAX_LOCAL_CPU_SIZE": "8"}
    client = engine(env={"LMCACHE_REMOTE_URL": "lm://cache:81"})
    files = {
        "all.yaml": together(pod(legacy(env=advice), "cache-0", **KILLED), service("cache", 81, 7100), client),
        "vllm.log": log("Put task failed for key k: [Errno 32] Broken pipe", level="ERROR"),
    }
    report = report_of(files)
    assert alarms(report) == [
        "cache-server-unbounded",
        "container-oom-killed",
        "legacy-client-stranded",
        "setting-not-read",
    ]
    assert [each.check for each in report.findings if not each.caused_by] == ["cache-server-unbounded"]
    assert all(name in report.findings[0].summary for name in advice)
    assert not [each for each in report.findings for name in advice if name in each.fix]


def test_probe_script_missing():
    verify(
        "probe-script-missing",
        firing=legacy(livenessProbe=SCRIPT_PROBE),
        quiet=legacy(livenessProbe={"tcpSocket": {"port": 7100}}),
        missing=legacy(image="own/build", livenessProbe=SCRIPT_PROBE),
        says=["TCP probe on port 7100"],
    )


def test_http_probe_on_a_port_that_is_not_http():
    http, tcp = ({kind: {"port": 7100}} for kind in ("httpGet", "tcpSocket"))
    verify("probe-cannot-pass", firing=legacy(livenessProbe=http), quiet=legacy(livenessProbe=tcp), missing=legacy())


@pytest.mark.parametrize("broken", [legacy("v0.5.7"), legacy("v0.3.9", "lmcache_experimental_server")])
def test_entrypoint_missing(broken):
    verify("cache-server-entrypoint-missing", firing=broken, quiet=legacy("v0.5.6"), missing=legacy("latest"))


def test_oom_killed():
    limited = engine(resources={"limits": {"memory": "90Gi"}})
    verify(
        "container-oom-killed",
        firing=pod(limited, **KILLED),
        quiet=pod(limited),
        missing=limited,
        says=["90Gi", "4 times"],
    )


def test_restarting():
    looping = pod(engine(), restartCount=2, state={"waiting": {"reason": "CrashLoopBackOff"}})
    verify("container-restarting", firing=looping, quiet=pod(engine(), restartCount=1), missing=engine())


@pytest.mark.parametrize("policy", ["noeviction", "volatile-lru"])
def test_full_redis(policy):
    full = {"used_memory": 910, "maxmemory": 1000, "errorstat_OOM": "count=3"}
    verify(
        "redis-full-noeviction",
        firing=info(**full, maxmemory_policy=policy),
        quiet=info(**full, maxmemory_policy="allkeys-lfu"),
        missing=info(**full),
        says=["allkeys-lru", "3 writes"],
        severity="critical",
    )


def named_for_a_cache(manifest):
    return manifest.replace("namespace: llm", "namespace: lmcache")


def test_redis_that_cannot_evict():
    limit = {"limits": {"memory": "8Gi"}}
    bounded = redis("--maxmemory", "6gb", "--maxmemory-policy", "allkeys-lru", resources=limit)
    verify(
        "redis-cannot-evict",
        firing={"lmcache": named_for_a_cache(redis(resources=limit))},
        quiet={"lmcache": named_for_a_cache(bounded)},
        missing={"lmcache": named_for_a_cache(redis("/etc/unseen.conf", resources=limit))},
        says=["6144mb"],
    )
    assert alarms(report_of({"r": named_for_a_cache(redis("--maxmemory", "6gb"))})) == ["redis-cannot-evict"]
    assert not alarms(report_of({"r": redis("--maxmemory", "6gb")}))


def test_a_redis_that_no_engine_uses_is_left_alone():
    assert not found(report_of({"all": together(redis("--maxmemory", "6gb"), engine())}), "redis-cannot-evict")


def test_replica_refuses_writes():
    refused = {"errorstat_READONLY": "count=9"}
    verify(
        "store-refuses-writes",
        firing=info(role="slave", **refused),
        quiet=info(role="master", **refused),
        missing=info(role="slave"),
    )


def test_unreachable_store_from_the_log():
    down = log("batched put error: Error 111 connecting to cache.llm:7379. Connect call failed")
    verify(
        "remote-store-unreachable",
        firing=down,
        quiet=log("Creating LMCacheEngine instance a"),
        missing=engine(),
        says=["cache.llm:7379"],
    )
