"""Who would revert a change to a live object, and what to change there instead."""

import shlex
from collections.abc import Iterator, Sequence

from kvdoctor.inputs.charts.production_stack import LMCACHE_VARIABLES
from kvdoctor.live.kube.api import Json
from kvdoctor.model import Action, Controller, Manager
from kvdoctor.remedies.editing.intent import Intent

_CHART_KEYS = {variable: key for key, variable in LMCACHE_VARIABLES.items()} | {
    "LMCACHE_MAX_LOCAL_CPU_SIZE": "cpuOffloadingBufferSize"
}


def steps_for_owner(controller: Controller, workload: Json, intents: Sequence[Intent]) -> list[str]:
    """Empty where nothing owns the workload."""
    metadata = workload["metadata"]
    labels, name = metadata.get("labels", {}), f"{controller.kind} {controller.name}"
    manager, owner = controller.manager, controller.manager_name
    # Argo CD before 3.0 marks what it syncs only with a label that everybody uses.
    synced = any(entry.get("manager") == "argocd-controller" for entry in metadata.get("managedFields", []))
    if synced and manager in (None, Manager.HELM):
        manager, owner = Manager.ARGO_CD, labels.get("app.kubernetes.io/instance", "its application")
    if not manager:
        return []
    if manager is Manager.OPERATOR:
        return [f"{owner} owns {name}, and its operator would revert a patch. Make the change below in {owner}."]
    values = _chart_values(intents) if labels.get("helm.sh/chart", "").startswith("vllm-stack") else ()
    if manager is not Manager.HELM:
        return [f"{manager} would revert a patch of {name}. Make the change below in the source of {owner}.", *values]
    command = shlex.join(["helm", "get", "values", owner or "RELEASE", "-n", controller.namespace, "-o", "yaml"])
    return [
        f"Helm's next upgrade would revert a patch of {name}. Make the change below in its values (`{command}`).",
        *values,
    ]


def _chart_values(intents: Sequence[Intent]) -> Iterator[str]:
    for intent in intents:
        change = intent.change
        key = _CHART_KEYS.get(intent.subject.setting.name if intent.subject else change.name)
        if key and change.action in (Action.SET_VARIABLE, Action.REPLACE_VALUE):
            yield f'In this chart that is lmcacheConfig.{key}: "{change.value}" of the model.'
