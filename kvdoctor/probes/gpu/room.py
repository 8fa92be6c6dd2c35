"""Whether there is room to run beside a live engine. Running out would hurt the engine, not just the probe."""

import re
from pathlib import Path

from kvdoctor.probes.recorder import Unproven
from kvdoctor.units import GIB, KIB, MIB, format_bytes

CONTEXT_BYTES = 768 * MIB
"""An upper estimate of the GPU memory that one process's CUDA context takes."""
ENGINE_HEADROOM = 512 * MIB
_TORCH_HOST_BYTES = {"cuda": 2 * GIB, "cpu": GIB // 2}
"""Upper estimates for the child and its peer together."""
_CGROUP_FILES = (
    ("memory.max", "memory.current", "memory.stat", "inactive_file"),
    ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "memory/memory.stat", "total_inactive_file"),
)


def check_gpu_room(free: int | None, size: int) -> None:
    if free is None:
        raise Unproven("NVML does not tell its free memory, so it is not safe to run there")
    needed = 2 * size + CONTEXT_BYTES + ENGINE_HEADROOM
    if free < needed:
        raise Unproven(
            f"{format_bytes(free)} of GPU memory is free and {format_bytes(needed)} is needed: 2 x --size, "
            f"{format_bytes(CONTEXT_BYTES)} for a CUDA context and {format_bytes(ENGINE_HEADROOM)} left for the engine"
        )


def why_no_second_process(free: int, processes: int | None) -> str:
    """Empty when there is room. The tensors are freed before it starts."""
    if processes == 1:
        return "the GPU's compute mode admits one process, which also rules out MP mode without MPS"
    needed = 2 * CONTEXT_BYTES + ENGINE_HEADROOM
    if free < needed:
        return (
            f"a second CUDA context needs {format_bytes(needed)} of free GPU memory, and {format_bytes(free)} is free"
        )
    return ""


def check_host_room(device: str, size: int, root: Path = Path("/")) -> None:
    # torch rounds a pinned buffer up to a power of two. On the CPU the two device buffers are in host memory too.
    needed = _TORCH_HOST_BYTES[device] + (2 if device == "cuda" else 3) * size
    available = available_host_memory(root)
    if available is not None and available < needed:
        raise Unproven(
            f"{format_bytes(available)} of host memory is left to this container or machine, "
            f"and torch with a tensor of {format_bytes(size)} needs {format_bytes(needed)}"
        )


def available_host_memory(root: Path) -> int | None:
    machine = _number(root / "proc/meminfo", r"^MemAvailable:\s+(\d+)")
    bounds = [] if machine is None else [machine * KIB]
    cgroup = root / "sys/fs/cgroup"
    for limit_file, used_file, stat_file, reclaimable in _CGROUP_FILES:
        limit, used = _number(cgroup / limit_file, r"^(\d+)"), _number(cgroup / used_file, r"^(\d+)")
        if limit and used is not None:
            bounds.append(max(0, limit - used + (_number(cgroup / stat_file, rf"^{reclaimable} (\d+)") or 0)))
    return min(bounds, default=None)


def _number(path: Path, pattern: str) -> int | None:
    try:
        match = re.search(pattern, path.read_text(), re.MULTILINE)
    except OSError:
        return None
    return int(match[1]) if match else None
