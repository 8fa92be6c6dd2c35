"""Where the lab is installed, where a run keeps its files, and whether it is safe to start servers."""

import json
import os
import subprocess
import tempfile
from pathlib import Path


def isolation_problem():
    """Why servers must not be started from this process, or None."""
    if "KVDOCTOR_LAB_SCRATCH" not in os.environ or interfaces_up() != ["lo"]:
        return "real servers need a loopback-only network: use `make test-real` or `scripts/in-lab COMMAND`"
    if not installed("stamps/model").exists():
        return f"the lab is not installed in {installed('')}: run `make lab`"
    return None


def interfaces_up():
    links = subprocess.check_output(["ip", "-json", "link", "show", "up"])
    return [link["ifname"] for link in json.loads(links) if link]


def installed(relative_path):
    """A path inside the folder that scripts/install-lab fills."""
    return Path(os.environ["KVDOCTOR_LAB"], relative_path)


def new_folder(name):
    """An empty folder among this run's scratch files."""
    if problem := isolation_problem():
        raise RuntimeError(problem)
    return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=os.environ["KVDOCTOR_LAB_SCRATCH"]))
