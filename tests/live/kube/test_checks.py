"""The checks that need nodes, start times or endpoints."""

import pytest

from kvdoctor.model import Action
from tests.live.kube.fake_api import pod_of, stamp
from tests.support import INCIDENTS, MP, deployment, engine, found, report_on, service

LEGACY = deployment("store", image="lmcache/vllm-openai:v0.4.7", command=["lmcache_server", "0.0.0.0", "8080"])
CLIENT = engine(env={"LMCACHE_REMOTE_URL": "lm://store:8080"})
DAEMON = deployment("cache", image="lmcache/standalone:v0.4.7", command=["lmcache", "server", "--host", "0.0.0.0"])
DAEMON = DAEMON.replace("Deployment", "DaemonSet")
TIERED = INCIDENTS / "core/tiered-storage-without-daemon/fixed"


def mp_client(version="0.4.7", host="tcp://cache"):
    return engine(version=version, transfer=MP | {"kv_connector_extra_config": {"lmcache.mp.host": host}})


def endpoints(name, *ready):
    metadata = {"name": name, "namespace": "llm", "labels": {"kubernetes.io/service-name": name}}
    return {"kind": "EndpointSlice", "metadata": metadata, "endpoints": [{"conditions": {"ready": r}} for r in ready]}


@pytest.mark.parametrize(
    ("daemon", "said"),
    [
        ({"node": "node-2"}, None),
        ({"node": "node-1"}, "node selector and tolerations"),
        ({"node": "node-2", "state": {"waiting": {"reason": "ImagePullBackOff"}}}, "cache-0 is in ImagePullBackOff"),
    ],
)
@pytest.mark.parametrize("host", ["tcp://cache", "tcp://$(NODE_IP)"])
def test_the_mp_server_must_run_on_the_engines_node(api, watch, daemon, said, host):
    client = pod_of(mp_client(host=host), node="node-2")
    client["spec"]["containers"][0]["env"].append({"name": "NODE_IP", "valueFrom": {"fieldRef": {}}})
    api.add(client, pod_of(DAEMON, **daemon), service("cache", 5555))

    finding = found(watch().report(), "daemon-absent-from-node")

    assert said in finding.fix if said else finding is None


def test_an_unscheduled_engine_lacks_no_daemon(api, watch):
    api.add(pod_of(mp_client(), node=""), pod_of(DAEMON), service("cache", 5555))

    assert not found(watch().report(), "daemon-absent-from-node")


@pytest.mark.parametrize(
    ("daemon_node", "whole_cluster", "fires"),
    [("gpu-04.example.com", True, False), ("other", True, True), (None, True, True), (None, False, False)],
)
def test_hyperpods_daemon_is_absent_only_where_it_could_have_been_seen(api, watch, daemon_node, whole_cluster, fires):
    api.add((TIERED / "pod.yaml").read_text())
    if daemon_node:
        api.add((TIERED / "daemon.yaml").read_text().replace("gpu-04.example.com", daemon_node))

    assert bool(found(watch(all_namespaces=whole_cluster).report(), "daemon-absent-from-node")) is fires


def test_saved_pods_do_not_show_that_a_daemon_is_absent(tmp_path):
    (tmp_path / "daemon.yaml").write_text((TIERED / "daemon.yaml").read_text().replace("gpu-04", "gpu-05"))
    (tmp_path / "pod.yaml").write_text((TIERED / "pod.yaml").read_text())

    assert not found(report_on(tmp_path), "daemon-absent-from-node")


@pytest.mark.parametrize(
    ("slices", "client_ready", "fires"),
    [
        ([endpoints("store")], True, True),
        ([endpoints("store", False)], True, True),
        ([endpoints("store", False, True)], True, False),
        ([], True, False),
        ([endpoints("store")], False, False),
    ],
)
def test_a_service_without_ready_endpoints(api, watch, slices, client_ready, fires):
    api.add(pod_of(CLIENT, ready=client_ready), service("store", 8080), *slices)

    assert bool(found(watch().report(), "service-without-endpoints")) is fires


@pytest.mark.parametrize(
    ("server", "certainty"),
    [
        ({"age": 7200, "restartCount": 1}, None),
        ({"age": 3000, "restartCount": 1}, "predicted"),
        ({"age": 60}, "predicted"),
        ({"age": 3500}, "possible"),
        ({"state": {}}, None),
    ],
)
def test_an_engine_that_outlived_its_lm_server(api, watch, server, certainty):
    api.add(pod_of(CLIENT, age=3600), pod_of(LEGACY, **server), service("store", 8080))

    finding = found(watch().report(), "engine-older-than-cache-server")

    assert (finding and finding.certainty) == certainty
    if finding:
        assert [change.action for change in finding.changes] == [Action.RESTART] * (certainty == "predicted")


def test_a_restart_while_the_engine_was_still_loading_does_no_harm(api, watch):
    client = pod_of(CLIENT, age=3600)
    client["status"]["conditions"] = [{"type": "Ready", "status": "True", "lastTransitionTime": stamp(3200)}]
    api.add(client, pod_of(LEGACY, age=3500, restartCount=1), service("store", 8080))

    assert not found(watch().report(), "engine-older-than-cache-server")


@pytest.mark.parametrize(
    ("version", "restarted_on", "certainty"),
    [("0.4.4", "node-1", "predicted"), ("0.4.7", "node-1", "possible"), ("0.4.4", "node-2", None)],
)
def test_an_engine_that_outlived_the_mp_server_on_its_node(api, watch, version, restarted_on, certainty):
    servers = [pod_of(DAEMON, n, node=f"node-{n}", age=60 if f"node-{n}" == restarted_on else 7200) for n in (1, 2)]
    api.add(pod_of(mp_client(version)), *servers, service("cache", 5555))

    finding = found(watch().report(), "engine-older-than-cache-server")

    assert (finding and finding.certainty) == certainty
