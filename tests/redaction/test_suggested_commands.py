"""A suggested command is one command, whatever a name in it holds."""

import json
import re
import subprocess

import pytest

from kvdoctor.analysis.scene import Scene
from kvdoctor.live.monitoring.prometheus_findings import _finding
from kvdoctor.model import Controller, Manager
from kvdoctor.model.options import Rules
from kvdoctor.remedies.bounded_store import _recompute
from kvdoctor.remedies.owners import steps_for_owner
from tests.support import IN_PROCESS, engine, snapshot_of

pytestmark = pytest.mark.parametrize("name", ["it's", "a$(echo b)", "a; echo b", 'a "b" $HOME'])


def words(command):
    """As a shell takes them."""
    done = subprocess.run(["sh", "-c", f"printf '%s\\n' {command}"], capture_output=True, text=True, check=True)
    return done.stdout.splitlines()


def quoted(text):
    return re.search("`(.*)`", text)[1]


def test_helm(name):
    controller = Controller("Deployment", name, "chat", "", "", Manager.HELM, name)
    (step,) = steps_for_owner(controller, {"metadata": {}}, [])
    assert words(quoted(step)) == ["helm", "get", "values", name, "-n", name, "-o", "yaml"]


def test_an_agents_address(name):
    labels = {"check": "c", "severity": "warning", "subject": "s", "instance": name}
    assert words(quoted(_finding(labels, "prometheus", lambda _: ("", "")).fix))[-2:] == ["--agent", name]


def test_the_transfer_flag(name):
    snapshot = snapshot_of({"e.yaml": engine(transfer=IN_PROCESS | {"engine_id": name})})
    (step,) = _recompute(snapshot.components, Scene(snapshot, Rules()))
    _, value = words(step[step.index("--kv-transfer-config") :])
    assert json.loads(value)["engine_id"] == name
