import os

import pytest


@pytest.fixture(autouse=True)
def no_real_processes(monkeypatch, tmp_path_factory):
    """A command with no source examines the machine. Outside the lab, its servers are someone else's."""
    if "KVDOCTOR_LAB_SCRATCH" not in os.environ:
        empty = tmp_path_factory.getbasetemp() / "no-processes"
        empty.mkdir(exist_ok=True)
        monkeypatch.setenv("KVDOCTOR_PROC_ROOT", str(empty))
