"""A server process that a test can start, break and bring back."""

import contextlib
import itertools
import os
import signal
import socket
import subprocess
import time
from typing import ClassVar

import httpx
from prometheus_client.parser import text_string_to_metric_families

from .place import new_folder

HOST = "127.0.0.1"
LOG_TAIL_LINES = 40
STOP_SECONDS = 20

# Below the ephemeral range, so that no outgoing connection takes the port of a server that is restarting.
_ports = itertools.count(20000)


class LabError(AssertionError):
    """A server or a condition did not come about. It fails the test."""


def free_port():
    """A port that nothing listens on and that this process has not handed out before."""
    return next(port for port in _ports if not is_listening(port))


def is_listening(port):
    with socket.socket() as probe:
        probe.settimeout(5)
        return probe.connect_ex((HOST, port)) == 0


def wait_for(condition, description, timeout=120, interval=0.25):
    """Poll `condition()` and return its first true value. An HTTP or connection error means "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            outcome = condition()
            if outcome:
                return outcome
        except (httpx.HTTPError, ConnectionError) as error:
            outcome = error
        if time.monotonic() > deadline:
            raise LabError(f"waited {timeout} s for {description}; last saw {outcome!r}")
        time.sleep(interval)


class Server:
    """A command in its own process group, ready once `port` accepts connections.

    `with server:` starts it and kills it. `env` adds to the environment, and `cgroup` is a MemoryCgroup to run in.
    The port, the working `folder` and the log at `log_path` stay the same across restarts.
    """

    start_seconds = 300
    launched: ClassVar[dict] = {}  # an ordered set, for failure reports

    def __init__(self, name, command=(), *, port=None, env=None, cgroup=None):
        self.name = name
        self.command = list(command)
        self.port = port or free_port()
        self.env = dict(env or {})
        self.cgroup = cgroup
        self.folder = new_folder(name)
        self.log_path = self.folder / f"{name}.log"
        self.process = None
        self._log_start = 0

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    @property
    def address(self):
        return f"{HOST}:{self.port}"

    @property
    def pid(self):
        return self.process.pid

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def is_ready(self):
        return is_listening(self.port)

    def launch(self):
        """Start the process without waiting for it."""
        if self.running:
            raise LabError(f"{self.name} is already running")
        self.kill()
        command = [str(word) for word in self.command]
        if self.cgroup:
            command = self.cgroup.wrap(command)
        with self.log_path.open("ab") as log:
            self._log_start = log.tell()
            self.process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=os.environ | {name: str(value) for name, value in self.env.items()},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        Server.launched[self] = None
        return self

    def wait_until_ready(self):
        try:
            wait_for(lambda: not self.running or self.is_ready(), f"{self.name} to be ready", self.start_seconds)
            if not self.running:
                raise LabError(f"{self.name} exited with status {self.process.returncode} before it was ready")
        except LabError as error:
            self.kill()
            raise LabError(f"{error}\n--- end of {self.log_path}\n{self.log_tail()}") from None
        return self

    def start(self):
        return self.launch().wait_until_ready()

    def kill(self):
        """SIGKILL the server and its children. Harmless when it is not running."""
        if self.process:
            self._signal_group(signal.SIGKILL)
            self.process.wait()

    def stop(self):
        """SIGTERM the server, kill what is left after a grace period, and return its exit status."""
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(STOP_SECONDS)
        self.kill()
        return self.process.returncode

    @contextlib.contextmanager
    def frozen(self):
        """Hang the server for the length of a `with` block: it accepts connections and never answers."""
        self._signal_group(signal.SIGSTOP)
        try:
            yield self
        finally:
            self._signal_group(signal.SIGCONT)

    def log(self):
        """What the server has printed since it was last launched."""
        return self.log_path.read_bytes()[self._log_start :].decode(errors="replace")

    def log_tail(self):
        return "\n".join(line[:400] for line in self.log().splitlines()[-LOG_TAIL_LINES:])

    def _signal_group(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)


class HttpServer(Server):
    """A server that is ready once `ready_path` answers 200."""

    def __init__(self, name, command=(), *, ready_path, **options):
        super().__init__(name, command, **options)
        self.ready_path = ready_path

    @property
    def url(self):
        return f"http://{self.address}"

    def is_ready(self):
        return self.request("GET", self.ready_path, timeout=10).is_success

    def request(self, method, path, timeout=120, **options):
        """An httpx request that raises on an error status."""
        # Plain HTTP: verify=False only saves loading the CA bundle on every call.
        response = httpx.request(method, self.url + path, timeout=timeout, verify=False, **options)
        return response.raise_for_status()

    def get(self, path, **params):
        """The JSON at `path`."""
        return self.request("GET", path, params=params).json()

    def metric(self, name, **labels):
        """The sum of the samples on /metrics with this name and these labels; 0 when there is none."""
        lines = [line for line in self.request("GET", "/metrics").text.splitlines() if line.startswith(name)]
        return sum(
            sample.value
            for family in text_string_to_metric_families("\n".join(lines))
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )
