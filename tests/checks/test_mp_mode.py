"""Launching and running the MP server, and its tenants."""

import json

import pytest

from tests.checks.cases import log, mp, mp_server, page, script, serve, together, verify
from tests.support import IN_PROCESS, MP, alarms, deployment, engine, found, gaps, report_of, service


def launch(server="", *flags, version="0.5.5", before=""):
    return script(f"pip install lmcache=={version}", before, mp_server(server), serve(*flags))


def test_chunk_size_against_block_size_times_dcp():
    flags = ("--block-size", "32", "-dcp", "4", "-tp", "4")
    verify(
        "chunk-size-not-multiple-of-block-size",
        firing=launch("--chunk-size 320", *flags),
        quiet=launch("--chunk-size 384", *flags),
        missing=launch("--chunk-size $SIZE", *flags),
        says=["32 x DCP size 4 = 128", "--chunk-size 384"],
    )
    assert alarms(report_of({"s": launch("--chunk-size 320", *flags, version="0.5.7")})) == []


def test_the_log_confirms_what_the_script_predicts():
    refused = "ValueError: LMCache chunk size 200 must be a multiple of 128 (the vLLM block size)."
    files = {"run.sh": launch("--chunk-size 200", "--block-size", "128"), "vllm.log": log(refused, level="ERROR")}
    finding = found(report_of(files), "chunk-size-not-multiple-of-block-size")
    assert finding.certainty == "observed"
    assert {each.source for each in finding.evidence} == {"run.sh", "vllm.log"}


@pytest.mark.parametrize("flag", ["--enable-cumem-allocator", "--enable-sleep-mode"])
def test_cumem_against_cuda_ipc(flag):
    vmm = script(serve(flag, transfer=mp(use_vmm_api=True)))
    verify(
        "allocator-breaks-cuda-ipc",
        firing=launch("", flag),
        quiet=vmm,
        missing=script(f'vllm serve m {flag} "$@"'),
        says=[flag],
    )


def test_expandable_segments():
    def exported(version, transfer):
        return script(
            f"pip install vllm=={version}",
            "export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
            serve(transfer=transfer),
        )

    finding = verify(
        "allocator-breaks-cuda-ipc",
        firing=exported("0.20.0", MP),
        quiet=exported("0.20.0", IN_PROCESS),
        missing=exported("$V", IN_PROCESS),
    )
    assert "cumem" not in finding.fix


def test_no_deps():
    def installed(*more):
        return script("uv pip install --no-deps lmcache==0.4.4", *more, mp_server())

    verify(
        "runtime-dependencies-skipped",
        firing=installed(),
        quiet=installed("pip install cupy-cuda12x"),
        missing=installed("pip install -r unseen.txt"),
        says=["cupy-cuda12x"],
    )


def test_port_collision_with_a_default_port():
    verify(
        "port-collision",
        firing=launch("", "--port", "8080"),
        quiet=launch("", "--port", "8081"),
        missing=launch("--http-port $P", "--port", "8080"),
        says=["8080"],
    )


def test_one_engine_after_another_is_no_collision():
    assert not found(report_of({"s": script(serve(transfer=None), serve(transfer=None))}), "port-collision")


def test_fixed_port_beside_derived_ones():
    def ports(http):
        return script("P=${PORT:-8000}", mp_server(f"--port $((P + 1)) --http-port {http}"), "vllm serve m --port $P")

    verify(
        "fixed-port-beside-derived",
        firing=ports("9100"),
        quiet=ports("$((P + 2))"),
        missing=launch(),
        says=["--http-port 9100", "PORT"],
        severity="info",
    )


def test_load_failure_policy():
    def unset(version):
        return script(
            f"pip install vllm=={version}", serve(transfer={"kv_connector": "LMCacheMPConnector", "kv_role": "kv_both"})
        )

    verify("load-failure-policy", firing=unset("0.22.0"), quiet=unset("0.16.0"), missing=unset("$V"), severity="info")


def test_each_arm_of_a_script_is_examined_on_its_own():
    arms = script(
        'case "$1" in',
        f"a) {serve('--enable-sleep-mode', transfer=None)} ;;",
        f"b) {serve('--enable-sleep-mode')} ;;",
        "esac",
    )
    finding = found(report_of({"s": arms}), "allocator-breaks-cuda-ipc")
    assert finding.evidence[0].line == 4
    assert "b" in finding.evidence[-1].text


def test_odirect_on_lazy_buffers():
    adapter = """--l2-adapter '{"type": "fs", "base_path": "/kv", "use_odirect": true}'"""
    verify(
        "odirect-misaligned",
        firing=launch(adapter, version="0.5.3"),
        quiet=launch(f"{adapter} --no-l1-use-lazy", version="0.5.3"),
        missing=launch(adapter, version="$V"),
    )


HOST_IPC = {"hostIPC": True, "runtimeClassName": "nvidia"}


def pods(*flags, server_pod=HOST_IPC, engine_pod=HOST_IPC, port=5555, transfer=None, host="0.0.0.0"):
    command = ["lmcache", "server", "--l1-size-gb", "8", "--eviction-policy", "LRU", "--host", host, *flags]
    server = deployment("cache", image="lmcache/standalone:v0.5.5", command=command, pod=server_pod)
    client = engine(
        version="0.5.5", transfer=transfer or mp(host="tcp://cache", port=5555), pod=engine_pod, volumeMounts=[]
    )
    return together(server, service("cache", port), client)


ALONE = engine(version="0.5.5", transfer=mp(host="tcp://cache", port=5555))


def test_shared_memory_between_pods():
    verify("mp-shm-not-shared", firing=pods(engine_pod={}), quiet=pods(), missing=ALONE, says=["hostIPC"])
    isolated = pods("--isolated-ipc", engine_pod={}, transfer=mp(host="tcp://cache", isolated_ipc=True))
    assert alarms(report_of({"all": isolated})) == []


def test_server_without_gpus():
    blind = {"hostIPC": True}
    verify(
        "mp-server-cannot-see-gpus",
        firing=pods(server_pod=blind),
        quiet=pods(),
        missing=pods(server_pod=blind, engine_pod=blind),
    )


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        (pods(port=6000), "exposes only 6000"),
        (pods("--port", "6000"), "listens on 6000"),
        (pods(transfer=MP), "own loopback"),
    ],
)
def test_link_has_no_listener(broken, words):
    verify("link-has-no-listener", firing=broken, quiet=pods(), missing=ALONE, says=[words])
    assert "not among the inputs" in gaps(report_of({"e": ALONE}))


def test_listener_on_loopback():
    verify("listener-on-loopback", firing=pods(host="localhost"), quiet=pods(), missing=ALONE, says=["--host 0.0.0.0"])


def test_protocol_mismatch():
    def pointed(port):
        return (
            script("export LMCACHE_REMOTE_URL=lm://localhost:5555", mp_server(), serve(transfer=IN_PROCESS))
            if port is None
            else script(mp_server(), serve(transfer=mp(port=port)))
        )

    verify(
        "link-protocol-mismatch", firing=pointed(None), quiet=pointed(5555), missing=ALONE, says=["LMCacheMPConnector"]
    )
    assert "--port, 5555" in found(report_of({"s": pointed(8080)}), "link-protocol-mismatch").fix


def stores(submitted, completed, tasks=10, ended=10, started=1):
    return page(
        process_start_time_seconds=started,
        lmcache_mp_l2_store_submitted_objects_chunks_total=submitted,
        lmcache_mp_l2_store_completed_objects_chunks_total=completed,
        lmcache_mp_l2_store_submitted_requests_total=tasks,
        lmcache_mp_l2_store_completed_requests_total=ended,
    )


def test_l2_writes_are_judged_by_the_latest_window():
    verify(
        "l2-stores-failing",
        firing={"m-1": stores(1000, 1000), "m-2": stores(1040, 1000, 20, 20)},
        quiet={"m-1": stores(1000, 100), "m-2": stores(1040, 140, 20, 20)},
        missing=page(lmcache_mp_l1_usage_ratio=0),
        says=["40 of 40 chunks", "between the samples"],
        severity="critical",
    )


def test_writes_in_flight_are_not_lost():
    assert alarms(report_of({"m": stores(100, 60, tasks=10, ended=6)})) == []


def test_a_lone_sample_is_labelled_since_start():
    assert "since start" in found(report_of({"m": stores(100, 20)}), "l2-stores-failing").summary


def status(workers=1, **parts):
    storage = {name: {"is_healthy": healthy} for name, healthy in parts.items()}
    return json.dumps(
        {
            "is_healthy": all(parts.values()),
            "storage_manager": storage,
            "worker_liveness": {"tracked_instances": workers},
        }
    )


def test_worker_not_registered():
    exits = page(lmcache_mp_lookup_early_exit_requests_total={'reason="no_gpu_context"': 2})
    verify(
        "worker-not-registered",
        firing={"m": exits, "s": status(0)},
        quiet={"m": exits, "s": status(1)},
        missing=status(0),
    )


def test_unhealthy_part():
    verify(
        "mp-server-unhealthy",
        firing=status(store_controller=False),
        quiet=status(store_controller=True),
        missing=stores(1, 1),
        says=["store_controller"],
    )


def test_coordinator_misses_heartbeats():
    def heard(seconds):
        return page(lmcache_coordinator_registry_server_seconds_since_heartbeat={'instance_id="mp-7"': seconds})

    verify(
        "mp-server-unreachable",
        firing=heard(25),
        quiet=heard(4),
        missing=page(lmcache_coordinator_registry_servers_registered=0),
        says=["mp-7"],
    )


def quotas(**tenants):
    rows = [
        {"cache_salt": salt, "usage_gb": used, "quota_limit_gb": limit or 0, "quota_exists": limit is not None}
        for salt, (used, limit) in tenants.items()
    ]
    return json.dumps({"total_gb": 0, "by_cache_salt": rows})


def test_over_quota():
    verify(
        "tenant-over-quota",
        firing=quotas(acme=(12, 10)),
        quiet=quotas(acme=(9, 10)),
        missing=quotas(acme=(12, None)),
        says=["acme", "12 GiB", "10 GiB"],
    )


def test_over_quota_on_the_mp_server():
    reply = json.dumps({"users": {"acme": {"limit_gb": 1, "current_usage_gb": 2}}})
    assert alarms(report_of({"q": reply})) == ["tenant-over-quota"]


def test_wiped_for_lack_of_a_quota():
    def files(default):
        return {"q": quotas(acme=(1, None), zed=(1, 5)), "c": json.dumps({"default_limit_gb": default})}

    finding = verify(
        "unregistered-tenant-wiped", firing=files(0), quiet=files(None), missing=quotas(acme=(1, None)), says=["acme"]
    )
    assert "zed" not in finding.summary


@pytest.mark.parametrize(
    ("version", "route"), [("0.5.0", "PUT /l2/quota/acme"), ("0.5.1", "PUT /quota/acme"), ("0.5.2", None)]
)
def test_allowlist_releases(version, route):
    finding = found(report_of({"q": quotas(acme=(1, None))}, lmcache_version=version), "unregistered-tenant-wiped")
    assert route in finding.fix if route else finding is None


@pytest.mark.parametrize(
    ("version", "flag"), [("0.5.2", "--coordinator-l2-event-reporting"), ("0.5.5", "--coordinator-event-reporting")]
)
def test_usage_reporting_off(version, flag):
    registered = """--coordinator-url http://c:9300 --l2-adapter '{"type": "mock"}'"""
    verify(
        "usage-reporting-off",
        firing=launch(registered, version=version),
        quiet=launch(f"{registered} {flag}", version=version),
        missing=launch(f'{registered} --no-l1-use-lazy "$@"', version=version),
        says=[flag],
    )


@pytest.mark.parametrize("installer", ["site_pip_install", "$PIP install"])
def test_no_deps_through_an_installer_that_is_defined_elsewhere(installer):
    text = script("source unseen.sh", f"{installer} --no-deps lmcache==0.5.5", mp_server())
    assert alarms(report_of({"s": text})) == ["runtime-dependencies-skipped"]
