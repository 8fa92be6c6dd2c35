"""`--kube` against real etcd, kube-apiserver and controller manager, with a stand-in kubelet."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from kvdoctor.app.observer import Observer
from kvdoctor.app.options import Options
from kvdoctor.app.sources import open_sources
from kvdoctor.app.tracking import Tracker
from kvdoctor.diagnosis import diagnose
from tests.real import lab
from tests.real.clusters import HEALTHY_PAGE, HYPERPOD, deploy, install_crd, read_manifests, serving
from tests.support import CAPTURES, INCIDENTS, MP, engine, service

RENDERS = CAPTURES / "production-stack-0.1.12"
OVER_LIMIT = (RENDERS / "cpu-offload-over-limit/rendered.yaml").read_text()


@pytest.fixture(scope="module")
def kubelet(cluster):
    install_crd(cluster, *HYPERPOD)
    with lab.Kubelet(cluster) as running:
        yield running


@pytest.fixture
def check(kvdoctor, cluster, namespace):
    def run(*arguments, kubeconfig=cluster.kubeconfig):
        scope = [] if "-A" in arguments else ["-n", namespace]
        result = kvdoctor.check("--kube", "--window=0", *scope, *arguments, env={"KUBECONFIG": kubeconfig})
        assert " raised " not in result.stdout
        return result

    return run


def alarms(result):
    return result.checks("warning", "critical")


def gaps(result):
    return " | ".join(f"{gap['what']}: {gap['why']}" for gap in result.json["not_checked"])


def workload(name, *, kind="Deployment", replicas=1, **options):
    manifest = yaml.safe_load(engine(name, **options)) | {"kind": kind}
    manifest["spec"] |= {"selector": {"matchLabels": {"app": name}}} | (
        {} if kind == "DaemonSet" else {"replicas": replicas}
    )
    return manifest


def bare_pod(name, app, command, image):
    spec = {"containers": [{"name": "main", "image": image, "command": command}]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": app}}, "spec": spec}


@pytest.mark.parametrize(
    "incident",
    [
        "operator-replaces-backend",
        "operator-strips-variable",
        "tiered-storage-without-daemon",
        "cache-server-oom-loop",
        "controller-blank-error-a",
        "controller-blank-error-b",
        "unlimited-pod-overcommits",
    ],
)
def test_a_core_incident_is_named_as_it_is_from_files(incident, cluster, kubelet, namespace, check, kvdoctor):
    folder = INCIDENTS / "core" / incident / "broken"
    log = next((path.read_text() for path in folder.glob("*.log")), None)
    deploy(cluster, kubelet, namespace, read_manifests(folder), log)

    from_files, from_cluster = kvdoctor.check(folder), check()

    assert alarms(from_cluster)[0] == alarms(from_files)[0]
    assert set(alarms(from_cluster)) - {"engine-older-than-cache-server"} == set(alarms(from_files))
    assert from_cluster.findings[0]["subject"].startswith(f"{namespace}/")


def test_a_probe_that_the_kubelet_complains_of_is_named_as_it_is_from_describe(
    cluster, kubelet, namespace, check, kvdoctor
):
    described = INCIDENTS / "core/cache-server-restarts-each-minute/broken/describe.txt"
    probe, complaint = re.search(r"exec \[(.*?)].*(Liveness probe failed.*?)\n", described.read_text(), re.S).groups()
    server = bare_pod("cache-0", "cache", ["lmcache_server", "0.0.0.0", "8080"], "lmcache/vllm-openai:v0.5.4")
    server["spec"]["containers"][0]["livenessProbe"] = {"exec": {"command": probe.split()}}
    (pod,) = deploy(cluster, kubelet, namespace, yaml.safe_dump(server))
    kubelet.run(pod, age=30, restartCount=7)
    target = {"kind": "Pod", "namespace": namespace, "name": "cache-0", "uid": pod["metadata"]["uid"]}
    event = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": "unhealthy"}, "involvedObject": target}
    cluster.apply([event | {"type": "Warning", "reason": "Unhealthy", "message": complaint}], namespace)

    from_cluster = check()
    from_describe = kvdoctor.check("-", stdin=cluster.kubectl("describe", "pods", "-n", namespace))

    assert alarms(from_cluster) == alarms(from_describe) == alarms(kvdoctor.check(described))
    assert from_cluster.checks("critical") == from_describe.checks("critical") == ["probe-script-missing"]


def test_a_release_and_its_values_are_named_as_they_are_from_files(cluster, kubelet, namespace, check, kvdoctor):
    folder = INCIDENTS / "core/cache-server-runs-latest/broken"
    deploy(cluster, kubelet, namespace, (folder / "rendered.yaml").read_text())

    result = check(folder / "values.yaml")

    assert alarms(result) == alarms(kvdoctor.check(folder))
    assert (result.findings[0]["check"], result.findings[0]["subject"]) == (
        "helm-value-ignored",
        f"{namespace}/vllm-deployment-cache-server",
    )


@pytest.mark.parametrize("render", ["cpu-offload", "redis-remote", "kvaware-controller"])
def test_a_healthy_render_is_quiet(render, cluster, kubelet, namespace, check):
    deploy(cluster, kubelet, namespace, (RENDERS / render / "rendered.yaml").read_text())

    result = check()

    assert (result.status, result.json["status"]) == (0, "ok"), result.stdout


def test_a_fault_on_more_replicas_than_a_page_holds_is_one_finding(cluster, kubelet, namespace, check):
    cluster.apply(OVER_LIMIT.replace("replicas: 2", "replicas: 260").replace("namespace: llm", ""), namespace)
    path, engines = f"/api/v1/namespaces/{namespace}/pods", "app.kubernetes.io/component=serving-engine"
    lab.wait_for(lambda: len(cluster.api_server.get(path, labelSelector=engines)["items"]) == 260, "pods", interval=1)

    (finding,) = [each for each in check().findings if each["severity"] != "info"]

    assert (finding["check"], finding["replicas"]) == ("cpu-cache-exceeds-memory-limit", 260)
    assert {each["source"] for each in finding["evidence"]} == {f"Deployment/{namespace}/vllm-qwen-deployment-vllm"}


def test_pods_are_scraped_through_the_api_server(cluster, kubelet, namespace, check):
    pods = deploy(cluster, kubelet, namespace, yaml.safe_dump(workload("chat", replicas=2)))
    page = HEALTHY_PAGE.read_text

    with serving(pods[0]["status"]["podIP"], 8000, {"/metrics": page, "/health": str}):
        result = check()

    assert "metrics" in result.json["examined"][0]["seen"]
    assert f"metrics of {namespace}/chat: connection refused" in gaps(result)  # The other replica's port is closed.
    assert "target-unreachable" not in result.checks()


def test_a_service_loses_its_endpoints(cluster, kubelet, namespace, check):
    store = bare_pod(
        "redis-0", "redis", ["redis-server", "--maxmemory=1gb", "--maxmemory-policy=allkeys-lru"], "redis:7"
    )
    objects = [workload("chat", env={"LMCACHE_REMOTE_URL": "redis://redis:6379"}), store]
    pods = deploy(cluster, kubelet, namespace, yaml.safe_dump_all(objects) + "---\n" + service("redis", 6379))
    assert "service-without-endpoints" not in check().checks()

    kubelet.run(next(pod for pod in pods if pod["metadata"]["name"] == "redis-0"), ready=False)

    lab.wait_for(lambda: "service-without-endpoints" in check().checks("critical"), "the endpoint to go")


def test_an_engine_lands_on_a_node_without_the_mp_server(cluster, kubelet, namespace, check):
    kubelet.add_node("node-1")
    server = workload("cache", kind="DaemonSet", transfer=None, command=["lmcache", "server", "--host=0.0.0.0"])
    server["spec"]["template"]["spec"] |= {"nodeSelector": {"cache": namespace}, "hostIPC": True}
    cluster.kubectl("label", "--overwrite", "node/node-1", f"cache={namespace}")
    transfer = MP | {"kv_connector_extra_config": {"lmcache.mp.host": "tcp://cache", "lmcache.mp.port": 5555}}
    objects = [server, workload("chat", replicas=2, transfer=transfer), yaml.safe_load(service("cache", 5555))]
    cluster.apply(yaml.safe_dump_all(objects).replace("namespace: llm", f"namespace: {namespace}"))
    daemon, first, second = lab.wait_for(lambda: len(pods := kubelet.pods(namespace)) == 3 and pods, "three pods")
    kubelet.run(daemon)
    kubelet.run(first)
    assert "daemon-absent-from-node" not in check().checks()

    kubelet.run(second, node="node-2")

    (finding,) = [each for each in check().findings if each["check"] == "daemon-absent-from-node"]
    assert "node-2" in finding["summary"] and second["metadata"]["name"] in finding["subject"]


def test_fewer_rights_are_named_and_the_rest_is_still_diagnosed(cluster, kubelet, namespace, check):
    deploy(cluster, kubelet, namespace, OVER_LIMIT)
    account = cluster.kubeconfig_for(namespace, "default")
    refused = check(kubeconfig=account)
    assert refused.status == 2
    assert f"grant list and watch on pods in namespace {namespace}" in gaps(refused)

    cluster.kubectl("-n", namespace, "create", "role", "pods", "--verb=list", "--resource=pods")
    cluster.kubectl(
        "-n", namespace, "create", "rolebinding", "pods", "--role=pods", f"--serviceaccount={namespace}:default"
    )
    result = lab.wait_for(lambda: (result := check(kubeconfig=account)).status == 1 and result, "the grant")

    assert alarms(result) == ["cpu-cache-exceeds-memory-limit"]
    for grant in ("get on pods/log", "get on pods/proxy", "watch on deployments.apps", f"configs.{HYPERPOD[0]}"):
        assert grant in gaps(result)
    assert "KServe" in gaps(result) and "CRDs are not installed" in gaps(result)


def test_the_kubectl_plugin_uses_a_context_with_a_credential_plugin(cluster, kubelet, namespace, tmp_path):
    deploy(cluster, kubelet, namespace, OVER_LIMIT)
    version = "client.authentication.k8s.io/v1"
    credential = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": cluster.api_server.admin_token}}
    config = json.loads(cluster.kubeconfig.read_text())
    plugin = {"apiVersion": version, "command": "echo", "args": [json.dumps(credential)]}
    config["users"] = [{"name": "sso", "user": {"exec": plugin}}]
    config["contexts"].append({"name": "sso", "context": {"cluster": "lab", "user": "sso", "namespace": namespace}})
    (tmp_path / "config").write_text(json.dumps(config))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    finished = subprocess.run(
        ["kubectl", "kvdoctor", "--context=sso", "--format=json", "--window=0"],
        env=os.environ | {"KUBECONFIG": str(tmp_path / "config"), "PATH": path},
        capture_output=True,
        text=True,
    )

    assert json.loads(finished.stdout)["findings"][0]["check"] == "cpu-cache-exceeds-memory-limit"


def test_the_agent_outlives_the_api_server_and_sees_a_later_change(start, kvdoctor):
    cluster = start(lab.ControlPlane())
    cluster.controller_manager.kill()  # Bare pods do not need it, and the only listings left are the agent's.
    healthy = yaml.safe_load(engine("chat"))["spec"]["template"] | {"apiVersion": "v1", "kind": "Pod"}
    healthy["metadata"]["name"] = "healthy"
    cluster.apply([healthy], "default")
    agent = start(kvdoctor.agent("--kube", "-A", "--interval=1s", env={"KUBECONFIG": cluster.kubeconfig}))
    lab.wait_for(lambda: agent.get("/report")["status"] == "ok", "a first report")
    listings = cluster.api_server.metric("apiserver_request_total", verb="LIST", resource="pods")
    cycles = agent.metric("kvdoctor_cycles_total")
    lab.wait_for(lambda: agent.metric("kvdoctor_cycles_total") >= cycles + 3, "three more cycles")
    assert cluster.api_server.metric("apiserver_request_total", verb="LIST", resource="pods") == listings

    cluster.api_server.kill()
    lab.wait_for(lambda: agent.get("/report")["status"] == "unknown", "the agent to say that it cannot see")
    cluster.api_server.start()
    lab.wait_for(lambda: agent.get("/report")["status"] == "ok", "the agent to see again")
    broken = yaml.safe_load(engine("big", env={"LMCACHE_MAX_LOCAL_CPU_SIZE": "300"}))["spec"]["template"]
    cluster.apply([healthy | broken | {"metadata": {"name": "big"}}], "default")

    lab.wait_for(lambda: agent.metric("kvdoctor_finding", check="cpu-cache-exceeds-memory-limit"), "the new fault")


def test_the_agent_goes_through_all_pods_and_clears_a_finding_only_when_its_pod_is_gone(
    cluster, kubelet, namespace, monkeypatch
):
    pods = deploy(cluster, kubelet, namespace, yaml.safe_dump(workload("chat", replicas=5)))
    kubelet.run(pods[-1], log=(INCIDENTS / "core/controller-blank-error-a/broken/vllm.log").read_text())
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))
    options, tracker = Options(kube=True, namespace=namespace, max_pods=2, timeout=60), Tracker()

    with Observer(open_sources(options), options) as observer:

        def status():
            snapshot = observer.observe()
            return tracker.update(snapshot, diagnose(snapshot)).report.status

        statuses = [status() for _ in range(24)]
        assert statuses[0] == "ok" and set(statuses[8:]) == {"critical"}

        cluster.kubectl("delete", "deployment/chat", "-n", namespace)
        cluster.kubectl("delete", "replicasets,pods", "--all", "--force", "-n", namespace)
        lab.wait_for(lambda: status() == "unknown", "the findings of the only engine to clear")
