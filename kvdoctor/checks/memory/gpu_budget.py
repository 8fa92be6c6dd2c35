"""What engines ask of their GPUs, against what the GPUs have."""

import re
from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from kvdoctor.analysis.budget import Medium, tiers
from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.wording import evidence_for, on_kubernetes, predicted_if, release, version_evidence
from kvdoctor.model import Amount, Basis, Certainty, Component, Effect, Gpu, Platform, Role, Setting, Severity
from kvdoctor.model.units import GIB, format_bytes, plural
from kvdoctor.model.versions import within
from kvdoctor.products.models import least_weight_bytes
from kvdoctor.products.registry import engine_of
from kvdoctor.topology import beside

_UTILIZATION = "gpu-memory-utilization"
_LEAST_KV_BYTES = GIB // 2
_LEAST_PROCESS_BYTES = GIB
_OUT_OF_ROOM_LINES = ("weights-out-of-memory", "cuda-out-of-memory", "no-room-for-blocks", "sglang-no-room-for-pool")
_HIGHEST_SHARE = 0.95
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
    usable = [gpu for gpu in machine.gpus if gpu.total]
    if len(usable) == 1 and len({gpu.index for gpu in machine.gpus}) == 1:
        return usable
    devices = _devices(component, scene)
    lists = (component.variable(name) for name in ("NVIDIA_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"))
    uuids = {each.value.partition(",")[0] for each in lists if each}
    return [gpu for gpu in usable if gpu.label in devices or (gpu.uuid and gpu.uuid in uuids)]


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
    effects=(Effect.CRASH, Effect.GPU_MEMORY_SHORT),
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
        listed = sum(process.used or 0 for process in gpu.processes)
        # In a container, the processes of other PID namespaces are not listed. Nor may the engine's own be.
        unlisted = 0 if component.started else max(0, (gpu.used or 0) - listed)
        if max([unlisted, *(process.used or 0 for process in gpu.processes)]) >= 0.8 * share * total:
            continue
        held = listed + unlisted
        if wanted <= total - held:
            continue
        holder = max(gpu.processes, key=lambda process: process.used or 0, default=None)
        beside = f" with {buffers[0].title}" if buffers else ""
        other, remedy = "", "Lower"
        if unlisted >= _LEAST_PROCESS_BYTES and unlisted > listed:
            other = f" A process that is not listed, such as one in another container, holds {format_bytes(unlisted)}."
            remedy = "Run nvidia-smi on the host itself to find that process and stop it, or lower"
        elif holder:
            who = ", ".join(filter(None, (holder.name, f"pid {holder.pid}")))
            other = f" Another process ({who}) already holds {format_bytes(holder.used or 0)}."
            remedy = "Stop that process, or lower"
        fits = int((total - held - (wanted - share * total)) / total * 20 - 0.2) / 20
        yield Problem(
            summary=(
                f"--{_UTILIZATION} {share:g}{beside} asks for {format_bytes(wanted)} of GPU {gpu.label}, which has "
                f"{format_bytes(total - held)} free.{other}"
            ),
            fix=f"{remedy} --{_UTILIZATION}{f' to {fits:g}' if fits > 0 else ''}.",
            certainty=Certainty.PREDICTED,
            evidence=[
                *evidence_for(component.flag(_UTILIZATION)),
                gpu.origin.shows(f"GPU {gpu.label}: {format_bytes(held)} of {format_bytes(total)} held"),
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
    evidence = evidence_for(*(each.flag(_UTILIZATION) for each in (*earlier, component))) or [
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
    effects=(Effect.CRASH,),
)
def too_few_gpus(component: Component, scene: Scene) -> Verdicts:
    ranks, visible = scene.engine(component).world_size, component.variable("CUDA_VISIBLE_DEVICES")
    listed = len(visible.value.split(",")) if visible and visible.known and visible.value else None
    gpus = listed or (component.container.gpus if on_kubernetes(component) or component.nodes else None)
    gpus = gpus and gpus * (component.nodes or 1)
    spread = ("nnodes", "distributed-executor-backend", "dist-init-addr", "data-parallel-address", "headless")
    spans_nodes = not component.nodes and (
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
            evidence=evidence_for(component.flag("tensor-parallel-size"), visible if listed else None),
        )


@check(
    "weights-exceed-gpu-share",
    title="The model's weights leave no room in the engine's share of the GPU",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The engine's command line, with its start-up log or `nvidia-smi`.",
    why="The share has to hold the weights first, and the KV cache gets only what is left of it.",
    remedy="Raise the share, or spread or quantize the weights.",
    effects=(Effect.CRASH, Effect.GPU_MEMORY_SHORT),
    caused_by=("gpu-memory-unavailable",),
)
def weights_exceed_gpu_share(component: Component, scene: Scene) -> Verdicts:
    flag = engine_of(component).memory_share_flag
    setting = component.flag(flag)
    share = setting.number if setting else _share(component) or 1
    if component.started or not share or not (gpu := _gpu_size(component, scene)):
        return
    weights = _weights(component, scene)
    if not weights or weights.size + _LEAST_KV_BYTES < share * gpu.size:
        return
    needed = (weights.size + 2 * _LEAST_KV_BYTES) / gpu.size + 0.05
    budget = f"--{flag} {share:g} of a {format_bytes(gpu.size)} GPU is" if share < 1 else "The GPU has"
    yield Problem(
        summary=(
            f"{budget} {format_bytes(share * gpu.size)}, and the model's weights take {weights.setting.label} "
            f"{format_bytes(weights.size)} on each GPU, which leaves no memory for the KV cache."
        ),
        fix=f"Raise --{flag} to {needed:.2f} or more."
        if needed <= _HIGHEST_SHARE
        else "Spread the model over more GPUs with --tensor-parallel-size, or use a quantized one.",
        certainty=Certainty.PREDICTED,
        evidence=[*evidence_for(setting), *(each.setting.origin.shows(each.setting.value) for each in (weights, gpu))],
    )


def _gpu_size(component: Component, scene: Scene) -> Amount | None:
    for event in component.logged("gpu-capacity", "sglang-weights-begin"):
        return Amount(int(float(event.fields["gib"]) * GIB), Setting("GPU", event.text, event.origin))
    machine = scene.machine(component)
    largest = max(machine.gpus if machine else (), key=lambda gpu: gpu.total or 0, default=None)
    if largest and largest.total:
        return Amount(largest.total, Setting("GPU", f"{largest.name} {format_bytes(largest.total)}", largest.origin))
    return None


def _weights(component: Component, scene: Scene) -> Amount | None:
    """On each GPU. The setting's label says how exact the figure is."""
    for event in component.logged("weights-loaded", "sglang-weights-loaded"):
        return Amount(int(float(event.fields["gib"]) * GIB), Setting("weights", event.text, event.origin, "about"))
    model, quantization, ranks = (
        component.flag("model"),
        component.flag("quantization"),
        scene.engine(component).world_size,
    )
    spread_otherwise = any(map(component.flag, ("cpu-offload-gb", "enable-expert-parallel", "hf-overrides")))
    if not model or not ranks or spread_otherwise or not component.flags_complete:
        return None
    if component.events and not component.logged(*_OUT_OF_ROOM_LINES):
        return None  # A log that shows no lack of memory says more than a name.
    size = least_weight_bytes(model.value, quantization.value if quantization else "")
    return Amount(int(size / ranks), replace(model, label="by its name at least")) if size else None
