"""LMCache's servers, and its in-process engine run alone."""

import json
import random
from multiprocessing.connection import Client
from pathlib import Path

from .place import installed
from .server import HOST, HttpServer, LabError, Server, free_port

CURRENT = "0.5.7.post1"
LAST_WITH_LEGACY_SERVER = "0.5.6"
CHUNK_TOKENS = 256


def engine_environment(version=CURRENT):
    """The variables for a program of the engine's venv. `version` may also be "0.5.6" or "0.4.7"."""
    return {
        "PYTHONPATH": "" if version == CURRENT else installed(f"lmcache-{version}").resolve(strict=True),
        "PYTHONHASHSEED": 0,
        "PYTHONUNBUFFERED": 1,
        "OMP_NUM_THREADS": 1,
    }


class Coordinator(HttpServer):
    """The MP coordinator. Version "0.4.7" has the /l2 routes."""

    def __init__(self, *arguments, version=CURRENT, **options):
        super().__init__("coordinator", ready_path="/healthz", **options)
        self.env = engine_environment(version) | self.env
        self.command = [installed("engine/bin/lmcache"), "coordinator", "--host", HOST, "--port", self.port, *arguments]
        self._quota_path = "/l2/quota" if version == "0.4.7" else "/quota"

    def set_quota(self, salt, limit_gb):
        self.request("PUT", f"{self._quota_path}/{salt}", json={"limit_gb": limit_gb})


class MPServer(HttpServer):
    """The multiprocess cache server: `url` is its HTTP side, and engines connect to `zmq_port`.

    `redis` becomes its L2, and it reports to `coordinator`. `arguments` are further flags.
    """

    def __init__(self, *arguments, redis=None, coordinator=None, l1_size_gb=0.5, version=CURRENT, **options):
        super().__init__("mp-server", ready_path="/healthcheck", **options)
        self.zmq_port = free_port()
        self.instance_id = f"mp-{self.port}"
        self.env = engine_environment(version) | self.env
        self.command = [
            *(installed("engine/bin/lmcache"), "server", "--instance-id", self.instance_id),
            *("--host", HOST, "--port", self.zmq_port, "--http-host", HOST, "--http-port", self.port),
            *("--l1-size-gb", l1_size_gb, "--no-l1-use-lazy", "--eviction-policy", "LRU"),
            *("--supported-transfer-mode", "auto"),
        ]
        if redis:
            adapter = {"type": "resp", "host": HOST, "port": redis.port, "num_workers": 2}
            if redis.password:
                adapter["password"] = redis.password
            self.command += ["--l2-adapter", json.dumps(adapter)]
        if coordinator:
            self.command += ["--coordinator-url", coordinator.url, "--coordinator-advertise-ip", HOST]
            self.command += ["--coordinator-event-reporting"]
        self.command += arguments

    def clear_l1(self):
        self.request("POST", "/cache/clear")


class LegacyServer(Server):
    """The lm:// cache server, which never evicts."""

    def __init__(self, **options):
        super().__init__("legacy-server", **options)
        self.env = engine_environment(LAST_WITH_LEGACY_SERVER) | self.env
        self.command = [installed("engine/bin/python"), "-m", "lmcache.v1.server", HOST, self.port]

    @property
    def url(self):
        return f"lm://{self.address}"


class StandaloneEngine(HttpServer):
    """The in-process engine with LMCache's own mock GPU connector; `url` is the worker's internal API.

    Configure it through `env`. With a `remote_url` its CPU tier is off, so that hits come from the store;
    lm:// needs version "0.5.6" or older. A chunk takes 5,898,240 bytes.
    """

    def __init__(self, remote_url=None, *, version=CURRENT, **options):
        super().__init__("standalone-engine", ready_path="/metrics", **options)
        settings = {
            "LMCACHE_MAX_LOCAL_CPU_SIZE": 0.25,
            "LMCACHE_INTERNAL_API_SERVER_ENABLED": "true",
            "LMCACHE_INTERNAL_API_SERVER_HOST": HOST,
            "LMCACHE_INTERNAL_API_SERVER_PORT_START": self.port - 1,  # the first worker adds 1
        }
        if remote_url:
            settings |= {"LMCACHE_REMOTE_URL": remote_url, "LMCACHE_LOCAL_CPU": "false"}
        self.env = engine_environment(version) | settings | self.env
        self._socket_path = self.folder / "control"
        # -P keeps the driver's folder, with its own lmcache.py and redis.py, off the import path.
        driver = Path(__file__).with_name("standalone_driver.py")
        self.command = [installed("engine/bin/python"), "-P", driver, self._socket_path]

    def store(self, chunks=2):
        """Store new random tokens and return them. The write to a remote store finishes in the background."""
        tokens = random.choices(range(50_000), k=chunks * CHUNK_TOKENS)
        self._call("store", tokens)
        return tokens

    def lookup(self, tokens):
        """How many of the tokens are cached."""
        return self._call("lookup", tokens)

    def retrieve(self, tokens):
        """How many of the tokens could be loaded."""
        return self._call("retrieve", tokens)

    def _call(self, operation, tokens):
        with Client(str(self._socket_path)) as connection:
            connection.send((operation, tokens))
            if not connection.poll(120):
                raise LabError(f"{self.name} did not finish a {operation}\n{self.log_tail()}")
            return connection.recv()
