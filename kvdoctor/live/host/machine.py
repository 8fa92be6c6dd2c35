"""The machine's memory, and the room on a file system."""

import os
import time
from pathlib import Path

from kvdoctor.live.host.procfs import Proc, read_counters
from kvdoctor.model import Amount, Filesystem, Machine, Origin, Reading, Resource, Setting, Usage
from kvdoctor.model.units import KIB, format_bytes


def read_memory(proc: Proc) -> tuple[Machine, Usage] | None:
    origin = Origin(str(proc.root / "meminfo"))
    counters = read_counters(proc.root / "meminfo")
    if "MemTotal" not in counters or "MemAvailable" not in counters:
        return None
    total, available = (amount(name, counters[name] * KIB, origin) for name in ("MemTotal", "MemAvailable"))
    reading = Reading(time.time(), total.size - available.size)
    return Machine(total, available), Usage(Resource.HOST_MEMORY, origin, total.size, [reading])


def amount(name: str, size: int, origin: Origin) -> Amount:
    return Amount(size, Setting(name, format_bytes(size), origin))


def read_filesystem(path: Path, name: str, resource: Resource) -> tuple[Filesystem, Usage] | None:
    """`name` is what the server calls the path."""
    try:
        status = os.statvfs(path)
    except (OSError, ValueError):
        return None
    # Blocks reserved for root are of no use to the server.
    used, available = (status.f_blocks - status.f_bfree) * status.f_frsize, status.f_bavail * status.f_frsize
    if not used + available:
        return None
    origin = Origin(str(path))
    usage = Usage(resource, origin, used + available, [Reading(time.time(), used)], name)
    return Filesystem(name, origin, used + available, available), usage
