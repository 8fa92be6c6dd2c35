"""The pod template of a Deployment, StatefulSet or DaemonSet in a cluster."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from kvdoctor.errors import KvdoctorError
from kvdoctor.options import Options
from kvdoctor.remedies.targets.base import ChangedSince, Target

if TYPE_CHECKING:
    from kvdoctor.collectors.kube.api import Json, KubeApi

RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"
_CONFLICT = 409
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
    def path(self) -> str:
        return f"/apis/apps/v1/namespaces/{self.namespace}/{self.workload_kind.lower()}s/{self.workload}"

    @contextmanager
    def connected(self, options: Options) -> Iterator[KubeApi]:
        from kvdoctor.collectors.kube.api import KubeApi

        with closing(KubeApi(replace(options, context=self.context))) as api:
            yield api

    def fetch(self, api: KubeApi) -> Json:
        found = api.get(self.path)
        if found["metadata"]["uid"] != self.uid:
            raise KvdoctorError(f"{self.name} at {api.server} is another object than the one that was examined")
        return found

    def read(self, options: Options) -> str:
        with self.connected(options) as api:
            return self.state_of(self.fetch(api))

    def write(self, expected: str, state: str, options: Options) -> None:
        self._patch(expected, state, options, dry_run=False)

    def rehearse(self, expected: str, state: str, options: Options) -> str:
        return self.state_of(self._patch(expected, state, options, dry_run=True))

    def state_of(self, workload: Json) -> str:
        raise NotImplementedError

    def _operation(self, workload: Json, state: str) -> Json:
        raise NotImplementedError

    def _patch(self, expected: str, state: str, options: Options, dry_run: bool) -> Json:
        from kvdoctor.collectors.kube.api import JSON_PATCH, ApiError

        with self.connected(options) as api:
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


def _annotations(workload: Json) -> Json:
    return workload["spec"]["template"]["metadata"].get("annotations") or {}


def _name_first(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return dict(sorted(pairs, key=lambda pair: pair[0] != "name"))
