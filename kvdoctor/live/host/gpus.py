"""NVIDIA GPUs, through NVML. Each query stands alone, so that one bad GPU does not hide the others."""

import time
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct, field

from kvdoctor.live.host.procfs import Proc, read_text
from kvdoctor.model import Gap, Gpu, GpuProcess, Origin
from kvdoctor.model.machine import GpuHealth, PcieLink, Xid

XID_REMEMBERED_SECONDS = 3600
_RETRY_SECONDS = 60
_MOST_EVENTS = 1000
_SLOWDOWNS = {
    0x08: "hardware slowdown",
    0x20: "software thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
}
"""Idling and the power cap, which a busy GPU meets all day, are left out."""


class Gpus(Struct):
    devices: list[Gpu] = []
    gaps: list[Gap] = []
    time: float = field(default_factory=time.time)


class Nvml:
    def __init__(self, proc: Proc) -> None:
        self._proc = proc
        self._nvml: Any = None
        self._failure = ""
        self._tried_at = -float("inf")
        self._events: Any = None
        self._watched: dict[int, bool] = {}
        self._xids: dict[tuple[int, int], float] = {}
        """When each GPU last had each code."""

    def read(self) -> Gpus:
        """This can block on a failing GPU."""
        if not self._start():
            return Gpus(gaps=[Gap("GPUs", self._failure)])
        try:
            count = self._nvml.nvmlDeviceGetCount()
        except self._nvml.NVMLError as error:
            return Gpus(gaps=[Gap("GPUs", f"NVML cannot count them: {error}")])
        gpus = Gpus(gaps=[] if count else [Gap("GPUs", "the driver shows none")])
        self._drain_events()
        for index in range(count):
            device = _Device(self._nvml, index)
            gpu, *parts = device.read(self._proc)
            assert gpu.health
            gpu.health.xids = [Xid(code, seen) for (where, code), seen in self._xids.items() if where == index]
            if not gpu.health.lost and not self._watch(index, device.handle):
                device.note("Xid errors", "the driver does not deliver them")
            gpus.devices += [gpu, *parts]
            gpus.gaps += [Gap(f"{', '.join(what)} of GPU {index}", why) for why, what in device.unread.items()]
        return gpus

    def _start(self) -> bool:
        """The library is never shut down: a call may still be stuck in it, and the process's end releases it."""
        if self._nvml or time.monotonic() - self._tried_at < _RETRY_SECONDS:
            return bool(self._nvml)
        self._tried_at = time.monotonic()
        import pynvml

        try:
            pynvml.nvmlInit()
            self._nvml = pynvml
        except pynvml.NVMLError as error:
            absent = error.value in (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
            self._failure = f"no NVIDIA driver is visible ({error})" if absent else f"NVML does not start: {error}"
        return bool(self._nvml)

    def _watch(self, index: int, handle: Any) -> bool:
        if handle is not None and index not in self._watched:
            try:
                self._events = self._events or self._nvml.nvmlEventSetCreate()
                self._nvml.nvmlDeviceRegisterEvents(handle, self._nvml.nvmlEventTypeXidCriticalError, self._events)
                self._watched[index] = True
            except self._nvml.NVMLError:
                self._watched[index] = False
        return self._watched.get(index, False)

    def _drain_events(self) -> None:
        now = time.time()
        self._xids = {key: seen for key, seen in self._xids.items() if now - seen < XID_REMEMBERED_SECONDS}
        for _ in range(_MOST_EVENTS if any(self._watched.values()) else 0):
            try:
                event = self._nvml.nvmlEventSetWait_v2(self._events, 0)
            except self._nvml.NVMLError:  # A time-out, when none is left.
                return
            try:
                self._xids[self._nvml.nvmlDeviceGetIndex(event.device), event.eventData] = now
            except self._nvml.NVMLError:  # The GPU is lost, which is reported by itself.
                continue


def _process_name(pid: int, proc: Proc) -> str:
    """The driver may give the pid of another PID namespace, which here is no process or the wrong one."""
    mapped = read_text(proc.path(pid, "maps"))
    return "" if mapped and "nvidia" not in mapped else (read_text(proc.path(pid, "comm")) or "").strip()


class _Device:
    def __init__(self, nvml: Any, index: int) -> None:
        self._nvml = nvml
        self._index = index
        self._health = GpuHealth()
        self.unread: dict[str, list[str]] = {}
        """What could not be read, by the reason."""
        self.handle = self._call("state", nvml.nvmlDeviceGetHandleByIndex, index)

    def read(self, proc: Proc) -> list[Gpu]:
        """The GPU, then its MIG devices. Under MIG an engine can use only its device's memory, so they carry that."""
        nvml, health = self._nvml, self._health
        gpu = Gpu(self._index, Origin(f"NVML GPU {self._index}"), health=health)
        gpu.name = self._ask("name", nvml.nvmlDeviceGetName) or ""
        gpu.uuid = self._ask("name", nvml.nvmlDeviceGetUUID) or ""
        has_mig = (self._ask("", nvml.nvmlDeviceGetMigMode) or [0])[0] == nvml.NVML_DEVICE_MIG_ENABLE
        if self.handle is not None and not health.lost and not has_mig:
            self._read_memory(gpu, self.handle, proc)
        self._read_memory_faults()
        reasons = self._ask("throttling", nvml.nvmlDeviceGetCurrentClocksThrottleReasons) or 0
        health.slowdowns = [name for bit, name in _SLOWDOWNS.items() if reasons & bit]
        if rates := self._ask("" if has_mig else "load", nvml.nvmlDeviceGetUtilizationRates):
            health.load = rates.gpu
        queries = (
            nvml.nvmlDeviceGetCurrPcieLinkGeneration,
            nvml.nvmlDeviceGetMaxPcieLinkGeneration,
            nvml.nvmlDeviceGetCurrPcieLinkWidth,
            nvml.nvmlDeviceGetMaxPcieLinkWidth,
        )
        link = [self._ask("PCIe link", query) for query in queries]
        health.link = PcieLink(*link) if all(link) else None
        return [gpu, *(self._mig_devices(proc) if has_mig else ())]

    def _mig_devices(self, proc: Proc) -> Iterator[Gpu]:
        nvml = self._nvml
        for number in range(self._ask("MIG devices", nvml.nvmlDeviceGetMaxMigDeviceCount) or 0):
            if (handle := self._ask("", nvml.nvmlDeviceGetMigDeviceHandleByIndex, number)) is not None:
                part = Gpu(self._index, Origin(f"NVML GPU {self._index} MIG {number}"), mig=number)
                part.name = self._call("", nvml.nvmlDeviceGetName, handle) or ""
                part.uuid = self._call("", nvml.nvmlDeviceGetUUID, handle) or ""
                self._read_memory(part, handle, proc)
                yield part

    def _read_memory(self, gpu: Gpu, handle: Any, proc: Proc) -> None:
        """As CUDA sees it, without what the driver reserves. Drivers before 510 count that as used."""
        nvml = self._nvml
        if memory := self._call("", nvml.nvmlDeviceGetMemoryInfo, handle, nvml.nvmlMemory_v2):
            gpu.total, gpu.used = memory.total - memory.reserved, memory.total - memory.reserved - memory.free
        elif memory := self._call("memory", nvml.nvmlDeviceGetMemoryInfo, handle):
            gpu.total, gpu.used = memory.total, memory.used
        if not self._health.lost:
            for process in self._call("processes", nvml.nvmlDeviceGetComputeRunningProcesses, handle) or []:
                gpu.processes.append(GpuProcess(process.pid, _process_name(process.pid, proc), process.usedGpuMemory))

    def _read_memory_faults(self) -> None:
        nvml, health = self._nvml, self._health
        health.uncorrected_errors = self._ask(
            "ECC errors",
            nvml.nvmlDeviceGetTotalEccErrors,
            nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED,
            nvml.NVML_VOLATILE_ECC,
        )
        # Ampere and later remap rows; earlier GPUs retire pages. Each lacks the other's query.
        if rows := self._ask("", nvml.nvmlDeviceGetRemappedRows):
            health.repair_pending, health.repair_failed = bool(rows[2]), bool(rows[3])
        else:
            health.repair_pending = bool(self._ask("", nvml.nvmlDeviceGetRetiredPagesPendingStatus))

    def _ask(self, what: str, query: Callable[..., Any], *arguments: int) -> Any:
        if self.handle is None or self._health.lost:
            return None
        return self._call(what, query, self.handle, *arguments)

    def _call(self, what: str, query: Callable[..., Any], *arguments: Any) -> Any:
        nvml = self._nvml
        try:
            return query(*arguments)
        except nvml.NVMLLibraryMismatchError:
            self.note(what, "the driver is too old for this query")
        except nvml.NVMLError as error:
            # A GPU that has fallen off the bus often gives an unknown error in place of its handle.
            no_handle = what == "state" and error.value == nvml.NVML_ERROR_UNKNOWN
            if no_handle or error.value in (nvml.NVML_ERROR_GPU_IS_LOST, nvml.NVML_ERROR_RESET_REQUIRED):
                self._health.lost = str(error)
            else:
                self.note(what, f"NVML says: {error}")
        return None

    def note(self, what: str, why: str) -> None:
        if what and what not in self.unread.setdefault(why, []):
            self.unread[why].append(what)
