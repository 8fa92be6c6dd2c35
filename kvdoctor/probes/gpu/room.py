"""Whether there is room to run beside a live engine. Running out would hurt the engine, not just the probe."""

import os

from kvdoctor.live.host.cgroups import find_cgroup
from kvdoctor.live.host.procfs import Proc, read_counters
from kvdoctor.model.options import HostRoots
from kvdoctor.model.units import GIB, KIB, MIB, format_bytes
from kvdoctor.probes.recorder import Unproven

CONTEXT_BYTES = 768 * MIB
"""An upper estimate of the GPU memory that one process's CUDA context takes."""
ENGINE_HEADROOM = 512 * MIB
_TORCH_HOST_BYTES = {"cuda": 2 * GIB, "cpu": GIB // 2}
"""Upper estimates for the child and its peer together."""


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


def check_host_room(device: str, size: int, roots: HostRoots) -> None:
    # torch rounds a pinned buffer up to a power of two. On the CPU the two device buffers are in host memory too.
    needed = _TORCH_HOST_BYTES[device] + (2 if device == "cuda" else 3) * size
    available = available_host_memory(roots)
    if available is not None and available < needed:
        raise Unproven(
            f"{format_bytes(available)} of host memory is left to this container or machine, "
            f"and torch with a tensor of {format_bytes(size)} needs {format_bytes(needed)}"
        )


def available_host_memory(roots: HostRoots) -> int | None:
    """The less of what the machine and this process's cgroup have left."""
    proc = Proc(roots.proc)
    machine = read_counters(proc.root / "meminfo").get("MemAvailable")
    bounds = [] if machine is None else [machine * KIB]
    folder = find_cgroup(os.getpid(), proc, roots.cgroup)
    if folder and (cgroup := folder.read()) and cgroup.limit:
        bounds.append(max(0, cgroup.limit - cgroup.anonymous - cgroup.shared))
    return min(bounds, default=None)
