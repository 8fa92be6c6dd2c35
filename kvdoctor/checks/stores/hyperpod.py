"""SageMaker HyperPod's tiered storage, which needs a daemon on every node."""

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.wording import evidence_for
from kvdoctor.model import Certainty, Component, Effect, Gap, MountKind, Role, Severity
from kvdoctor.products.base import Protocol

_DEFAULT_SEGMENT = "shared_memory"
_SEGMENT_KEY = "sagemaker_hyperpod_shared_memory_name"


@check(
    "daemon-missing",
    title="HyperPod's ai-toolkit daemon is not there",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The worker's log, or the node or cluster itself.",
    why=(
        "The sagemaker-hyperpod backend reads from the daemon's shared memory. Without it LMCache enters degraded "
        "mode and skips every tier, local CPU included."
    ),
    remedy=(
        "Enable tiered storage on the cluster, remove the directory that a hostPath mount left in the segment's "
        "place, and restart the pod."
    ),
    reports=(Effect.DAEMON_ABSENT,),
    effects=(Effect.CACHE_OFF,),
    caused_by=("daemon-not-serving",),
)
def daemon_missing(component: Component, scene: Scene) -> Verdicts:
    link = scene.link(component, Protocol.HYPERPOD)
    events = component.logged("hyperpod-segment-absent", "hyperpod-segment-is-directory")
    if not events:
        if link and not (component.events or component.process) and not scene.topology.in_scope(component, Role.DAEMON):
            yield Gap("the ai-toolkit daemon", "neither its pod nor the worker's log is among the inputs")
        return
    event = events[-1]
    path = f"/dev/shm/{event.fields['segment']}"
    stray = event.signature == "hyperpod-segment-is-directory"
    state = "is a directory, which a hostPath mount creates when no daemon came first" if stray else "does not exist"
    nodes = sorted({instance.node for instance in component.instances if instance.node})
    yield Problem(
        summary=(
            f"The ai-toolkit daemon is not serving {nodes[0] if len(nodes) == 1 else 'this node'}: its shared memory "
            f"{path} {state}."
        ),
        fix="Enable tiered storage (aws sagemaker update-cluster --tiered-storage-config Mode=Enable), "
        + (f"remove the directory {path} from the node, " if stray else f"mount {path} into the pod, ")
        + "and restart the pod.",
        certainty=Certainty.OBSERVED,
        evidence=[*evidence_for(link.setting if link else None), event.evidence],
    )


@check(
    "daemon-segment-misnamed",
    title="LMCache looks for another shared-memory segment than the one mounted",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The engine's manifest.",
    why=f"LMCache's default name is {_DEFAULT_SEGMENT}, while HyperPod's daemon creates ai_toolkit_cache.",
    remedy=f"Set {_SEGMENT_KEY} in extra_config to the name of the mounted segment.",
    effects=(Effect.DAEMON_ABSENT,),
)
def daemon_segment_misnamed(component: Component, scene: Scene) -> Verdicts:
    link, config = scene.link(component, Protocol.HYPERPOD), scene.config(component)
    mounts = [m for m in component.container.mounts if m.kind is MountKind.HOST and m.path.startswith("/dev/shm/")]
    if not link or not mounts or not config["extra_config"].known:
        return
    wanted = config.extra(_SEGMENT_KEY) or _DEFAULT_SEGMENT
    if all(mount.path != f"/dev/shm/{wanted}" for mount in mounts):
        mounted = mounts[0].path.removeprefix("/dev/shm/")
        yield Problem(
            summary=f"LMCache attaches to /dev/shm/{wanted}, but the segment mounted in the pod is /dev/shm/{mounted}.",
            fix=f'Add "{_SEGMENT_KEY}": "{mounted}" to {config.name_for("extra_config")}.',
            certainty=Certainty.PREDICTED,
            evidence=[link.setting.evidence, mounts[0].origin.shows(f"hostPath {mounts[0].source}")],
        )
