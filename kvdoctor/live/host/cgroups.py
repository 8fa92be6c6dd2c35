"""The memory cgroup of another process, under v1 or v2."""

from pathlib import Path

from kvdoctor.live.host.procfs import Proc, read_counters, read_text
from kvdoctor.model.machine import Cgroup

_UNLIMITED = 2**60
_DEEPEST_SIBLING = 4
_HIGH = "memory.high"
_LIMITS = {1: ("memory.limit_in_bytes",), 2: ("memory.max", _HIGH)}


class CgroupFolder:
    def __init__(self, folder: Path, mount: Path, version: int) -> None:
        self._folder = folder
        self._mount = mount
        self._version = version

    def read(self) -> Cgroup | None:
        """The figures of the level with the tightest limit, which may be the pod or the slice above the process."""
        levels = [self._folder, *(parent for parent in self._folder.parents if parent.is_relative_to(self._mount))]
        files = [level / name for name in _LIMITS[self._version] for level in reversed(levels)]
        limits = {file: limit for file in files if (limit := _limit(file))}
        tightest = min(limits, key=limits.__getitem__, default=files[len(levels) - 1])
        limit, level = limits.get(tightest), tightest.parent
        counters = read_counters(level / "memory.stat")
        if self._version == 1:
            anonymous, cached = counters.get("total_rss"), counters.get("total_cache", 0)
            shared, kernel = counters.get("total_shmem", 0), 0
            if not limit and counters.get("hierarchical_memory_limit", _UNLIMITED) < _UNLIMITED:
                limit = counters["hierarchical_memory_limit"]
        else:
            anonymous, cached, shared = counters.get("anon"), counters.get("file", 0), counters.get("shmem", 0)
            kernel = sum(counters.get(name, 0) for name in ("slab_unreclaimable", "kernel_stack", "pagetables", "sock"))
        if anonymous is None:
            return None
        return Cgroup(str(level), limit, anonymous + kernel, shared, max(0, cached - shared), tightest.name == _HIGH)

    def oom_kills(self) -> int | None:
        return read_counters(self._folder / ("memory.oom_control", "memory.events")[self._version - 1]).get("oom_kill")


def _limit(file: Path) -> int | None:
    text = (read_text(file) or "").strip()
    return int(text) if text.isdecimal() and int(text) < _UNLIMITED else None


def find_cgroup(pid: int, proc: Proc, root: str) -> CgroupFolder | None:
    """None rather than a guess: in a sidecar, the root is the sidecar's own cgroup."""
    membership = _membership(read_text(proc.path(pid, "cgroup")) or "")
    if not membership:
        return None
    version, path = membership
    controller = "memory" if version == 1 else ""
    mount = Path(root, controller)
    names = [name for name in path.split("/") if name not in ("", "..")]
    outside_our_namespace = "/../" in f"{path}/"
    if not outside_our_namespace and (names or _is_root_of(mount, pid)) and _has_memory(mount.joinpath(*names)):
        return CgroupFolder(mount.joinpath(*names), mount, version)
    # A container's runtime mounts its own cgroup in place of the root.
    for view in (mount, proc.inside(pid, f"/sys/fs/cgroup/{controller}")):
        if _holds(view, pid):
            return CgroupFolder(view, view, version)
    if outside_our_namespace and names and (sibling := _search(mount, names)):
        return CgroupFolder(sibling, mount, version)
    return None


def _membership(text: str) -> tuple[int, str] | None:
    """On a machine with both, memory is under v1."""
    rows = [row for row in (line.split(":", 2) for line in text.splitlines()) if len(row) == 3]
    first = [(1, path) for _, controllers, path in rows if "memory" in controllers.split(",")]
    second = [(2, path) for number, _, path in rows if number == "0"]
    return next(iter(first + second), None)


def _is_root_of(mount: Path, pid: int) -> bool:
    """`/` is the root of kvdoctor's cgroup namespace, which is not what a mounted host tree has at its top."""
    return not (mount / "cgroup.procs").exists() or _holds(mount, pid)


def _has_memory(folder: Path) -> bool:
    return read_text(folder / "memory.stat") is not None


def _holds(folder: Path, pid: int) -> bool:
    return _has_memory(folder) and str(pid) in (read_text(folder / "cgroup.procs") or "").split()


def _search(mount: Path, names: list[str]) -> Path | None:
    """A path such as /../cri-containerd-ID.scope starts from a place in the host's tree that is not stated."""
    places = [mount]
    for _ in range(_DEEPEST_SIBLING + 1):
        if matches := [place.joinpath(*names) for place in places if _has_memory(place.joinpath(*names))]:
            return matches[0] if len(matches) == 1 else None
        places = [child for place in places for child in place.glob("*/") if child.is_dir()]
    return None
