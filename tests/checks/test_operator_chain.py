"""Declarations, the HyperPod daemon and degraded mode."""

import yaml

from tests.checks.cases import log, page, pod, together, verify
from tests.support import IN_PROCESS, alarms, engine, found, gaps, report_of

HYPERPOD = {"LMCACHE_REMOTE_URL": "sagemaker-hyperpod://192.0.2.9:9200"}
NO_SEGMENT = "Shared memory segment 'tier' not found. Ensure ai-toolkit daemon is running."
DEGRADED = "HealthMonitor: System unhealthy, entering degraded mode"
STARTED = "Creating LMCacheEngine instance vllm-instance"


def endpoint(backend, **variables):
    cache = {"enableL2Cache": True, "l2CacheSpec": {"l2CacheBackend": backend, "l2CacheLocalUrl": "redis://r:7000"}}
    worker = {"environmentVariables": [{"name": name, "value": value} for name, value in variables.items()]}
    metadata = {"name": "chat", "namespace": "llm"}
    return yaml.safe_dump(
        {"kind": "InferenceEndpointConfig", "metadata": metadata, "spec": {"kvCacheSpec": cache, "worker": worker}}
    )


def test_declared_backend_ignored():
    verify(
        "declared-backend-ignored",
        firing=together(endpoint("Redis"), engine(env=HYPERPOD)),
        quiet=together(endpoint("Redis"), engine(env={"LMCACHE_REMOTE_URL": "redis://r:7000"})),
        missing=endpoint("Redis"),
        says=["l2CacheBackend", "sagemaker-hyperpod", "redis://r:7000"],
    )
    assert "no pod of it" in gaps(report_of({"endpoint.yaml": endpoint("redis")}))


def test_the_whole_incident_is_one_chain_with_one_root():
    manifests = together(endpoint("redis", LMCACHE_CHUNK_SIZE="512"), engine(env=HYPERPOD))
    report = report_of(
        {"all.yaml": manifests, "w.log": log(NO_SEGMENT, DEGRADED, "LMCache is unhealthy, skipping lookup")}
    )
    assert alarms(report) == [
        "declared-backend-ignored",
        "daemon-missing",
        "cache-degraded",
        "no-external-hits",
        "env-override-ignored",
    ]
    assert [each.check for each in report.findings if not each.caused_by] == ["declared-backend-ignored"]


def test_daemon_missing_is_the_root_when_tiered_storage_was_asked_for():
    manifests = together(endpoint("tieredstorage"), engine(env=HYPERPOD))
    finding = verify(
        "daemon-missing",
        firing={"all.yaml": manifests, "w.log": log(NO_SEGMENT, DEGRADED)},
        quiet={"all.yaml": manifests, "w.log": log(NO_SEGMENT, DEGRADED, "HealthMonitor: System recovered")},
        missing=manifests,
        says=["/dev/shm/tier"],
    )
    assert finding.caused_by is None
    assert "ai-toolkit daemon" in gaps(report_of({"all.yaml": manifests}))


def test_daemon_segment_misnamed():
    mounted = {
        "volumeMounts": [{"name": "t", "mountPath": "/dev/shm/tier"}],
        "pod": {"volumes": [{"name": "t", "hostPath": {"path": "/dev/shm/tier"}}]},
    }
    named = HYPERPOD | {"LMCACHE_EXTRA_CONFIG": '{"sagemaker_hyperpod_shared_memory_name": "tier"}'}
    verify(
        "daemon-segment-misnamed",
        firing=engine(env=HYPERPOD, **mounted),
        quiet=engine(env=named, **mounted),
        missing=engine(env=HYPERPOD | {"LMCACHE_CONFIG_FILE": "/unseen.yaml"}, **mounted),
        says=["shared_memory", '"tier"'],
    )


def test_variable_that_the_operator_strips():
    asked = endpoint("other", LMCACHE_CHUNK_SIZE="512")
    verify(
        "env-override-ignored",
        firing=together(asked, engine()),
        quiet=together(asked, engine(env={"LMCACHE_CHUNK_SIZE": "512"})),
        missing=together(asked, engine(envFrom=[{"secretRef": {"name": "unseen"}}])),
        says=["LMCACHE_CHUNK_SIZE"],
    )


def test_variable_that_loses_to_the_connector_config():
    transfer = IN_PROCESS | {"kv_connector_extra_config": {"lmcache.chunk_size": 128}}
    verify(
        "env-override-ignored",
        firing=engine(transfer=transfer, env={"LMCACHE_CHUNK_SIZE": "512"}),
        quiet=engine(transfer=transfer, env={"LMCACHE_CHUNK_SIZE": "128"}),
        missing=engine(env={"LMCACHE_CHUNK_SIZE": "512"}),
        says=["lmcache.chunk_size=128 wins"],
    )


def test_variables_are_void_beside_a_config_file_in_old_releases():
    def files(version):
        env = {"LMCACHE_CONFIG_FILE": "/c.yaml", "LMCACHE_CHUNK_SIZE": "512"}
        return {"e.yaml": engine(version=version, env=env), "c.yaml": "local_cpu: true\n"}

    verify("env-override-ignored", firing=files("0.3.5"), quiet=files("0.3.6"), missing=files("next"), says=["0.3.5"])


def test_helm_value_ignored():
    def values(comment, server):
        return f"# {comment}\ncacheserverSpec:\n  {server}\n"

    verify(
        "helm-value-ignored",
        firing=values("any chart", "enabled: true\n  tag: v0.4.5"),
        quiet=values("vllm-stack 0.1.9", "tag: v0.4.5"),
        missing=values("any chart", "tag: v0.4.5"),
        says=["cacheserverSpec.image.tag: v0.4.5"],
    )


def test_degraded_mode_from_a_workers_gauge_and_never_the_schedulers():
    verify(
        "cache-degraded",
        firing=page(lmcache__lmcache_is_healthy={'role="worker"': 0}),
        quiet=page(lmcache__lmcache_is_healthy={'role="scheduler"': 0, 'role="worker"': 1}),
        missing=page(vllm__num_requests_running=0),
        severity="critical",
    )


def traffic(requests, hits=0, tokens_each=2000, **more):
    return page(
        vllm__external_prefix_cache_queries_total=requests * tokens_each,
        vllm__external_prefix_cache_hits_total=hits,
        vllm__request_prompt_tokens_count=requests,
        **more,
    )


def test_nothing_stored_is_seen_on_vllms_own_page():
    verify(
        "nothing-stored",
        firing=traffic(40, lmcache__num_stored_tokens_total=0),
        quiet=traffic(40, lmcache__num_stored_tokens_total=512),
        missing=traffic(40),
        says=["80,000 tokens", "since start"],
    )
    assert not found(
        report_of({"m": traffic(40, tokens_each=90, lmcache__num_stored_tokens_total=0)}), "nothing-stored"
    )


def test_no_external_hits():
    verify("no-external-hits", firing=traffic(500), quiet=traffic(500, hits=9000), missing=traffic(3))
    assert "fewer than 20 requests" in gaps(report_of({"m": traffic(3)}))
    absorbed = traffic(500, vllm__prefix_cache_queries_total=1000, vllm__prefix_cache_hits_total=900)
    assert found(report_of({"m": absorbed}), "no-external-hits").severity == "info"


def test_engine_crash_quotes_the_exception():
    crash = (
        "ERROR 03-01 10:00:00 [core.py:1] EngineCore failed to start.\nERROR 03-01 10:00:00 [core.py:1] OddError: no "
        "luck\n"
    )
    verify("engine-crashed", firing=crash, quiet=log(STARTED), missing=engine(), says=["OddError: no luck"])


def test_an_unknown_error_is_shown_and_not_judged():
    verify(
        "unexplained-error",
        firing=log(STARTED, "Application startup complete.") + log("The flux capacitor is empty", level="ERROR"),
        quiet=log(STARTED),
        missing=engine(),
        says=["flux capacitor"],
        severity="info",
    )


def test_a_recovered_fault_is_only_noted():
    recovered = log(DEGRADED, "HealthMonitor: System recovered")
    verify("fault-recovered", firing=recovered, quiet=log(DEGRADED), missing=engine(), severity="info")
    assert alarms(report_of({"w.log": recovered})) == []
    assert alarms(report_of({"w.log": recovered + log(DEGRADED)})) == ["cache-degraded"]


def test_a_backend_that_is_absent_is_certain_only_in_a_pod():
    assert alarms(report_of({"all": together(endpoint("redis"), engine())})) == []
    assert alarms(report_of({"all": together(endpoint("redis"), pod(engine()))})) == ["declared-backend-ignored"]


def test_a_failed_start_quotes_its_exception_once():
    failed = log("Failed to initialize LMCacheManager components: Traceback (most recent call last):", level="ERROR")
    text = f'{failed}  File "a.py", line 1, in f\nOddError: no luck\n'
    verify("lmcache-init-failed", firing=text, quiet=log(STARTED), missing=engine(), says=["OddError: no luck"])
    assert not found(report_of({"w.log": text}), "unexplained-error")
