"""Who would revert a change to a live object, and what to change there instead."""

from collections.abc import Iterator, Sequence

from kvdoctor.collectors.kube.api import Json
from kvdoctor.model import Action
from kvdoctor.readers.production_stack import LMCACHE_VARIABLES
from kvdoctor.remedies.editing.intent import Intent

_CHART_KEYS = {variable: key for key, variable in LMCACHE_VARIABLES.items()} | {
    "LMCACHE_MAX_LOCAL_CPU_SIZE": "cpuOffloadingBufferSize"
}


def controller_of(found: Json) -> Json | None:
    owners = found["metadata"].get("ownerReferences", [])
    return next((owner for owner in owners if owner.get("controller")), owners[0] if owners else None)


def steps_for_owner(workload: Json, intents: Sequence[Intent]) -> list[str]:
    """Empty where nothing owns the workload."""
    metadata = workload["metadata"]
    marks = metadata.get("labels", {}) | metadata.get("annotations", {})
    name = f"{workload['kind']} {metadata['name']}"
    managers = {entry.get("manager") for entry in metadata.get("managedFields", [])}
    if owner := controller_of(workload):
        return [f"{owner['kind']} {owner['name']} owns {name} and would revert a patch. Make the change below in it."]
    application = marks.get("argocd.argoproj.io/tracking-id") or marks.get("argocd.argoproj.io/instance")
    if application or "argocd-controller" in managers:
        application = (application or marks.get("app.kubernetes.io/instance", "")).partition(":")[0]
        where = f"the source of the Argo CD application {application}".rstrip()
    elif kustomization := marks.get("kustomize.toolkit.fluxcd.io/name"):
        where = f"the source of the Flux Kustomization {kustomization}"
    elif "meta.helm.sh/release-name" in marks or marks.get("app.kubernetes.io/managed-by", "").lower() == "helm":
        release = marks.get("meta.helm.sh/release-name") or marks.get("app.kubernetes.io/instance", "RELEASE")
        values = f"helm get values {release} -n {metadata['namespace']} -o yaml > values.yaml"
        return [
            f"The Helm release {release} owns {name}, and its next upgrade would revert a patch.",
            *(_chart_values(intents) if marks.get("helm.sh/chart", "").startswith("vllm-stack") else ()),
            f"Make the change below in its values (`{values}`), then run `helm upgrade`.",
        ]
    else:
        return []
    return [f"A sync would revert a patch of {name}. Make the change below in {where}."]


def _chart_values(intents: Sequence[Intent]) -> Iterator[str]:
    for intent in intents:
        change = intent.change
        key = _CHART_KEYS.get(intent.subject.setting.name if intent.subject else change.name)
        if key and change.action in (Action.SET_VARIABLE, Action.REPLACE_VALUE):
            yield f'In this chart that is lmcacheConfig.{key}: "{change.value}" of the model.'
