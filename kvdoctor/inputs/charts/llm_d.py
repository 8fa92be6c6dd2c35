"""The values of llm-d's modelservice chart."""

from functools import partial

from kvdoctor.inputs.intake import Document, Intake
from kvdoctor.inputs.kubernetes.declarations import Declaration, flags_from, literal
from kvdoctor.model import Platform, Setting
from kvdoctor.syntax.flags import Argument
from kvdoctor.syntax.tree import Node

_ROLES = ("decode", "prefill")
_PARALLELISM = {
    "parallelism.tensor": ("tensor-parallel-size", "TP_SIZE"),
    "parallelism.data": ("data-parallel-size", "DP_SIZE"),
    "parallelism.dataLocal": ("data-parallel-size-local", "DP_SIZE_LOCAL"),
}


def read(tree: Node, document: Document, intake: Intake) -> bool:
    if not any(tree[role]["containers"] for role in _ROLES):
        return False
    # Its containers may use a ConfigMap of another file.
    intake.deferred.append((document, partial(_declare, tree, document, intake)))
    return True


def _declare(values: Node, document: Document, intake: Intake) -> None:
    for role in (each for each in _ROLES if values[each]["create"].value is not False):
        pod = values[role]
        for container in pod["containers"]:
            declaration = Declaration(values, document.scope, intake, container, pod, role)
            declaration.selects({"llm-d.ai/role": role})
            declaration.template.platform, declaration.template.replicas = Platform.HELM, pod["replicas"].integer
            declaration.template.container.host_ipc |= pod.at("extraConfig.hostIPC").true
            sizes = [
                Setting(variable, pod.at(path).text or "1", pod.at(path).origin, f"{role}.{path}")
                for path, (_, variable) in _PARALLELISM.items()
            ]
            intake.add(*declaration.start(_command(values, pod, container), sizes, complete=True))


def _command(values: Node, pod: Node, container: Node) -> list[Argument]:
    if container["modelCommand"].text not in ("vllmServe", "imageDefault"):
        return []
    name = values.at("modelArtifacts.name") or values.at("modelArtifacts.uri")
    model = Argument(name.text.rpartition("://")[2], name.origin, label=name.path)
    flags = flags_from(pod, {path: flag for path, (flag, _) in _PARALLELISM.items()})
    return [*literal(container, "vllm serve"), model, *flags]
