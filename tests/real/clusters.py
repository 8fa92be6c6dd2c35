"""Putting recorded incidents and chart renders into the lab's cluster."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import yaml

from tests.support import CAPTURES

DEPLOY = Path(__file__).parents[2] / "exporters/deploy"
HEALTHY_PAGE = CAPTURES / "vllm-0.32.0/lmcache-inprocess-0.5.6-redis-healthy/vllm-metrics-2.prom"
HYPERPOD = ("inference.sagemaker.aws.amazon.com", "InferenceEndpointConfig")


def install_crd(cluster, group, kind):
    """With an open schema."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    crd = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "spec": spec}
    cluster.apply([crd | {"metadata": {"name": f"{plural}.{group}"}}])
    cluster.kubectl("wait", "--for=condition=Established", "--timeout=120s", f"crd/{plural}.{group}")


def objects_in(text, namespace):
    """The objects of some YAML, moved with the addresses in them to the namespace."""
    text = text.replace(".serving.svc", f".{namespace}.svc").replace(".llm.svc", f".{namespace}.svc")
    found = [item for each in yaml.safe_load_all(text) if each for item in each.get("items", [each]) if "kind" in item]
    for item in found:
        item["metadata"]["namespace"] = namespace
    return found


def deploy(cluster, kubelet, namespace, text, log=None):
    """Create the objects and run their pods, with the recorded status and, for engines, this log. Returns the pods."""
    objects = objects_in(text, namespace)
    templates = (item["spec"]["template"]["spec"] for item in objects if item["kind"] == "Deployment")
    accounts = [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}
        for name in {spec["serviceAccountName"] for spec in templates if "serviceAccountName" in spec}
    ]
    cluster.apply([*accounts, *objects], namespace)
    recorded = {item["metadata"]["name"]: item.get("status", {}) for item in objects if item["kind"] == "Pod"}
    pods = kubelet.pods(namespace)
    for pod in pods:
        status = recorded.get(pod["metadata"]["name"], {}).get("containerStatuses", [{}])[0]
        is_engine = "--kv-transfer-config" in str(pod["spec"])
        # Recorded times are the present's past or future by chance, so a restart is moved to a minute ago.
        if ended := status.get("lastState", {}).get("terminated"):
            status = {"restartCount": status["restartCount"], "lastState": {"terminated": _timeless(ended)}}
        kubelet.run(pod, age=60 if ended else 3600, log=log if is_engine else None, **status)
    return pods


def _timeless(termination):
    return {name: value for name, value in termination.items() if not name.endswith("At")}


def read_manifests(folder):
    return "\n---\n".join(path.read_text() for path in sorted(folder.glob("*.yaml")))


@contextmanager
def serving(address, port, pages):
    """Answer as a pod would. `pages` maps a path to a function that gives its text."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path in pages else 404)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.end_headers()
            self.wfile.write(pages.get(self.path, str)().encode())

        def log_message(self, *_):
            """Keep requests out of the test's output."""

    with ThreadingHTTPServer((address, port), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
