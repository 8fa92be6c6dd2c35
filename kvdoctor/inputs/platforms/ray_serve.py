"""Ray Serve LLM: a Serve config, one model's config, or a RayService that holds either."""

from msgspec.structs import replace

from kvdoctor.inputs.intake import Document, Intake
from kvdoctor.inputs.launch.processes import running
from kvdoctor.inputs.platforms.containers import flags_of, variables
from kvdoctor.model import Component, Platform
from kvdoctor.products.programs import invoke
from kvdoctor.products.vllm.product import VLLM
from kvdoctor.syntax.flags import Argument
from kvdoctor.syntax.tree import Node
from kvdoctor.syntax.yaml_text import parse_trees


def read(tree: Node, document: Document, intake: Intake) -> bool:
    embedded = tree.at("spec.serveConfigV2")
    if "model_loading_config" not in (embedded.text or document.text):
        return False
    configs = parse_trees(embedded.text, tree.source, embedded.line or 1) if embedded else [tree]
    components = [
        _engine(model, application, document)
        for config in configs
        for application in (config["applications"] or [config])
        for model in application.walk()
        if "model_loading_config" in model
    ]
    intake.offer(document, components)
    return bool(components)


def _engine(model: Node, application: Node, document: Document) -> Component:
    """Ray places its ranks on any nodes, whose variables and memory are the cluster's."""
    loading = model["model_loading_config"]
    source = loading["model_source"] if isinstance(loading["model_source"].value, str) else loading["model_id"]
    half = next((each for each in ("prefill", "decode") if f"{each}_config" in model.path), "")
    name = ":".join(filter(None, (document.source, loading["model_id"].text.replace("/", "-"), half)))
    env = [each for holder in (application, model) for each in variables(holder.at("runtime_env.env_vars"))]
    template = replace(document.launch_template(), name=name, workload=name, network=name, origin=model.origin)
    template.platform, template.env, template.env_complete = Platform.UNKNOWN, env, False
    arguments = [Argument(source.text, source.origin, label="model_source"), *flags_of(model["engine_kwargs"])]
    invocation = invoke(VLLM, arguments)
    # Ray gives each half of a pair a connector, unless it names one.
    is_whole = not half or "kv_transfer_config" in model["engine_kwargs"]
    return running(template, replace(invocation, complete=is_whole), [])
