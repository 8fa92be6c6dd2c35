"""KV-aware routing that has nothing to route by."""

from collections.abc import Iterator
from typing import Any

from kvdoctor.analysis.peers import disaggregation_role
from kvdoctor.analysis.scene import Scene
from kvdoctor.checks.base import ENGINES, Problem, Verdicts, check
from kvdoctor.checks.wording import evidence_for, predicted_if
from kvdoctor.model import UNKNOWN, Action, Certainty, Change, Component, Effect, Role, Setting, Severity
from kvdoctor.model.component import PickerPlugins
from kvdoctor.model.versions import within
from kvdoctor.products.base import Protocol
from kvdoctor.syntax.json_values import parse_object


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
    effects=(Effect.NO_KV_EVENTS,),
)
def events_not_published(component: Component, scene: Scene) -> Verdicts:
    setting = component.declared_flag("kv-events-config")
    fields = parse_object(setting.value) if setting else None
    routers = [each for each in scene.topology.in_scope(component, Role.ROUTER) if _routes_by_events(each)]
    if routers and not setting:
        yield from _worker_without_events(component, routers[0], scene)
    elif not setting:
        yield from _picker_without_events(component, scene)
    if not setting or fields is None or component.program != "vllm":
        return  # In SGLang, naming a publisher is what turns the events on.
    caching = component.flag("enable-prefix-caching")
    stated = fields.get("enable_kv_cache_events", fields.get("enable_events"))
    if stated is None or (stated is False and routers):
        state = "lacks enable_kv_cache_events, which defaults to false" if stated is None else "turns KV events off"
        summary = f"--kv-events-config {state}"
        fix = 'Add "enable_kv_cache_events": true to it.'
    elif stated and caching and caching.value == "false":
        summary, fix = "KV events are on but prefix caching is off", "Turn prefix caching on."
    elif stated and "publisher" not in fields and within(component.version("vllm"), last="0.11.0"):
        summary, fix = "--kv-events-config names no publisher, which defaults to null", 'Add "publisher": "zmq" to it.'
    else:
        return
    yield Problem(
        summary=f"{summary}, so the engine publishes no KV events and a KV-aware router sees no cached blocks.",
        fix=fix,
        certainty=Certainty.PREDICTED,
        evidence=evidence_for(setting, routers[0].flag("router-mode") if routers else None),
    )


def _worker_without_events(worker: Component, router: Component, scene: Scene) -> Iterator[Problem]:
    """Through 1.0 Dynamo turns the events on by itself, and its decode workers need none."""
    early = within(worker.version("ai-dynamo"), last="1.0")
    if "dynamo.vllm" not in worker.command or not worker.flags_complete or early:
        return
    if disaggregation_role(worker, scene) != "decode" and not worker.flag("is-decode-worker"):
        yield Problem(
            summary=(
                "The router routes by KV events, and this worker has no --kv-events-config, so it publishes none and "
                "the router sees no cached blocks."
            ),
            fix=(
                'Pass --kv-events-config with "enable_kv_cache_events": true, or start the router with '
                "--no-router-kv-events to route by its own estimate."
            ),
            certainty=predicted_if(within(worker.version("ai-dynamo"), "1.1")),
            evidence=evidence_for(router.flag("router-mode") or router.variable("DYN_ROUTER_MODE")),
        )


def _publishing_scopes(scene: Scene) -> set[str]:
    return {each.scope for each in scene.snapshot.components if each.flag("kv-events-config")}


def _pickers(engine: Component, scene: Scene) -> list[PickerPlugins]:
    return [router.picker for router in scene.topology.in_scope(engine, Role.ROUTER) if router.picker]


def _picker_without_events(engine: Component, scene: Scene) -> Iterator[Problem]:
    """One engine that publishes is enough: decode engines and other models need not."""
    indexes = [picker.indexes[-1].evidence for picker in _pickers(engine, scene)]
    dotted = any(flag.name.startswith("kv-events-config.") for flag in engine.flags)
    if indexes and engine.flags_complete and not dotted and engine.scope not in scene.once(_publishing_scopes):
        yield Problem(
            summary=(
                "llm-d's endpoint picker indexes KV events, and no engine has --kv-events-config, so every prefix "
                "score is 0."
            ),
            fix='Pass --kv-events-config with "enable_kv_cache_events": true and the topic kv@POD_IP:PORT@MODEL.'
            if engine.program == "vllm"
            else "Pass --kv-events-config with the topic kv@POD_IP:PORT@MODEL.",
            certainty=Certainty.PREDICTED,
            evidence=indexes,
        )


@check(
    "precise-index-unused",
    title="The endpoint picker builds a precise prefix index, and scores by another",
    severity=Severity.WARNING,
    roles=(Role.ROUTER,),
    needs="llm-d's EndpointPickerConfig.",
    why=(
        "A prefix-cache-scorer that names no producer gets the approximate one, which the picker creates without an "
        "error. It knows nothing of evictions, or of what other pickers have routed."
    ),
    remedy="Set the scorer's prefixMatchInfoProducerName to the name of the precise producer.",
)
def precise_index_unused(component: Component, scene: Scene) -> Verdicts:
    if not component.picker:
        return
    indexes, sources = component.picker.indexes, component.picker.score_sources
    if sources and not any(source.value for source in sources):
        yield Problem(
            summary=(
                f"prefix-cache-scorer names no producer, so it scores by the approximate one and ignores the KV "
                f"events that {indexes[0].value} indexes."
            ),
            fix=f"Add prefixMatchInfoProducerName: {indexes[0].value} to the scorer's parameters.",
            certainty=Certainty.PREDICTED,
            evidence=[indexes[0].evidence, sources[0].origin.shows("prefix-cache-scorer")],
        )


@check(
    "kv-events-unusable",
    title="The router cannot match the engine's KV events",
    severity=Severity.WARNING,
    roles=ENGINES,
    needs="The command lines of the engines, or a Dynamo worker's log.",
    why=(
        "A router indexes events by the model in their topic, at one block size. vLLM binds an endpoint only if it "
        "has a wildcard, and connects to any other."
    ),
    remedy="Put the served model's name in the topic, bind to tcp://*:PORT, and give all workers one block size.",
    effects=(Effect.NO_KV_EVENTS,),
)
def events_unusable(component: Component, scene: Scene) -> Verdicts:
    yield from _blocks_dropped(component, scene)
    setting = component.declared_flag("kv-events-config")
    fields = parse_object(setting.value) if setting else None
    if not setting or not fields:
        return
    topic, served = str(fields.get("topic", "")), component.flag("served-model-name") or component.flag("model")
    yield from _filtered_out(component, setting, fields, scene)
    named = topic.split("@")[2] if topic.startswith("kv@") and topic.count("@") == 2 else ""
    if named and served and served.known and named not in served.value.split() and not {"$", UNKNOWN} & set(named):
        yield Problem(
            summary=(
                f"The KV events' topic names the model {named}, but the engine serves {served.value}, so llm-d's "
                "prefix scorer finds no blocks for its requests."
            ),
            fix=f"End the topic with @{served.value}.",
            certainty=Certainty.POSSIBLE,
            evidence=evidence_for(setting, served),
            key="topic",
        )
    yield from _pod_without_port(component, setting, topic, scene)
    if str(fields.get("endpoint", "")).startswith("tcp://0.0.0.0:"):
        yield Problem(
            summary="vLLM connects to the KV events endpoint tcp://0.0.0.0 and does not bind it: none can subscribe.",
            fix="Write the endpoint as tcp://*:PORT.",
            certainty=Certainty.POSSIBLE,
            evidence=[setting.evidence],
            key="endpoint",
        )
    if "dynamo.vllm" in component.command and (block := component.flag("block-size")) and served:
        first = scene.once(_first_block_sizes).get((component.scope, component.scenario, served.value))
        if first and block.integer and first.integer != block.integer:
            yield Problem(
                summary=(
                    f"Workers of {served.value} use the block sizes {first.value} and {block.value}. Dynamo's KV "
                    "router keeps one for each model, so it never matches the other workers' blocks."
                ),
                fix="Give all of them the same --block-size, and restart the router.",
                certainty=Certainty.PREDICTED,
                evidence=evidence_for(block, first),
                key="block-size",
            )


def _blocks_dropped(worker: Component, scene: Scene) -> Iterator[Problem]:
    """The blocks of a model's other cache groups are dropped too, which does no harm."""
    for event in worker.logged("event-block-dropped"):
        wanted, size, own = event.fields["wanted"], event.fields["size"], scene.engine(worker).block_size
        yield Problem(
            summary=(
                f"Dynamo publishes only KV events of {wanted} tokens, and drops this worker's, whose block size is "
                f"{size}. The router does not see those blocks."
            ),
            fix=(
                f"If {size} is the attention block size that the engine logs, pass --block-size {size} to the workers "
                "or upgrade Dynamo, and restart the router."
            ),
            certainty=Certainty.OBSERVED if own and own.value == size else Certainty.POSSIBLE,
            evidence=[event.evidence, *evidence_for(own)],
            key="dropped",
        )


def _pod_without_port(engine: Component, setting: Setting, topic: str, scene: Scene) -> Iterator[Problem]:
    """The older scorer knew a pod by its address alone."""
    producers = [each for picker in _pickers(engine, scene) for each in picker.indexes if "producer" in each.value]
    if producers and topic.startswith("kv@") and ":" not in topic.split("@")[1]:
        yield Problem(
            summary=(
                f"The KV events' topic names the pod without its port, and {producers[0].value} looks pods up by "
                "address and port, so every prefix score is 0."
            ),
            fix='Set "topic" in --kv-events-config to kv@POD_IP:PORT@MODEL, with the port that serves requests.',
            certainty=predicted_if(UNKNOWN not in topic or bool(engine.variable("POD_IP"))),
            evidence=evidence_for(setting, producers[0]),
            key="port",
        )


def _filtered_out(engine: Component, setting: Setting, fields: dict[str, Any], scene: Scene) -> Iterator[Problem]:
    """ZeroMQ delivers only the topics that start with the subscriber's filter."""
    filters = [each for picker in _pickers(engine, scene) for each in picker.topic_filters]
    prefixes = [each.value for each in filters]
    topic = str(fields.get("topic", ""))
    if not prefixes or topic.startswith((*prefixes, "$", UNKNOWN)) or not fields.get("enable_kv_cache_events"):
        return
    if not any(word.startswith("dynamo.") for word in engine.command):
        yield Problem(
            summary=(
                f"The KV events have {f'the topic {topic}' if topic else 'no topic'}, and llm-d's endpoint picker "
                f"subscribes only to those that start with {prefixes[0]}, so every prefix score is 0."
            ),
            fix='Set "topic" in --kv-events-config to kv@POD_IP:PORT@MODEL, and topicFilter to kv@.',
            certainty=Certainty.PREDICTED,
            evidence=evidence_for(setting, filters[0]),
            key="filter",
        )


def _first_block_sizes(scene: Scene) -> dict[tuple[str, str, str], Setting]:
    """By scope, scenario and model, among the Dynamo workers that publish events."""
    sizes: dict[tuple[str, str, str], Setting] = {}
    for worker in scene.snapshot.components:
        served, block = worker.flag("served-model-name") or worker.flag("model"), worker.flag("block-size")
        if "dynamo.vllm" in worker.command and worker.flag("kv-events-config") and served and block and block.integer:
            sizes.setdefault((worker.scope, worker.scenario, served.value), block)
    return sizes
