"""Waiting for a workload's new pods, as `kubectl rollout status` does."""

import time
from collections.abc import Callable

from kvdoctor.collectors.kube.api import Json, KubeApi
from kvdoctor.options import Options
from kvdoctor.remedies.targets.workloads import Workload
from kvdoctor.remedies.work import NotCured
from kvdoctor.units import format_duration

_PAUSE = 1.0
_STUCK = ("CrashLoopBackOff", "ImagePullBackOff", "InvalidImageName", "CreateContainerConfigError")


class Rollout:
    """Make it before the change, so that it can tell the new pods from the old."""

    def __init__(self, target: Workload, options: Options) -> None:
        self._target = target
        self._options = options
        with target.connected(options) as api:
            workload = target.fetch(api)
            pods = _pods(api, workload)
        self._old = {pod["metadata"]["uid"] for pod in pods}
        self.why_none = _why_no_rollout(workload, pods)
        """Why no new pod can be expected to start, if that is so."""

    def wait(self, seconds: float, progress: Callable[[str], None]) -> str:
        """Raises NotCured."""
        deadline, told = time.monotonic() + seconds, ""
        with self._target.connected(self._options) as api:
            while True:
                workload = self._target.fetch(api)
                pods = _pods(api, workload)
                new = [pod for pod in pods if pod["metadata"]["uid"] not in self._old]
                if failure := next(filter(None, map(_failure, new)), ""):
                    raise NotCured(failure)
                ready, wanted = sum(map(_is_ready, new)), _wanted(workload)
                state = f"{ready} of {wanted} new pods of {self._target.name} are ready"
                if ready >= wanted and len(new) == len(pods):
                    return state
                if time.monotonic() > deadline:
                    raise NotCured(f"after {format_duration(seconds)}, {state} and {len(pods) - len(new)} old ones run")
                if state != told:
                    progress(told := state)
                time.sleep(_PAUSE)


def _pods(api: KubeApi, workload: Json) -> list[Json]:
    """Those that are not on their way out."""
    selector = workload["spec"]["selector"]
    terms = [f"{key}={value}" for key, value in selector.get("matchLabels", {}).items()]
    for term in selector.get("matchExpressions", []):
        key, values = term["key"], ",".join(term.get("values", []))
        forms = {"In": f"{key} in ({values})", "NotIn": f"{key} notin ({values})", "Exists": key}
        terms.append(forms.get(term["operator"], f"!{key}"))
    path = f"/api/v1/namespaces/{workload['metadata']['namespace']}/pods"
    return [
        pod
        for pod in api.get(path, {"labelSelector": ",".join(terms)})["items"]
        if "deletionTimestamp" not in pod["metadata"] and pod["status"].get("phase") not in ("Failed", "Succeeded")
    ]


def _why_no_rollout(workload: Json, pods: list[Json]) -> str:
    spec = workload["spec"]
    strategy = spec.get("updateStrategy", {})
    if spec.get("paused"):
        return "its rollout is paused"
    if strategy.get("type") == "OnDelete" or strategy.get("rollingUpdate", {}).get("partition"):
        return "its update strategy does not replace all pods by itself"
    has_run = any(pod["status"].get("containerStatuses") or _is_ready(pod) for pod in pods)
    return "" if has_run else "none of its pods had started before the change"


def _wanted(workload: Json) -> int:
    return int(workload["spec"].get("replicas", workload["status"].get("desiredNumberScheduled", 1)))


def _is_ready(pod: Json) -> bool:
    return any(each["type"] == "Ready" and each["status"] == "True" for each in pod["status"].get("conditions", []))


def _failure(pod: Json) -> str:
    for container in (*pod["status"].get("initContainerStatuses", []), *pod["status"].get("containerStatuses", [])):
        reason = container.get("state", {}).get("waiting", {}).get("reason")
        if reason in _STUCK:
            return f"the new pod {pod['metadata']['name']} is in {reason}"
    return ""
