"""Caches that start well, and keep less than their owner expects."""

from collections.abc import Iterator

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.wording import evidence_for, predicted_if
from kvdoctor.model import Action, Certainty, Change, Component, Effect, Role, Setting, Severity
from kvdoctor.products.lmcache import catalog
from kvdoctor.products.lmcache.config import LMCacheConfig
from kvdoctor.products.vllm.engine import Mode

_SHARED_TIERS = ("remote_url", "remote_storage_plugins", "storage_plugins", "external_backends", "gds_path")
_OTHER_SOURCES = ("weka_path", "maru_path", "enable_pd", "enable_nixl", "enable_p2p", "extra_config")
_KVBM_CPU, _KVBM_DISK = "DYN_KVBM_CPU_CACHE_GB", "DYN_KVBM_DISK_CACHE_GB"


def _lacks(config: LMCacheConfig, *keys: str) -> bool:
    return all(config[key].known and not config[key].value for key in keys)


@check(
    "cache-keeps-nothing",
    title="The cache has no tier that anything is stored in",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The engine's command line, variables and LMCache settings.",
    why="With local_cpu off the CPU pool is only a staging buffer, and a kv_consumer never stores. Both run silently.",
    remedy="Turn a tier on, and give an engine that fills its own cache the kv_role kv_both.",
    reports=(Effect.SETTING_IGNORED,),
    effects=(Effect.CRASH, Effect.NOTHING_STORED),
    caused_by=("variable-not-passed",),
)
def cache_keeps_nothing(component: Component, scene: Scene) -> Verdicts:
    engine, config = scene.engine(component), scene.config(component)
    yield from _kvbm_without_size(component, scene)
    if engine.mode is not Mode.IN_PROCESS or not _lacks(config, *_SHARED_TIERS, *_OTHER_SOURCES):
        return
    connector, cpu = engine.connector("LMCacheConnector"), config["local_cpu"]
    if connector and connector.fields.get("kv_role") == "kv_consumer":
        yield Problem(
            summary="kv_role is kv_consumer, which never stores, and there is no shared tier that others could fill.",
            fix='Set "kv_role" to kv_both.',
            certainty=predicted_if(len(engine.connectors) == 1),
            evidence=[connector.setting.evidence],
            key="role",
        )
    elif cpu.value is False and cpu.setting and _lacks(config, "local_disk", "max_local_disk_size"):
        yield Problem(
            summary=f"{cpu.title} is off and there is no disk or remote tier, so LMCache keeps nothing and never hits.",
            fix=f"Set {cpu.title} to true, or add local_disk or remote_url.",
            certainty=Certainty.PREDICTED,
            evidence=cpu.evidence,
        )


def _kvbm_without_size(component: Component, scene: Scene) -> Iterator[Problem]:
    connector = scene.engine(component).connector("DynamoConnector")
    sized = any(each.name.startswith(("DYN_KVBM_CPU_CACHE", "DYN_KVBM_DISK_CACHE")) for each in component.env)
    if connector and component.env_complete and not sized:
        yield Problem(
            summary=f"Dynamo's KVBM is the connector, but neither {_KVBM_CPU} nor {_KVBM_DISK} gives it a tier.",
            fix=f"Set {_KVBM_CPU} to more than the GPU's KV cache.",
            certainty=Certainty.POSSIBLE,
            evidence=[connector.setting.evidence],
            key="kvbm",
        )


@check(
    "disk-tier-smaller-than-cpu-tier",
    title="The disk tier is smaller than the CPU tier above it",
    severity=Severity.INFO,
    roles=ENGINES,
    needs="The sizes of both tiers.",
    why="Every chunk is written to both, so whatever the CPU tier has evicted is gone from the disk too.",
    remedy="Make the disk tier several times the CPU tier, or drop it.",
)
def disk_smaller_than_cpu(component: Component, scene: Scene) -> Verdicts:
    pairs: list[tuple[Setting | None, Setting | None]] = [
        (component.variable(_KVBM_CPU), component.variable(_KVBM_DISK))
    ]
    if (config := scene.in_process(component)) and config["local_cpu"].value and config["local_disk"].value:
        pairs.append((config["max_local_cpu_size"].setting, config["max_local_disk_size"].setting))
    for cpu, disk in pairs:
        if cpu and disk and 0 < (disk.number or 0) < (cpu.number or 0):
            yield Problem(
                summary=(
                    f"{disk.title} is {disk.value} and {cpu.title} is {cpu.value}. Both tiers get every chunk, so the "
                    "smaller disk tier holds nothing that the CPU tier lacks."
                ),
                fix=f"Raise {disk.title} well above {cpu.value}, or drop the disk tier.",
                certainty=Certainty.PREDICTED,
                evidence=evidence_for(disk, cpu),
            )


@check(
    "disk-tier-is-private",
    title="The disk tier is neither shared nor reused after a restart",
    severity=Severity.INFO,
    roles=ENGINES,
    needs="The engine's LMCache settings.",
    why=(
        "local_disk keeps its index in the process's memory. The files of another engine or an earlier run are "
        "never read, and do not count against max_local_disk_size."
    ),
    remedy="To share or persist chunks, use an fs:// remote_url or an L2 adapter of the MP server.",
)
def disk_tier_is_private(component: Component, scene: Scene) -> Verdicts:
    config = scene.in_process(component)
    if not config or not config["max_local_disk_size"].value or not _lacks(config, *_SHARED_TIERS, "enable_p2p"):
        return
    disk = config["local_disk"]
    if not disk.value or not disk.setting:
        return
    neighbours = (scene.in_process(each) for each in scene.topology.on_network(component))
    twin = any(other["local_disk"].value == disk.value for other in neighbours if other)
    yield Problem(
        summary=(
            f"{'Two engines use the same' if twin else 'The only lower tier is'} {disk.title}, whose index is in "
            "each process's memory. Its files are not shared between engines, and not reused or counted after a "
            "restart."
        ),
        fix=(
            "To share or persist them, use the remote_url fs://localhost:0/PATH with a fixed PYTHONHASHSEED. "
            "Otherwise give each engine its own directory, and empty it at start."
        ),
        certainty=Certainty.POSSIBLE,
        evidence=disk.evidence,
    )


@check(
    "l1-never-evicts",
    title="The MP server's L1 stops taking chunks once it is full",
    severity=Severity.WARNING,
    roles=(Role.MP_SERVER,),
    needs="The MP server's command line.",
    why=(
        "IsolatedLRU works only for L2. As the L1 policy it raises in the eviction thread, which dies when L1 first "
        "passes its watermark."
    ),
    remedy="Pass --eviction-policy LRU, and put IsolatedLRU in an L2 adapter's eviction config.",
    effects=(Effect.NO_HITS,),
)
def l1_never_evicts(component: Component, scene: Scene) -> Verdicts:
    policy, version = component.flag("eviction-policy"), component.version("lmcache")
    if not policy:
        return
    if policy.value == "IsolatedLRU":
        reason, certain = (
            "kills the L1 eviction thread the first time that it runs",
            not version or version <= catalog.NEWEST,
        )
    elif policy.value == "noop" and component.flags_complete and not component.flag("l2-adapter"):
        reason, certain = "never evicts, and there is no L2 tier", False
    else:
        return
    yield Problem(
        summary=f"--eviction-policy {policy.value} {reason}, so a full L1 drops every new chunk.",
        fix="Pass --eviction-policy LRU.",
        certainty=predicted_if(certain),
        evidence=[policy.evidence],
        changes=[Change(Action.SET_FLAG, "eviction-policy", "LRU")],
    )
