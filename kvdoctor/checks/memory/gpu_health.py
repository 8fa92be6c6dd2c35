"""What NVML says of each GPU. A nearly full one is no fault: vLLM fills it on purpose."""

from collections.abc import Iterator

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import Problem, Verdicts, check
from kvdoctor.model import Certainty, Component, Effect, Gpu, Role, Severity
from kvdoctor.model.machine import GpuHealth
from kvdoctor.model.units import listing, plural

HOSTS = (Role.HOST,)
_EFFECTS = ("engine-crashed", "target-unreachable", "gpu-round-trip-failed", "gpu-copy-corrupts-data")
_BUSY_PERCENT = 50
_RESET = "Drain the node, then reset the GPU (nvidia-smi --gpu-reset -i {index}) or reboot; replace it if this returns."
_RESTART = "Restart the process that was using it. If this returns under other programs too, suspect the GPU."
# For each code: what it means, how grave it is, and what to do.
_XIDS = {
    13: ("a graphics engine exception, usually a program's fault", Severity.WARNING, _RESTART),
    31: ("a memory page fault, usually a program's illegal address", Severity.WARNING, _RESTART),
    43: ("a program stopped after its own fault", Severity.INFO, _RESTART),
    45: ("clean-up after a program was ended", Severity.INFO, "Nothing, unless another Xid came before it."),
    48: ("a double-bit ECC error", Severity.CRITICAL, _RESET),
    63: ("a memory row or page was marked for repair", Severity.INFO, "Reset the GPU when it is next free."),
    64: ("a memory row or page could not be repaired", Severity.CRITICAL, _RESET),
    74: ("an NVLink error", Severity.CRITICAL, _RESET),
    79: ("it has fallen off the bus", Severity.CRITICAL, "Drain and reboot the node; replace the GPU if this returns."),
    92: ("a high rate of corrected ECC errors", Severity.INFO, "Watch it for uncorrected errors."),
    94: (
        "a contained ECC error",
        Severity.WARNING,
        "Restart the process that hit it, and reset the GPU when it is free.",
    ),
    95: ("an uncontained ECC error", Severity.CRITICAL, _RESET),
    119: ("its system processor timed out", Severity.CRITICAL, _RESET),
    120: ("its system processor failed", Severity.CRITICAL, _RESET),
    140: ("an unrecovered ECC error", Severity.CRITICAL, _RESET),
}
_OTHER_XID = (
    "a driver error",
    Severity.WARNING,
    "Look the code up in NVIDIA's Xid catalog; `dmesg -T` has the details.",
)


def _gpus(component: Component) -> Iterator[tuple[Gpu, GpuHealth]]:
    return ((gpu, gpu.health) for gpu in (component.machine.gpus if component.machine else []) if gpu.health)


def _problem(gpu: Gpu, fault: str, fix: str, shown: str, severity: Severity | None = None, key: str = "") -> Problem:
    return Problem(
        summary=f"GPU {gpu.index}{f' ({gpu.name})' if gpu.name else ''} {fault}.",
        fix=fix.format(index=gpu.index),
        certainty=Certainty.OBSERVED,
        evidence=[gpu.origin.shows(f"{gpu.uuid} {shown}".strip())],
        severity=severity,
        key=f"{gpu.index}{key}",
    )


@check(
    "gpu-lost",
    title="The driver has lost a GPU",
    severity=Severity.CRITICAL,
    roles=HOSTS,
    needs="--host, with the NVIDIA driver.",
    why="Every engine with a rank on it hangs or dies, and none can start on it.",
    remedy="Drain and reboot the node. Replace the GPU if it happens again.",
    effects=(Effect.GPU_FAULTY,),
)
def gpu_lost(component: Component, scene: Scene) -> Verdicts:
    for gpu, health in _gpus(component):
        if health.lost:
            fix = "Drain and reboot the node; `dmesg -T | grep Xid` says why it was lost."
            yield _problem(gpu, "no longer answers the driver", fix, health.lost)


@check(
    "gpu-xid-error",
    title="The driver reported an Xid error",
    severity=Severity.CRITICAL,
    roles=HOSTS,
    needs="--host, with the NVIDIA driver. NVML delivers only the errors that happen while kvdoctor runs.",
    why="Some codes mean that the GPU is failing, and others that a program misused it. Each is shown for an hour.",
    remedy="For a hardware code, drain the node and reset the GPU. For a program's fault, restart the program.",
    effects=(Effect.GPU_FAULTY,),
)
def gpu_xid_error(component: Component, scene: Scene) -> Verdicts:
    for gpu, health in _gpus(component):
        for xid in [] if health.lost else health.xids:
            meaning, severity, fix = _XIDS.get(xid.code, _OTHER_XID)
            yield _problem(gpu, f"reported Xid {xid.code}: {meaning}", fix, f"Xid {xid.code}", severity, f":{xid.code}")


@check(
    "gpu-memory-errors",
    title="A GPU's memory has uncorrected errors",
    severity=Severity.CRITICAL,
    roles=HOSTS,
    needs="--host, with the NVIDIA driver and ECC on.",
    why="An uncorrected error kills the process that meets it, and the bad memory is taken out of use only by a reset.",
    remedy="Drain the node and reset the GPU. Replace one that can no longer repair its memory.",
    effects=(Effect.GPU_FAULTY,),
)
def gpu_memory_errors(component: Component, scene: Scene) -> Verdicts:
    for gpu, health in _gpus(component):
        if health.repair_failed:
            fix = "Drain the node and have the GPU replaced."
            yield _problem(gpu, "can no longer repair its bad memory", fix, "row remapping failed")
        elif errors := health.uncorrected_errors:
            fault = f"has had {plural(errors, 'uncorrected ECC error')} since its last reset"
            yield _problem(gpu, fault, _RESET, f"volatile uncorrected errors: {errors}")
        elif health.repair_pending:
            fault = "has bad memory that stays in use until it is reset"
            yield _problem(gpu, fault, _RESET, "a repair is pending", Severity.WARNING)


@check(
    "gpu-throttled",
    title="A GPU is slowed by heat or by its power supply",
    severity=Severity.WARNING,
    roles=HOSTS,
    needs="--host, with the NVIDIA driver.",
    why="Every rank waits for the slowest, so one GPU slows the whole engine. The ordinary power cap is ignored.",
    remedy="Check the node's cooling and power supply.",
)
def gpu_throttled(component: Component, scene: Scene) -> Verdicts:
    for gpu, health in _gpus(component):
        if health.slowdowns:
            fix = "Check the cooling and the power supply; see nvidia-smi -q -d TEMPERATURE,PERFORMANCE -i {index}."
            reasons = listing(health.slowdowns)
            yield _problem(gpu, f"has its clocks held down by {reasons}", fix, reasons)


@check(
    "gpu-link-degraded",
    title="A GPU's PCIe link is slower than it can be",
    severity=Severity.WARNING,
    roles=HOSTS,
    needs="--host, with the NVIDIA driver.",
    why="Each cache hit from CPU memory crosses this link. An idle GPU slows it to save power, which is no fault.",
    remedy="Reseat the card or its riser, and check the slot's settings in the firmware.",
)
def gpu_link_degraded(component: Component, scene: Scene) -> Verdicts:
    for gpu, health in _gpus(component):
        link, busy = health.link, (health.load or 0) >= _BUSY_PERCENT
        if link and (link.width < link.best_width or (busy and link.generation < link.best_generation)):
            now, best = f"Gen{link.generation} x{link.width}", f"Gen{link.best_generation} x{link.best_width}"
            fault = f"is linked at PCIe {now} {'under load' if busy else 'while nearly idle'}, and can do {best}"
            fix = "Unless the slot is meant to be slower, reseat the card or its riser."
            yield _problem(gpu, fault, fix, f"link {now} of {best}", None if busy else Severity.INFO)
