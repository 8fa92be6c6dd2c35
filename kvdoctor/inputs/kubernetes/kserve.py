"""KServe's InferenceService and LLMInferenceService."""

from msgspec.structs import replace

from kvdoctor.inputs.intake import Intake
from kvdoctor.inputs.kubernetes.declarations import Declaration, flags_from, literal
from kvdoctor.model import Component
from kvdoctor.syntax.flags import Argument
from kvdoctor.syntax.tree import Node
from kvdoctor.syntax.variables import split_words

_EXTRA_FLAGS = "VLLM_ADDITIONAL_ARGS"
_PARALLELISM = {
    "parallelism.tensor": "tensor-parallel-size",
    "parallelism.pipeline": "pipeline-parallel-size",
    "parallelism.data": "data-parallel-size",
    "parallelism.dataLocal": "data-parallel-size-local",
}


def declare_service(resource: Node, scope: str, intake: Intake) -> list[Component]:
    predictor = resource.at("spec.predictor")
    model = predictor["model"]
    runtime = f"{model.at('modelFormat.name').text} {model['runtime'].text} {model['env'].text} {model['args'].text}"
    runs_vllm = any(word in runtime.lower() for word in ("vllm", "lmcache", "kv-transfer", "kv_transfer"))
    components = []
    for container in (*predictor["containers"], *([model] if runs_vllm else [])):
        declaration = Declaration(resource, scope, intake, container, predictor)
        declaration.selects({"serving.kserve.io/inferenceservice": declaration.name})
        declaration.template.replicas = predictor["minReplicas"].integer
        from_runtime = container is model
        command = [*literal(model, "vllm serve"), *_model(model["storageUri"])] if from_runtime else []
        components += _in_part(declaration.start(command)) if from_runtime else declaration.start()
    return components


def declare_llm_service(resource: Node, scope: str, intake: Intake) -> list[Component]:
    spec = resource["spec"]
    components = []
    for part, workload in (("kserve", spec), ("kserve-prefill", spec["prefill"])):
        pod = workload["template"]
        main = next((each for each in pod["containers"] if each["name"].text == "main"), None)
        if not main:
            continue
        declaration = Declaration(resource, scope, intake, main, pod, part)
        role = "llminferenceservice-workload" + part.removeprefix("kserve")
        declaration.selects({"app.kubernetes.io/name": declaration.name, "app.kubernetes.io/component": role})
        declaration.template.replicas = workload["replicas"].integer
        command = [*literal(main, "vllm serve"), *_model(spec.at("model.uri")), *flags_from(workload, _PARALLELISM)]
        if extra := next((each for each in declaration.environment.settings if each.name == _EXTRA_FLAGS), None):
            # The preset's shell evaluates the variable as the rest of the command line.
            command += split_words(Argument(extra.value, extra.origin))
        components += declaration.start() if main["command"] else _in_part(declaration.start(command))
    return components


def _model(uri: Node) -> list[Argument]:
    return [Argument(uri.text.rpartition("://")[2], uri.origin, label=uri.path.removeprefix("spec."))] if uri else []


def _in_part(components: list[Component]) -> list[Component]:
    """The runtime or preset, which is another object, may add whatever the resource leaves unsaid."""
    return [replace(each, flags_complete=each.flags_complete and _states_its_cache(each)) for each in components]


def _states_its_cache(engine: Component) -> bool:
    has_ranks = engine.flag("tensor-parallel-size") or engine.container.gpus == 1
    return bool(has_ranks and engine.flag("kv-transfer-config"))
