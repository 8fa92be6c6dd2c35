"""A real memory limit, enforced by the kernel."""

import tempfile
from pathlib import Path

import pytest

from .server import wait_for


class MemoryCgroup:
    """A child of this process's memory cgroup, without swap, for the length of a `with` block.

    Pass it to a server as `cgroup=`, and end the server first. Skips the test without root and cgroup v1.
    """

    def __init__(self, limit_bytes):
        self.limit_bytes = limit_bytes
        self.path = None

    def __enter__(self):
        parent = own_memory_cgroup()
        try:
            self.path = Path(tempfile.mkdtemp(prefix="kvdoctor-lab-", dir=parent))
        except OSError as error:
            pytest.skip(f"needs root, to make a memory cgroup in {parent}: {error.strerror}")
        (self.path / "memory.limit_in_bytes").write_text(str(self.limit_bytes))
        (self.path / "memory.swappiness").write_text("0")
        return self

    def __exit__(self, *_):
        wait_for(lambda: not (self.path / "cgroup.procs").read_text(), f"the processes in {self.path} to end")
        self.path.rmdir()

    def wrap(self, command):
        """The command, made to join this cgroup before it allocates anything."""
        return ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(self.path / "cgroup.procs"), *command]

    def oom_kills(self):
        counters = dict(line.split() for line in (self.path / "memory.oom_control").read_text().splitlines())
        return int(counters["oom_kill"])


def own_memory_cgroup():
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if "memory" in controllers.split(","):
            return Path("/sys/fs/cgroup/memory", path.lstrip("/"))
    pytest.skip("needs the cgroup v1 memory controller, which this machine does not mount")
