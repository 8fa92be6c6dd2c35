import json
import shutil
import threading

import pytest

from kvdoctor.app.sources import open_sources
from kvdoctor.model import Snapshot
from kvdoctor.model.units import GIB
from tests.live.host.machine import Store, Web, write
from tests.support import IN_PROCESS, alarms, found, gaps, run

LMCACHE = ["--kv-transfer-config", json.dumps(IN_PROCESS)]


def vllm(port, *arguments):
    return ["/opt/venv/bin/python3", "/opt/venv/bin/vllm", "serve", "org/Llama-8B", "--port", port, *arguments]


def test_a_server_is_one_component_with_its_settings_versions_and_numbers(machine, start, watch):
    web = start(Web())
    env = {"LMCACHE_CONFIG_FILE": "/etc/lmcache.yaml", "AWS_SECRET_ACCESS_KEY": "hush"}
    folder = machine.process(10, vllm(web.port, *LMCACHE), env=env, ports=[web.port])
    write(
        folder,
        {
            "maps": "7f00-7f01 r-xp 0 0:0 1   /opt/venv/lib/site-packages/torch/_C.so\n",
            "root/opt/venv/lib/site-packages/lmcache-0.4.7.dist-info/METADATA": "",
            "root/etc/lmcache.yaml": "chunk_size: 512\n",
        },
    )
    machine.process(11, ["VLLM::EngineCore"], parent=10)
    machine.process(12, vllm(web.port, *LMCACHE), parent=10)
    machine.process(13, ["tail", "-f", "vllm serve"])
    machine.process(14, ["bash", "-c", "vllm serve m"])

    [engine] = watch().servers

    assert (engine.name, engine.role) == (f"vllm/127.0.0.1:{web.port}", "engine")
    assert engine.flag("model").value == "org/Llama-8B" and engine.versions["lmcache"].value == "0.4.7"
    assert [each.name for each in engine.env] == ["LMCACHE_CONFIG_FILE"]
    assert [(each.name, each.value) for each in engine.config] == [("chunk_size", "512")]
    assert "vllm" in engine.pages and engine.contact.outcome == "answered"


def test_only_ports_known_to_speak_http_are_asked_and_never_with_the_token(machine, start, watch):
    api, zmq = start(Web()), start(Web())
    worker = start(Web({"/metrics": 'lmcache:lmcache_is_healthy{role="worker",worker_id="0"} 0\n'}))
    env = {"LMCACHE_INTERNAL_API_SERVER_ENABLED": "true", "LMCACHE_INTERNAL_API_SERVER_PORT_START": worker.port}
    bystander = [] if zmq.port == worker.port + 1 else [zmq.port]
    folder = machine.process(10, vllm(api.port, *LMCACHE), env=env, ports=[api.port, worker.port, *bystander])
    (folder / "fd" / str(worker.port)).unlink()
    machine.process(11, ["VLLM::Worker"], parent=10, ports=[worker.port])

    watching = watch(token="secret")

    assert "cache-degraded" in alarms(watching.report) and len(watching.servers) == 1
    assert not zmq.requests and {token for _, token in api.requests + worker.requests} == {None}


def test_a_port_that_another_process_holds_is_not_scraped(machine, start, watch):
    web = start(Web())
    folder = machine.process(10, vllm(web.port), ports=[web.port])
    (folder / "fd" / str(web.port)).unlink()
    assert f"not listening on port {web.port}" in gaps(watch().report)
    assert not web.requests


def test_a_server_that_is_starting_is_scraped_once_it_listens(machine, start, watch):
    web = start(Web())
    machine.process(10, vllm(web.port))
    watching = watch()
    assert not alarms(watching.report) and not watching.servers[0].pages
    machine.end(10)
    machine.process(10, vllm(web.port), ports=[web.port])
    watching.cycle()
    assert watching.servers[0].pages


def test_a_server_that_is_also_named_is_read_and_reported_once(machine, start, watch):
    store = start(Store(used_memory=GIB, maxmemory=GIB, maxmemory_policy="noeviction"))
    machine.process(10, store.title, ports=[store.port])
    watching = watch(urls=(f"redis://localhost:{store.port}",))
    [server] = watching.servers
    assert server.process.pid == 10 and store.requests == ["INFO"]
    assert found(watching.report, "redis-full-noeviction").subject == f"redis://localhost:{store.port}"


def test_a_reading_that_is_given_twice_is_joined_the_same_way(machine, start):
    store = start(Store(maxmemory=GIB))
    machine.process(10, store.title, ports=[store.port])
    sources = open_sources(machine.options(urls=(f"redis://127.0.0.1:{store.port}",)))
    readings = [source.collect() for source in sources]
    for _ in range(2):
        live = Snapshot()
        for reading in readings:
            live.absorb(reading)
        sources[-1].claim(live)
        [server] = [each for each in live.components if each.role == "store"]
        assert len(server.pages["redis"]) == len(server.usage) == 1


def test_a_store_that_an_engine_names_is_read_once(machine, start, watch):
    store = start(Store())
    machine.process(10, store.title, ports=[store.port])
    machine.process(11, vllm(1, *LMCACHE), env={"LMCACHE_REMOTE_URL": f"redis://localhost:{store.port}"})
    assert len(watch().servers) == 2 and store.requests == ["INFO"]


def test_a_store_that_wants_a_password_is_not_checked(machine, start, watch):
    store = start(Store(error="NOAUTH Authentication required."))
    machine.process(10, store.title, ports=[store.port])
    report = watch().report
    assert not alarms(report) and "password" in gaps(report)


def test_a_frozen_server_is_critical_and_piles_up_no_threads(machine, start, watch):
    web = start(Web())
    web.answering.clear()
    machine.process(10, vllm(web.port), ports=[web.port])
    watching = watch(timeout=1.0)
    for _ in range(3):
        assert found(watching.cycle(), "target-unreachable")
    assert sum(thread.name == "read this machine" for thread in threading.enumerate()) <= 2


def test_another_namespaces_loopback_is_not_taken_for_ours(machine, start, watch):
    web = start(Web())
    machine.process(10, vllm(web.port), ports=[web.port], network="net:[2]")
    assert "private to its network namespace" in gaps(watch().report)
    assert not web.requests


def test_another_users_process_is_scraped_and_what_is_hidden_is_said(machine, start, watch):
    web = start(Web())
    folder = machine.process(10, vllm(web.port, *LMCACHE), ports=[web.port])
    shutil.copytree(folder / "net", machine.proc / "self/net")
    for name in ("fd", "ns", "root"):
        shutil.rmtree(folder / name)
    (folder / "environ").unlink()
    watching = watch()
    assert watching.servers[0].pages and not watching.servers[0].env_complete
    assert "environ is unreadable" in gaps(watching.report) and not alarms(watching.report)


def test_a_script_that_embeds_vllm_is_an_engine_with_unknown_flags(machine, watch):
    machine.process(10, ["python", "batch.py", "--port", "1"])
    machine.process(11, ["VLLM::EngineCore"], parent=10)
    [engine] = watch().servers
    assert (engine.name, engine.flags, engine.flags_complete) == ("vllm/10", [], False)


def test_the_cpu_tier_is_held_against_the_real_limit(machine, watch):
    machine.cgroup("server", limit=128 * GIB)
    machine.process(10, vllm(1, "-tp", "4", *LMCACHE), env={"LMCACHE_MAX_LOCAL_CPU_SIZE": 40})
    assert "160 GiB" in found(watch().report, "cpu-cache-exceeds-memory-limit").summary


def test_a_named_address_is_not_held_against_this_machines_memory(machine, start, watch):
    machine.set_memory(used=0, total=GIB)
    store = start(Store(maxmemory=64 * GIB))
    assert not alarms(watch(urls=(f"redis://127.0.0.1:{store.port}",)).report)


def test_no_source_means_this_machine_and_an_empty_one_is_not_healthy(machine):
    result = run("check", "--proc-root", machine.proc, "--format", "json", "--window", "0")
    assert result.exit_code == 2 and "no vLLM, SGLang, LMCache or Redis process" in result.stdout
    assert "cannot be listed" in run("check", "--proc-root", machine.proc / "none").output


@pytest.mark.parametrize("name", ["stat", "statm", "cgroup", "environ", "net/tcp"])
def test_a_garbled_file_raises_nothing(machine, watch, name):
    (machine.process(10, vllm(1, *LMCACHE)) / name).write_bytes(b"\xff 1 x\n)")
    assert not found(watch().report, "target-unreachable")


@pytest.mark.parametrize(
    ("segment", "listening", "fault"),
    [
        ("file", True, None),
        (None, True, "/dev/shm/ai_toolkit_cache is absent"),
        ("directory", True, "is a directory"),
        ("file", False, "refuses connections"),
    ],
)
def test_the_side_daemon(machine, start, watch, segment, listening, fault):
    daemon = start(Store())
    if not listening:
        daemon.socket.shutdown(2)
    if segment:
        write(machine.shm, {"ai_toolkit_cache" if segment == "file" else "ai_toolkit_cache/stray": "x"})
    env = {
        "NODE_IP": "127.0.0.1",
        "LMCACHE_REMOTE_URL": f"sagemaker-hyperpod://$NODE_IP:{daemon.port}",
        "LMCACHE_EXTRA_CONFIG": '{"sagemaker_hyperpod_shared_memory_name": "ai_toolkit_cache"}',
    }
    machine.process(10, vllm(1, *LMCACHE), env=env)
    finding = found(watch().report, "daemon-not-serving")
    assert fault in finding.summary if fault else not finding


def test_a_daemon_that_cannot_be_seen_is_not_checked(machine, watch):
    folder = machine.process(10, vllm(1, *LMCACHE), env={"LMCACHE_REMOTE_URL": "sagemaker-hyperpod://127.0.0.1:1"})
    shutil.rmtree(folder / "root")
    report = watch(follow=False).report
    assert not found(report, "daemon-not-serving")
    assert "--no-follow" in gaps(report) and "/dev/shm cannot be read" in gaps(report)
