"""The machine under the components."""

from msgspec import Struct

from kvdoctor.model.settings import Amount, Origin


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
