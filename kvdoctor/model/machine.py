"""The machine under the components."""

from enum import StrEnum

from msgspec import Struct

from kvdoctor.model.settings import Amount, Origin, Setting
from kvdoctor.model.signals import Outcome


class Cgroup(Struct, frozen=True):
    """A memory cgroup. All sizes are in bytes."""

    path: str
    limit: int | None
    anonymous: int
    """With the kernel's own unreclaimable memory, where that is reported."""
    shared: int
    reclaimable: int
    throttles: bool = False
    """Whether the limit is `memory.high`, at which processes are stalled and not killed."""


class OomKill(Struct, frozen=True):
    time: float
    fatal: bool
    """Whether the server itself ended."""
    in_cgroup: bool = True
    """False when only the machine's count could be read."""


class Segment(StrEnum):
    PRESENT = "present"
    ABSENT = "absent"
    EMPTY = "empty"
    DIRECTORY = "a directory"


class SideDaemon(Struct, frozen=True):
    """A daemon that a backend needs on the same node. What could not be seen is None."""

    setting: Setting
    segment_path: str
    segment: Segment | None
    address: str
    outcome: Outcome | None


class Process(Struct, omit_defaults=True):
    """What /proc shows of a server."""

    pid: int
    resident: int
    """Private memory, with that of its workers."""
    cgroup: Cgroup | None = None
    oom_kills: int | None = None
    """In its cgroup, since that was made."""
    kill: OomKill | None = None
    """A recent one, which kvdoctor saw happen."""
    daemon: SideDaemon | None = None
    running: bool = True
    stopped: bool = False
    """Whether a signal or a frozen cgroup holds it."""


class Xid(Struct, frozen=True):
    code: int
    time: float


class PcieLink(Struct, frozen=True):
    generation: int
    best_generation: int
    width: int
    best_width: int


class GpuHealth(Struct, omit_defaults=True):
    """What NVML says of a GPU. What it does not say is None."""

    lost: str = ""
    """The driver's words, when it can no longer use the GPU."""
    xids: list[Xid] = []
    uncorrected_errors: int | None = None
    """Since the last reset."""
    repair_pending: bool = False
    repair_failed: bool = False
    slowdowns: list[str] = []
    load: int | None = None
    """Percent."""
    link: PcieLink | None = None


class GpuProcess(Struct, frozen=True):
    pid: int
    name: str
    used: int | None


class Gpu(Struct, omit_defaults=True):
    index: int
    origin: Origin
    name: str = ""
    uuid: str = ""
    total: int | None = None
    used: int | None = None
    processes: list[GpuProcess] = []
    health: GpuHealth | None = None
    mig: int | None = None
    """Its number, if it is a MIG device of the GPU `index`."""

    @property
    def label(self) -> str:
        """As NVIDIA_VISIBLE_DEVICES names it."""
        return str(self.index) if self.mig is None else f"{self.index}:{self.mig}"


class Filesystem(Struct, frozen=True):
    mount: str
    origin: Origin
    total: int
    available: int


class Machine(Struct, omit_defaults=True):
    memory_total: Amount | None = None
    memory_available: Amount | None = None
    locked_memory_limit: Amount | None = None
    gpus: list[Gpu] = []
    filesystems: list[Filesystem] = []
    free_inodes: dict[str, int] = {}
    """By mount point."""
