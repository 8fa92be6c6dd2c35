"""Cache tiers that are configured, and will not hold anything."""

from kvdoctor.analysis.budget import Medium, Tier, lies_under, mount_at, tiers
from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.wording import from_helm, predicted_if, release, version_evidence
from kvdoctor.model import Action, Certainty, Change, Component, Effect, Evidence, Role, Severity
from kvdoctor.model.units import format_bytes
from kvdoctor.model.versions import within
from kvdoctor.products.addresses import parse_address
from kvdoctor.products.vllm.engine import Mode
from kvdoctor.syntax.json_values import parse_object

_NEED_A_PORT = ("lm", "valkey", "resp", "redis-sentinel", "redis-cluster", "infinistore")


@check(
    "tier-not-created",
    title="A tier is half configured, so LMCache does not create it",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The engine's LMCache settings.",
    why=(
        "The disk tier needs both a path and a size, and every lower tier stages through the CPU pool. LMCache "
        "checks neither, and says nothing."
    ),
    remedy="Set local_disk and max_local_disk_size together, and keep max_local_cpu_size above 0.",
    reports=(Effect.SETTING_IGNORED,),
)
def tier_not_created(component: Component, scene: Scene) -> Verdicts:
    config = scene.in_process(component)
    if not config:
        return
    path, size, cpu = config["local_disk"], config["max_local_disk_size"], config["max_local_cpu_size"]
    for given, lacking, what in (
        (path, size, "the GiB that each worker may use"),
        (size, path, "a directory such as file:///cache/"),
    ):
        # A storage plug-in may take the size for a device of its own.
        sizes_plugin = given is size and config["storage_plugins"].value
        # A size that does not parse has a finding of its own.
        unparsed = any(entry.key == size.key for entry in config.unparsable)
        if given.value and given.setting and lacking.known and not lacking.value and not (sizes_plugin or unparsed):
            name = config.name_for(lacking.key)
            yield Problem(
                summary=(
                    f"{given.title} is set but {name} is {'0' if lacking is size else 'not'}, so no disk tier is "
                    "created."
                ),
                fix=f"Set {name} to {what}{', under modelSpec.env' if from_helm(component) else ''}.",
                certainty=Certainty.PREDICTED,
                evidence=given.evidence,
                key="disk",
            )
    lower = next((each for each in (path, config["remote_url"]) if each.value), None)
    if lower and cpu.known and cpu.value == 0 and config["enable_pd"].value is not True:
        yield Problem(
            summary=(
                f"{cpu.title} is 0, but {lower.title} moves its chunks through the CPU pool, so that tier cannot work."
            ),
            fix=f"Give {cpu.title} a few GiB; local_cpu: false keeps it from being used as a cache.",
            certainty=Certainty.PREDICTED,
            evidence=[*cpu.evidence, *lower.evidence],
            key="staging",
        )


@check(
    "remote-url-invalid",
    title="LMCache cannot use the remote URL",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The engine's LMCache settings.",
    why="Even an empty variable counts as set. The connector then fails, and the whole cache degrades.",
    remedy="Give a scheme, a host and a port, or remove the setting.",
    effects=(Effect.CACHE_START_FAILS, Effect.CACHE_OFF, Effect.BACKEND_UNUSABLE),
)
def remote_url_invalid(component: Component, scene: Scene) -> Verdicts:
    config = scene.in_process(component)
    url = config["remote_url"] if config else None
    if not url or not url.setting or not url.known or url.value is None:
        return
    address = parse_address(url.value)
    if url.value.lower() in ("", "none", "null"):
        fault, fix = f"is {url.value!r}, which LMCache takes for a URL", f"Remove {url.title} altogether."
    elif "://" not in url.value:
        fault, fix = "has no scheme", "Start it with the store's scheme, such as redis://."
    elif "$(" in url.value:
        fault, fix = (
            "holds a $(NAME) that Kubernetes did not expand",
            "Define that variable above it in the container's env.",
        )
    elif address.scheme == "fs" and (not address.host or address.port is None) and "$" not in url.value:
        fault = "lacks a host and a port, which LMCache demands even of an fs:// URL"
        fix = "Write it as fs://localhost:0/PATH."
    elif address.scheme in _NEED_A_PORT and not address.port and "," not in url.value and "$" not in url.value:
        fault, fix = "has no port, and LMCache has no default", "Add the store's port."
    else:
        return
    yield Problem(
        summary=f"{url.title} {fault}, so the remote backend fails and the whole cache degrades.",
        fix=fix,
        certainty=Certainty.PREDICTED,
        evidence=url.evidence,
    )


@check(
    "stores-switched-off",
    title="LMCACHE_FORCE_SKIP_SAVE stops every store",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The engine's variables.",
    why="Any value but the empty one turns it on, 0 and false included.",
    remedy="Remove the variable.",
    effects=(Effect.NOTHING_STORED,),
)
def stores_switched_off(component: Component, scene: Scene) -> Verdicts:
    variable = component.variable("LMCACHE_FORCE_SKIP_SAVE")
    if variable and variable.value and variable.known and scene.in_process(component):
        yield Problem(
            summary=f"{variable.title}={variable.value} stops LMCache from storing anything: any value turns it on.",
            fix="Remove the variable.",
            certainty=Certainty.PREDICTED,
            evidence=[variable.evidence],
            severity=Severity.INFO if variable.enabled else None,
            changes=[] if variable.enabled else [Change(Action.REMOVE, variable.name, origin=variable.origin)],
        )


@check(
    "lmcache-metrics-hidden",
    title="LMCache's metrics do not reach vLLM's /metrics",
    severity=Severity.INFO,
    roles=ENGINES,
    needs="The engine's variables.",
    why=(
        "Workers write to a registry of their own unless PROMETHEUS_MULTIPROC_DIR is set before start, so a dead "
        "cache shows nowhere."
    ),
    remedy="Set PROMETHEUS_MULTIPROC_DIR to a directory that exists and is empty at start.",
)
def metrics_hidden(component: Component, scene: Scene) -> Verdicts:
    name, engine = "PROMETHEUS_MULTIPROC_DIR", scene.engine(component)
    if engine.mode is not Mode.IN_PROCESS or component.program != "vllm" or not component.env_complete:
        return
    if not component.variable(name) and (component.integer_flag("api-server-count") or 1) == 1:
        yield Problem(
            summary=(
                f"{name} is not set, so vLLM's /metrics has no lmcache: series and cannot show that the cache is dead."
            ),
            fix=f"Set {name} to a directory that exists and is empty at start, such as a container's /tmp.",
            certainty=Certainty.PREDICTED,
            evidence=[component.origin.shows(f"no {name}")],
            changes=[Change(Action.SET_VARIABLE, name, "/tmp")] if component.container.image else [],
        )


def _room_at(path: str, component: Component, scene: Scene) -> tuple[int, Evidence] | None:
    mount = mount_at(path, component)
    if mount:
        return (mount.size.size, mount.size.setting.evidence) if mount.size else None
    machine = scene.machine(component)
    filesystems = machine.filesystems if machine and path.startswith("/") else []
    found = [each for each in filesystems if lies_under(path, each.mount)]
    disk = max(found, key=lambda each: len(each.mount), default=None)
    return (disk.total, disk.origin.shows(f"{disk.mount} holds {format_bytes(disk.total)}")) if disk else None


@check(
    "disk-tier-exceeds-volume",
    title="The disk tier can outgrow its volume",
    severity=Severity.WARNING,
    roles=(Role.ENGINE, Role.MP_SERVER),
    needs="The tier's settings, and the volume's size or `df`.",
    why=(
        "max_local_disk_size applies to each worker, and the MP server's fs adapter has no bound at all. A full "
        "emptyDir gets the pod evicted."
    ),
    remedy="Divide the volume by the number of workers; prune an fs adapter's directory from outside.",
)
def disk_tier_exceeds_volume(component: Component, scene: Scene) -> Verdicts:
    for flag in component.flags:
        adapter = parse_object(flag.value) if flag.name == "l2-adapter" else None
        if adapter and adapter.get("type") == "fs":
            yield Problem(
                summary=(
                    "The fs L2 adapter has no capacity and never evicts, so "
                    f"{adapter.get('base_path', 'its directory')} grows until the disk is full."
                ),
                fix="Prune old files from outside, or use an adapter that takes a capacity and an eviction policy.",
                certainty=Certainty.POSSIBLE,
                evidence=[flag.evidence],
            )
    for tier in tiers(component, scene):
        room = _room_at(tier.path, component, scene) if tier.medium is Medium.DISK else None
        if room and tier.total > room[0]:
            yield _outgrows(tier, *room)


def _outgrows(tier: Tier, size: int, evidence: Evidence) -> Problem:
    fits = tier.largest_within(size * 0.9)
    return Problem(
        summary=f"{tier.title} allows {tier.arithmetic} in {tier.path}, which holds {format_bytes(size)}.",
        fix=f"Lower {tier.title} to at most {fits}, or enlarge the volume." if fits else "Enlarge the volume.",
        certainty=predicted_if(tier.ranks.certain or tier.each > size),
        evidence=[*tier.evidence, evidence],
        changes=[Change(Action.REPLACE_VALUE, tier.setting.name, fits, tier.setting.origin)]
        if tier.setting and fits
        else [],
    )


@check(
    "odirect-misaligned",
    title="Direct I/O fails on the lazy allocator's buffers",
    severity=Severity.CRITICAL,
    roles=(Role.MP_SERVER,),
    needs="The MP server's command line and version, or its log.",
    why=(
        "In LMCache 0.5.2 and 0.5.3 lazy L1 buffers are not page-aligned, so every O_DIRECT write fails and the disk "
        "tier stays empty."
    ),
    remedy="Upgrade to LMCache 0.5.4, or pass --no-l1-use-lazy.",
    effects=(Effect.STORE_WRITES_FAIL,),
)
def odirect_misaligned(component: Component, scene: Scene) -> Verdicts:
    lazy, affected = component.flag("l1-use-lazy"), within(component.version("lmcache"), "0.5.2", "0.5.3")
    if affected is False or (lazy and not lazy.enabled):
        return
    for flag in component.flags:
        adapter = parse_object(flag.value) if flag.name == "l2-adapter" else None
        if adapter and adapter.get("type") == "fs" and adapter.get("use_odirect") is True:
            yield Problem(
                summary=(
                    "The fs adapter has use_odirect on, and "
                    f"{release(component) if affected else 'LMCache 0.5.2 and 0.5.3'}'s lazy L1 buffers are not "
                    "page-aligned, so every write to the disk tier fails."
                ),
                fix="Upgrade to LMCache 0.5.4, or until then pass --no-l1-use-lazy or set use_odirect to false.",
                certainty=predicted_if(affected),
                evidence=[flag.evidence, *version_evidence(component, "lmcache")],
            )
