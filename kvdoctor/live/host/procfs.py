"""Reading /proc. A process can end, or belong to someone else, at any moment: what cannot be read is None."""

import os
import stat
from pathlib import Path

from msgspec import Struct

from kvdoctor.model import limits


class Status(Struct, frozen=True):
    parent: int
    start_ticks: int
    """With the pid, this tells one process from a later one."""


def read_text(path: Path | str) -> str | None:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - called for every process; a Path costs more
            return file.readall().decode(errors="replace")
    except OSError:
        return None


def read_counters(path: Path) -> dict[str, int]:
    """Lines of a name and a number, as in meminfo, vmstat and memory.stat."""
    rows = (line.split() for line in (read_text(path) or "").splitlines())
    return {row[0].rstrip(":"): int(row[1]) for row in rows if len(row) > 1 and row[1].isdecimal()}


def link_target(path: Path | str) -> str | None:
    try:
        return os.readlink(path)  # noqa: PTH115 - the target is no path
    except OSError:
        return None


def file_status(path: Path | str) -> os.stat_result | None:
    try:
        return os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return None


class Proc:
    def __init__(self, root: str) -> None:
        self.root = Path(root)

    def path(self, pid: int, name: str) -> Path:
        return self.root / str(pid) / name

    def pids(self) -> set[int]:
        """Raises OSError."""
        return {int(name) for name in os.listdir(self.root) if name.isdecimal()}  # noqa: PTH208

    def status(self, pid: int) -> Status | None:
        # The program's name comes first, in brackets, and may hold anything.
        fields = (read_text(f"{self.root}/{pid}/stat") or "").rpartition(")")[2].split()
        if len(fields) < 20 or fields[0] in "ZX" or not (fields[1] + fields[19]).isdecimal():
            return None
        return Status(int(fields[1]), int(fields[19]))

    def is_stopped(self, pid: int) -> bool:
        return (read_text(f"{self.root}/{pid}/stat") or "").rpartition(")")[2].split()[:1] == ["T"]

    def command(self, pid: int) -> list[str]:
        return (read_text(f"{self.root}/{pid}/cmdline") or "").rstrip("\0 ").split("\0")

    def environment(self, pid: int) -> dict[str, str] | None:
        """As it was at the start. None also where the process has written its title over it."""
        entries = (read_text(self.path(pid, "environ")) or "").removesuffix("\0").split("\0")
        if not all("=" in entry for entry in entries):
            return None
        return {name: value for name, _, value in (entry.partition("=") for entry in entries)}

    def private_memory(self, pid: int) -> int:
        pages = (read_text(self.path(pid, "statm")) or "").split()[1:3]
        if len(pages) < 2 or not "".join(pages).isdecimal():
            return 0
        return (int(pages[0]) - int(pages[1])) * os.sysconf("SC_PAGE_SIZE")

    def socket_inodes(self, pid: int) -> set[str] | None:
        folder = self.path(pid, "fd")
        try:
            targets = [link_target(f"{folder}/{name}") for name in os.listdir(folder)]  # noqa: PTH208
        except OSError:
            return None
        if targets and not any(targets):
            return None
        return {target[len("socket:[") : -1] for target in targets if target and target.startswith("socket:[")}

    def inside(self, pid: int, path: str) -> Path:
        """Where a path that the process names is found from here, whatever its mounts."""
        return self.path(pid, "root" if path.startswith("/") else "cwd") / path.lstrip("/")

    def file_text(self, pid: int, path: str) -> str | None:
        """Never a pipe or a device, which reading would block on or change."""
        status = file_status(self.inside(pid, path))
        readable = status and stat.S_ISREG(status.st_mode) and status.st_size <= limits.DOCUMENT_BYTES
        return read_text(self.inside(pid, path)) if readable else None

    def start_time(self, status: Status) -> float | None:
        boot = read_counters(self.root / "stat").get("btime")
        return boot + status.start_ticks / os.sysconf("SC_CLK_TCK") if boot else None
