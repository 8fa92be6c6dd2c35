"""Recorded incidents that ship with kvdoctor: model-written files around the logs and replies of real servers."""

from contextlib import chdir
from pathlib import Path

from msgspec.structs import replace

from kvdoctor.app.options import Options
from kvdoctor.app.pipeline import check
from kvdoctor.model import Report
from kvdoctor.model.traffic import TrafficReport

FOLDER = Path(__file__).parent
INCIDENTS = {
    "operator": "A HyperPod endpoint asks for Redis. Every health check is green, and there are no cache hits.",
    "controller": "LMCache fails to start with an error that gives no reason.",
    "cache-server": "The shared cache server restarts every hour, although it was given an eviction policy.",
    "launch-script": "A script starts an MP server and vLLM, and vLLM never comes up.",
    "tenants": "The shared tier keeps emptying for all tenants but one.",
    "low-hit-rate": "A support chat on three replicas hits a fifth of its tokens. Its made-up requests are replayed.",
}
REPLAYED = "low-hit-rate"


def replay_incident() -> TrafficReport:
    from kvdoctor.app.traffic import Capacity, TrafficOptions, analyse_traffic

    with chdir(FOLDER / REPLAYED):
        return analyse_traffic(Options(paths=(".",)), TrafficOptions(capacities=(Capacity(8000),), replicas=3))


def diagnose_incident(name: str) -> Report:
    # From inside the folder, so that the evidence names the files as their owner would.
    with chdir(FOLDER / name):
        # Without a time, since the incident is a recorded one.
        return replace(check(Options(paths=(".",))), time=None)
