"""Processes that want the same port."""

from itertools import islice

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import PROCESSES, Problem, Verdicts, check
from kvdoctor.model import UNKNOWN, Action, Certainty, Change, Component, Effect, Evidence, Platform, Severity
from kvdoctor.model.units import listing
from kvdoctor.products.addresses import Listener
from kvdoctor.topology import run_together

_EVERY_ADDRESS = ("0.0.0.0", "::", "")


def _overlap(first: str, second: str) -> bool:
    # A default that depends on the version is loopback or every address, and either takes the loopback port.
    both_loopback = {first, second} <= {"localhost", "127.0.0.1", UNKNOWN}
    return first == second or both_loopback or first in _EVERY_ADDRESS or second in _EVERY_ADDRESS


def _describe(component: Component, listener: Listener) -> str:
    owner = component.program if component.role == "engine" else f"the {component.role}"
    return f"{owner}'s {'' if listener.setting else 'default '}--{listener.flag}"


def _evidence(component: Component, listener: Listener) -> Evidence:
    return (
        listener.setting.evidence
        if listener.setting
        else component.origin.shows(f"--{listener.flag} defaults to {listener.port}")
    )


def _moving(listener: Listener, component: Component, scene: Scene) -> list[Change]:
    """Only a script's side port is moved: clients, probes and Services that are out of sight depend on the others."""
    if component.platform is not Platform.PROCESS or listener.flag == "port":
        return []
    neighbours = (component, *scene.topology.on_network(component))
    taken = {each.port for neighbour in neighbours for each in scene.topology.listeners(neighbour)}
    free = (port for port in range(listener.port + 100, 2**16) if port not in taken)
    return [Change(Action.SET_FLAG, listener.flag, str(port)) for port in islice(free, 1)]


@check(
    "port-collision",
    title="Two listeners want the same port",
    severity=Severity.CRITICAL,
    roles=PROCESSES,
    needs="The command lines of the processes that share a network, or the log of the one that lost.",
    why="Whichever starts second cannot bind and exits, while the first still answers health checks on that port.",
    remedy="Give each listener a port of its own.",
    effects=(Effect.MP_SERVER_UNUSABLE,),
    caused_by=("nixl-side-channel-unreachable",),
)
def port_collision(component: Component, scene: Scene) -> Verdicts:
    own = scene.topology.listeners(component) if component.command else []
    # Each pair is reported once, on the process that is not the engine where there is a choice.
    order = (component.role == "engine", component.name)
    others = [
        each
        for each in scene.topology.on_network(component)
        if each.command and (each.role == "engine", each.name) > order
    ]
    for index, listener in enumerate(own):
        rivals = [(component, later) for later in own[index + 1 :]]
        rivals += [
            (each, theirs)
            for each in others
            if run_together(component, each)
            for theirs in scene.topology.listeners(each)
        ]
        for rival, theirs in rivals:
            if theirs.port == listener.port and _overlap(listener.host, theirs.host):
                derived = theirs.setting and theirs.setting.inputs
                yield Problem(
                    summary=(
                        f"Port {listener.port} is both {_describe(component, listener)} and "
                        f"{_describe(rival, theirs)}, so whichever starts second cannot bind it."
                    ),
                    fix=f"Give --{listener.flag} another port"
                    + (f", derived from {listing(sorted(derived))} like the other." if derived else "."),
                    certainty=Certainty.PREDICTED,
                    evidence=[_evidence(component, listener), _evidence(rival, theirs)],
                    key=str(listener.port),
                    changes=_moving(listener, component, scene),
                )


@check(
    "fixed-port-beside-derived",
    title="A script derives some ports from its caller and fixes others",
    severity=Severity.INFO,
    roles=PROCESSES,
    needs="A launch script.",
    why="The caller moves the port so that several jobs can share a host, and they still collide on the fixed ones.",
    remedy="Derive every port from the same variable.",
)
def fixed_port(component: Component, scene: Scene) -> Verdicts:
    if component.platform is not Platform.PROCESS:
        return
    listeners = [
        listener
        for each in (component, *scene.topology.on_network(component))
        for listener in scene.topology.listeners(each)
    ]
    inputs = sorted({name for each in listeners if each.setting for name in each.setting.inputs})
    fixed = [each for each in scene.topology.listeners(component) if not (each.setting and each.setting.inputs)]
    if inputs and fixed:
        yield Problem(
            summary=(
                f"Other ports follow {listing(inputs)}, but "
                f"{listing([f'--{each.flag} {each.port}' for each in fixed])} does not, so two jobs on one host "
                "collide there."
            ),
            fix=f"Derive it from {inputs[0]} too.",
            certainty=Certainty.POSSIBLE,
            evidence=[_evidence(component, each) for each in fixed],
        )
