"""Recorded incidents that ship with kvdoctor: model-written files around the logs and replies of real servers."""

from contextlib import chdir
from pathlib import Path

from kvdoctor.model import Report
from kvdoctor.options import Options
from kvdoctor.pipeline import check

FOLDER = Path(__file__).parent
INCIDENTS = {
    "operator": "A HyperPod endpoint asks for Redis. Every health check is green, and there are no cache hits.",
    "controller": "LMCache fails to start with an error that gives no reason.",
    "cache-server": "The shared cache server restarts every hour, although it was given an eviction policy.",
    "launch-script": "A script starts an MP server and vLLM, and vLLM never comes up.",
    "tenants": "The shared tier keeps emptying for all tenants but one.",
}


def diagnose_incident(name: str) -> Report:
    # From inside the folder, so that the evidence names the files as their owner would.
    with chdir(FOLDER / name):
        return check(Options(paths=(".",)))
