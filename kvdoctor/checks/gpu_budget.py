"""What engines ask of their GPUs, against what the GPUs have."""

import re
from collections import defaultdict
from collections.abc import Iterator

from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.wording import on_kubernetes, predicted_if, release, shown, version_evidence
from kvdoctor.effective.budget import Medium, tiers
from kvdoctor.effective.scene import Scene
from kvdoctor.effective.topology import beside
from kvdoctor.model import Basis, Certainty, Component, Gpu, Platform, Role, Severity
from kvdoctor.units import format_bytes, plural
from kvdoctor.versions import within

_UTILIZATION = "gpu-memory-utilization"
_START_FAILURES = ("engine-crashed", "container-restarting")


def _share(component: Component) -> float | None:
    """The share of each GPU that vLLM takes at start."""
    if component.program != "vllm" or component.flag("kv-cache-memory-bytes"):
        return None
    if setting := component.flag(_UTILIZATION):
        return setting.number
    if not component.flags_complete or within(component.version("vllm"), "0.35"):
        return None
    return 0.92 if within(component.version("vllm"), "0.20") else 0.9


def _devices(component: Component, scene: Scene) -> set[str]:
    """The machine's GPUs that it is pinned to. Kubernetes picks them itself."""
    outer, inner = (component.variable(name) for name in ("NVIDIA_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"))
    chosen = [each.value.split(",") for each in (outer, inner) if each and re.fullmatch(r"\d+(,\d+)*", each.value)]
    if len(chosen) != 1 or on_kubernetes(component):
        return set()
    engine = scene.engine(component)
    return set(chosen[0][: engine.local_workers or 1])


def _gpus(component: Component, scene: Scene) -> list[Gpu]:
    machine = scene.machine(component)
    if not machine:
        return []
    devices = _devices(component, scene)
    return [gpu for gpu in machine.gpus if gpu.total and (str(gpu.index) in devices or len(machine.gpus) == 1)]


@check(
    "gpu-memory-unavailable",
    title="The GPU does not have the memory that the engine asks for",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The engine's command line with `nvidia-smi` or its neighbours' command lines; or its log.",
    why=(
        "--gpu-memory-utilization is a share of the whole GPU, and from 0.9.1 vLLM refuses to start when less is "
        "free. Before that, the V1 engine charged other processes' memory to its own share."
    ),
    remedy="Stop the other process, or lower --gpu-memory-utilization to what is free.",
    explains=_START_FAILURES,
)
def gpu_memory_unavailable(component: Component, scene: Scene) -> Verdicts:
    share = _share(component)
    # An engine that is running has its memory already, and a nearly full GPU is normal under it.
    if share and component.basis is not Basis.SIGNALS and not component.pages and not component.usage:
        yield from _held_by_others(component, share, scene)
        yield from _shared_with_engines(component, share, scene)


def _held_by_others(component: Component, share: float, scene: Scene) -> Iterator[Problem]:
    buffers = [tier for tier in tiers(component, scene) if tier.medium is Medium.GPU]
    for gpu in _gpus(component, scene):
        total = gpu.total or 0
        wanted = share * total + sum(tier.each for tier in buffers)
        if any((process.used or 0) >= 0.8 * share * total for process in gpu.processes):
            continue
        held = sum(process.used or 0 for process in gpu.processes)
        if wanted <= total - held:
            continue
        holder = max(gpu.processes, key=lambda process: process.used or 0, default=None)
        beside = f" with {buffers[0].title}" if buffers else ""
        other = (
            f" Another process ({holder.name}, pid {holder.pid}) already holds {format_bytes(holder.used or 0)}."
            if holder
            else ""
        )
        fits = int((total - held - (wanted - share * total)) / total * 20 - 0.2) / 20
        yield Problem(
            summary=(
                f"--{_UTILIZATION} {share:g}{beside} asks for {format_bytes(wanted)} of GPU {gpu.index}, which has "
                f"{format_bytes(total - held)} free.{other}"
            ),
            fix=(
                f"{'Stop that process, or lower' if holder else 'Lower'} "
                f"--{_UTILIZATION}{f' to {fits:g}' if fits > 0 else ''}."
            ),
            certainty=Certainty.PREDICTED,
            evidence=[
                *shown(component.flag(_UTILIZATION)),
                gpu.origin.shows(f"GPU {gpu.index}: {format_bytes(held)} of {format_bytes(total)} held"),
            ],
        )
        return


def _engines_by_file(scene: Scene) -> dict[tuple[str, str], list[Component]]:
    engines = defaultdict(list)
    for component in scene.snapshot.components:
        if component.role is Role.ENGINE:
            engines[component.scope, component.origin.source].append(component)
    return engines


def _shared_with_engines(component: Component, share: float, scene: Scene) -> Iterator[Problem]:
    devices = _devices(component, scene)
    if not devices:
        return
    # Compose services run together. Commands of a script do only if they listen on different ports.
    earlier = [
        each
        for each in beside(component, scene.once(_engines_by_file)[component.scope, component.origin.source])
        if (each.origin.line or 0) < (component.origin.line or 0)
        and _devices(each, scene) & devices
        and each.stops_before == component.stops_before
        and (
            each.network != component.network or each.integer_flag("port", 8000) != component.integer_flag("port", 8000)
        )
    ]
    taken = sum(_share(each) or 0 for each in earlier)
    if not taken:
        return
    v1 = component.variable("VLLM_USE_V1")
    cumulative = within(component.version("vllm"), "0.8", "0.9.0") and not (v1 and v1.value == "0")
    evidence = shown(*(each.flag(_UTILIZATION) for each in (*earlier, component))) or [
        component.origin.shows(f"no --{_UTILIZATION}")
    ]
    if cumulative and share <= taken:
        summary = (
            f"It shares a GPU with {earlier[0].name}, and {release(component, 'vllm')} counts the memory of other "
            f"processes ({taken:g} of the GPU) against its own share of {share:g}, so the engine that starts second "
            "finds no room for KV blocks."
        )
        fix = f"Upgrade to vLLM 0.9.1 or later, where --{_UTILIZATION} is per instance."
        evidence += version_evidence(component, "vllm")
    elif not cumulative and share + taken > 1:
        summary = (
            f"It shares a GPU with {earlier[0].name}, and together they ask for {share + taken:.0%} of it, so the "
            "engine that starts second fails."
        )
        fix = f"Lower --{_UTILIZATION} until the shares add up to 0.95 at most, or give each its own GPU."
    else:
        return
    # Commands that are pasted apart may have been typed on different machines.
    together = component.platform is not Platform.PROCESS or any(each.network == component.network for each in earlier)
    yield Problem(summary=summary, fix=fix, certainty=predicted_if(together), evidence=evidence, key="shared")


@check(
    "too-few-gpus",
    title="The engine has more ranks than GPUs",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The engine's command line, and its GPU limit or CUDA_VISIBLE_DEVICES.",
    why="Each rank needs a GPU of its own, so the engine fails at start or waits for ever for the rest.",
    remedy="Request as many GPUs as the tensor-parallel size times the pipeline-parallel size.",
    explains=_START_FAILURES,
)
def too_few_gpus(component: Component, scene: Scene) -> Verdicts:
    ranks, visible = scene.engine(component).world_size, component.variable("CUDA_VISIBLE_DEVICES")
    listed = len(visible.value.split(",")) if visible and visible.known and visible.value else None
    gpus = listed or (component.container.gpus if on_kubernetes(component) else None)
    spread = ("nnodes", "distributed-executor-backend", "dist-init-addr", "data-parallel-address", "headless")
    spans_nodes = (
        any(component.flag(name) for name in spread) or (component.integer_flag("pipeline-parallel-size") or 1) > 1
    )
    if ranks and gpus and ranks > gpus and not spans_nodes and not component.pages:
        yield Problem(
            summary=f"The engine runs {ranks} ranks and is given {plural(gpus, 'GPU')}.",
            fix=f"Give it {ranks} GPUs, or lower the tensor-parallel size.",
            # A Ray cluster that is started beside it may bring the others.
            certainty=Certainty.POSSIBLE
            if any("ray" in word or "leaderworkerset" in word for word in (*component.labels, *component.command))
            else Certainty.PREDICTED,
            evidence=shown(component.flag("tensor-parallel-size"), visible if listed else None),
        )
