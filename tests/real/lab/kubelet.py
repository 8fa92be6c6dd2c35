"""A stand-in kubelet: it registers nodes, sets pods' status and serves their logs. It runs no container."""

import ipaddress
import json
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from .place import new_folder
from .server import HOST, free_port, wait_for
from .tls import self_signed_certificate

# The API server refuses to proxy to loopback addresses, so pods get documentation ones, put on the lab's own `lo`.
POD_NETWORK = ipaddress.ip_network("198.51.100.0/24")
MERGE = {"Content-Type": "application/merge-patch+json"}


def timestamp(seconds_ago=0):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - seconds_ago))


class Kubelet(ThreadingHTTPServer):
    """`logs` maps (namespace, pod, previous) to text. Use it in a `with` block."""

    def __init__(self, cluster):
        super().__init__((HOST, free_port()), LogHandler)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self_signed_certificate(new_folder("kubelet")))
        self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.api = cluster.api_server
        self.logs = {}
        self.began = time.time() - 600
        self._nodes = set()
        self._addresses = POD_NETWORK.hosts()

    def __enter__(self):
        subprocess.run(["ip", "route", "replace", "local", str(POD_NETWORK), "dev", "lo"], check=True)
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        for name in self._nodes:
            self.api.request("DELETE", f"/api/v1/nodes/{name}")

    def handle_error(self, *_):
        """The API server drops its idle connections without a word."""

    def add_node(self, name):
        if name not in self._nodes:
            status = {
                "addresses": [{"type": "InternalIP", "address": HOST}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": self.server_port}},
            }
            self.api.request("POST", "/api/v1/nodes", json={"metadata": {"name": name}, "status": status})
            # Admission taints a new node as not ready, and the lab runs no controller that would lift it.
            self.api.request("PATCH", f"/api/v1/nodes/{name}", content='{"spec": {"taints": null}}', headers=MERGE)
            self._nodes.add(name)

    def pods(self, namespace):
        """Once every Deployment in the namespace has all of its pods."""

        def created():
            deployments = self.api.get(f"/apis/apps/v1/namespaces/{namespace}/deployments")["items"]
            return all(each["status"].get("updatedReplicas", 0) >= each["spec"]["replicas"] for each in deployments)

        wait_for(created, f"the pods of namespace {namespace}")
        return self.api.get(f"/api/v1/namespaces/{namespace}/pods")["items"]

    def run(self, pod, *, node="node-1", age=3600, log=None, previous_log=None, **status):
        """Bind the pod and call it ready for `age` seconds. `status` overrides its containers'. Returns its address."""
        namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
        path = f"/api/v1/namespaces/{namespace}/pods/{name}"
        self.add_node(pod["spec"].get("nodeName") or node)
        if not pod["spec"].get("nodeName"):
            self.api.request("POST", f"{path}/binding", json={"metadata": {"name": name}, "target": {"name": node}})
            pod["spec"]["nodeName"] = node
        running = {"ready": True, "restartCount": 0, "state": {"running": {"startedAt": timestamp(age)}}, "imageID": ""}
        containers = [{"name": c["name"], "image": c["image"], **running, **status} for c in pod["spec"]["containers"]]
        address = pod["status"].setdefault("podIP", str(next(self._addresses)))
        ready = {"type": "Ready", "status": str(containers[0]["ready"]), "lastTransitionTime": timestamp(age)}
        patch = {"phase": "Running", "podIP": address, "podIPs": [{"ip": address}], "conditions": [ready]}
        body = json.dumps({"status": patch | {"containerStatuses": containers}})
        self.api.request("PATCH", f"{path}/status", content=body, headers=MERGE)
        self.logs[namespace, name, False] = log or ""
        self.logs[namespace, name, True] = previous_log or ""
        return address


class LogHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        _, _, namespace, pod, _ = url.path.split("/")
        text = self.server.logs.get((namespace, pod, query.get("previous") == "true"), "")
        lines = [(self._stamp(number), line) for number, line in enumerate(text.splitlines(keepends=True))]
        lines = lines[-int(query.get("tailLines", 0)) :]
        lines = [(stamp, line) for stamp, line in lines if stamp[:19] >= query.get("sinceTime", "")[:19]]
        body = "".join(f"{stamp} {line}" if "timestamps" in query else line for stamp, line in lines).encode()
        self.send_response(200)
        body = body[: int(query.get("limitBytes", len(body)))]
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _stamp(self, number):
        """Lines are a millisecond apart."""
        second = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(self.server.began + number // 1000))
        return f"{second}.{number % 1000:03}000000Z"

    def log_message(self, *_):
        """Keep requests out of the test's output."""
