"""Redis and Valkey."""

from urllib.parse import quote

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from .server import HOST, Server
from .tls import self_signed_certificate


class Redis(Server):
    """Redis without persistence. `config` holds its own options: {"maxmemory": "64mb"}.

    `client` is a redis-py client for it. With `tls`, `ca_file` is the certificate to trust.
    """

    def __init__(self, config=None, *, password=None, tls=False, valkey=False, **options):
        program = "valkey-server" if valkey else "redis-server"
        super().__init__(program, **options)
        self.password = password
        self.ca_file = None
        settings = {"bind": HOST, "port": self.port, "save": ""}
        if password:
            settings["requirepass"] = password
        if tls:
            self.ca_file, key = self_signed_certificate(self.folder)
            settings |= {
                "port": 0,
                "tls-port": self.port,
                "tls-cert-file": self.ca_file,
                "tls-key-file": key,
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
