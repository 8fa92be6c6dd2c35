"""Every cache tier, times the ranks that each allocate it."""

from collections.abc import Iterator
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.analysis.scene import Scene
from kvdoctor.model import Component, Evidence, Mount, MountKind, Role, Setting
from kvdoctor.model.units import GIB, format_bytes, parse_redis_size
from kvdoctor.model.versions import within
from kvdoctor.products.lmcache.workers import Count, allocating_workers
from kvdoctor.products.mooncake.settings import mooncake_setting
from kvdoctor.products.vllm.engine import EngineSettings, Mode
from kvdoctor.syntax.json_values import parse_object

_ONCE = Count(1, True)


class Medium(StrEnum):
    MEMORY = "memory"
    SHARED_MEMORY = "shared memory"
    """Counts against /dev/shm, and against the memory limit as well."""
    DISK = "disk"
    GPU = "GPU memory"


class Tier(Struct, frozen=True):
    title: str
    """The setting that sizes it."""
    medium: Medium
    each: float
    ranks: Count
    setting: Setting | None
    """None when the size is a default."""
    unit: int = GIB
    """The bytes that 1 stands for in the setting."""
    path: str = ""
    within: Setting | None = None
    """The JSON that holds the size, where it has no setting of its own."""

    @property
    def total(self) -> float:
        return self.each * self.ranks.number

    @property
    def arithmetic(self) -> str:
        if self.ranks.number == 1:
            return format_bytes(self.total)
        return f"{self.ranks.number} workers x {format_bytes(self.each)} = {format_bytes(self.total)}"

    @property
    def evidence(self) -> list[Evidence]:
        return [each.evidence for each in (self.setting, self.within) if each]

    def largest_within(self, room: float) -> str:
        """The largest value of the setting for which all ranks fit in `room`. Empty when nothing useful does."""
        value = room / self.ranks.number / self.unit
        if value >= 1:
            return str(int(value))
        return f"{int(value * 10) / 10:g}" if value >= 0.1 else ""


def tiers(component: Component, scene: Scene) -> list[Tier]:
    """Those whose size is known."""
    if component.role is Role.ENGINE:
        engine = scene.engine(component)
        return [*_lmcache(component, scene), *_vllm_offloading(engine), *_other_engine_caches(engine)]
    if component.role is Role.MP_SERVER and (size := component.flag("l1-size-gb")):
        return [*_sized(size, _ONCE), *_l2_directories(component)]
    if component.role is Role.STORE and (size := component.flag("maxmemory")):
        bound = parse_redis_size(size.value)
        return [Tier(size.title, Medium.MEMORY, bound, _ONCE, size, unit=1)] if bound else []
    return []


def memory_tiers(component: Component, scene: Scene) -> list[Tier]:
    return [tier for tier in tiers(component, scene) if tier.medium in (Medium.MEMORY, Medium.SHARED_MEMORY)]


def lies_under(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def mount_at(path: str, component: Component) -> Mount | None:
    holding = (each for each in component.container.mounts if lies_under(path, each.path))
    return max(holding, key=lambda each: len(each.path), default=None)


def disk_tiers_in_memory(component: Component, scene: Scene) -> Iterator[Tier]:
    """Files on a tmpfs count against the memory limit. One that outgrows its volume never gets that far."""
    for tier in tiers(component, scene):
        mount = mount_at(tier.path, component) if tier.medium is Medium.DISK else None
        if mount and mount.kind is MountKind.MEMORY and (not mount.size or tier.total <= mount.size.size):
            yield replace(tier, medium=Medium.MEMORY)


def _l2_directories(server: Component) -> Iterator[Tier]:
    for flag in server.declared_flags("l2-adapter"):
        adapter = parse_object(flag.value)
        if adapter and adapter.get("type") == "fs_native":
            size, path = adapter.get("max_capacity_gb"), adapter.get("base_path")
            if isinstance(size, int | float) and 0 < size < GIB and isinstance(path, str):
                yield Tier(
                    "max_capacity_gb in --l2-adapter", Medium.DISK, size * GIB, _ONCE, None, path=path, within=flag
                )


def _sized(size: Setting, ranks: Count, unit: int = GIB, medium: Medium = Medium.MEMORY) -> Iterator[Tier]:
    if size.number and size.number > 0:
        yield Tier(size.title, medium, size.number * unit, ranks, size, unit)


def _lmcache(component: Component, scene: Scene) -> Iterator[Tier]:
    config = scene.in_process(component)
    if not config:
        return
    engine = scene.engine(component)
    ranks = allocating_workers(engine, config) or Count(1, True)
    cpu, disk, path = config["max_local_cpu_size"], config["max_local_disk_size"], config["local_disk"]
    first_rank_size = config.extra("first_rank_max_local_cpu_size")
    if engine.latent_attention and isinstance(first_rank_size, int | float) and ranks.number == engine.local_copies:
        yield Tier("first_rank_max_local_cpu_size", Medium.MEMORY, first_rank_size * GIB, ranks, None)
    elif cpu.known and cpu.value and (cpu.setting or engine.mode is Mode.IN_PROCESS):
        # It is pinned even with local_cpu off, as a staging buffer.
        yield Tier(config.name_for(cpu.key), Medium.MEMORY, cpu.value * GIB, ranks, cpu.setting)
    if disk.known and disk.value and path.value:
        folder = path.value.removeprefix("file://")
        yield Tier(disk.title, Medium.DISK, disk.value * GIB, ranks, disk.setting, path=folder)
    if segment := mooncake_setting(component, config, "global_segment_size"):
        yield from _sized(segment, ranks, 1)
    buffer = config["pd_buffer_size"]
    if config["enable_pd"].value is True and buffer.known and buffer.value:
        on_gpu = config["pd_buffer_device"].value != "cpu"
        medium, count = (Medium.GPU, _ONCE) if on_gpu else (Medium.MEMORY, ranks)
        yield Tier(buffer.title, medium, buffer.value, count, buffer.setting, unit=1)


def _vllm_offloading(engine: EngineSettings) -> Iterator[Tier]:
    """Its size is already the sum over the ranks of one model copy."""
    connector = engine.connector("OffloadingConnector") or engine.connector("SimpleCPUOffloadConnector")
    if not connector:
        return
    mapped = connector.name == "OffloadingConnector" and (
        connector.extra.get("spec_name") == "TieringOffloadingSpec" or within(engine.component.version("vllm"), "0.27")
    )
    medium, copies = Medium.SHARED_MEMORY if mapped else Medium.MEMORY, Count(engine.local_copies, True)
    if connector.setting.name == "kv-offloading-size":
        yield from _sized(connector.setting, copies, GIB, medium)
    elif size := connector.option("cpu_bytes_to_use"):
        yield from _sized(size, copies, 1, medium)


def _other_engine_caches(engine: EngineSettings) -> Iterator[Tier]:
    component = engine.component
    ranks = Count(engine.local_workers or 1, True)
    if component.switched_on("enable-hierarchical-cache") and (size := component.flag("hicache-size")):
        yield from _sized(size, ranks, 10**9)
    if engine.connector("DynamoConnector") and (size := component.variable("DYN_KVBM_CPU_CACHE_GB")):
        yield from _sized(size, _ONCE, 10**9)
    enabled = component.variable("AIBRIX_KV_CACHE_OL_L1_CACHE_ENABLED")
    size = component.variable("AIBRIX_KV_CACHE_OL_L1_CACHE_CAPACITY_GB")
    if size and engine.connector("AIBrix") and (not enabled or enabled.enabled):
        yield from _sized(size, ranks)
