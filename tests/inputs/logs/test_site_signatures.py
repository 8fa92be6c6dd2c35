"""The example in docs/signatures.md, and mistakes that a site's file can hold."""

import json
import re
import shlex
from pathlib import Path

import pytest

from kvdoctor.checks.registry import all_checks
from kvdoctor.inputs.logs.matching import matcher_for
from kvdoctor.products import signatures
from tests.support import ROOT, run

PAGE = (ROOT / "docs/signatures.md").read_text()
BLOCKS = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("engine.log").write_text(BLOCKS["text"])
    Path("site.toml").write_text(BLOCKS["toml"])
    yield
    # Each test has a site.toml of its own under the same name.
    for loader in (signatures.known_signatures, signatures.signatures_by_id, matcher_for, all_checks):
        loader.cache_clear()


def findings(*arguments):
    return json.loads(run(*arguments, "--format", "json").stdout)["findings"]


def test_the_documented_example():
    cause, crash = findings(*shlex.split(BLOCKS["sh"])[1:])
    assert (cause["check"], cause["summary"]) == (
        "weights-mount-stale",
        "/models/chat/config.json is on a stale NFS mount.",
    )
    assert crash["caused_by"] == cause["id"]


def test_without_the_file_the_lines_are_unexplained():
    assert [finding["check"] for finding in findings("check", "engine.log")] == ["engine-crashed", "unexplained-error"]


def test_the_settings_file_can_name_it():
    Path("kvdoctor.toml").write_text('signatures = ["site.toml"]\n')
    assert findings("check", "engine.log")[0]["check"] == "weights-mount-stale"


def test_a_second_file_can_silence_a_built_in_line():
    Path("quiet.toml").write_text(
        'version = 1\n[[line]]\nid = "drill"\nfind = ["failed to start"]\nexample = "failed to start"\nharmless = true'
    )
    found = findings("check", "engine.log", "--signatures", "site.toml", "--signatures", "quiet.toml")
    assert [finding["check"] for finding in found] == ["weights-mount-stale"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2", "version"),
        ("version = 1", "version =", "not valid TOML"),
        ("harmless = true", "harmles = true", "unknown field `harmles`"),
        ('"stale-handle"', '"engine-died"', "line 'engine-died': that id is already in use"),
        ("[^']+)", "[^']+", "line 'stale-handle': not a regular expression"),
        ("{path} is", "{file} is", "no pattern captures 'file'"),
        ('["Stale file handle"]', '["Stale handle"]', "its example holds none of the fragments"),
        ('["Stale file handle"]', '[""]', "length >= 4"),
        ("\"handle: '", "\"handles: '", "its example does not match its pattern"),
        ('check = "weights-mount-stale"', 'check = "weights-stale"', "unknown check 'weights-stale'"),
        ('["engine-crashed"]', '["engine-crash"]', "names the unknown check 'engine-crash'"),
        ('id = "weights-mount-stale"', 'id = "cache-degraded"', "'cache-degraded' is built in"),
        ('fix = "Delete', '# "Delete', "needs a summary and a fix"),
        ("harmless = true", 'cleared_by = ["back"]', "there is no line 'back'"),
    ],
)
def test_a_mistake_is_named_with_its_file(old, new, message):
    Path("site.toml").write_text(BLOCKS["toml"].replace(old, new, 1))
    result = run("check", "engine.log", "--signatures", "site.toml")
    assert result.exit_code == 2
    assert "site.toml: " in result.stderr
    assert message in result.stderr


def test_a_missing_file_is_named():
    result = run("check", "engine.log", "--signatures", "absent.toml")
    assert result.exit_code == 2
    assert "absent.toml: cannot be read" in result.stderr


def test_explain_describes_a_site_check():
    assert "fails over each Sunday" in run("explain", "weights-mount-stale", "--signatures", "site.toml").stdout
