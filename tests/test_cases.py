"""Small inputs of the kinds that are easy to get wrong. tests/data/cases/README.md gives the format of a case."""

import gzip
import json
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support import DATA, run

CASES = sorted(path.parent for path in (DATA / "cases").glob("*/*/case.yaml"))
FORMATS = ("text", "json", "markdown", "github", "sarif")
READ_CHARACTERS = 700


def words_of(finding):
    return f"{finding['summary']} {finding['fix']}".lower()


def names_one_of_each(finding, groups):
    text = words_of(finding)[:READ_CHARACTERS]
    return all(any(str(word).lower() in text for word in group) for group in groups)


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: f"{folder.parent.name}/{folder.name}")
def test_a_case_gets_its_right_answer(folder, tmp_path, monkeypatch):
    case = yaml.safe_load((folder / "case.yaml").read_text())
    shutil.copytree(folder / "input", tmp_path / "input")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))

    def kvdoctor(verb, *options):
        result = run(verb, "input", *options, *case.get("args", []), env={"COLUMNS": "400"})
        assert result.exit_code in (0, 1, 2), result.output
        return result

    output = kvdoctor("check", "--format", "json").stdout
    report = json.loads(output)
    findings = report["findings"]
    alarms = [finding for finding in findings if finding["severity"] != "info"]
    roots = [finding["check"] for finding in alarms if not finding["caused_by"]]
    assert not [gap for gap in report["not_checked"] if " raised " in gap["why"]]
    assert not (case.get("quiet") and alarms)
    assert alarms or not case.get("alarm")
    assert not (case.get("not_ok") and report["status"] == "ok")
    assert len(roots) == case.get("roots", len(roots))
    assert "first" not in case or findings[0]["check"] in case["first"]
    assert "mentions" not in case or any(names_one_of_each(each, case["mentions"]) for each in findings[:3])
    assert [word for word in case.get("never", []) if any(word.lower() in words_of(each) for each in findings)] == []
    assert case.get("accounts_for", "") in output
    if "hides" in case:
        shown = [kvdoctor("check", "--format", name).output for name in FORMATS]
        shown += [kvdoctor("config").output, kvdoctor("fix").output, kvdoctor("bundle", "-o", "bundle.gz").output]
        shown += [gzip.decompress(path.read_bytes()).decode() for path in Path().glob("bundle.gz")]
        assert [secret for secret in case["hides"] if any(secret in text for text in shown)] == []
    if "after_fix" in case:
        kvdoctor("fix", "--apply", "--yes")
        for script in Path("input").rglob("*.sh"):
            subprocess.run(["bash", "-n", script], check=True)
        subprocess.run(["bash", "-c", case["after_fix"]], cwd="input", check=True)
