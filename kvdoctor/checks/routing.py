"""KV-aware routing that has nothing to route by."""

from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.wording import shown
from kvdoctor.effective.addresses import Protocol
from kvdoctor.effective.json_values import parse_object
from kvdoctor.effective.scene import Scene
from kvdoctor.model import Action, Certainty, Change, Component, Role, Severity


@check(
    "kv-aware-routing-not-enabled",
    title="Engines report to a router that runs no controller",
    severity=Severity.WARNING,
    roles=(Role.ROUTER,),
    needs="The settings of the router and of the engines.",
    why=(
        "production-stack's router starts LMCache's controller only under kvaware routing. Under any other, requests "
        "are placed without regard to what is cached."
    ),
    remedy="Set the routing logic to kvaware, or turn the engines' controller off.",
)
def routing_not_enabled(component: Component, scene: Scene) -> Verdicts:
    logic = component.flag("routing-logic")
    if not logic or not logic.known or logic.value == "kvaware":
        return
    links = [
        route.link
        for engine in scene.topology.in_scope(component, Role.ENGINE)
        for route in scene.routes(engine)
        if route.link.protocol is Protocol.CONTROLLER and component in route.candidates and not route.ends
    ]
    if links:
        yield Problem(
            summary=(
                f"Engines report their cache to this router's controller port, but {logic.title} is {logic.value}, so "
                "no controller runs and requests are not placed by what is cached."
            ),
            fix=f"Set {logic.title} to kvaware.",
            certainty=Certainty.PREDICTED,
            evidence=[logic.evidence, links[0].setting.evidence],
            changes=[Change(Action.SET_FLAG, "routing-logic", "kvaware")],
        )


def _routes_by_events(router: Component) -> bool:
    mode = router.flag("router-mode") or router.variable("DYN_ROUTER_MODE")
    opted_out = any(flag.value == "false" for flag in router.flags if flag.name in ("kv-events", "router-kv-events"))
    return bool(mode and mode.value == "kv" and not opted_out)


@check(
    "kv-events-not-published",
    title="The engine publishes no KV events for its router",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The engine's command line.",
    why=(
        "enable_kv_cache_events defaults to false even when --kv-events-config is given, so a KV-aware router always "
        "sees zero cached blocks."
    ),
    remedy='Add "enable_kv_cache_events": true to --kv-events-config, with prefix caching on.',
)
def events_not_published(component: Component, scene: Scene) -> Verdicts:
    setting = component.declared_flag("kv-events-config")
    fields = parse_object(setting.value) if setting else None
    if not setting or fields is None:
        return
    routers = [each for each in scene.topology.in_scope(component, Role.ROUTER) if _routes_by_events(each)]
    caching = component.flag("enable-prefix-caching")
    stated = fields.get("enable_kv_cache_events", fields.get("enable_events"))
    if stated is None or (stated is False and routers):
        state = "lacks enable_kv_cache_events, which defaults to false" if stated is None else "turns KV events off"
        summary = f"--kv-events-config {state}"
        fix = 'Add "enable_kv_cache_events": true to it.'
    elif stated and caching and caching.value == "false":
        summary, fix = "KV events are on but prefix caching is off", "Turn prefix caching on."
    else:
        return
    yield Problem(
        summary=f"{summary}, so the engine publishes no KV events and a KV-aware router sees no cached blocks.",
        fix=fix,
        certainty=Certainty.PREDICTED,
        evidence=shown(setting, routers[0].flag("router-mode") if routers else None),
    )
