"""Targets that misbehave on request, sources that say what they are told to, and ways to read the agent."""

import contextlib
import json
import socket
import struct
import threading
import time
from socketserver import StreamRequestHandler, ThreadingTCPServer

from prometheus_client.parser import text_string_to_metric_families

from kvdoctor.model import Basis, Certainty, Component, Finding, Origin, Role, Severity, Snapshot
from kvdoctor.model.source import Source

PATIENCE_SECONDS = 60
DRIP_SECONDS = 0.02


def wait_for(condition, description):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (outcome := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {description}"
        time.sleep(0.02)
    return outcome


def samples(text, name):
    """The labels and value of each series of this name in Prometheus text."""
    families = text_string_to_metric_families(text.decode() if isinstance(text, bytes) else text)
    return [(each.labels, each.value) for family in families for each in family.samples if each.name == name]


def value(text, name, **labels):
    found = [number for has, number in samples(text, name) if labels.items() <= has.items()]
    assert len(found) <= 1, found
    return found[0] if found else None


def log_entries(text, event):
    return [entry for entry in map(json.loads, text.splitlines()) if entry["event"] == event]


def finding(check="fault", subject="engine", severity="critical", **fields):
    defaults = {"id": f"{check}:{subject}", "summary": "It is broken.", "fix": "Mend it.", "workload": subject}
    fields = defaults | {"components": [subject], "certainty": Certainty.OBSERVED} | fields
    return Finding(check=check, subject=subject, severity=Severity(severity), **fields)


def component(name="engine", role=Role.DAEMON, **fields):
    """One that counts as examined, and in which no check finds anything."""
    return Component(name=name, role=role, basis=Basis.LAUNCH, origin=Origin(name), **fields)


class Scripted(Source):
    """Each reading is what `read` returns."""

    def __init__(self, read=Snapshot, name="scripted"):
        self.name = name
        self.read = read

    def collect(self):
        return self.read()


class Target(ThreadingTCPServer):
    """An HTTP server with `pages` by path, and a Redis with the page `INFO`.

    While `fault` names a method of its handler, that answers instead.
    """

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, pages=None, fault=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.url = f"http://{self.address}"
        self.pages = pages or {}
        self.fault = fault
        self.location = ""
        self.requests = []
        self.bodies = []
        self.connections = set()
        self.bytes_sent = 0
        self.ending = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(1,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.ending.set()
        # This wakes its loop, so that a hundred targets need not poll beside what a benchmark times.
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.shutdown()
        self.server_close()


class _Handler(StreamRequestHandler):
    def handle(self):
        self.server.connections.add(self)
        with contextlib.suppress(OSError):
            first = self.rfile.readline().decode(errors="replace")
            self.is_http = "HTTP/" in first
            self.headers = {}
            if self.is_http:
                while line := self.rfile.readline().decode().strip():
                    name, _, text = line.partition(": ")
                    self.headers[name.lower()] = text
                self.path = first.split()[1]
                self.server.requests.append((self.path, self.headers))
            if first:
                getattr(self, self.server.fault or "answer")()
        self.server.connections.discard(self)

    def answer(self):
        if not self.is_http:
            info = self.server.pages["INFO"].encode()
            self.wfile.write(b"$%d\r\n%s\r\n" % (len(info), info))
            self.hang()
            return
        if size := int(self.headers.get("content-length", 0)):
            self.server.bodies.append(self.rfile.read(size))
        page = self.server.pages.get(self.path)
        self.reply("404 Not Found" if page is None else "200 OK", (page() if callable(page) else page or "").encode())

    def reply(self, status, body=b"", more=""):
        head = f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n{more}\r\n"
        self.wfile.write(head.encode() + body)

    def hang(self):
        while self.rfile.read1(4096):
            pass

    def drip_body(self):
        self.drip(b"HTTP/1.1 200 OK\r\n\r\n" if self.is_http else b"$1000000\r\n")

    def drip_head(self):
        self.drip(b"HTTP/1.1 200 OK\r\nServer: " if self.is_http else b"+")

    def drip(self, start):
        self.wfile.write(start)
        while not self.server.ending.wait(DRIP_SECONDS):
            self.wfile.write(b"x")

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.rfile.close()
        self.connection.close()

    def garbage(self):
        self.wfile.write(bytes(range(128, 256)) * 8 + b"\r\n\r\n")
        self.hang()

    def garbage_page(self):
        if self.is_http:
            self.reply("200 OK", bytes(range(256)) * 8)
        else:
            self.wfile.write(b"$not a length\r\n")
            self.hang()

    def flood(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n" if self.is_http else b"$100000000\r\n")
        for _ in range(100):
            self.wfile.write(b"x" * 1_000_000)
            self.server.bytes_sent += 1_000_000

    def redirect(self):
        self.reply("302 Found", more=f"Location: {self.server.location}\r\n")
