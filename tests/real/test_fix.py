"""`kvdoctor fix` against real Redis, a real coordinator and a real API server."""

import contextlib
import json
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
import yaml

from kvdoctor.remedies.journal import journal_folder
from tests.probes.proxy import forwarding_proxy
from tests.real import lab
from tests.remedies.fixing import nameless_engine
from tests.support import DATA, deployment, engine, service

APPLY = ("--apply", "--yes", "--window", "0")
UNDO = ("fix", "--undo", "--yes")
INSTANCE_ID = "LMCACHE_LMCACHE_INSTANCE_ID"
CRASHING = {"ready": False, "restartCount": 3, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}


@pytest.fixture(autouse=True)
def own_journal(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))


def full_redis(start, **options):
    store = start(lab.Redis({"maxmemory": "96mb"}, **options))
    with pytest.raises(redis.ResponseError):
        for number in range(200):
            store.client.set(f"chunk-{number}", bytes(2**20))
    return store


def policy(store):
    return store.client.config_get("maxmemory-policy")["maxmemory-policy"]


def test_a_full_redis_is_cured_verified_and_undone(start, kvdoctor):
    store = full_redis(start, password="open-sesame")
    source = ("--url", store.url)

    shown, refused = kvdoctor("fix", *source, "--window", "0"), kvdoctor("fix", *source, *APPLY)
    assert shown.status == 1 and "+maxmemory-policy allkeys-lru" in shown.stdout
    assert refused.status == 2 and "--allow-data-loss" in refused.stderr
    assert policy(store) == "noeviction"

    cured = kvdoctor("fix", *source, *APPLY, "--allow-data-loss")
    assert cured.status == 0, cured
    assert "Cured and verified" in cured.stdout and "store round trip" in cured.stdout and "passed" in cured.stdout
    assert store.client.set("one-more", bytes(2**23))
    assert kvdoctor.check(*source, "--window", "0").checks("critical") == []

    store.client.config_set("maxmemory-policy", "allkeys-lfu")
    assert "changed by someone else" in kvdoctor(*UNDO, *source).stderr and policy(store) == "allkeys-lfu"
    store.client.config_set("maxmemory-policy", "allkeys-lru")
    assert "sesame" not in (journal_folder() / "000001.json").read_text()
    assert "wants its password" in kvdoctor(*UNDO).stderr
    undone = kvdoctor(*UNDO, *source)
    assert undone.status == 0 and policy(store) == "noeviction"
    assert "sesame" not in repr((shown, refused, cured, undone))


def test_verifying_a_fix_evicts_nothing(start, kvdoctor):
    store = full_redis(start)
    store.client.delete(*(f"chunk-{number}" for number in range(3)))
    keys = store.client.dbsize()

    result = kvdoctor("fix", "--url", store.url, *APPLY, "--allow-data-loss")

    assert result.status == 0 and "passed: round trip of" in result.stdout, result
    assert store.client.dbsize() == keys


@pytest.mark.parametrize("evicts", [False, True])
def test_a_failed_change_is_called_rolled_back_only_if_no_key_was_lost(start, kvdoctor, evicts):
    store = full_redis(start)
    store.client.config_set("maxmemory", "90mb" if evicts else "100mb")
    keys = store.client.dbsize()

    def break_it_once_changed():
        lab.wait_for(lambda: policy(store) == "allkeys-lru", "the change")
        store.client.config_set("min-replicas-to-write", 1)

    with ThreadPoolExecutor() as pool:
        pool.submit(break_it_once_changed)
        result = kvdoctor("fix", "--url", store.url, *APPLY, "--allow-data-loss")

    lost = keys - store.client.dbsize()
    assert result.status == 1 and "NOREPLICAS" in result.stdout and bool(lost) is evicts, result
    assert ("rolled back" in result.stdout, f"evicted {lost} keys" in result.stdout) == (not evicts, evicts), result
    assert policy(store) == "noeviction"
    assert "nothing to undo" in kvdoctor(*UNDO).stderr


def test_a_dead_redis_blocks_only_its_own_undo(start, kvdoctor):
    first, second, dead = (full_redis(start) for _ in range(3))
    kvdoctor("fix", "--url", first.url, *APPLY, "--allow-data-loss")
    kvdoctor("fix", "--url", second.url, "--url", dead.url, *APPLY, "--allow-data-loss")
    dead.kill()

    partly = kvdoctor(*UNDO)
    assert partly.status == 1 and (policy(first), policy(second)) == ("allkeys-lru", "noeviction"), partly
    assert "--run 1" in kvdoctor(*UNDO).stderr and policy(first) == "allkeys-lru"
    assert kvdoctor(*UNDO, "--url", f"redis://localhost:{first.port}").status == 0 and policy(first) == "noeviction"


def test_a_journal_that_the_first_release_wrote_is_undone_with_its_own_password(start, kvdoctor):
    store = start(lab.Redis({"maxmemory-policy": "allkeys-lru"}, password="open-sesame"))
    journal_folder().mkdir(parents=True)
    text = (DATA / "journals/released-redis.json").read_text()
    (journal_folder() / "000001.json").write_text(text.replace("127.0.0.1:6379", store.address))

    assert kvdoctor(*UNDO).status == 0 and policy(store) == "noeviction"


def test_a_followed_store_is_never_changed_and_is_not_even_read_through_a_port_forward(start, kvdoctor):
    store = full_redis(start)
    engine = start(lab.StandaloneEngine(store.url))
    forwarded = f"http://127.0.0.1:{start(forwarding_proxy(engine.port))}"
    consent = (*APPLY, "--allow-data-loss")

    connections = store.client.info("stats")["total_connections_received"]
    report = kvdoctor.check("--url", forwarded, "--window", "0").json
    assert "port-forward" in str(report["not_checked"]) and [each["role"] for each in report["examined"]] == ["engine"]
    assert store.client.info("stats")["total_connections_received"] == connections

    followed = kvdoctor("fix", "--url", engine.url, *consent)
    assert "name it with --url" in followed.stdout and policy(store) == "noeviction", followed
    assert "Cured and verified" in kvdoctor("fix", "--url", engine.url, "--url", store.url, *consent).stdout


def test_a_redis_that_forbids_config_gets_steps(start, kvdoctor):
    store = full_redis(start)
    store.client.execute_command("ACL", "SETUSER", "default", "-config")

    result = kvdoctor("fix", "--url", store.url, *APPLY, "--allow-data-loss")

    assert result.status == 1 and "By hand" in result.stdout and "refuses CONFIG GET" in result.stdout


def test_a_quota_is_raised_and_lowering_it_again_needs_consent(start, kvdoctor):
    coordinator = start(lab.Coordinator(version="0.4.7"))
    salt = "Zk9x 7Qp2vLm4Tt8w"
    coordinator.set_quota(salt, 0.25)
    key = {"chunk_hash_hex": "ab", "model_name": "m", "kv_rank": 0, "cache_salt": salt}
    event = {"type": "store", "key": key, "bytes": 2**29}
    coordinator.request("POST", "/l2/events", json={"instance_id": "mp", "seq": 1, "events": [event]})

    def quota():
        return coordinator.get(f"/l2/status/{salt}")["quota_limit_gb"]

    cured = kvdoctor("fix", "--url", coordinator.url, *APPLY)

    assert cured.status == 0 and quota() == 0.625, cured
    assert "7Qp2vLm4" not in repr(cured) + (journal_folder() / "000001.json").read_text()
    assert "--allow-data-loss" in kvdoctor(*UNDO).stderr and quota() == 0.625
    assert kvdoctor(*UNDO, "--allow-data-loss").status == 0 and quota() == 0.25


class Workloads:
    """A namespace in which a stand-in kubelet starts every pod, and crashes those that `crashes` picks."""

    def __init__(self, cluster, namespace, kubelet, kvdoctor):
        self.cluster, self.namespace, self.kubelet, self.kvdoctor = cluster, namespace, kubelet, kvdoctor
        self.crashes = lambda pod: False

    def create(self, *manifests, **metadata):
        objects = [yaml.safe_load(text) for text in manifests]
        for each in objects:
            each["metadata"] |= {"namespace": self.namespace, **metadata}
            if each["kind"] in ("Deployment", "StatefulSet", "DaemonSet"):
                each["spec"]["selector"] = {"matchLabels": each["spec"]["template"]["metadata"]["labels"]}
        self.cluster.apply(objects)
        pods = self.kubelet.pods(self.namespace)
        for pod in pods:
            self.kubelet.run(pod)
        return pods

    def template(self, name="chat", kind="Deployment"):
        path = f"/apis/apps/v1/namespaces/{self.namespace}/{kind.lower()}s/{name}"
        return self.cluster.api_server.get(path)["spec"]["template"]

    def run(self, *arguments):
        done = threading.Event()
        starting = threading.Thread(target=self._start_pods, args=(done,))
        starting.start()
        try:
            return self.kvdoctor(*arguments, env={"KUBECONFIG": self.cluster.kubeconfig})
        finally:
            done.set()
            starting.join()

    def fix(self, *arguments):
        return self.run("fix", "--kube", "-n", self.namespace, "--timeout", "2s", *APPLY, *arguments)

    def _start_pods(self, done):
        while not done.wait(0.3):
            for pod in self.cluster.api_server.get(f"/api/v1/namespaces/{self.namespace}/pods")["items"]:
                if "deletionTimestamp" in pod["metadata"]:
                    # Only a kubelet ends a pod, and a StatefulSet or DaemonSet waits for that.
                    ended = (pod["metadata"]["name"], "--force", "--ignore-not-found", "--wait=false")
                    self.cluster.kubectl("delete", "pod", "-n", self.namespace, *ended)
                elif pod["status"]["phase"] == "Pending":
                    with contextlib.suppress(Exception):  # Its ReplicaSet may have deleted it by now.
                        self.kubelet.run(pod, age=0, **(CRASHING if self.crashes(pod) else {}))


@pytest.fixture
def workloads(start, cluster, namespace, kvdoctor):
    return Workloads(cluster, namespace, start(lab.Kubelet(cluster)), kvdoctor)


def test_a_deployment_is_patched_verified_and_undone(workloads):
    workloads.create(nameless_engine(LMCACHE_LOCAL_CPU="yes"))
    before = workloads.template()

    cured = workloads.fix()

    assert cured.status == 0 and cured.stdout.count("Cured and verified") == 2, cured
    assert "1 of 1 new pods" in cured.stdout
    variables = {each["name"]: each for each in workloads.template()["spec"]["containers"][0]["env"]}
    assert variables[INSTANCE_ID]["valueFrom"]["fieldRef"]["fieldPath"] == "metadata.name"
    assert variables["LMCACHE_LOCAL_CPU"]["value"] == "true"
    workloads.cluster.kubectl("scale", "deployment/chat", "--replicas=2", "-n", workloads.namespace)
    assert workloads.run(*UNDO).status == 0
    assert workloads.template() == before


@pytest.mark.parametrize("kind", ["StatefulSet", "DaemonSet"])
def test_other_workloads_are_patched_verified_and_undone(workloads, kind):
    workloads.kubelet.add_node("node-1")
    manifest = yaml.safe_load(nameless_engine()) | {"kind": kind}
    manifest["spec"].pop("replicas", None)
    workloads.create(yaml.safe_dump(manifest))
    before = workloads.template(kind=kind)

    cured = workloads.fix("--wait", "60s")

    assert cured.status == 0 and "Cured and verified" in cured.stdout, cured
    assert INSTANCE_ID in json.dumps(workloads.template(kind=kind))
    assert workloads.run(*UNDO).status == 0
    assert workloads.template(kind=kind) == before


def test_a_patch_whose_pods_crash_is_rolled_back(workloads):
    workloads.create(nameless_engine())
    workloads.crashes = lambda pod: INSTANCE_ID in json.dumps(pod["spec"])
    before = workloads.template()

    result = workloads.fix()

    assert result.status == 1 and "rolled back" in result.stdout and "CrashLoopBackOff" in result.stdout, result
    assert workloads.template() == before
    assert "nothing to undo" in workloads.run(*UNDO).stderr


def test_a_recreate_deployment_costs_an_outage_and_is_not_called_rolled_back(workloads):
    manifest = yaml.safe_load(nameless_engine())
    manifest["spec"]["strategy"] = {"type": "Recreate"}
    workloads.create(yaml.safe_dump(manifest))
    workloads.crashes = lambda pod: INSTANCE_ID in json.dumps(pod["spec"])
    before = workloads.template()

    result = workloads.fix()

    assert "Cost: An outage" in result.stdout and "lost 1 of 1 ready pod" in result.stdout, result
    assert result.status == 1 and "rolled back" not in result.stdout and workloads.template() == before


def test_a_sigterm_during_a_rollout_says_what_is_left_and_undo_keeps_to_the_named_pods(workloads):
    workloads.create(nameless_engine(HF_TOKEN="hunter22"))
    before, named = workloads.template(), ("-n", workloads.namespace)
    command = [*workloads.kvdoctor.command, "fix", *named, "--timeout", "2s", *APPLY]
    environment = os.environ | {"KUBECONFIG": str(workloads.cluster.kubeconfig)}

    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as fixing:
        next(line for line in fixing.stderr if b"new pods" in line)
        fixing.terminate()
        message = fixing.stderr.read().decode()

    assert fixing.returncode == 2 and "is changed but not verified" in message and "--undo --run 1" in message
    assert f"Deployment/{workloads.namespace}/chat" in message
    assert "hunter22" not in (journal_folder() / "000001.json").read_text()
    for others in (("-n", "default"), (*named, "-l", "app=other")):
        assert "nothing to undo" in workloads.run(*UNDO, *others).stderr and workloads.template() != before
    assert workloads.run(*UNDO, *named, "-l", "app=chat").status == 0 and workloads.template() == before


def test_undo_leaves_a_deployment_that_someone_has_changed(workloads):
    workloads.create(nameless_engine())
    assert workloads.fix().status == 0
    workloads.cluster.kubectl("set", "env", "deployment/chat", "MINE=1", "-n", workloads.namespace)
    changed = workloads.template()

    result = workloads.run(*UNDO)

    assert result.status == 2 and "changed by someone else" in result.stderr
    assert workloads.template() == changed


@pytest.mark.parametrize(
    ("annotation", "owner"),
    [("meta.helm.sh/release-name", "helm get values prod"), ("argocd.argoproj.io/tracking-id", "Argo CD")],
)
def test_what_has_an_owner_is_not_patched(workloads, annotation, owner):
    workloads.create(nameless_engine(), annotations={annotation: "prod"})
    before = workloads.template()

    result = workloads.fix()

    assert result.status == 1 and owner in result.stdout and f"- name: {INSTANCE_ID}" in result.stdout, result
    assert workloads.template() == before


def test_a_refused_dry_run_changes_and_records_nothing(workloads):
    workloads.create(nameless_engine())
    cluster, namespace, before = workloads.cluster, workloads.namespace, workloads.template()
    cluster.kubectl("create", "role", "reader", "--verb=get,list,watch", "--resource=pods,deployments", "-n", namespace)
    cluster.kubectl(
        "create", "rolebinding", "reader", "--role=reader", f"--serviceaccount={namespace}:default", "-n", namespace
    )
    reader = {"KUBECONFIG": cluster.kubeconfig_for(namespace, "default")}

    result = workloads.kvdoctor("fix", "-n", namespace, *APPLY, env=reader)

    assert result.status == 1 and "dry run" in result.stdout and "403" in result.stdout, result
    assert workloads.template() == before
    assert "nothing to undo" in workloads.run(*UNDO).stderr


def test_an_engine_stranded_by_its_stores_restart_is_restarted(workloads):
    server = deployment("store", image="lmcache/vllm-openai:v0.4.7", command=["lmcache_server", "0.0.0.0", "8080"])
    pods = workloads.create(engine(env={"LMCACHE_REMOTE_URL": "lm://store:8080"}), server, service("store", 8080))
    store_pod = next(pod for pod in pods if pod["metadata"]["labels"]["app"] == "store")
    workloads.kubelet.run(store_pod, age=600, restartCount=1)

    result = workloads.fix("--only", "engine-older-than-cache-server")

    assert result.status == 0 and "Cured and verified: Restart" in result.stdout, result
    assert "kubectl.kubernetes.io/restartedAt" in workloads.template()["metadata"]["annotations"]
    assert "a restart cannot be undone" in workloads.run(*UNDO).stdout


def test_the_manifests_of_a_bounded_store_are_accepted_and_its_command_runs(workloads, start):
    server = deployment("store", image="lmcache/vllm-openai:v0.4.7", command=["lmcache_server", "0.0.0.0", "8080"])
    workloads.create(server)

    paragraphs = workloads.fix("--only", "cache-server-unbounded").stdout.split("\n\n")

    workloads.cluster.apply(next(each for each in paragraphs if each.startswith("apiVersion")))
    _, *arguments = workloads.template("store-redis")["spec"]["containers"][0]["args"]
    store = start(lab.Redis({name[2:]: value for name, value in zip(arguments[::2], arguments[1::2], strict=True)}))
    assert policy(store) == "allkeys-lru" and int(store.client.config_get("maxmemory")["maxmemory"])
