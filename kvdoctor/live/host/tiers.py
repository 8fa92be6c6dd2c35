"""What a server keeps outside its own memory: its /dev/shm, its disk tier, and a side daemon's segment."""

import socket
import stat
from pathlib import Path
from string import Template
from typing import Any

from msgspec import Struct

from kvdoctor.errors import KvdoctorError
from kvdoctor.live.host.machine import amount, read_filesystem
from kvdoctor.live.host.procfs import Proc, file_status
from kvdoctor.live.network import Unreachable, refuse_link_local, unreachable
from kvdoctor.model import Component, Gap, Mount, MountKind, Outcome, Resource, Role, Setting, Usage
from kvdoctor.model.machine import Segment, SideDaemon
from kvdoctor.model.options import Access
from kvdoctor.products.addresses import THIS_MACHINE, Address, parse_address
from kvdoctor.products.lmcache.config import LMCacheConfig
from kvdoctor.products.vllm.engine import EngineSettings, Mode
from kvdoctor.syntax.json_values import parse_object

SHARED_MEMORY = "/dev/shm"
_HYPERPOD = "sagemaker-hyperpod"
_DEFAULT_SEGMENT = "shared_memory"


class Tiers(Struct):
    usage: list[Usage] = []
    mounts: list[Mount] = []
    daemon: SideDaemon | None = None
    gaps: list[Gap] = []


def read_tiers(launch: Component, pid: int, proc: Proc, shm_root: str, access: Access) -> Tiers:
    """This can block, on a network file system or on the daemon's port."""
    tiers = Tiers()
    theirs, ours = file_status(proc.inside(pid, SHARED_MEMORY)), file_status(shm_root)
    if theirs and (not ours or theirs.st_dev != ours.st_dev):
        shared = read_filesystem(proc.inside(pid, SHARED_MEMORY), SHARED_MEMORY, Resource.SHARED_MEMORY)
        if shared:
            filesystem, usage = shared
            size = amount("size", filesystem.total, usage.origin)
            tiers.usage.append(usage)
            tiers.mounts.append(Mount(SHARED_MEMORY, MountKind.MEMORY, usage.origin, size=size))
    for path in _disk_paths(launch):
        if disk := read_filesystem(proc.inside(pid, path), path, Resource.DISK):
            tiers.usage.append(disk[1])
        else:
            tiers.gaps.append(Gap(f"disk tier {path}", "it is missing, or cannot be read"))
    if wanted := _wanted_daemon(launch):
        setting, url, name = wanted
        address = parse_address(Template(url).safe_substitute(proc.environment(pid) or {}))
        segment = _segment(proc.inside(pid, SHARED_MEMORY), name)
        outcome = _knock(address, launch, access, tiers.gaps)
        if segment is None:
            tiers.gaps.append(Gap("side daemon's segment", f"the process's {SHARED_MEMORY} cannot be read"))
        tiers.daemon = SideDaemon(setting, f"{SHARED_MEMORY}/{name}", segment, str(address), outcome)
    return tiers


def _adapters(launch: Component) -> list[tuple[Setting, dict[str, Any]]]:
    return [(flag, parse_object(flag.value) or {}) for flag in launch.declared_flags("l2-adapter")]


def _in_process(launch: Component) -> LMCacheConfig | None:
    engine = EngineSettings(launch)
    return LMCacheConfig(engine) if launch.role is Role.ENGINE and engine.mode is Mode.IN_PROCESS else None


def _disk_paths(launch: Component) -> list[str]:
    paths = [adapter.get("base_path") for _, adapter in _adapters(launch)]
    config = _in_process(launch)
    if config and config["max_local_disk_size"].value and isinstance(config["local_disk"].value, str):
        paths += [path.strip().removeprefix("file://") for path in config["local_disk"].value.split(",")]
    return list(dict.fromkeys(path for path in paths if path and isinstance(path, str)))


def _wanted_daemon(launch: Component) -> tuple[Setting, str, str] | None:
    """The setting that asks for a daemon, its address, and the name of its segment."""
    for flag, adapter in _adapters(launch):
        if adapter.get("type") == _HYPERPOD:
            return flag, str(adapter.get("url", "")), _segment_name(adapter.get("shared_memory_name"))
    config = _in_process(launch)
    if config and (remote := config["remote_url"]).setting and parse_address(str(remote.value)).scheme == _HYPERPOD:
        return remote.setting, remote.value, _segment_name(config.extra("sagemaker_hyperpod_shared_memory_name"))
    return None


def _segment_name(configured: object) -> str:
    return str(configured or _DEFAULT_SEGMENT).lstrip("/")


def _segment(folder: Path, name: str) -> Segment | None:
    """Only `stat`: Python's resource tracker unlinks a segment that was attached to."""
    if not file_status(folder):
        return None
    status = file_status(folder / name)
    if not status:
        return Segment.ABSENT
    if stat.S_ISDIR(status.st_mode):
        return Segment.DIRECTORY
    return Segment.PRESENT if status.st_size else Segment.EMPTY


def _knock(address: Address, launch: Component, access: Access, gaps: list[Gap]) -> Outcome | None:
    """The daemon has no health route, so a connection is all that is tried."""
    what = f"side daemon at {address}"
    if not access.follow:
        gaps.append(Gap(what, "--no-follow was given"))
    elif launch.network != THIS_MACHINE and (address.loopback or address.host == "0.0.0.0"):
        gaps.append(Gap(what, "it is on the loopback of another network namespace"))
    else:
        try:
            refuse_link_local(address)
            socket.create_connection((address.host, address.port or 80), access.timeout / 2).close()
            return Outcome.ANSWERED
        except ConnectionRefusedError:
            return Outcome.REFUSED
        except OSError as error:
            gaps.append(Gap(what, unreachable(error).detail))
        except (Unreachable, KvdoctorError, OverflowError) as error:
            gaps.append(Gap(what, str(error)))
    return None
