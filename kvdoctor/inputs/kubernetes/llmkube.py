"""LLMKube's InferenceService, which shares its kind with KServe's."""

import re

from kvdoctor.inputs.intake import Intake
from kvdoctor.inputs.kubernetes.containers import quantity
from kvdoctor.inputs.kubernetes.declarations import Declaration, flags_from, literal
from kvdoctor.model import Component, Platform
from kvdoctor.syntax.flags import Argument
from kvdoctor.syntax.tree import Node

_COMMANDS = {"vllm": "vllm serve", "sglang": "python3 -m sglang.launch_server --model-path"}
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])")
_SAME_AS_FLAG = (
    "tensorParallelSize maxModelLen quantization dtype kvCacheDtype enablePrefixCaching maxNumBatchedTokens "
    "gpuMemoryUtilization contextLength memFractionStatic"
)


def declare(resource: Node, scope: str, intake: Intake) -> list[Component]:
    spec = resource["spec"]
    runtime, resources = spec["runtime"].text, spec["resources"]
    if runtime not in _COMMANDS and not spec["command"]:
        return []
    declaration = Declaration(resource, scope, intake, spec, spec)
    declaration.selects({"inference.llmkube.dev/service": declaration.name})
    template, container = declaration.template, declaration.template.container
    template.replicas, template.nodes = spec["replicas"].integer, len(list(spec.at("multiNode.members"))) or None
    container.gpus, container.service_links = resources["gpu"].integer, False
    container.memory_limit = quantity(resources["hostMemory"] or resources["memory"], "resources.memory")
    fields = {f"{runtime}Config.{name}": _WORD_START.sub("-", name).lower() for name in _SAME_AS_FLAG.split()}
    if (container.gpus or 0) > 1 and not spec.at(f"{runtime}Config.tensorParallelSize"):
        fields["resources.gpu"] = "tensor-parallel-size"
    model = Argument(spec["modelRef"].text, spec["modelRef"].origin, label="modelRef")
    command = [
        *literal(spec, _COMMANDS.get(runtime, "")),
        model,
        *flags_from(spec, fields),
        *declaration.words("extraArgs"),
    ]
    # Which volumes the operator mounts depends on its version.
    template.platform = Platform.UNKNOWN
    return declaration.start(command, complete=True)
