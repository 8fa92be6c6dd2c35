"""The cost of `kvdoctor check --kube -A` on 200 and 2,000 engine pods, in a real control plane. Needs `make lab`."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

from tests.real import lab  # noqa: E402
from tests.real.clusters import HYPERPOD, deploy, install_crd, objects_in, read_manifests  # noqa: E402
from tests.real.lab.kubelet import MERGE, timestamp  # noqa: E402
from tests.support import CAPTURES, INCIDENTS  # noqa: E402

SIZES = (200, 2000)
MOST_CPU_SECONDS, MOST_MIB = 5, 200
RENDERS = CAPTURES / "production-stack-0.1.12"
REPLICAS = 50
FAULT, INCIDENT = "cpu-cache-exceeds-memory-limit", "declared-backend-ignored"

# kvdoctor's own command line, with a count of its requests and its own use of the machine printed at the end.
MEASURED = """
import atexit, json, re, sys, time, urllib3
from kvdoctor.cli import main
requests, send = [], urllib3.PoolManager.urlopen
urllib3.PoolManager.urlopen = lambda *args, **named: (requests.append(1), send(*args, **named))[1]
peak = lambda: int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1024
atexit.register(lambda: print(json.dumps([time.process_time(), peak(), len(requests)]), file=sys.stderr))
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

    def run(name: str) -> None:
        path = f"/api/v1/namespaces/llm/pods/{name.removeprefix('pod/')}/status"
        cluster.api_server.request("PATCH", path, content=status, headers=MERGE)

    pending = lab.wait_for(lambda: len(found := names()) == last - first and found, "the pods", 900, interval=5)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, pending))


def measure(cluster: lab.ControlPlane, pods: int, max_pods: int) -> bool:
    arguments = ["check", "--kube", "-A", "--format=json", "--window=0", f"--max-pods={max_pods}"]
    environment = os.environ | {"KUBECONFIG": str(cluster.kubeconfig)}
    done = subprocess.run([sys.executable, "-c", MEASURED, *arguments], env=environment, capture_output=True, text=True)
    seconds, mib, requests = json.loads(done.stderr.splitlines()[-1])
    findings = json.loads(done.stdout)["findings"]
    faults = [each["replicas"] for each in findings if each["check"] == FAULT]
    right = faults == [REPLICAS] and INCIDENT in {each["check"] for each in findings}
    verdict = "both faults found, once each" if right else "WRONG FINDINGS"
    print(f"{pods:5} pods, {max_pods:3} logs: {seconds:5.2f} s CPU, {mib:4.0f} MiB, {requests:4} requests; {verdict}")
    return right and seconds <= MOST_CPU_SECONDS and mib <= MOST_MIB


def main() -> None:
    if "KVDOCTOR_LAB_SCRATCH" not in os.environ:
        os.execv(ROOT / "scripts/in-lab", ["in-lab", sys.executable, __file__])
    print(
        f"Target for {SIZES[-1]} pods: {MOST_CPU_SECONDS} s of CPU, {MOST_MIB} MiB, and requests that grow with pages"
    )
    met = []
    with lab.ControlPlane() as cluster, lab.Kubelet(cluster) as kubelet:
        install_crd(cluster, *HYPERPOD)
        kubelet.add_node("node-1")
        incident = read_manifests(INCIDENTS / "core/operator-replaces-backend/broken")
        deploy(cluster, kubelet, cluster.create_namespace("serving"), incident)
        cluster.create_namespace("llm")
        for before, pods in zip((0, *SIZES), SIZES, strict=False):
            add_engines(cluster, before, pods)
            met += [measure(cluster, pods, max_pods) for max_pods in (0, 100)]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
