"""A Kubernetes Event on the workload when one of its findings opens."""

import time
from collections.abc import Sequence

from kvdoctor.app.tracking import Transition, Turn
from kvdoctor.errors import KvdoctorError
from kvdoctor.live.kube.api import ApiError
from kvdoctor.live.kube.digests import REPORTER
from kvdoctor.live.kube.resources import EVENTS, explain
from kvdoctor.live.kube.source import Cluster
from kvdoctor.model import Severity
from kvdoctor.model.source import Source

_LONGEST_MESSAGE = 1000


class KubeEvents:
    def __init__(self, sources: Sequence[Source]) -> None:
        cluster = next((source for source in sources if isinstance(source, Cluster)), None)
        if not cluster:
            raise KvdoctorError("--kube-events needs --kube")
        self._cluster = cluster

    def __call__(self, transition: Transition) -> None:
        finding = transition.finding
        controller = self._cluster.controllers.get(finding.workload)
        if transition.turn is Turn.CLEARED or finding.severity is Severity.INFO or not controller:
            return
        moment = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(transition.time))
        event = {
            "metadata": {"generateName": f"{controller.name}.{REPORTER}-"},
            "involvedObject": {
                "apiVersion": controller.api_version,
                "kind": controller.kind,
                "namespace": controller.namespace,
                "name": controller.name,
                "uid": controller.uid,
            },
            "type": "Warning",
            "reason": finding.check.title().replace("-", ""),
            "message": f"{finding.severity}: {finding.summary} {finding.fix}"[:_LONGEST_MESSAGE],
            "source": {"component": REPORTER},
            "firstTimestamp": moment,
            "lastTimestamp": moment,
            "count": 1,
        }
        try:
            self._cluster.api.create(EVENTS.path(controller.namespace), event)
        except ApiError as error:
            why = explain(error, "create", "events", controller.namespace)
            raise KvdoctorError(f"no Event was written for {finding.id}: {why}") from None
