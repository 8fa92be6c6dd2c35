"""Runs this checkout's kvdoctor executable, as a user would."""

import json
import os
import site
import subprocess
import sys
import sysconfig
import venv
from dataclasses import dataclass
from pathlib import Path

from .place import installed, new_folder
from .server import HOST, HttpServer, LabError


@dataclass(frozen=True)
class Result:
    """A finished run. `json`, `findings` and `checks` need --format json."""

    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        try:
            return json.loads(self.stdout)
        except ValueError:
            raise LabError(f"kvdoctor printed no JSON: {self}") from None

    @property
    def findings(self):
        return self.json["findings"]

    def checks(self, *severities):
        """The check ids of the findings, in order: all of them, or those of these severities."""
        return [found["check"] for found in self.findings if not severities or found["severity"] in severities]


class Kvdoctor:
    """Call it with kvdoctor's arguments. `python` is the interpreter to run the executable with."""

    def __init__(self, python=sys.executable):
        self.command = [python, Path(sysconfig.get_path("scripts"), "kvdoctor")]

    def __call__(self, *arguments, env=None, stdin="", timeout=300):
        finished = subprocess.run(
            [str(word) for word in (*self.command, *arguments)],
            env=os.environ | {name: str(value) for name, value in (env or {}).items()},
            input=stdin,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        return Result(finished.returncode, finished.stdout, finished.stderr)

    def check(self, *arguments, **options):
        """Run `kvdoctor check --format json`."""
        return self("check", "--format", "json", *arguments, **options)

    def agent(self, *arguments, **options):
        """`kvdoctor serve` on a free port, as a server that is not started yet."""
        agent = HttpServer("kvdoctor-agent", ready_path="/readyz", **options)
        agent.command = [*self.command, "serve", "--listen", f"{HOST}:{agent.port}", *arguments]
        return agent


def python_with_torch():
    """An interpreter that has this one's packages first and then the engine's, CPU torch among them."""
    folder = new_folder("torch-venv")
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    sources = [*site.getsitepackages(), str(installed("engine") / packages.relative_to(folder))]
    (packages / "lab.pth").write_text("".join(f"import site; site.addsitedir({source!r})\n" for source in sources))
    return folder / "bin/python"
