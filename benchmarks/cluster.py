"""The cost of `kvdoctor check --kube -A` on 200 and 2,000 engine pods, in a real control plane. Needs `make lab`."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

from benchmarks.harness import Scoreboard, in_lab, installed_kvdoctor, rerun_in_lab, run
from tests.real import lab
from tests.real.clusters import HYPERPOD, deploy, install_crd, objects_in, read_manifests
from tests.real.lab.kubelet import MERGE, timestamp
from tests.support import CAPTURES, INCIDENTS

SIZES = (200, 2000)
MOST_CPU_SECONDS, MOST_MIB = 5, 200
RENDERS = CAPTURES / "production-stack-0.1.12"
REPLICAS = 50
FAULT, INCIDENT = "cpu-cache-exceeds-memory-limit", "declared-backend-ignored"

# kvdoctor's own command line, with a count of its requests printed at the end.
COUNTING = """
import atexit, sys, urllib3
from kvdoctor.cli import main
requests, send = [], urllib3.PoolManager.urlopen
urllib3.PoolManager.urlopen = lambda *args, **named: (requests.append(1), send(*args, **named))[1]
atexit.register(lambda: print(len(requests), file=sys.stderr))
main()
"""


def add_engines(cluster: lab.ControlPlane, first: int, last: int) -> None:
    """Deployments of the chart's engine, with ready pods. The first has a fault on every replica."""
    objects = []
    for number in range(first // REPLICAS, last // REPLICAS):
        text = (RENDERS / ("cpu-offload" if number else "cpu-offload-over-limit") / "rendered.yaml").read_text()
        text = text.replace("qwen", f"qwen-{number}").replace("replicas: 2", f"replicas: {REPLICAS}")
        objects += [each for each in objects_in(text, "llm") if "qwen" in each["metadata"]["name"]]
    for workload in (each for each in objects if each["kind"] == "Deployment"):
        workload["spec"]["template"]["spec"]["nodeName"] = "node-1"
    cluster.apply(objects)

    def names() -> list[str]:
        return cluster.kubectl(
            "get", "pods", "-n", "llm", "--field-selector=status.phase=Pending", "-o", "name"
        ).split()

    running = {"name": "vllm", "image": "vllm", "imageID": "", "ready": True, "restartCount": 0}
    running["state"] = {"running": {"startedAt": timestamp(3600)}}
    status = json.dumps({"status": {"phase": "Running", "containerStatuses": [running]}})

    def start(name: str) -> None:
        path = f"/api/v1/namespaces/llm/pods/{name.removeprefix('pod/')}/status"
        cluster.api_server.request("PATCH", path, content=status, headers=MERGE)

    pending = lab.wait_for(lambda: len(found := names()) == last - first and found, "the pods", 900, interval=5)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(start, pending))


def measure(board: Scoreboard, cluster: lab.ControlPlane, pods: int, max_pods: int) -> float:
    """Returns the CPU time."""
    print(f"{pods:,} pods, of which {max_pods} are read in depth")
    arguments = ["check", "--kube", "-A", "--format=json", "--window=0", f"--max-pods={max_pods}"]
    python = installed_kvdoctor().with_name("python")
    cost = run([python, "-c", COUNTING, *arguments], {"KUBECONFIG": str(cluster.kubeconfig)})
    findings = json.loads(cost.output)["findings"]
    faults = [each["replicas"] for each in findings if each["check"] == FAULT]
    right = faults == [REPLICAS] and INCIDENT in {each["check"] for each in findings}
    board.require("both faults are found, once each", right)
    board.show("CPU", cost.cpu_seconds, "s", most=MOST_CPU_SECONDS)
    board.show("peak memory", cost.peak_mib, "MiB", most=MOST_MIB)
    board.show("requests", int(cost.errors.splitlines()[-1]))
    return cost.cpu_seconds


def main() -> int:
    if not in_lab():
        installed_kvdoctor()
        return rerun_in_lab("benchmarks.cluster")
    board, seconds = Scoreboard(), []
    with lab.ControlPlane() as cluster, lab.Kubelet(cluster) as kubelet:
        install_crd(cluster, *HYPERPOD)
        kubelet.add_node("node-1")
        incident = read_manifests(INCIDENTS / "core/operator-replaces-backend/broken")
        deploy(cluster, kubelet, cluster.create_namespace("serving"), incident)
        cluster.create_namespace("llm")
        for before, pods in zip((0, *SIZES), SIZES, strict=False):
            add_engines(cluster, before, pods)
            measure(board, cluster, pods, max_pods=0)
            seconds.append(measure(board, cluster, pods, max_pods=100))
    board.show("CPU for ten times the pods", seconds[1] / seconds[0], "x", most=12)
    return board.exit_status


if __name__ == "__main__":
    sys.exit(main())
