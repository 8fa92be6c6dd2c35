"""production-stack's router, set up so that it cannot find or use its engines."""

import re
from collections.abc import Iterator

from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import Problem, Verdicts, check
from kvdoctor.checks.wording import evidence_for, predicted_if
from kvdoctor.model import Certainty, Component, Effect, Platform, Role, Setting, Severity
from kvdoctor.products.vllm.engine import EngineSettings
from kvdoctor.topology import same_namespace

_API_KEY = "VLLM_API_KEY"
_EQUALITY = re.compile(r"\s*([\w./-]+)\s*==?\s*([\w.-]+)\s*")
_NEEDED_FLAGS = {
    "session": (("session-key",), "so the router exits at start"),
    "disaggregated_prefill": (("prefill-model-labels", "decode-model-labels"), "so every request fails"),
}


def _is_plain_router(component: Component) -> bool:
    """A dynamic config file may set any flag."""
    dynamic = any(flag.name.startswith("dynamic-config") for flag in component.flags)
    return component.program == "vllm-router" and component.flags_complete and not dynamic


def _value(component: Component, flag: str) -> str:
    setting = component.flag(flag)
    return setting.value if setting else ""


def _selector(router: Component) -> dict[str, str] | None:
    """None where it is more than equalities, or not known."""
    terms = [_EQUALITY.fullmatch(term) for term in _value(router, "k8s-label-selector").split(",") if term]
    return {term[1]: term[2] for term in terms if term} if all(terms) else None


@check(
    "router-cannot-list-engines",
    title="The router cannot discover its engines",
    severity=Severity.WARNING,
    roles=(Role.ROUTER,),
    needs="The router's log, or its manifest with those of the engines.",
    why="An engine that the router cannot list or query gets no traffic.",
    remedy="Give the router the engines' API key, a selector that matches them, and a Role that can watch pods.",
)
def cannot_list_engines(component: Component, scene: Scene) -> Verdicts:
    if not _is_plain_router(component) or _value(component, "service-discovery") != "k8s":
        return
    selector, namespace = _selector(component), _value(component, "k8s-namespace") or "default"
    if selector is None or _value(component, "k8s-service-discovery-type") not in ("", "pod-ip"):
        return
    # An operator adds labels of its own, so only rendered pods can be judged.
    engines = [each for each in scene.topology.in_scope(component, Role.ENGINE) if each.container.image]
    if not engines or any(each.platform is not Platform.KUBERNETES or not each.labels for each in engines):
        return
    nearby = [each for each in engines if same_namespace(each.namespace, namespace)]
    selected = [each for each in nearby if selector.items() <= each.labels.items()]
    if nearby and not selected:
        labels = ",".join(f"{key}={nearby[0].labels[key]}" for key in sorted(selector.keys() & nearby[0].labels.keys()))
        yield Problem(
            summary=(
                f"--k8s-label-selector {_value(component, 'k8s-label-selector')} matches none of the engines' pods, "
                "so the router sends them no requests."
            ),
            fix="Put those labels on the engines' pod template, or select by labels that it has"
            + (f", such as {labels}." if labels else "."),
            # Files may show only some of the engines, and a whole cluster shows all.
            certainty=predicted_if(component.scope in scene.snapshot.whole_scopes),
            evidence=evidence_for(component.flag("k8s-label-selector")),
            key="selector",
        )
    locked = next(((each, key) for each in selected if (key := _api_key(each))), None)
    if locked and component.env_complete and not component.variable(_API_KEY):
        yield Problem(
            summary=(
                f"{locked[0].workload} demands an API key and the router has no {_API_KEY}, so its request for the "
                "engine's models is refused, and clients are told that the model does not exist."
            ),
            fix=f"Give the router the same {_API_KEY} as the engines.",
            certainty=Certainty.PREDICTED,
            evidence=[locked[1].origin.shows(f"{locked[1].title} is set")],
        )


def _api_key(engine: Component) -> Setting | None:
    key = engine.flag("api-key") or engine.variable(_API_KEY)
    return key if key and key.value else None


@check(
    "routing-logic-incomplete",
    title="The routing logic lacks what it works by",
    severity=Severity.CRITICAL,
    roles=(Role.ROUTER,),
    needs="The router's command line, values or resource, with those of the engines.",
    why=(
        "Session routing needs a header, and disaggregated routing the labels of both sides. Routing by prefix gains "
        "nothing from engines that keep no prefixes."
    ),
    remedy="Set what the finding names, or route round-robin.",
    effects=(Effect.SETTING_REFUSED,),
)
def routing_logic_incomplete(component: Component, scene: Scene) -> Verdicts:
    logic = component.flag("routing-logic")
    if not logic or not _is_plain_router(component):
        return
    needed, effect = _NEEDED_FLAGS.get(logic.value, ((), ""))
    missing = " and ".join(f"--{name}" for name in needed if not component.flag(name))
    if missing:
        place = "routerSpec.sessionKey" if logic.title.startswith("routerSpec") else "--session-key"
        yield Problem(
            summary=f"{logic.title} is {logic.value} without {missing}, {effect}.",
            fix=f"Set {place} to the header that identifies a session, such as x-user-id."
            if logic.value == "session"
            else f"Pass the router {missing}, with the `model` label of those pods.",
            certainty=Certainty.PREDICTED,
            evidence=[logic.evidence],
        )
    if logic.value == "prefixaware":
        yield from _nothing_to_reuse(component, logic, scene)


def _nothing_to_reuse(router: Component, logic: Setting, scene: Scene) -> Iterator[Problem]:
    switches = [_caching_off(scene.engine(each)) for each in scene.topology.in_scope(router, Role.ENGINE)]
    if switches and all(switches) and (first := switches[0]):
        yield Problem(
            summary=(
                f"{logic.title} is prefixaware, but the engines run with prefix caching off and no KV connector, so "
                "every prompt is computed in full wherever it is sent."
            ),
            fix=f"Set {first.title} to true: where it is left out, it is rendered as --no-enable-prefix-caching."
            if first.title.startswith("vllmConfig")
            else "Remove --no-enable-prefix-caching from the engines.",
            certainty=Certainty.PREDICTED,
            evidence=evidence_for(first, logic),
            severity=Severity.WARNING,
            key="prefix-caching",
        )


def _caching_off(engine: EngineSettings) -> Setting | None:
    caching = engine.component.flag("enable-prefix-caching")
    return caching if caching and caching.value == "false" and engine.transfer == {} and not engine.connectors else None
