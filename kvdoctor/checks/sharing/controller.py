"""What the in-process engine needs before it can register with LMCache's controller."""

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.wording import evidence_for, from_helm, on_kubernetes, predicted_if, release, version_evidence
from kvdoctor.model import Action, Certainty, Change, Component, Effect, Severity
from kvdoctor.model.units import listing, plural
from kvdoctor.model.versions import within
from kvdoctor.products.base import Protocol
from kvdoctor.products.lmcache.config import LMCacheConfig
from kvdoctor.products.lmcache.workers import controller_workers

_START_FAILURES = ("lmcache-init-failed", "engine-crashed")
_MOST_WORKERS = 4096
"""More are a slip of the hand, for which no list of ports is the cure."""


def _controlled(component: Component, scene: Scene) -> LMCacheConfig | None:
    config = scene.in_process(component)
    return config if config and config["enable_controller"].value is True else None


@check(
    "controller-instance-id-unset",
    title="The controller is on, and this LMCache generates no instance id",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The engine's settings and LMCache's version.",
    why=(
        "LMCache 0.3.12 to 0.4.2 then fails an assertion that has no message, and the engine runs uncached or not at "
        "all."
    ),
    remedy="Give each replica its own LMCACHE_LMCACHE_INSTANCE_ID, or upgrade to LMCache 0.4.3.",
    reports=(Effect.SETTING_IGNORED,),
    effects=(Effect.CACHE_START_FAILS,),
)
def instance_id_unset(component: Component, scene: Scene) -> Verdicts:
    config = _controlled(component, scene)
    if not config or (affected := within(config.version, "0.3.12", "0.4.2")) is False:
        return
    instance_id = config["lmcache_instance_id"]
    if instance_id.known and not instance_id.value:
        name, pods = "LMCACHE_LMCACHE_INSTANCE_ID", on_kubernetes(component)
        how = "from the pod name (fieldRef metadata.name)" if pods else "to a name that is unique to this engine"
        changes = [
            Change(Action.SET_VARIABLE_TO_POD_NAME, name)
            if pods
            else Change(Action.SET_VARIABLE, name, component.name.rpartition(":")[2])
        ]
        yield Problem(
            summary=(
                f"The controller is on and {name} is not set. "
                f"{release(component) if affected else 'LMCache 0.3.12 to 0.4.2'} generates no id, and fails with a "
                "blank error."
            ),
            fix=(f"Set {name} {how}, or upgrade to LMCache 0.4.3."),
            certainty=predicted_if(affected),
            evidence=[*config["enable_controller"].evidence, *version_evidence(component, "lmcache")],
            changes=changes,
        )


@check(
    "controller-port-count",
    title="The number of worker ports does not suit the number of workers",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The engine's settings and LMCache's version.",
    why=(
        "LMCache 0.3.10 to 0.4.2 wants exactly one port for each worker, and fails with a blank error; later ones "
        "want at least one. An MLA model has one worker, any other has one for each rank."
    ),
    remedy="List one port for each worker in lmcache_worker_ports.",
    reports=(Effect.SETTING_IGNORED,),
    effects=(Effect.CACHE_START_FAILS,),
)
def port_count(component: Component, scene: Scene) -> Verdicts:
    config = _controlled(component, scene)
    if not config or "lmcache_worker_ports" not in config.keys or "lmcache_worker_port" in config.values:
        return
    engine = scene.engine(component)
    ports, workers = config["lmcache_worker_ports"], controller_workers(engine, config)
    if not ports.known or not workers or workers.number > _MOST_WORKERS:
        return
    listed: list[int] = ports.value or []
    exact = within(config.version, "0.3.10", "0.4.2")
    if len(listed) == workers.number or (len(listed) > workers.number and exact is False):
        return
    too_few = len(listed) < workers.number
    # One port is right for an MLA model, which a name that says nothing may be.
    certain = (too_few or exact) and (workers.certain or len(listed) != 1)
    first = listed[0] if listed else 8101
    right = ",".join(map(str, listed[: workers.number] if not too_few else range(first, first + workers.number)))
    name = config.name_for("lmcache_worker_ports")
    mla = " (an MLA model has one)" if engine.latent_attention or not workers.certain else ""
    rule = (
        f"{release(component) if exact else 'LMCache 0.3.10 to 0.4.2'} wants exactly one each"
        if exact or not too_few
        else "each needs its own"
    )
    change = (
        Change(Action.REPLACE_VALUE, ports.setting.name, right, ports.setting.origin)
        if ports.setting
        else Change(Action.SET_VARIABLE, "LMCACHE_LMCACHE_WORKER_PORTS", right)
    )
    yield Problem(
        summary=f"{name} lists {plural(len(listed), 'port')} for {plural(workers.number, 'worker')}{mla}, and {rule}.",
        fix=f"Set {name} to {right}" + ("." if too_few else ", or upgrade to LMCache 0.4.3."),
        certainty=predicted_if(certain),
        evidence=[
            *(ports.evidence or config["enable_controller"].evidence),
            *evidence_for(component.flag("tensor-parallel-size")),
            *version_evidence(component, "lmcache"),
        ],
        changes=[change],
    )


@check(
    "controller-address-unset",
    title="The controller is on, and the engine is not told where it is",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The engine's settings and LMCache's version.",
    why="LMCache cannot start its worker without the pull address. From 0.4.4 it also demands the reply address.",
    remedy="Set controller_pull_url and controller_reply_url to the controller's host and its two ports.",
    reports=(Effect.SETTING_IGNORED,),
    effects=(Effect.SETTING_REFUSED, Effect.CACHE_START_FAILS),
)
def address_unset(component: Component, scene: Scene) -> Verdicts:
    config = _controlled(component, scene)
    if (
        not config
        or "controller_pull_url" not in config.keys
        or (not config.version and config["controller_url"].value)
    ):
        return
    needed = ["controller_pull_url", *(["controller_reply_url"] if within(config.version, "0.4.5") else [])]
    missing = [key for key in needed if config[key].known and not config[key].value]
    if missing:
        helm_names = {
            "controller_pull_url": "lmcacheConfig.controllerPort",
            "controller_reply_url": "lmcacheConfig.controllerReplyPort",
        }
        names = listing([helm_names[key] if from_helm(component) else config.name_for(key) for key in missing])
        fix = f"Set {names} to where the controller listens."
        if (
            from_helm(component)
            and "controller_reply_url" in missing
            and within(component.version("chart"), last="0.1.10")
        ):
            fix = (
                f"Upgrade the chart to 0.1.11, the first that reads lmcacheConfig.controllerReplyPort, and set "
                f"{names}; or set LMCACHE_CONTROLLER_REPLY_URL under modelSpec.env."
            )
        yield Problem(
            summary=f"The controller is on, but {release(component)} is not given {names}, and fails at start.",
            fix=fix,
            certainty=Certainty.PREDICTED,
            evidence=[*config["enable_controller"].evidence, *version_evidence(component, "lmcache")],
        )


@check(
    "controller-heartbeat-unset",
    title="Workers send no heartbeats, so the router's controller forgets them",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The settings of the engine and of its router.",
    why=(
        "The controller in production-stack's router drops a worker that is silent for 30 s, and KV-aware routing "
        "then finds nothing."
    ),
    remedy="Set lmcache_worker_heartbeat_time well under the controller's time-out.",
)
def heartbeat_unset(component: Component, scene: Scene) -> Verdicts:
    config = _controlled(component, scene)
    if not config or config.predates_catalogue:
        return
    interval = config["lmcache_worker_heartbeat_time"]
    routers = [each for each in scene.servers(component, Protocol.CONTROLLER) if each.program == "vllm-router"]
    if not routers or not interval.known:
        return
    timeout = routers[0].integer_flag("lmcache-worker-timeout") or 30
    if interval.value and interval.value <= timeout:
        return
    helm = from_helm(component)
    name = "lmcacheConfig.workerHeartbeatTime" if helm else config.name_for(interval.key)
    state = f"send a heartbeat only every {interval.value} s" if interval.value else "send no heartbeat"
    yield Problem(
        summary=(
            f"The workers {state}, and the router's controller drops a worker after {timeout} s of silence, so its KV "
            "index empties and KV-aware routing finds nothing."
        ),
        fix=f"Set {name} to {max(1, timeout // 3)}.",
        certainty=predicted_if(within(routers[0].version("lmstack-router"), "0.1.10") is not False),
        evidence=[
            *(interval.evidence or config["enable_controller"].evidence),
            *evidence_for(routers[0].flag("routing-logic")),
        ],
        changes=[Change(Action.SET_VARIABLE, "LMCACHE_LMCACHE_WORKER_HEARTBEAT_TIME", str(max(1, timeout // 3)))],
    )
