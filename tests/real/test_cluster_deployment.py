"""The Helm chart and the sidecar components, against a real API server."""

import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest
import yaml

from tests.real import lab
from tests.real.clusters import DEPLOY, HEALTHY_PAGE, HYPERPOD, deploy, install_crd, objects_in, read_manifests, serving
from tests.support import CAPTURES, INCIDENTS

CHART = DEPLOY / "chart"
ROOT = DEPLOY.parents[1]
EXTRAS = ("nodeAgent.enabled", "podMonitor.enabled", "prometheusRule.enabled", "dashboards.enabled")
RENDER = CAPTURES / "production-stack-0.1.12/cache-server/rendered.yaml"
ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


@pytest.fixture(scope="module")
def kubelet(cluster):
    install_crd(cluster, *HYPERPOD)
    with lab.Kubelet(cluster) as running:
        yield running


def render(cluster, namespace, *values, chart=CHART):
    text = cluster.helm(
        "template", "kvdoctor", chart, f"--namespace={namespace}", *(f"--set={each}" for each in values)
    )
    return [each for each in yaml.safe_load_all(text) if each]


def dry_run(cluster, namespace, objects):
    arguments = ("create", "--dry-run=server", "--validate=strict", f"--namespace={namespace}", "--filename=-")
    assert cluster.kubectl(*arguments, stdin=yaml.safe_dump_all(objects)).count("(server dry run)") == len(objects)


def with_sidecar(cluster, folder, namespace, *profiles):
    (folder / "rendered.yaml").write_text(yaml.safe_dump_all(objects_in(RENDER.read_text(), namespace)))
    components = [os.path.relpath(DEPLOY / "sidecar" / profile, folder) for profile in profiles]
    kustomization = {"namespace": namespace, "resources": ["rendered.yaml"], "components": components}
    (folder / "kustomization.yaml").write_text(json.dumps(kustomization))
    return list(yaml.safe_load_all(cluster.kubectl("kustomize", folder)))


def in_a_pod(server, cluster, namespace, account):
    """Give a server what the kubelet gives a container: no kubeconfig, and the account's token in its usual place."""
    files = server.folder / "serviceaccount"
    files.mkdir()
    (files / "token").write_text(cluster.kubectl("create", "token", account, f"--namespace={namespace}").strip())
    (files / "namespace").write_text(namespace)
    shutil.copy(cluster.api_server.ca_file, files / "ca.crt")
    mount = f'mount -t tmpfs tmpfs /run && mkdir -p {Path(ACCOUNT).parent} && cp -r {files} {ACCOUNT} && exec "$@"'
    server.command = ["unshare", "--mount", "sh", "-c", mount, "sh", *server.command]
    server.env |= {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": cluster.api_server.port}
    return server


def test_the_chart_passes_a_dry_run_with_its_defaults_and_with_everything(cluster, namespace):
    install_crd(cluster, "monitoring.coreos.com", "PodMonitor")
    install_crd(cluster, "monitoring.coreos.com", "PrometheusRule")
    cluster.helm("lint", CHART)
    defaults = render(cluster, namespace)
    everything = render(cluster, namespace, f"clusterAgent.namespace={namespace}", *(f"{x}=true" for x in EXTRAS))

    dry_run(cluster, namespace, defaults)
    dry_run(cluster, namespace, everything)

    (role,) = [each for each in defaults if each["kind"] == "ClusterRole"]
    assert {verb for rule in role["rules"] for verb in rule["verbs"]} == {"get", "list", "watch"}
    assert not {"secrets", "*"} & {name for rule in role["rules"] for name in rule["resources"]}
    assert {"DaemonSet", "PodMonitor", "Role"} <= {each["kind"] for each in everything}


def test_a_packaged_chart_carries_the_rules_and_dashboards(cluster, tmp_path):
    cluster.helm("package", CHART, f"--destination={tmp_path}")
    (package,) = tmp_path.glob("*.tgz")
    with tarfile.open(package) as archive:
        assert not any(member.issym() for member in archive)

    objects = render(cluster, "default", *(f"{each}=true" for each in EXTRAS), chart=package)
    both = render(cluster, "default", "prometheusRule.enabled=true", "prometheusRule.upstream=true", chart=package)

    ours, upstream = (yaml.safe_load((ROOT / f"rules/{name}.yaml").read_text()) for name in ("kvdoctor", "upstream"))
    rules = [each["spec"]["groups"] for each in (*objects, *both) if each["kind"] == "PrometheusRule"]
    assert rules == [ours["groups"], ours["groups"] + upstream["groups"]]
    shipped = [text for each in objects if "dashboard" in each["metadata"]["name"] for text in each["data"].values()]
    assert shipped and sorted(shipped) == sorted(path.read_text() for path in ROOT.glob("dashboards/*.json"))


def test_the_agent_works_with_only_the_charts_account(cluster, kubelet, namespace, start, kvdoctor):
    folder = INCIDENTS / "core/operator-replaces-backend/broken"
    (pod,) = deploy(cluster, kubelet, namespace, read_manifests(folder), (folder / "worker.log").read_text())
    objects = render(cluster, namespace, "clusterAgent.events=true", "interval=4s", f"port={(port := lab.free_port())}")
    cluster.apply(objects)
    (template,) = [each["spec"]["template"]["spec"] for each in objects if each["kind"] == "Deployment"]
    arguments = [word for word in template["containers"][0]["args"] if not word.startswith("--config")]
    agent = lab.HttpServer("cluster-agent", [*kvdoctor.command, *arguments], ready_path="/readyz", port=port)
    start(serving(pod["status"]["podIP"], 8000, {"/metrics": HEALTHY_PAGE.read_text}))
    start(in_a_pod(agent, cluster, namespace, template["serviceAccountName"]))

    def ours():
        return [each["check"] for each in agent.get("/report")["findings"] if each["subject"].startswith(namespace)]

    lab.wait_for(lambda: {"declared-backend-ignored", "daemon-missing"} <= set(ours()), "the incident")
    report = agent.get("/report")
    assert "forbidden" not in json.dumps(report["not_checked"])
    assert any({"log", "metrics"} <= set(each["seen"]) for each in report["examined"] if namespace in each["subject"])
    lab.wait_for(lambda: "DeclaredBackendIgnored" in cluster.kubectl("describe", "pods", "-n", namespace), "an Event")


@pytest.mark.parametrize("profiles", [(), ("own-pod",), ("full",), ("own-pod", "full")], ids="+".join)
def test_the_sidecar_passes_a_dry_run_and_cannot_unready_its_pod(profiles, cluster, namespace, tmp_path):
    objects = with_sidecar(cluster, tmp_path, namespace, "restricted", *profiles)

    dry_run(cluster, namespace, objects)

    pods = [each["spec"]["template"]["spec"] for each in objects if each["kind"] == "Deployment"]
    names = sorted([container["name"] for container in pod["containers"]] for pod in pods)
    assert names == [["lmcache-server", "kvdoctor"], ["router-container"], ["vllm", "kvdoctor"]]
    for sidecar in (pod["containers"][1] for pod in pods if len(pod["containers"]) > 1):
        assert not [field for field in sidecar if field.endswith("Probe")]
        assert set(sidecar["resources"]["limits"]) == {"cpu", "memory"}
        assert "KVDOCTOR_STARTUP_GRACE" in [variable["name"] for variable in sidecar["env"]]


def test_the_sidecar_reads_its_own_pod_with_only_its_own_role(cluster, kubelet, namespace, tmp_path, start, kvdoctor):
    objects = with_sidecar(cluster, tmp_path, namespace, "restricted", "own-pod")
    log = (INCIDENTS / "core/controller-blank-error-a/broken/vllm.log").read_text()
    pods = deploy(cluster, kubelet, namespace, yaml.safe_dump_all(objects), log)
    name = next(pod["metadata"]["name"] for pod in pods if pod["spec"]["containers"][0]["name"] == "vllm")

    sidecar = kvdoctor.agent("--interval=1s", env={"KVDOCTOR_POD": name, "KVDOCTOR_URL": ""})
    start(in_a_pod(sidecar, cluster, namespace, "default"))

    lab.wait_for(lambda: sidecar.metric("kvdoctor_finding", check="lmcache-init-failed"), "the fault in its log")
    report = sidecar.get("/report")
    assert [each["subject"] for each in report["examined"]] == [f"{namespace}/vllm-qwen-deployment-vllm"]
    assert "forbidden" not in json.dumps(report["not_checked"])
