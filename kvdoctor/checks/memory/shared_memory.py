"""/dev/shm and GPU visibility: what ranks, offloading and the MP server need from their containers."""

import re
from collections.abc import Iterator

from kvdoctor.analysis.budget import Medium, tiers
from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.settings.mp_launch import uses_cuda_ipc
from kvdoctor.checks.wording import evidence_for, from_helm, on_kubernetes, predicted_if
from kvdoctor.model import (
    Action,
    Certainty,
    Change,
    Component,
    Effect,
    Evidence,
    Mount,
    MountKind,
    Platform,
    Setting,
    Severity,
)
from kvdoctor.model.units import GIB, MIB, format_bytes, listing
from kvdoctor.products.base import Protocol
from kvdoctor.products.vllm.engine import MP_CONNECTOR

_RUNTIME_DEFAULT = 64 * MIB
_FOR_RANKS = 8 * GIB


def _shm_mount(component: Component) -> Mount | None:
    return next((mount for mount in reversed(component.container.mounts) if mount.path == "/dev/shm"), None)


def _is_described_container(component: Component) -> bool:
    """A Dockerfile or an operator's resource does not say how the container is run."""
    run_by = (Platform.KUBERNETES, Platform.HELM, Platform.DOCKER)
    return component.platform in run_by and component.container.image is not None


def _shm_size(component: Component, scene: Scene) -> tuple[int, Evidence] | None:
    mount = _shm_mount(component)
    if mount and mount.size and not (component.container.host_ipc and component.platform is Platform.DOCKER):
        return mount.size.size, mount.size.setting.evidence
    if _is_described_container(component) and not mount and not component.container.host_ipc:
        return _RUNTIME_DEFAULT, component.origin.shows("nothing is mounted on /dev/shm")
    machine = scene.machine(component) if not mount or mount.kind is MountKind.HOST else None
    found = next((each for each in machine.filesystems if each.mount == "/dev/shm"), None) if machine else None
    return (found.total, found.origin.shows(f"/dev/shm holds {format_bytes(found.total)}")) if found else None


def _enlarge(component: Component, size: float) -> str:
    whole = -(-int(size) // GIB)
    if from_helm(component):
        return (
            f"Set shmSize to {whole}Gi, and vllmConfig.tensorParallelSize, without which the chart mounts no /dev/shm."
        )
    if on_kubernetes(component):
        return (
            f"Mount an emptyDir with medium: Memory and sizeLimit: {whole}Gi on /dev/shm; it counts against the "
            "memory limit."
        )
    if component.platform is Platform.DOCKER:
        return f"Give the container --shm-size {whole}g (shm_size in Compose), or --ipc host."
    return f"Enlarge /dev/shm to {whole} GiB."


@check(
    "shm-too-small",
    title="/dev/shm is too small",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The engine's container and command line.",
    why=(
        "A container gets 64 MiB by default. NCCL needs more between ranks, and vLLM's CPU offloading keeps its "
        "whole tier there (from 0.27, or with TieringOffloadingSpec)."
    ),
    remedy="Mount a memory-backed volume on /dev/shm, as large as the offload tier plus a fifth.",
    effects=(Effect.CRASH,),
    caused_by=("helm-value-ignored",),
)
def shm_too_small(component: Component, scene: Scene) -> Verdicts:
    found = _shm_size(component, scene)
    if not found:
        return
    size, evidence = found
    yield from _filled_by_earlier_runs(component, size, evidence)
    simple = component.variable("VLLM_USE_SIMPLE_KV_OFFLOAD")
    mapped = (
        []
        if simple and simple.enabled
        else [tier for tier in tiers(component, scene) if tier.medium is Medium.SHARED_MEMORY]
    )
    workers = scene.engine(component).local_workers or 1
    if mapped and mapped[0].total > size:
        needed, setting = mapped[0].total * 1.2, mapped[0].setting
        summary = (
            f"The CPU offload tier ({mapped[0].title}) takes {mapped[0].arithmetic} in /dev/shm, which holds "
            f"{format_bytes(size)}, so the engine crashes at start."
        )
    elif workers > 1 and size <= _RUNTIME_DEFAULT and not component.container.accelerator:
        needed, setting = _FOR_RANKS, component.flag("tensor-parallel-size")
        summary = (
            f"{workers} workers talk through shared memory, and /dev/shm holds only {format_bytes(size)}, on which "
            "NCCL commonly fails at start."
        )
    else:
        return
    yield Problem(
        summary=summary,
        fix=_enlarge(component, needed),
        certainty=Certainty.PREDICTED,
        evidence=[*evidence_for(setting), evidence],
        # An engine that is up has got by; it does where its GPUs are linked directly.
        severity=Severity.INFO
        if any(each.ready for each in component.instances)
        else None
        if mapped
        else Severity.WARNING,
        changes=[Change(Action.SET_SHARED_MEMORY, "/dev/shm", str(-(-int(needed) // GIB) * GIB))],
    )


def _filled_by_earlier_runs(component: Component, size: int, evidence: Evidence) -> Iterator[Problem]:
    """The tier fits and still could not be filled, so something else holds the room."""
    for event in component.logged("offload-file-unbacked"):
        tier = float(event.fields["size"]) * 10**9
        restarted = len(component.runs) > 1 or any(each.restarts for each in component.instances)
        if tier < size:
            pod = ", or delete the pod: its emptyDir outlives the container" if on_kubernetes(component) else ""
            yield Problem(
                summary=(
                    f"/dev/shm holds {format_bytes(size)}, enough for the offload tier of {format_bytes(tier)}, and "
                    "there was no room for it: "
                    + ("the file that an earlier run" if restarted else "another engine's file, or one that a crash")
                    + " left behind is still there."
                ),
                fix=(
                    f"Remove the stale /dev/shm/vllm_offload_* files of engines that have ended{pod}. Do so "
                    "before each start, or it recurs after every crash."
                ),
                certainty=Certainty.OBSERVED,
                evidence=[evidence],
            )


def _shm_identity(component: Component) -> str | None:
    """Equal for two processes that see the same /dev/shm. None when it cannot be told."""
    mount, container = _shm_mount(component), component.container
    if not _is_described_container(component):
        return "host /dev/shm" if component.platform is Platform.PROCESS else None
    if mount and mount.kind is MountKind.HOST:
        return f"host {mount.source}"
    if container.host_ipc and not (mount and on_kubernetes(component)):
        return "host /dev/shm"
    if component.platform is Platform.DOCKER:
        return f"container {(mount and mount.source) or container.name or component.name}"
    # The containers of one pod share its default /dev/shm, and any volume that both mount.
    return f"{component.network} {mount.source if mount else ''}"


def _sandbox(component: Component) -> tuple[str, str, Setting | None]:
    """Equal for the processes of one container. Unnamed containers differ in where their image is given."""
    return component.network, component.container.name, component.container.image


def _ipc_servers(component: Component, scene: Scene) -> list[Component]:
    """The MP servers in other containers that map this engine's GPU memory."""
    if not uses_cuda_ipc(scene.engine(component).connector(MP_CONNECTOR), component):
        return []
    servers = [each for each in scene.servers(component, Protocol.MP) if _sandbox(each) != _sandbox(component)]
    modes = {each: each.flag("supported-transfer-mode") for each in servers}
    return [each for each, mode in modes.items() if not (mode and mode.value in ("engine_driven", "non_gpu"))]


@check(
    "mp-shm-not-shared",
    title="The engine and its MP server do not share /dev/shm",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The containers of the engine and of the MP server.",
    why=(
        "CUDA IPC handles refer to files in /dev/shm, so the server cannot open what the engine sends, and the "
        "engine never becomes ready."
    ),
    remedy="Give both the host's /dev/shm, or from LMCache 0.5.5 set --isolated-ipc and lmcache.mp.isolated_ipc.",
    effects=(Effect.MP_SERVER_UNUSABLE,),
    caused_by=("mp-server-on-another-node",),
)
def mp_shm_not_shared(component: Component, scene: Scene) -> Verdicts:
    connector = scene.engine(component).connector(MP_CONNECTOR)
    isolated = connector and connector.option("lmcache.mp.isolated_ipc")
    for server in _ipc_servers(component, scene):
        identities = {each: _shm_identity(each) for each in (component, server)}
        if (isolated and isolated.enabled and server.switched_on("isolated-ipc")) or None in identities.values():
            continue
        if identities[component] != identities[server]:
            private = [each for each, identity in identities.items() if identity != "host /dev/shm"]
            mounts = [(each, _shm_mount(each)) for each in private]
            yield Problem(
                summary=(
                    f"CUDA IPC needs the engine and {server.name} to see the same /dev/shm, but {private[0].name} has "
                    "one of its own, so the server cannot open the engine's KV cache."
                ),
                fix="Mount the node's /dev/shm (hostPath) in both pods, or use hostIPC with no volume over /dev/shm."
                if on_kubernetes(component)
                else "Run both containers with --ipc host (ipc: host in Compose), so that they share /dev/shm.",
                certainty=Certainty.PREDICTED,
                evidence=[
                    mount.origin.shows(f"{mount.kind} volume on /dev/shm")
                    if mount
                    else each.origin.shows("no host IPC")
                    for each, mount in mounts
                ],
            )


@check(
    "mp-server-cannot-see-gpus",
    title="The MP server's container has no access to the engine's GPUs",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The containers of the engine and of the MP server, or the server's log.",
    why=(
        "The server maps the engine's KV cache over CUDA IPC, and looks the device up by its UUID. A GPU of its own "
        "is another GPU."
    ),
    remedy=(
        "Run the server with the NVIDIA runtime and NVIDIA_VISIBLE_DEVICES=all, or use the engine_driven transfer mode."
    ),
    effects=(Effect.MP_SERVER_UNUSABLE,),
    caused_by=("mp-server-on-another-node",),
)
def mp_server_cannot_see_gpus(component: Component, scene: Scene) -> Verdicts:
    yield from _masked_devices(component, scene)
    for server in _ipc_servers(component, scene):
        container, visible = server.container, server.variable("NVIDIA_VISIBLE_DEVICES")
        hidden = visible and visible.value in ("", "void", "none")
        if not _is_described_container(server) or not server.env_complete or container.privileged:
            continue
        if not hidden and (visible or container.gpus or container.runtime_class):
            continue
        # CUDA images set the variable themselves, which is enough where the NVIDIA runtime is the default.
        runtime = "runtimeClassName: nvidia and" if on_kubernetes(server) else "--gpus all, or the NVIDIA runtime with"
        needs_runtime = hidden or component.container.runtime_class or server.platform is Platform.DOCKER
        yield Problem(
            summary=(
                f"{server.name} is given no GPU visibility, so it cannot see the GPUs whose memory the engine "
                "registers with it."
            ),
            fix=(f"Give it {runtime} NVIDIA_VISIBLE_DEVICES=all, or use the engine_driven transfer mode."),
            certainty=predicted_if(bool(needs_runtime)),
            evidence=evidence_for(visible) or [server.origin.shows("no GPU, runtime class or NVIDIA_VISIBLE_DEVICES")],
        )


def _masked_devices(component: Component, scene: Scene) -> Iterator[Problem]:
    """Device numbers can be compared only between processes that see the same GPUs to begin with."""
    if not uses_cuda_ipc(scene.engine(component).connector(MP_CONNECTOR), component):
        return
    for server in scene.servers(component, Protocol.MP):
        if _sandbox(server) != _sandbox(component):
            continue
        for name in ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"):
            ours, theirs = component.variable(name), server.variable(name)
            if not ours or not theirs or not re.fullmatch(r"[\d,]+", ours.value + theirs.value):
                continue
            used = ours.value.split(",")[: scene.engine(component).local_workers or 1]
            if hidden := [device for device in used if device not in theirs.value.split(",")]:
                yield Problem(
                    summary=(
                        f"The MP server's {name} hides GPU {listing(hidden)}, which the engine uses, so it cannot "
                        "map the engine's KV cache."
                    ),
                    fix=f"Start `lmcache server` without {name}.",
                    certainty=Certainty.PREDICTED,
                    evidence=evidence_for(theirs, ours),
                )
