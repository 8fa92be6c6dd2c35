"""`kvdoctor timeline --kube` on the Events of a real controller manager, with a stand-in kubelet."""

import yaml

from kvdoctor.app.log_tail import log_tail
from kvdoctor.app.observer import Observer
from kvdoctor.app.options import Options
from kvdoctor.app.sources import open_sources
from tests.real import lab
from tests.real.clusters import deploy
from tests.real.lab.kubelet import timestamp
from tests.support import engine

LINE = "(APIServer pid=1) INFO 03-14 02:00:00 [model.py:733] Resolved architecture: LlamaForCausalLM"


def test_a_rollout_is_the_first_cause_of_its_pods_oom_kill(start, cluster, namespace, kvdoctor, monkeypatch):
    kubelet = start(lab.Kubelet(cluster))
    manifest = yaml.safe_load(engine("chat"))
    manifest["spec"]["selector"] = {"matchLabels": {"app": "chat"}}
    (old,) = deploy(cluster, kubelet, namespace, yaml.safe_dump(manifest))
    cluster.kubectl("set", "env", "-n", namespace, "deployment/chat", "RELEASE=2")
    (new,) = lab.wait_for(
        lambda: [each for each in kubelet.pods(namespace) if each["metadata"]["uid"] != old["metadata"]["uid"]],
        "the new pod",
    )
    ended = {"reason": "OOMKilled", "exitCode": 137, "finishedAt": timestamp()}
    kubelet.run(new, age=0, log=f"{LINE}\n", ready=False, restartCount=1, lastState={"terminated": ended})
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))

    def timeline(*sources, **options):
        return kvdoctor("timeline", *sources, "--since", "1h", "--format", "json", **options).json

    (incident,) = timeline("--kube", "-n", namespace)["incidents"]
    saved = timeline("-", stdin=cluster.kubectl("get", "events", "-n", namespace, "-o", "yaml"))

    assert (incident["first_cause"]["kind"], incident["first_cause"]["subject"]) == ("rollout", f"{namespace}/chat")
    assert "OOM kills" in incident["summary"]
    assert "rollout" in [each["kind"] for each in saved["events"]]
    options = Options(kube=True, namespace=namespace, follow=False)
    with Observer(open_sources(options), options) as observer:
        snapshot = observer.observe()
        (pod,) = [each for each in snapshot.components if each.instances and each.instances[0].restarts]
        assert log_tail(pod, snapshot, observer, options) == [LINE]
