"""The recipes of NVIDIA's srt-slurm, each variant of which is a deployment."""

import json
from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from kvdoctor.inputs.intake import Document, Intake
from kvdoctor.inputs.launch.processes import running
from kvdoctor.inputs.platforms.containers import flags_of, variables
from kvdoctor.model import UNKNOWN, Component, Container, Setting
from kvdoctor.products.images import image_versions
from kvdoctor.products.programs import find_program, invoke
from kvdoctor.products.vllm.engine import SIDE_CHANNEL_HOST, SIDE_CHANNEL_PORT
from kvdoctor.syntax.flags import Argument
from kvdoctor.syntax.merged import Merged, overlaid, rewritten
from kvdoctor.syntax.tree import Node

_MODES = {"prefill": "prefill", "decode": "decode", "aggregated": "agg"}
"""Each mode, and what `resources` calls it."""
_CONFIGS = ("vllm_config", "sglang_config")
_CONNECTORS = {"nixl": "NixlConnector", "lmcache": "LMCacheConnectorV1", "kvbm": "DynamoConnector"}
_SET_FOR_EACH_WORKER = (SIDE_CHANNEL_HOST, SIDE_CHANNEL_PORT)
_SET_FOR_MOONCAKE = ("MOONCAKE_MASTER", "MOONCAKE_TE_META_DATA_SERVER", "MOONCAKE_CONFIG_PATH")
_MOST_VARIANTS = 100


def read(tree: Node, document: Document, intake: Intake) -> bool:
    base = tree["base"] or tree
    is_whole = "model" in base and "resources" in base
    if not isinstance(base["backend"].value, dict) or not (is_whole or any(key in base["backend"] for key in _CONFIGS)):
        return False
    components = []
    variants = list(islice(_variants(tree), _MOST_VARIANTS + 1))
    if len(variants) > _MOST_VARIANTS:
        intake.skip(document.source, f"only its first {_MOST_VARIANTS} variants were read")
    for variant, recipe in variants[:_MOST_VARIANTS] or [("", base)]:
        name = f"{document.source}:{variant}" if variant else document.source
        name += f":{tree.line}" * (document.source in intake.guides)
        scope = document.scope if document.folder in intake.folders_with_logs and not variant else name
        template = replace(document.launch_template(), name=name, scope=scope, deployment=name)
        workers = [each for mode in _MODES for each in _workers(recipe, mode, template)]
        components += [*workers, *_frontend(recipe, template)] if workers else []
    if not components and (engine := base.at("backend.type").text) not in ("", "vllm", "sglang"):
        intake.launching.add(document.source)
        intake.skip(document.source, f"its engine is {engine}, which kvdoctor does not know")
        return True
    for each in () if is_whole else components:
        each.flags_complete = each.env_complete = False
    intake.offer(document, components)
    return bool(components)


def _variants(tree: Node) -> Iterator[tuple[str, Node]]:
    for key, override in tree.items() if "base" in tree else ():
        if key.startswith("override_"):
            yield key, overlaid(tree["base"], override)
        elif key.startswith("zip_override_"):
            count = max((len(each.value) for each in _lists(override)), default=1)
            for index in range(count):
                yield f"{key}[{index}]", overlaid(tree["base"], _slice(override, index))


def _lists(node: Node) -> Iterator[Node]:
    for _, each in node.items():
        yield from [each] if isinstance(each.value, list) else _lists(each)


def _slice(override: Node, index: int) -> Node:
    """Each list holds one value for each variant, or one for all."""
    return rewritten(override, lambda _, node: items[index % len(items)] if (items := list(node)) else None)


def _workers(recipe: Node, mode: str, template: Component) -> Iterator[Component]:
    backend, resources, short = recipe["backend"], recipe["resources"], _MODES[mode]
    engine = backend["type"].text or ("vllm" if "vllm_config" in backend else "sglang")
    config, count = backend[f"{engine}_config"][mode], resources[f"{short}_workers"].integer
    found = find_program([f"dynamo.{engine}"])
    if not found or count == 0 or not (config or count):
        return
    per_node, nodes = resources["gpus_per_node"].integer, resources[f"{short}_nodes"].integer
    gpus = resources[f"gpus_per_{short}"].integer or ((nodes or 0) * (per_node or 0) // (count or 1))
    holders = (backend[f"{mode}_environment"], recipe["environment"], backend.at("mooncake_kv_store.env"))
    given = (*_SET_FOR_EACH_WORKER, *(_SET_FOR_MOONCAKE if backend["mooncake_kv_store"] else ()))
    name = f"{template.name}:{mode}"
    worker = replace(
        template, name=name, workload=name, network=name, origin=(config or backend).origin, replicas=count
    )
    worker.env = [
        replace(each, value=UNKNOWN) if "{" in each.value and '"' not in each.value else each
        for holder in holders
        for each in variables(holder)
    ]
    worker.env += [Setting(variable, UNKNOWN, backend.origin) for variable in given]
    worker.env_complete = "setup_script" not in recipe
    worker.versions = image_versions(recipe.at("model.container").setting("image", "model.container"))
    if gpus > 0 and per_node and per_node > 0:
        worker.container, worker.nodes = Container(gpus=min(gpus, per_node)), -(-gpus // per_node)
    own = Merged({key: each for key, each in config.items() if key != "connector" and each.value is not False}, config)
    arguments = [*_supplied(recipe, mode, engine), *flags_of(own)]
    yield running(worker, invoke(found[0], arguments), _command(recipe, engine))


def _command(recipe: Node, engine: str) -> list[str]:
    return [] if recipe.at("frontend.type").text == engine else ["python3", "-m", f"dynamo.{engine}"]


def _supplied(recipe: Node, mode: str, engine: str) -> Iterator[Argument]:
    """The arguments that srt-slurm puts before the recipe's own."""
    backend, model = recipe["backend"], recipe.at("model.path")
    config = backend[f"{engine}_config"][mode]
    yield Argument(f"--model={model.text or UNKNOWN}", model.origin, label="model.path")
    if mode != "aggregated" and "disaggregation-mode" not in config:
        yield Argument(f"--disaggregation-mode={mode}", config.origin)
    events = backend["kv_events_config"]
    if events[mode].value or (events.true and mode != "aggregated"):
        published = {"publisher": "zmq", "enable_kv_cache_events": True}
        yield Argument(f"--kv-events-config={json.dumps(published)}", events.origin, label="kv_events_config")
    chosen = config["connector"] or backend["connector"]
    connector = chosen.text if chosen or "connector" in backend else "nixl"
    has_own = "kv-transfer-config" in config or "kv_transfer_config" in config
    if engine == "vllm" and _command(recipe, engine) and connector not in ("", "null", "none") and not has_own:
        preset = _CONNECTORS.get(connector.lower())
        value = json.dumps({"kv_connector": preset, "kv_role": "kv_both"}) if preset else connector
        yield Argument(f"--kv-transfer-config={value}", chosen.origin, label="connector")


def _frontend(recipe: Node, template: Component) -> Iterator[Component]:
    frontend = recipe["frontend"]
    if frontend["args"] and frontend["type"].text in ("", "dynamo") and (found := find_program(["dynamo.frontend"])):
        name = f"{template.name}:frontend"
        router = replace(template, name=name, workload=name, network=name, origin=frontend.origin)
        router.env = list(variables(frontend["env"]))
        yield running(router, invoke(found[0], flags_of(frontend["args"])), [])
