"""Waiting for a workload's new pods, as `kubectl rollout status` does."""

import time
from collections.abc import Callable

from kvdoctor.live.kube.api import Json
from kvdoctor.model.options import Access
from kvdoctor.model.units import format_duration
from kvdoctor.remedies.targets.workloads import Workload, is_ready, pods_of
from kvdoctor.remedies.work import NotCured

_PAUSE = 1.0
_STUCK = ("CrashLoopBackOff", "ImagePullBackOff", "InvalidImageName", "CreateContainerConfigError")


class Rollout:
    """Make it before the change, so that it can tell the new pods from the old."""

    def __init__(self, target: Workload, access: Access) -> None:
        self._target = target
        self._access = access
        with target.connected(access) as api:
            workload = target.fetch(api)
            pods = pods_of(api, workload)
        self._old = {pod["metadata"]["uid"] for pod in pods}
        self.why_none = _why_no_rollout(workload, pods)
        """Why no new pod can be expected to start, if that is so."""

    def wait(self, seconds: float, progress: Callable[[str], None]) -> str:
        """Raises NotCured."""
        deadline, told = time.monotonic() + seconds, ""
        with self._target.connected(self._access) as api:
            while True:
                workload = self._target.fetch(api)
                pods = pods_of(api, workload)
                new = [pod for pod in pods if pod["metadata"]["uid"] not in self._old]
                if failure := next(filter(None, map(_failure, new)), ""):
                    raise NotCured(failure)
                ready, wanted = sum(map(is_ready, new)), _wanted(workload)
                state = f"{ready} of {wanted} new pods of {self._target.name} are ready"
                if ready >= wanted and len(new) == len(pods):
                    return state
                if time.monotonic() > deadline:
                    raise NotCured(f"after {format_duration(seconds)}, {state} and {len(pods) - len(new)} old ones run")
                if state != told:
                    progress(told := state)
                time.sleep(_PAUSE)


def cost_of_rollout(workload: Json) -> str:
    spec, wanted = workload["spec"], _wanted(workload)
    strategy = spec.get("strategy") or spec.get("updateStrategy", {})
    rolling = strategy.get("rollingUpdate", {})
    # The API server fills in a Deployment's limits. Those of a StatefulSet and a DaemonSet default to these.
    surge, unavailable = str(rolling.get("maxSurge", 0)), str(rolling.get("maxUnavailable", 1))
    at_once = int(unavailable[:-1]) * wanted // 100 if unavailable.endswith("%") else int(unavailable)
    has_surge = surge not in ("0", "0%")
    if strategy.get("type") == "OnDelete":
        return "Each pod takes the change, and loses its local cache, only when you delete it."
    if wanted and (strategy.get("type") == "Recreate" or max(at_once, not has_surge) >= wanted):
        return (
            "An outage: its update strategy stops every pod before a new one is ready. "
            "Each loses its local cache, and a rollback or an undo is another outage."
        )
    how = "A rolling update needs room for one more pod." if has_surge else "Each stops before its successor starts."
    return f"Its pods are replaced, and each loses its local cache. {how}"


def _why_no_rollout(workload: Json, pods: list[Json]) -> str:
    spec = workload["spec"]
    strategy = spec.get("updateStrategy", {})
    if spec.get("paused"):
        return "its rollout is paused"
    if strategy.get("type") == "OnDelete" or strategy.get("rollingUpdate", {}).get("partition"):
        return "its update strategy does not replace all pods by itself"
    has_run = any(pod["status"].get("containerStatuses") or is_ready(pod) for pod in pods)
    return "" if has_run else "none of its pods had started before the change"


def _wanted(workload: Json) -> int:
    return int(workload["spec"].get("replicas", workload["status"].get("desiredNumberScheduled", 1)))


def _failure(pod: Json) -> str:
    for container in (*pod["status"].get("initContainerStatuses", []), *pod["status"].get("containerStatuses", [])):
        reason = container.get("state", {}).get("waiting", {}).get("reason")
        if reason in _STUCK:
            return f"the new pod {pod['metadata']['name']} is in {reason}"
    return ""
