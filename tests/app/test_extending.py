"""The examples of docs/extending.md, run as written, and the public names."""

import json
import os
import re
import subprocess
import sys

import pytest

import kvdoctor.api
from tests.support import ROOT, engine

PAGE = (ROOT / "docs/extending.md").read_text()
PROGRAM, PLUGIN = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def python(tmp_path):
    """Runs in a folder with a long-context deployment, with these modules installed as plug-ins."""
    (tmp_path / "deploy").mkdir()
    (tmp_path / "deploy/e.yaml").write_text(engine(args=["--max-model-len", "65536"], env={"LMCACHE_CHUNK_SIZ": "1"}))

    def run(*arguments, **modules):
        info = tmp_path / "site-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text("Name: site\nVersion: 1\n")
        (info / "entry_points.txt").write_text(
            "\n".join(["[kvdoctor.checks]", *(f"{name} = {name}" for name in modules)])
        )
        for name, text in modules.items():
            (tmp_path / f"{name}.py").write_text(text)
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        ).stdout

    return run


def test_the_program_and_the_plug_in(python):
    output = python("-c", PROGRAM, site_checks=PLUGIN)
    assert "warning site-context-too-long --max-model-len is 65536" in output


def test_broken_plug_ins_stop_nothing_else(python):
    modules = {
        "crashes": "raise SystemExit('no licence')",
        "raises": PLUGIN.replace("component.flag(", "component.flug("),
        "clashes": PLUGIN.replace("site-context-too-long", "setting-unknown"),
    }
    report = json.loads(python("-m", "kvdoctor", "check", "deploy", "--format", "json", **modules))
    reasons = " ".join(gap["why"] for gap in report["not_checked"])
    assert [finding["check"] for finding in report["findings"]] == ["setting-unknown"]
    assert all(words in reasons for words in ("no licence", "AttributeError", "already a check called setting-unknown"))


def test_the_public_names_are_the_documented_ones():
    first_column = "".join(line.split("|")[1] for line in PAGE.splitlines() if line.startswith("| `"))
    assert sorted(re.findall(r"`(\w+)", first_column)) == sorted(kvdoctor.api.__all__)
