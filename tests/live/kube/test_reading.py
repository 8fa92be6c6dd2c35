"""From objects to components: ownership, origins, logs, metrics and memory."""

import time

import pytest
import yaml

from kvdoctor.app.tracking import Tracker
from kvdoctor.diagnosis import diagnose
from kvdoctor.live.http_server import HttpServer
from kvdoctor.live.kube import pod_logs, pod_servers, pod_signals
from kvdoctor.live.network import Unreachable
from kvdoctor.model import Manager, Outcome
from tests.live.kube.fake_api import oversized, pod_of, refusal, stamp
from tests.support import CAPTURES, INCIDENTS, alarms, deployment, engine, found, gaps

INIT_FAILED = (INCIDENTS / "core/controller-blank-error-a/broken/vllm.log").read_text().splitlines()[-1]
DEGRADED = "[2026-01-01 00:00:00,000] LMCache WARNING: HealthMonitor: System unhealthy, entering degraded mode"
RECOVERED = "[2026-01-01 00:00:00,000] LMCache INFO: HealthMonitor: System recovered"
STARTING = "INFO 01-01 00:00:00 [api_server.py:1] vLLM API server version 0.20.0"
READY = "INFO:     Application startup complete."
NOISE = "INFO 01-01 00:00:00 nothing of note"


def log_of(lines):
    """As the kubelet serves it, with all lines in one second."""

    def answer(query):
        stamped = [f"2026-01-01T00:00:00.{number:09}Z {line}\n" for number, line in enumerate(lines)]
        return 200, "".join(stamped[-int(query.get("tailLines", 0)) :])[: int(query.get("limitBytes", 2**30))]

    return answer


def test_settings_point_to_the_template_unless_only_the_pod_has_them(api, watch):
    pod = pod_of(engine())
    pod["spec"]["containers"][0]["env"].append({"name": "INJECTED", "value": "1"})
    api.add(engine(), pod)

    (component,) = watch().snapshot().components

    seed = component.variable("PYTHONHASHSEED").origin
    assert (seed.source, seed.field) == ("Deployment/llm/chat", "spec.template.spec.containers[0].env[0].value")
    assert component.variable("INJECTED").origin.source == "Pod/llm/chat-0"
    assert component.controller.path == "/apis/apps/v1/namespaces/llm/deployments/chat"
    assert (component.name, component.controller.manager) == ("llm/chat", None)


@pytest.mark.parametrize(
    ("metadata", "manager", "name"),
    [
        ({"annotations": {"meta.helm.sh/release-name": "vllm"}}, Manager.HELM, "vllm"),
        ({"annotations": {"argocd.argoproj.io/tracking-id": "llm:apps/Deployment:llm/chat"}}, Manager.ARGO_CD, "llm"),
        ({"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}, Manager.FLUX, "apps"),
        ({"ownerReferences": [{"kind": "VLLMRuntime", "name": "qwen"}]}, Manager.OPERATOR, "VLLMRuntime/qwen"),
    ],
)
def test_who_manages_a_workload_is_recorded(api, watch, metadata, manager, name):
    workload = yaml.safe_load(engine())
    workload["metadata"] |= metadata
    api.add(workload, pod_of(engine()))

    controller = watch().snapshot().components[0].controller

    assert (controller.manager, controller.manager_name) == (manager, name)


def test_a_group_is_followed_to_its_leader_worker_set(api, watch):
    template = yaml.safe_load(engine())["spec"]["template"]
    spec = {"leaderWorkerTemplate": {"leaderTemplate": template, "workerTemplate": template}}
    pod = pod_of(engine().replace("Deployment", "StatefulSet"))
    pod["metadata"]["labels"] |= {
        f"leaderworkerset.sigs.k8s.io/{k}": v for k, v in (("name", "big"), ("worker-index", "0"))
    }
    api.groups["leaderworkerset.x-k8s.io"] = ["LeaderWorkerSet"]
    api.add({"kind": "LeaderWorkerSet", "metadata": {"name": "big", "namespace": "llm"}, "spec": spec}, pod)

    (component,) = watch().snapshot().components

    assert component.controller.path == "/apis/leaderworkerset.x-k8s.io/v1/namespaces/llm/leaderworkersets/big"
    assert component.controller.template.endswith("leaderTemplate")


def test_a_custom_resource_is_compared_with_its_pod(api, watch):
    folder = INCIDENTS / "core/operator-replaces-backend/broken"
    api.groups["inference.sagemaker.aws.amazon.com"] = ["InferenceEndpointConfig"]
    api.add((folder / "endpoint.yaml").read_text(), (folder / "pod.yaml").read_text())
    cluster = watch(all_namespaces=True, max_pods=0)

    assert alarms(cluster.report())[:2] == ["declared-backend-ignored", "daemon-absent-from-node"]
    assert cluster.snapshot().components[0].controller.manager_name == "InferenceEndpointConfig/support-chat"


def test_a_workload_without_pods_is_read_unless_it_is_scaled_to_zero(api, watch):
    parked = yaml.safe_load(oversized("parked"))
    parked["spec"]["replicas"] = 0
    api.add(oversized("blocked"), parked)

    assert found(watch().report(), "cpu-cache-exceeds-memory-limit").subject == "llm/blocked"


def test_a_mounted_config_map_is_read_and_another_application_is_not_an_engine(api, watch):
    def config_map(name):
        data = {"lmcache.yaml": "chunk_size: 256\nmax_local_cpu_size: 300\n"}
        return {"kind": "ConfigMap", "metadata": {"name": name, "namespace": "llm"}, "data": data}

    manifest = engine(
        env={"LMCACHE_CONFIG_FILE": "/etc/lmcache/lmcache.yaml"},
        volumeMounts=[{"name": "config", "mountPath": "/etc/lmcache"}],
        pod={"volumes": [{"name": "config", "configMap": {"name": "used"}}]},
    )
    api.add(config_map("used"), config_map("unused"), pod_of(manifest), pod_of(deployment("web", image="nginx")))

    report = watch().report()

    assert [each.subject for each in report.examined] == ["llm/chat"]
    assert "ConfigMap/llm/used" in {each.source for each in found(report, "cpu-cache-exceeds-memory-limit").evidence}


def test_a_value_from_a_secret_is_unknown(api, watch):
    pod = pod_of(engine())
    reference = {"secretKeyRef": {"name": "store", "key": "url"}}
    pod["spec"]["containers"][0]["env"].append({"name": "LMCACHE_REMOTE_URL", "valueFrom": reference})
    api.add(pod)

    assert not watch().snapshot().components[0].variable("LMCACHE_REMOTE_URL").known


def test_the_pod_in_trouble_is_read_first_and_named(api, watch):
    api.add(*(pod_of(engine(), number, restartCount=int(number == 3)) for number in range(5)))
    api.routes["/chat-3/log"] = log_of([INIT_FAILED])

    finding = found(watch(max_pods=1).report(), "lmcache-init-failed")

    assert (finding.subject, finding.replicas) == ("llm/chat (chat-3)", 1)


def test_a_log_is_followed_without_counting_a_line_twice(api, watch):
    api.add(pod_of(engine()))
    lines = [DEGRADED]
    api.routes["/log"] = log_of(lines)
    cluster = watch()
    cluster.snapshot()
    lines.append(DEGRADED)

    (event,) = cluster.snapshot().components[0].events

    assert event.count == 2 and api.listings("log")[-1]["sinceTime"] == "2026-01-01T00:00:00Z"


@pytest.mark.parametrize(("later", "degraded"), [(NOISE, True), (RECOVERED, False)])
def test_a_fault_in_the_middle_of_a_long_log_lasts_until_its_cure(api, watch, later, degraded):
    api.add(pod_of(engine()))
    noise = [NOISE] * 12_000
    api.routes["/log"] = log_of([STARTING, READY, *noise, DEGRADED, *noise, later, *noise])
    cluster = watch()

    assert [bool(found(cluster.report(), "cache-degraded")) for _ in range(2)] == [degraded] * 2


def test_the_end_of_a_log_that_is_too_long_is_read_and_the_rest_is_a_gap(api, watch, monkeypatch):
    monkeypatch.setattr(pod_logs, "MOST_BYTES", 2**19)
    api.add(pod_of(engine()))
    api.routes["/log"] = log_of([STARTING, INIT_FAILED, READY, *[NOISE] * 30_000, DEGRADED])

    report = watch().report()

    assert found(report, "lmcache-init-failed") and found(report, "cache-degraded")
    assert "part of the log" in gaps(report)
    assert not any("limitBytes" in query for query in api.listings("log"))


@pytest.mark.parametrize(("died", "read"), [(60, True), (86400, False)])
def test_the_previous_log_is_read_after_a_recent_death(api, watch, died, read):
    ended = {"terminated": {"reason": "Error", "exitCode": 1, "finishedAt": stamp(died)}}
    api.add(pod_of(engine(), restartCount=1, lastState=ended))
    api.routes["/log"] = lambda query: (200, INIT_FAILED if "previous" in query else "")

    assert bool(watch().snapshot().components[0].events) is read


def test_the_kubelets_events_are_evidence_and_kvdoctors_own_are_not(api, watch):
    message = "Liveness probe failed: python3: can't open file '/app/probe.py': [Errno 2] No such file or directory"
    for name, reporter in (("chat", "kubelet"), ("other", "kvdoctor")):
        event = {"type": "Warning", "message": message, "involvedObject": {"uid": f"{name}-0"}}
        metadata = {"name": name, "namespace": "llm"}
        api.add(
            pod_of(engine(name)), event | {"kind": "Event", "metadata": metadata, "source": {"component": reporter}}
        )

    assert found(watch().report(), "probe-script-missing").subject == "llm/chat"


def addressed(pod):
    pod["status"]["podIP"] = "192.0.2.10"  # Never dialled: from outside a cluster, everything goes to the API server.
    return pod


def test_metrics_come_through_the_proxy_without_the_users_token(api, watch):
    api.add(addressed(pod_of(engine())))
    page = (CAPTURES / "vllm-0.32.0/lmcache-inprocess-0.5.6-redis-healthy/vllm-metrics-2.prom").read_text()
    api.routes["/pods/http:chat-0:8000/proxy/metrics"] = lambda _: (200, page)

    assert "vllm" in watch(token="for-named-urls").snapshot().components[0].pages
    assert {authorization for _, _, authorization in api.requests} == {"Bearer test-token"}

    api.routes["/proxy/health"] = lambda _: (503, "")
    assert "target-unreachable" in alarms(watch().report())


@pytest.mark.parametrize(("status", "said"), [(403, "grant get on pods/proxy"), (503, "HTTP 503")])
def test_a_pod_that_kvdoctor_cannot_reach_is_not_checked(api, watch, status, said):
    api.add(addressed(pod_of(engine())))
    api.routes["/proxy/metrics"] = lambda _: refusal(status)

    report = watch().report()

    assert said in gaps(report) and alarms(report) == []


def test_memory_comes_from_the_metrics_api(api, watch):
    api.add(pod_of(engine()))
    assert "serves no metrics.k8s.io" in gaps(watch().report())
    api.groups["metrics.k8s.io"] = []
    readings = iter([(30, "1Gi"), (15, "2097152Ki")])

    def usage(_):
        age, used = next(readings)
        containers = [{"name": "main", "usage": {"memory": used}}]
        item = {"metadata": {"name": "chat-0", "namespace": "llm"}, "timestamp": stamp(age), "containers": containers}
        return 200, {"metadata": {}, "items": [item]}

    api.routes["/v1beta1/namespaces/llm/pods"] = usage
    cluster = watch()
    cluster.snapshot()

    (history,) = cluster.snapshot().components[0].usage

    assert ([each.used for each in history.readings], history.limit) == ([2**30, 2**31], 256 * 2**30)


def test_silent_pods_take_turns_at_being_asked_again(api, watch, monkeypatch):
    asked = []

    class Silent(HttpServer):
        def read(self, snapshot):
            asked.append(self.address.host)
            time.sleep(self.access.timeout)
            raise Unreachable(Outcome.TIMED_OUT, "timed out")

    monkeypatch.setattr(pod_servers, "HttpServer", Silent)
    monkeypatch.setattr(pod_signals, "CONNECTIONS", 1)
    for number in (1, 2, 3):
        pod = pod_of(engine(), number)
        api.add(pod | {"status": pod["status"] | {"podIP": f"127.0.0.{number}"}})
    watching = watch(timeout=0.25)

    assert all("metrics of llm/chat: timed out" in gaps(watching.report()) for _ in range(3))
    assert asked == [f"127.0.0.{number}" for number in (1, 2, 3, 1, 2)]


def test_a_fault_in_a_log_that_becomes_forbidden_stays_open(api, watch):
    api.add(pod_of(engine()))
    api.routes["/log"] = log_of([STARTING, INIT_FAILED])
    watching, tracker = watch(), Tracker()

    def cycle():
        snapshot = watching.snapshot()
        return tracker.update(snapshot, diagnose(snapshot, watching.options.rules))

    opened = found(cycle().report, "lmcache-init-failed")
    api.routes["/log"] = lambda query: refusal(403)

    assert all(opened.id in cycle().stale for _ in range(6))
