"""What an operator or a chart was asked for, against what it rendered."""

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import ENGINES, PROCESSES, Problem, Verdicts, check
from kvdoctor.checks.wording import evidence_for, predicted_if
from kvdoctor.model import (
    Action,
    Basis,
    Certainty,
    Change,
    Component,
    Dropped,
    Effect,
    Gap,
    Platform,
    Setting,
    Severity,
)
from kvdoctor.model.units import listing, parse_quantity
from kvdoctor.products.addresses import parse_address
from kvdoctor.products.base import Protocol
from kvdoctor.products.lmcache.config import Layer

_REMOTE_URL = "LMCACHE_REMOTE_URL"


@check(
    "declared-backend-ignored",
    title="The operator rendered another remote backend than the one declared",
    severity=Severity.CRITICAL,
    roles=ENGINES,
    needs="The custom resource, and a pod or Deployment rendered from it.",
    why="The resource is accepted and reports success, while the engine talks to a backend that nobody set up.",
    remedy="Run the engine in a Deployment of your own with the right URL, or provide the backend that was rendered.",
    effects=(Effect.DAEMON_ABSENT, Effect.CACHE_OFF),
)
def declared_backend_ignored(component: Component, scene: Scene) -> Verdicts:
    if component.basis is Basis.DECLARATION and component.platform is Platform.OPERATOR:
        yield Gap("what the operator rendered", "no pod of it is among the inputs; add `kubectl get pod -o yaml`")
    owner = component.owner
    declared = owner and owner.platform is Platform.OPERATOR and _asked_backend(owner)
    actual = scene.config(component)["remote_url"]
    if not declared or (not actual.known and not actual.setting):
        return
    wanted, got = parse_address(declared.value).scheme, parse_address(actual.value or "").scheme
    if not wanted or wanted == got or (actual.setting and not got):
        return
    rendered = f"a {got}:// URL" if got else "no remote URL"
    alternative = ", or enable tiered storage on the cluster" if scene.link(component, Protocol.HYPERPOD) else ""
    yield Problem(
        summary=(
            f"{declared.title} asks for {wanted}, but the operator rendered {rendered}, so the engine never uses the "
            f"{wanted} backend."
        ),
        fix=(
            "No setting of the resource is known to correct this. Run the engine in a Deployment of your own with "
            f"{_REMOTE_URL}={declared.value}{alternative}."
        ),
        # A manifest with no backend and no pod may be a hand-written alternative that shares the resource's name.
        certainty=Certainty.OBSERVED if got or component.instances else Certainty.POSSIBLE,
        evidence=[declared.evidence, *actual.evidence],
    )


def _asked_backend(owner: Component) -> Setting | None:
    return next((setting for setting in owner.env if setting.name == _REMOTE_URL), None)


@check(
    "env-override-ignored",
    title="A setting is removed or overridden before it takes effect",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The engine's variables; for an operator, also its custom resource.",
    why=(
        "A later duplicate, a stronger layer or an operator's filter wins without a word, so the engine runs with "
        "another value than the one you are looking at."
    ),
    remedy="Set the value in the place that wins. `kvdoctor config` shows each layer.",
    caused_by=("declared-backend-ignored",),
)
def env_override_ignored(component: Component, scene: Scene) -> Verdicts:
    yield from _not_rendered(component)
    yield from _hidden_by_duplicate(component)
    config = scene.in_process(component)
    for loser, winner in config.overridden if config else []:
        voided = winner.name == "LMCACHE_CONFIG_FILE"
        reason = (
            "LMCache 0.3.3 to 0.3.5 reads no variables once it has a config file"
            if voided
            else f"{winner.title}={winner.value} wins"
        )
        yield Problem(
            summary=f"{loser.setting.title}={loser.setting.value} in the {loser.layer} has no effect: {reason}.",
            fix=f"Put {loser.key} in the config file."
            if voided
            else f"Change or remove {winner.title} ({winner.origin}).",
            certainty=Certainty.PREDICTED,
            evidence=evidence_for(loser.setting, winner),
            # Overriding a shared file from the environment is how LMCache is meant to be used.
            severity=Severity.INFO if loser.layer is Layer.FILE else None,
            key=loser.key,
        )


def _not_rendered(component: Component) -> Verdicts:
    owner = component.owner
    if not owner or owner.platform is not Platform.OPERATOR or not component.env_complete:
        return
    asked = {setting.name: setting for setting in owner.env if not setting.label}
    rendered = {name: component.variable(name) for name in asked}
    lost = [
        setting
        for name, setting in asked.items()
        if not (actual := rendered[name]) or (actual.known and setting.known and actual.value != setting.value)
    ]
    if lost:
        yield Problem(
            summary=(
                f"The resource sets {listing([setting.name for setting in lost])}, but the operator dropped or "
                "replaced it in the rendered pod, so its own value or the default applies."
            ),
            fix=(
                "Set it by a route that the operator does not filter, such as an LMCache config file or a Deployment "
                "of your own, and confirm it in the rendered pod."
            ),
            certainty=Certainty.OBSERVED,
            evidence=evidence_for(*(each for setting in lost for each in (setting, rendered[setting.name]))),
            key="not-rendered",
        )


def _hidden_by_duplicate(component: Component) -> Verdicts:
    """Two entries of one list. A script that reassigns a variable, or `env` over `envFrom`, means to."""
    for setting in component.env:
        if not setting.name.startswith("LMCACHE_") or ".env[" not in f".{setting.origin.field}":
            continue
        winner = component.variable(setting.name)
        if winner and winner.value != setting.value and (winner.label or ".env[" in f".{winner.origin.field}"):
            yield Problem(
                summary=(
                    f"{setting.name}={setting.value} is hidden by a later entry of the same name, so {winner.value} "
                    "is in effect."
                ),
                fix=f"Change {winner.title} ({winner.origin}), and remove the earlier entry.",
                certainty=Certainty.PREDICTED,
                evidence=evidence_for(setting, winner),
                key=setting.name,
            )


@check(
    "helm-value-ignored",
    title="A chart or an operator accepts a value and does nothing with it",
    severity=Severity.WARNING,
    roles=PROCESSES,
    needs="The Helm values or the custom resource. The chart's version is in `helm list`, a comment or its manifests.",
    why="The value passes the schema, so the release looks as if it was configured.",
    remedy="Move the value to the key that this version of the chart reads.",
)
def helm_value_ignored(component: Component, scene: Scene) -> Verdicts:
    for dropped in (component.owner or component).dropped:
        setting = dropped.setting
        yield Problem(
            summary=f"{setting.title} is ignored: {dropped.effect}.",
            fix=dropped.fix,
            certainty=predicted_if(dropped.certain),
            evidence=evidence_for(
                setting, component.container.image if component.owner and dropped.rename_to else None
            ),
            key=setting.name,
            changes=_making_it_count(dropped),
        )


def _making_it_count(dropped: Dropped) -> list[Change]:
    setting = dropped.setting
    if setting.name == "shmSize" and (size := parse_quantity(setting.value)):
        return [Change(Action.SET_SHARED_MEMORY, "/dev/shm", str(size))]
    return [Change(Action.RENAME, setting.name, dropped.rename_to, setting.origin)] if dropped.rename_to else []
