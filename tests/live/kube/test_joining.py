"""What belongs together, and what does not belong at all."""

import pytest
import yaml

from kvdoctor.diagnosis import diagnose
from kvdoctor.live.host.gpus import Gpus, Nvml
from kvdoctor.live.kube import source
from kvdoctor.model import Role
from tests.live.host.machine import FakeMachine
from tests.live.kube.fake_api import oversized, pod_of
from tests.support import INCIDENTS, alarms, deployment, engine, found, gaps, report_on, service

KILLED = {"ready": False, "restartCount": 9, "lastState": {"terminated": {"reason": "OOMKilled", "exitCode": 137}}}


def dying_redis(name):
    return pod_of(deployment(name, image="redis:7"), **KILLED), service(name, 6379)


def subjects(report):
    return {each.subject for each in report.findings if each.check == "container-oom-killed"}


def test_a_redis_that_no_engine_uses_is_neither_read_nor_reported(api, watch):
    api.add(pod_of(engine(env={"LMCACHE_REMOTE_URL": "redis://kv:6379"})), *dying_redis("kv"), *dying_redis("sessions"))

    report = watch().report()

    assert subjects(report) == {"llm/kv"}
    assert "llm/sessions: no engine or MP server uses" in gaps(report)
    assert not [path for path, *_ in api.requests if "sessions" in path]


@pytest.mark.parametrize(
    "remote", [{"valueFrom": {"secretKeyRef": {"name": "store", "key": "url"}}}, {"value": "redis://kv-0.kv.llm:6379"}]
)
def test_a_redis_is_checked_where_an_engines_address_cannot_be_traced(api, watch, remote):
    pod = pod_of(engine())
    pod["spec"]["containers"][0]["env"].append({"name": "LMCACHE_REMOTE_URL", **remote})
    api.add(pod, *dying_redis("kv"))

    assert subjects(watch().report()) == {"llm/kv"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, {"llm/kv"}), ({"all_namespaces": True}, set()), ({"all_namespaces": True, "selector": "app=kv"}, {"llm/kv"})],
)
def test_a_redis_alone_is_checked_only_when_it_is_asked_about(api, watch, options, expected):
    api.add(*dying_redis("kv"))

    assert subjects(watch(**options).report()) == expected


def test_a_values_file_beside_its_release_reports_each_fault_once(api, watch):
    folder = INCIDENTS / "core/cache-server-runs-latest/broken"
    for item in filter(None, yaml.safe_load_all((folder / "rendered.yaml").read_text())):
        api.add(item | {"metadata": item["metadata"] | {"namespace": "llm"}})
    watching = watch(paths=(str(folder / "values.yaml"),))

    assert alarms(watching.report()) == alarms(watching.report()) == alarms(report_on(folder))


@pytest.fixture
def sidecar(api, watch, tmp_path, monkeypatch):
    """Beside an engine whose start script has set one more variable than its pod's spec has."""

    class InPod(source.KubeApi):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.in_cluster = True

    monkeypatch.setattr(source, "KubeApi", InPod)
    monkeypatch.setattr(Nvml, "read", lambda self: Gpus())
    api.add(pod_of(oversized()))
    (container,) = yaml.safe_load(oversized())["spec"]["template"]["spec"]["containers"]
    variables = {each["name"]: each["value"] for each in container["env"]} | {"LMCACHE_CHUNK_SIZE": "512"}
    machine = FakeMachine(tmp_path)
    machine.process(7, ["vllm", "serve", *container["args"]], env=variables)
    machine.cgroup("server", limit=64 * 2**30, anon=2**30)
    roots = {"proc_root": str(machine.proc), "cgroup_root": str(machine.cgroups), "shm_root": str(machine.shm)}
    return machine, watch(pod="chat-0", host=True, **roots)


def test_a_sidecars_pod_and_process_are_one_engine(sidecar):
    machine, watching = sidecar
    snapshot = watching.snapshot()
    report = diagnose(snapshot, watching.options.rules)

    (joined,) = [each for each in snapshot.components if each.role is Role.ENGINE]
    assert (joined.name, joined.process.pid, joined.instances[0].name) == ("llm/chat", 7, "chat-0")
    assert joined.usage and joined.variable("LMCACHE_CHUNK_SIZE").value == "512"
    assert joined.variable("LMCACHE_MAX_LOCAL_CPU_SIZE").origin.source == "Pod/llm/chat-0"
    assert alarms(report) == ["cpu-cache-exceeds-memory-limit"]

    machine.end(7)

    assert found(watching.report(), "cpu-cache-exceeds-memory-limit").id == report.findings[0].id
