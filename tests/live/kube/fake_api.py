"""A small stand-in API server, for the faults that a real one will not make on demand. tests/real has the real one."""

import json
import queue
import threading
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import yaml

from tests.support import engine


def eventually(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "the condition did not come about"
        time.sleep(0.05)
    return outcome


def stamp(seconds_ago):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - seconds_ago))


def pod_of(manifest, number=0, *, node="node-1", age=3600, **status):
    """A ready pod of a workload given as YAML. `status` overrides its container's."""
    workload = yaml.safe_load(manifest)
    name, pod = workload["metadata"]["name"], workload["spec"]["template"]
    by_replica_set = workload["kind"] == "Deployment"
    owner = (
        {"kind": "ReplicaSet", "name": f"{name}-5f7b9"} if by_replica_set else {"kind": workload["kind"], "name": name}
    )
    pod["metadata"] |= {"name": f"{name}-{number}", "namespace": "llm", "uid": f"{name}-{number}"}
    pod["metadata"] |= {"ownerReferences": [owner]}
    pod["metadata"]["labels"]["pod-template-hash"] = "5f7b9"
    pod["spec"]["nodeName"] = node
    running = {"name": "main", "ready": True, "restartCount": 0, "state": {"running": {"startedAt": stamp(age)}}}
    return pod | {"kind": "Pod", "status": {"phase": "Running", "containerStatuses": [running | status]}}


def oversized(name="chat"):
    return engine(name, env={"LMCACHE_MAX_LOCAL_CPU_SIZE": "300"})


class FakeApi(ThreadingHTTPServer):
    """`objects` is by plural. `routes` maps a path's end to a function of the query that gives (status, body)."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.objects = defaultdict(list)
        self.routes = {}
        self.groups = {}
        """The kinds of each API group."""
        self.faults = defaultdict(list)
        """For a plural, the statuses of its next listings. None lets one through."""
        self.changes = defaultdict(queue.Queue)
        self.requests = []
        self.watch_status = 200
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def add(self, *objects):
        for item in objects:
            item = yaml.safe_load(item) if isinstance(item, str) else item
            self.objects[f"{item['kind'].lower()}s"].append(item)

    def announce(self, change, pod):
        self.changes["pods"].put(
            {"type": change, "object": pod | {"metadata": pod["metadata"] | {"resourceVersion": "2"}}}
        )

    def listings(self, plural):
        return [query for path, query, _ in self.requests if path.endswith(f"/{plural}") and "watch" not in query]

    def kubeconfig(self, user=None):
        return {
            "clusters": [{"name": "test", "cluster": {"server": self.url}}],
            "users": [{"name": "test", "user": user or {"token": "test-token"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "llm"}}],
            "current-context": "test",
        }

    def stop(self):
        self.shutdown()
        self.server_close()
        for changes in list(self.changes.values()):
            changes.put(None)

    def handle_error(self, *_):
        """Clients hang up on watches."""


def refusal(status):
    return status, {"kind": "Status", "message": f"refused with {status}"}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        api, url = self.server, urlsplit(self.path)
        path, query, last = url.path, dict(parse_qsl(url.query)), url.path.rpartition("/")[2]
        api.requests.append((path, query, self.headers.get("Authorization")))
        if route := next((answer for end, answer in api.routes.items() if path.endswith(end)), None):
            self._send(*route(query))
        elif path == "/apis":
            self._send(200, {"groups": [{"name": name, "versions": [{"version": "v1"}]} for name in api.groups]})
        elif last == "v1":
            kinds = api.groups[path.split("/")[2]]
            self._send(200, {"resources": [{"kind": kind, "name": f"{kind.lower()}s"} for kind in kinds]})
        elif last == "log" or "/proxy/" in path:
            self._send(200 if last == "log" else 404, "")
        elif "watch" in query:
            self._watch(api.changes[last]) if api.watch_status == 200 else self._send(*refusal(api.watch_status))
        elif api.faults[last] and (status := api.faults[last].pop(0)):
            self._send(*refusal(status))
        else:
            start = int(query.get("continue", 0))
            end = start + int(query["limit"])
            following = {"continue": str(end)} if end < len(api.objects[last]) else {}
            self._send(200, {"metadata": {"resourceVersion": "1", **following}, "items": api.objects[last][start:end]})

    def do_PATCH(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self._send(200, {"path": self.path, "type": self.headers["Content-Type"], "body": json.loads(body)})

    def _send(self, status, body):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def _watch(self, changes):
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        while change := changes.get():
            line = json.dumps(change).encode() + b"\n"
            self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))
        self.close_connection = True

    def log_message(self, *_):
        """Keep requests out of the test's output."""
