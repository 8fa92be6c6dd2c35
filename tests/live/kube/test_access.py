"""Credentials, paging, watching and refusals."""

import datetime
import json
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
from kubernetes.config import incluster_config

from kvdoctor.live.kube import api as api_module
from kvdoctor.live.kube import credentials
from kvdoctor.live.kube.api import KubeApi
from tests.live.kube.fake_api import eventually, oversized, pod_of, refusal
from tests.support import alarms, engine, found, gaps, run

OVER_LIMIT = "cpu-cache-exceeds-memory-limit"


def many(count):
    pod = pod_of(oversized())
    return [pod | {"metadata": pod["metadata"] | {"name": f"chat-{n}", "uid": str(n)}} for n in range(count)]


@pytest.mark.parametrize("faults", [[], [429], [None, 503], [None, 410]], ids=str)
def test_every_page_is_read_once_despite_throttling_and_expiry(api, watch, faults):
    api.add(*many(600))
    api.faults["pods"] = list(faults)

    assert found(watch(max_pods=0).report(), OVER_LIMIT).replicas == 600
    assert len(api.listings("pods")) <= 3 + len(faults)


def test_requests_do_not_grow_with_pods_and_no_secret_is_asked_for(api, watch):
    api.add(*many(200))

    report = watch(max_pods=5).report()

    assert len(api.listings("log")) == 5 and len(api.requests) < 30
    assert "logs and metrics of 195 of 200 pods" in gaps(report)
    assert found(report, OVER_LIMIT).replicas == 200
    assert not [path for path, _, _ in api.requests if "secret" in path]


def test_changes_arrive_by_watch_and_an_expired_watch_lists_again(api, watch):
    api.add(pod_of(engine()))
    cluster, broken = watch(), pod_of(oversized("big"))
    assert alarms(cluster.report()) == []

    api.announce("ADDED", broken)
    eventually(lambda: alarms(cluster.report()) == [OVER_LIMIT])
    api.announce("DELETED", broken)
    eventually(lambda: alarms(cluster.report()) == [])
    assert len(api.listings("pods")) == 1

    api.add(broken)
    api.changes["pods"].put({"type": "ERROR", "object": {"kind": "Status", "code": 410}})
    eventually(lambda: alarms(cluster.report()) == [OVER_LIMIT])


def test_without_the_right_to_watch_it_lists_and_names_the_grant(api, watch):
    api.watch_status = 403
    cluster = watch()
    cluster.report()
    api.add(pod_of(oversized()))

    report = eventually(lambda: (report := cluster.report()).findings and report)

    assert "grant watch on pods in namespace llm" in gaps(report)


def test_a_forbidden_kind_names_its_grant(api, watch):
    api.add(pod_of(oversized()))
    api.faults["configmaps"] = [403]

    report = watch(all_namespaces=True).report()

    assert "grant list and watch on configmaps in all namespaces" in gaps(report)
    assert alarms(report) == [OVER_LIMIT]


@pytest.mark.parametrize(("status", "said"), [(401, "log in again"), (403, "or pass -n"), (500, "refused with 500")])
def test_without_pods_nothing_is_examined(api, status, said):
    api.faults["pods"] = [status]

    result = run("check", "-A", "--format=json")

    assert result.exit_code == 2 and said in result.output


def test_a_server_that_is_gone_is_named(api, monkeypatch):
    monkeypatch.setattr(api_module, "_ATTEMPTS", 2)
    api.stop()

    result = run("check", "--kube", "--format=json")

    assert result.exit_code == 2 and f"no answer from {api.url}: connection refused" in result.output


def test_an_empty_namespace_is_not_healthy(api):
    result = run("check", "--kube", "--format=json")

    assert result.exit_code == 2 and "try -n or -A" in result.output


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--context=other"], "one of: test"),
        (["-A", "-n", "llm"], "cannot go with"),
        (["-n", "a/b"], "not a Kubernetes name"),
    ],
)
def test_bad_options_are_explained(api, arguments, said):
    result = run("check", *arguments)

    assert result.exit_code == 2 and said in result.output and not api.requests


@pytest.mark.parametrize("text", [None, "", "users: [token: hunter2hunter2", "[]", "contexts: 3"])
def test_a_bad_kubeconfig_is_explained_and_not_quoted(kubeconfig, text):
    if text is not None:
        kubeconfig.write_text(text)

    result = run("check", "--kube")

    assert result.exit_code == 2 and "kubeconfig" in result.output and "hunter2" not in result.output


def test_a_failing_credential_plugin_is_an_error_not_an_anonymous_request(api, kubeconfig):
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": "sh",
        "args": ["-c", "echo expired >&2; exit 1"],
    }
    kubeconfig.write_text(json.dumps(api.kubeconfig({"exec": plugin})))

    result = run("check", "--kube")

    assert result.exit_code == 2 and "expired" in result.output and not api.requests


def test_an_expired_credential_is_fetched_again(api, kubeconfig, tmp_path):
    version = "client.authentication.k8s.io/v1"

    def issue(token):
        status = {"token": token, "expirationTimestamp": "2020-01-01T00:00:00Z"}
        (tmp_path / "reply").write_text(json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status}))

    plugin = {"apiVersion": version, "command": "cat", "args": [str(tmp_path / "reply")]}
    kubeconfig.write_text(json.dumps(api.kubeconfig({"exec": plugin})))
    issue("first")
    client = KubeApi(5)
    issue("second")

    client.get("/apis")

    assert api.requests[-1][2] == "Bearer second"


def test_in_a_pod_the_rotated_token_is_read_again(tmp_path, monkeypatch):
    for name, text in {"token": "first", "ca.crt": "unused", "namespace": "llm"}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "1")
    account = credentials.Credentials()
    assert (account.in_cluster, account.namespace, account.authorization()) == (True, "llm", "bearer first")

    (tmp_path / "token").write_text("second")
    later = datetime.datetime.now() + datetime.timedelta(minutes=5)
    monkeypatch.setattr(incluster_config, "datetime", SimpleNamespace(datetime=SimpleNamespace(now=lambda: later)))

    assert account.authorization() == "bearer second"


def test_a_default_namespace_does_not_send_a_check_of_files_to_the_cluster(api, tmp_path):
    (tmp_path / "chat.yaml").write_text(engine())

    result = run("check", tmp_path / "chat.yaml", env={"KVDOCTOR_NAMESPACE": "llm"})

    assert result.exit_code == 0 and not api.requests


def test_a_patch_can_be_a_dry_run(api):
    echoed = KubeApi(5).patch("/apis/apps/v1/namespaces/llm/deployments/chat", {"spec": {}}, dry_run=True)

    assert "dryRun=All" in echoed["path"] and "strategic-merge" in echoed["type"] and echoed["body"] == {"spec": {}}


@pytest.mark.parametrize("route", ["/log", "/configmaps"])
def test_sigterm_does_not_wait_for_a_hung_request(api, route):
    asked, released = threading.Event(), threading.Event()

    def hang(query):
        asked.set()
        released.wait()
        return refusal(500)

    api.add(pod_of(engine()))
    api.routes[route] = hang
    command = [sys.executable, "-m", "kvdoctor", "serve", "--kube", "--listen=127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as agent:
        try:
            eventually(asked.is_set)
            agent.terminate()
            assert agent.wait(timeout=25) == 0  # The request itself would give up after 30 s.
        finally:
            agent.kill()
            released.set()
