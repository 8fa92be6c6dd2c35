"""The agent's findings, where a cluster has more pods than are read at once."""

import pytest

from kvdoctor.app.tracking import Tracker
from kvdoctor.diagnosis import diagnose
from tests.live.kube.fake_api import eventually, oversized, pod_of
from tests.live.kube.test_reading import DEGRADED, RECOVERED, log_of
from tests.support import engine


@pytest.fixture
def agent(watch):
    def start(**options):
        cluster, tracker = watch(**options), Tracker()

        def status():
            snapshot = cluster.snapshot()
            return tracker.update(snapshot, diagnose(snapshot)).report.status

        return status

    return start


@pytest.mark.parametrize("workloads", [1, 8])
def test_a_finding_lasts_until_each_of_its_pods_is_read_again_and_cured(api, agent, workloads):
    pods = [pod_of(engine(f"chat{n % workloads}"), n) for n in range(8)]
    api.add(*pods)
    logs = {pods[number]["metadata"]["name"]: [DEGRADED] for number in (3, 7)}
    api.routes |= {f"/{name}/log": log_of(lines) for name, lines in logs.items()}
    status, (first, second) = agent(max_pods=2), logs.values()

    statuses = [status() for _ in range(24)]
    assert statuses[0] == "ok" and set(statuses[4:]) == {"critical"}
    second.append(RECOVERED)
    assert {status() for _ in range(24)} == {"critical"}
    first.append(RECOVERED)
    assert [status() for _ in range(18)][-1] == "ok"
    asked = [query for path, query, _ in api.requests if path.endswith(f"/{next(iter(logs))}/log")]
    assert all("sinceTime" in query for query in asked[1:])


def test_the_findings_of_the_only_engine_clear_when_it_is_deleted(api, agent):
    api.add(pod := pod_of(oversized()))
    status = agent()
    assert status() == "critical"

    api.announce("DELETED", pod)

    eventually(lambda: status() == "unknown", timeout=30)
