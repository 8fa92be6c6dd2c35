import json
from pathlib import Path

import pytest

from tests.checks.cases import page, script, serve
from tests.support import INCIDENTS, engine, run

OVERSIZED = {"LMCACHE_MAX_LOCAL_CPU_SIZE": "900"}


@pytest.fixture
def diff(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def compare(before, after, *options):
        for side, files in (("old", before), ("new", after)):
            Path(side).mkdir(exist_ok=True)
            for name, text in files.items():
                Path(side, name).write_text(text)
        return run("diff", "old", "new", *options, env={"COLUMNS": "200"})

    return compare


def changes(result):
    return {each["name"]: each for each in json.loads(result.stdout)["differences"]}


@pytest.mark.parametrize("folder", sorted(INCIDENTS.glob("core/*")), ids=lambda folder: folder.name)
def test_each_incident_s_fix_is_explained_and_its_fault_fails_the_gate(folder):
    result = run("diff", folder / "broken", folder / "fixed", "--format", "json")
    assert json.loads(result.stdout)["resolved_findings"]
    assert any(each["affects_cache"] or each["checks"] for each in changes(result).values())
    assert run("diff", folder / "fixed", folder / "broken").exit_code == 1


def test_the_change_behind_a_new_finding_comes_first(diff):
    after = engine(env=OVERSIZED, args=["--api-server-count", "2", "--block-size", "32"])
    result = diff({"e.yaml": engine()}, {"e.yaml": after}, "--format", "json")
    names = list(changes(result))
    assert result.exit_code == 1
    assert changes(result)["max_local_cpu_size"]["checks"] == ["cpu-cache-exceeds-memory-limit"]
    assert names.index("max_local_cpu_size") < names.index("--block-size") < names.index("--api-server-count")


def test_an_old_fault_that_has_moved_does_not_fail_the_gate(diff):
    launch = serve("--tensor-parallel-size", "2"), "export LMCACHE_CHUNK_SIZ=1"
    result = diff({"run.sh": script(*reversed(launch))}, {"start.sh": script("echo hello", *reversed(launch))})
    assert result.exit_code == 0
    assert "0 new findings, 0 resolved" in result.stdout


def test_a_bundle_is_compared_with_a_folder_and_its_vitals(diff):
    def stack(hits):
        numbers = {"request_success_total": 900, "prefix_cache_queries_total": 9e5, "prefix_cache_hits_total": hits}
        return {"e.yaml": engine(), "chat.prom": page(**{f"vllm__{name}": value for name, value in numbers.items()})}

    diff(stack(8e5), stack(3e5))
    run("bundle", "old", "-o", "old.gz")
    assert "hit rate: 89% -> 33%" in run("diff", "old.gz", "new").stdout


@pytest.mark.parametrize("format_name", ["text", "json", "markdown"])
def test_a_changed_secret_is_not_shown(diff, format_name):
    before, after = ({"e.yaml": engine(env={"UPLOAD_CODE": code})} for code in ("Zq81kd-93LmxP", "Yt55ab-10QrsT"))
    shown = diff(before, after, "--format", format_name).stdout
    assert "UPLOAD_CODE" in shown
    assert "Zq81kd" not in shown and "Yt55ab" not in shown


def test_nothing_to_examine_afterwards_is_not_a_pass(diff):
    assert diff({"e.yaml": engine()}, {"notes.txt": "nothing here"}).exit_code == 2
