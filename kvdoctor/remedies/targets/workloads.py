"""The pod template of a Deployment, StatefulSet or DaemonSet in a cluster."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

from kvdoctor.errors import KvdoctorError
from kvdoctor.model.options import Access
from kvdoctor.model.units import plural
from kvdoctor.remedies.targets.base import ChangedSince, Target

if TYPE_CHECKING:
    from kvdoctor.live.kube.api import Json, KubeApi

RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"
_NOT_FOUND, _CONFLICT = 404, 409
_ATTEMPTS = 5


class Workload(Target, frozen=True):
    context: str
    workload_kind: str
    namespace: str
    workload: str
    uid: str
    """A workload of the same name in another cluster, or one made anew, is not this one."""

    @property
    def name(self) -> str:
        return f"{self.workload_kind}/{self.namespace}/{self.workload}"

    @property
    def full_name(self) -> str:
        return f"{self.name} in context {self.context}" if self.context else self.name

    @property
    def path(self) -> str:
        return f"/apis/apps/v1/namespaces/{self.namespace}/{self.workload_kind.lower()}s/{self.workload}"

    @contextmanager
    def connected(self, access: Access) -> Iterator[KubeApi]:
        from kvdoctor.live.kube.api import KubeApi

        with closing(KubeApi(access.timeout, self.context)) as api:
            yield api

    def fetch(self, api: KubeApi) -> Json:
        found = api.get(self.path)
        if found["metadata"]["uid"] != self.uid:
            raise KvdoctorError(f"{self.name} at {api.server} is another object than the one that was examined")
        return found

    def pods(self, api: KubeApi, labels: str = "") -> list[Json]:
        """Those that are not on their way out, and have these labels too. None, if the workload is gone."""
        from kvdoctor.live.kube.api import ApiError

        try:
            return pods_of(api, api.get(self.path), labels)
        except ApiError as error:
            if error.status == _NOT_FOUND:
                return []
            raise

    def watch_losses(self, old: str, new: str, access: Access) -> Callable[[], str]:
        def serving() -> set[str]:
            with self.connected(access) as api:
                return {pod["metadata"]["uid"] for pod in self.pods(api) if is_ready(pod)}

        def replaced() -> str:
            try:
                gone = len(before - serving())
            except KvdoctorError:
                return f"pods of {self.name} may have been stopped meanwhile, and lost their local cache"
            if not gone:
                return ""
            return (
                f"{self.name} lost {gone} of {plural(len(before), 'ready pod')}, and the local cache of each; "
                "new ones were not waited for"
            )

        before = serving()
        return replaced

    def read(self, access: Access) -> str:
        with self.connected(access) as api:
            return self.state_of(self.fetch(api))

    def write(self, expected: str, state: str, access: Access) -> None:
        self._patch(expected, state, access, dry_run=False)

    def rehearse(self, expected: str, state: str, access: Access) -> str:
        return self.state_of(self._patch(expected, state, access, dry_run=True))

    def state_of(self, workload: Json) -> str:
        raise NotImplementedError

    def _operation(self, workload: Json, state: str) -> Json:
        raise NotImplementedError

    def _patch(self, expected: str, state: str, access: Access, dry_run: bool) -> Json:
        from kvdoctor.live.kube.api import JSON_PATCH, ApiError

        with self.connected(access) as api:
            # Its controller's status updates also move the resourceVersion, so a conflict is looked at again.
            for _ in range(_ATTEMPTS):
                workload = self.fetch(api)
                if self.state_of(workload) != expected:
                    break
                version = workload["metadata"]["resourceVersion"]
                guard = {"op": "replace", "path": "/metadata/resourceVersion", "value": version}
                try:
                    return api.patch(self.path, [guard, self._operation(workload, state)], JSON_PATCH, dry_run)
                except ApiError as error:
                    if error.status != _CONFLICT:
                        attempt = "a dry run of the patch" if dry_run else "the patch"
                        raise KvdoctorError(f"{self.name}: {attempt} failed: {error}") from None
        raise ChangedSince(self.name)


class PodTemplate(Workload, frozen=True, tag="pod-template"):
    """Its state is the pod's spec as JSON. Scaling or restarting the workload leaves that alone."""

    undo_note = "its pods are replaced again, and lose their local cache."

    def state_of(self, workload: Json) -> str:
        return json.dumps(workload["spec"]["template"]["spec"], sort_keys=True)

    def shown(self, state: str) -> str:
        import yaml

        return str(yaml.safe_dump(json.loads(state, object_pairs_hook=_name_first), sort_keys=False, width=2**20))

    def _operation(self, workload: Json, state: str) -> Json:
        return {"op": "replace", "path": "/spec/template/spec", "value": json.loads(state)}


class Restart(Workload, frozen=True, tag="restart"):
    """Its state is the annotation that `kubectl rollout restart` sets."""

    reversible = False
    undo_note = "a restart cannot be undone."

    def state_of(self, workload: Json) -> str:
        return str(_annotations(workload).get(RESTARTED_AT, ""))

    def shown(self, state: str) -> str:
        return f"{RESTARTED_AT}: {state}" if state else ""

    def _operation(self, workload: Json, state: str) -> Json:
        annotations = _annotations(workload) | {RESTARTED_AT: state}
        return {"op": "add", "path": "/spec/template/metadata/annotations", "value": annotations}


def pods_of(api: KubeApi, workload: Json, labels: str = "") -> list[Json]:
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
        for pod in api.get(path, {"labelSelector": ",".join(filter(None, [*terms, labels]))})["items"]
        if "deletionTimestamp" not in pod["metadata"] and pod["status"].get("phase") not in ("Failed", "Succeeded")
    ]


def is_ready(pod: Json) -> bool:
    return any(each["type"] == "Ready" and each["status"] == "True" for each in pod["status"].get("conditions", []))


def _annotations(workload: Json) -> Json:
    return workload["spec"]["template"]["metadata"].get("annotations") or {}


def _name_first(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return dict(sorted(pairs, key=lambda pair: pair[0] != "name"))
