"""A made-up /proc and cgroup tree, and small servers for its processes to listen as."""

import shutil
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import StreamRequestHandler, ThreadingTCPServer

from kvdoctor.app.observer import Observer
from kvdoctor.app.options import Options
from kvdoctor.app.sources import open_sources
from kvdoctor.diagnosis import diagnose
from kvdoctor.model.units import GIB, KIB
from tests.support import checked

OUR_NETWORK = "net:[1]"
VLLM_PAGE = 'vllm:num_requests_running{model_name="m"} 0\nprocess_start_time_seconds 1000\n'


class FakeMachine:
    def __init__(self, root):
        self.proc, self.cgroups, self.shm = (root / name for name in ("proc", "cgroup", "shm"))
        for folder in (self.proc / "self/ns", self.cgroups, self.shm):
            folder.mkdir(parents=True)
        (self.proc / "self/ns/net").symlink_to(OUR_NETWORK)
        (self.proc / "stat").write_text("btime 1700000000\n")
        self.set_memory(used=GIB)
        self.set_oom_kills(0)
        self.cgroup("server")

    def set_memory(self, used, total=512 * GIB):
        lines = f"MemTotal: {total // KIB} kB\nMemFree: 1 kB\nMemAvailable: {int(total - used) // KIB} kB\n"
        (self.proc / "meminfo").write_text(lines)

    def set_oom_kills(self, count):
        (self.proc / "vmstat").write_text(f"oom_kill {count}\n")

    def process(self, pid, command, *, env=None, ports=(), parent=1, cgroup="0::/server", network=OUR_NETWORK, **more):
        """`more` may give `started`, `pages` of memory, and the `bind` address."""
        folder = self.proc / str(pid)
        for name in ("fd", "ns", "net", "root/dev"):
            (folder / name).mkdir(parents=True)
        address = int.from_bytes(socket.inet_aton(more.get("bind", "127.0.0.1")), sys.byteorder)
        rows = [f" 0: {address:08X}:{port:04X} 00000000:0000 0A 0:0 0:0 0 0 0 {port} 1\n" for port in ports]
        write(
            folder,
            {
                "cmdline": "\0".join(map(str, command)) + "\0",
                "environ": "".join(f"{name}={value}\0" for name, value in ({"PATH": "/bin"} | (env or {})).items()),
                "stat": f"{pid} (a) b) S {parent} {'0 ' * 17}{more.get('started', 100)} 0\n",
                "statm": f"0 {more.get('pages', 10)} 0\n",
                "cgroup": f"{cgroup}\n",
                "net/tcp": "  sl  local_address\n" + "".join(rows),
            },
        )
        (folder / "ns/net").symlink_to(network)
        (folder / "root/dev/shm").symlink_to(self.shm)
        for port in ports:
            (folder / "fd" / str(port)).symlink_to(f"socket:[{port}]")
        return folder

    def end(self, pid):
        shutil.rmtree(self.proc / str(pid))

    def cgroup(self, path, limit="max", anon=0, shmem=0, cache=0, kills=0, procs="", root=None):
        stat = f"anon {int(anon)}\nfile {cache + shmem}\nshmem {shmem}\n"
        files = {"memory.max": limit, "memory.stat": stat, "memory.events": f"oom_kill {kills}", "cgroup.procs": procs}
        write((root or self.cgroups) / path, files)

    def options(self, **more):
        roots = {"proc_root": str(self.proc), "cgroup_root": str(self.cgroups), "shm_root": str(self.shm)}
        return Options(**{"host": True, "timeout": 30.0} | roots | more)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(str(text))


class Watch:
    """An observer, with the snapshot and the report of its last cycle."""

    def __init__(self, options):
        self.options = options
        self.observer = Observer(open_sources(options), options)

    def cycle(self):
        self.snapshot = self.observer.observe()
        self.report = checked(diagnose(self.snapshot, self.options.rules))
        return self.report

    @property
    def servers(self):
        return [each for each in self.snapshot.components if each.role != "host"]


class Served:
    """`requests` lists what was asked of it."""

    def __enter__(self):
        self.port, self.requests, self.daemon_threads = self.server_address[1], [], True
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Web(Served, ThreadingHTTPServer):
    def __init__(self, pages=None):
        super().__init__(("127.0.0.1", 0), WebHandler)
        self.pages = pages or {"/metrics": VLLM_PAGE, "/health": ""}
        self.answering = threading.Event()
        self.answering.set()


class WebHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers.get("Authorization")))
        if self.server.answering.is_set():
            body = self.server.pages.get(self.path)
            self.send_response(404 if body is None else 200)
            self.end_headers()
            self.wfile.write((body or "").encode())
        else:
            self.rfile.read()

    def log_message(self, *_):
        pass


class Store(Served, ThreadingTCPServer):
    """Answers INFO with `info`, or with `error`."""

    def __init__(self, error="", **info):
        super().__init__(("127.0.0.1", 0), StoreHandler)
        self.error = error
        self.info = {
            "redis_version": "7.0.15",
            "used_memory": 0,
            "maxmemory": 0,
            "maxmemory_policy": "allkeys-lru",
        } | info

    @property
    def title(self):
        return [f"/usr/bin/redis-server 127.0.0.1:{self.port}"]


class StoreHandler(StreamRequestHandler):
    def handle(self):
        for line in self.rfile:
            if line.strip() == b"INFO":
                self.server.requests.append("INFO")
                text = "".join(f"{name}:{value}\r\n" for name, value in self.server.info.items())
                reply = f"-{self.server.error}" if self.server.error else f"${len(text)}\r\n{text}"
                self.wfile.write(f"{reply}\r\n".encode())
