"""Redis and Valkey."""

import contextlib
from urllib.parse import quote

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from .server import HOST, Server, free_port, wait_for
from .tls import self_signed_certificate


class Redis(Server):
    """Redis without persistence. `config` holds its own options: {"maxmemory": "64mb"}.

    `client` is a redis-py client for it. With `tls`, `ca_file` is the certificate to trust.
    """

    def __init__(self, config=None, *, password=None, tls=False, valkey=False, **options):
        program = "valkey-server" if valkey else "redis-server"
        super().__init__(program, **options)
        self.password = password
        self.ca_file = self.key_file = None
        settings = {"bind": HOST, "port": self.port, "save": ""}
        if password:
            settings["requirepass"] = password
        if tls:
            self.ca_file, self.key_file = self_signed_certificate(self.folder)
            settings |= {
                "port": 0,
                "tls-port": self.port,
                "tls-cert-file": self.ca_file,
                "tls-key-file": self.key_file,
                "tls-ca-cert-file": self.ca_file,
                "tls-auth-clients": "no",
            }
        self.command = [program]
        for name, value in (settings | (config or {})).items():
            self.command += [f"--{name}", value]
        self.client = redis.Redis(
            HOST,
            self.port,
            password=password,
            ssl=tls,
            ssl_ca_certs=self.ca_file,
            ssl_certfile=self.ca_file,
            ssl_keyfile=self.key_file,
            socket_timeout=60,
            retry=Retry(NoBackoff(), retries=1),
        )

    @property
    def url(self):
        """The address as a client would be given it, password included."""
        scheme = "rediss" if self.ca_file else "redis"
        credentials = f":{quote(self.password, safe='')}@" if self.password else ""
        return f"{scheme}://{credentials}{self.address}"

    def is_ready(self):
        try:
            return self.client.ping()
        except redis.ConnectionError:
            return False


class RedisCluster(contextlib.ExitStack):
    """Three primaries, in `nodes`, that share all the slots. The arguments are those of each Redis."""

    def __init__(self, config=None, **options):
        super().__init__()
        settings = {"cluster-enabled": "yes", "cluster-node-timeout": 3000} | (config or {})
        self._bus_ports = [free_port() for _ in range(3)]
        self.nodes = [Redis(settings | {"cluster-port": port}, **options) for port in self._bus_ports]

    def __enter__(self):
        first = self.nodes[0]
        for node, slots in zip(self.nodes, ((0, 5460), (5461, 10922), (10923, 16383)), strict=True):
            self.enter_context(node).client.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
            node.client.execute_command("CLUSTER", "MEET", HOST, first.port, self._bus_ports[0])
        wait_for(lambda: all(self.state(node) == "ok" for node in self.nodes), "the cluster to form")
        return self

    @property
    def url(self):
        credentials = self.nodes[0].url.removeprefix("redis://").removesuffix(self.nodes[0].address)
        return f"redis-cluster://{credentials}{','.join(node.address for node in self.nodes)}"

    def state(self, node):
        return node.client.execute_command("CLUSTER INFO")["cluster_state"]


class Sentinel(Redis):
    """Watches `primary` under the name "cache"."""

    def __init__(self, primary, quorum=2, **options):
        super().__init__(**options)
        lines = [f"monitor cache {HOST} {primary.port} {quorum}", "down-after-milliseconds cache 3000"]
        lines += ["failover-timeout cache 5000", *([f"auth-pass cache {primary.password}"] if primary.password else [])]
        config = self.folder / "sentinel.conf"
        config.write_text("".join(f"sentinel {line}\n" for line in lines))
        self.command = ["redis-server", config, "--sentinel", "--bind", HOST, "--port", self.port]

    @property
    def watched(self):
        """What it knows of the primary: status, address, slaves and sentinels."""
        return self.client.info("sentinel")["master0"]
