"""From torch's and CUDA's errors to what they mean for a cache."""

import re

from kvdoctor.checks.lifecycle.round_trips import GPU_FAILED, IPC_FAILED
from kvdoctor.probes.recorder import Fault, Unproven

_NO_MEMORY = re.compile(r"out of memory|can't allocate memory", re.IGNORECASE)
_NOT_THE_GPUS_FAULT = re.compile(
    r"no kernel image|driver (version is insufficient|on your system is too old)|busy or unavail"
)
_EXPANDABLE = re.compile(r"expandable_segments\s*:\s*True")
_ASYNC_BACKEND = re.compile(r"backend\s*:\s*cudaMallocAsync")


def first_line(error: BaseException) -> str:
    """torch follows a CUDA error with lines of general debugging advice."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def explain_error(error: BaseException, label: str, started: bool) -> Fault | Unproven:
    message = first_line(error)
    if _NO_MEMORY.search(message):
        return Unproven(f"memory ran out, so pass a smaller --size: {message}")
    if _NOT_THE_GPUS_FAULT.search(message) or not (started or message.startswith("CUDA error")):
        return Unproven(f"torch cannot use {label}: {message}")
    return Fault(GPU_FAILED, f"The round trip on {label} ended with an error.", message)


def explain_unshared(message: str, allocator: str, label: str, subject: str) -> Fault | Unproven:
    if _NO_MEMORY.search(message):
        return Unproven(f"memory ran out: {message}")
    summary = f"A tensor on {label} cannot be shared with a second process"
    if _EXPANDABLE.search(allocator):
        cause = "expandable segments are not ordinary CUDA allocations, and sharing them takes ptrace rights or fails"
        fix = "Remove expandable_segments:True from the engine's PYTORCH_CUDA_ALLOC_CONF and PYTORCH_ALLOC_CONF."
    elif _ASYNC_BACKEND.search(allocator):
        cause = "torch's cudaMallocAsync allocator has no IPC"
        fix = "Remove backend:cudaMallocAsync from the engine's PYTORCH_CUDA_ALLOC_CONF and PYTORCH_ALLOC_CONF."
    elif re.search(r"shared memory|/torch_|No space left|Bus error", message):
        cause = "torch could not keep its reference counts in /dev/shm"
        fix = "Give the container a writable /dev/shm with free space, and share it with the MP server."
    elif "not supported" in message:
        cause = "this GPU or its virtualisation has no CUDA IPC"
        fix = "Use the in-process connector here, or a GPU that is passed through whole."
    else:
        return Fault(IPC_FAILED, f"{summary}.", message, subject=subject)
    return Fault(IPC_FAILED, f"{summary}: {cause}.", message, fix, subject)


def sharing_caveat(allocator: str) -> str:
    """Why a pass between the probe's own two processes may not hold for an engine. Empty when it should."""
    if not _EXPANDABLE.search(allocator):
        return ""
    return (
        "expandable segments are shared through ptrace rights, which two containers seldom have over each other, "
        "and vLLM 0.21 and newer reject them beside a KV connector"
    )
