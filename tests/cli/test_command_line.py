"""Exit statuses, formats, settings files and bad input."""

import json
import re
import subprocess
import sys

import pytest

from kvdoctor.checks.registry import all_checks
from kvdoctor.demo import INCIDENTS as DEMOS
from kvdoctor.demo import REPLAYED
from tests.exporters.stand_ins import Target
from tests.support import INCIDENTS, engine, run

BROKEN = engine(args=["-tp", "8"], env={"LMCACHE_MAX_LOCAL_CPU_SIZE": "40"})
OVER_LIMIT = "cpu-cache-exceeds-memory-limit"
WARNED = engine(env={"LMCACHE_CHUNK_SIZ": "512"})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"sound.yaml": engine(), "broken.yaml": BROKEN, "warned.yaml": WARNED}.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def report(*arguments, **keywords):
    return json.loads(run("check", "--format", "json", *arguments, **keywords).stdout)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["sound.yaml"], 0),
        (["warned.yaml"], 1),
        (["warned.yaml", "--fail-on", "critical"], 0),
        (["broken.yaml", "--fail-on", "critical"], 1),
        (["absent.yaml"], 2),
        (["absent.yaml", "--allow-empty"], 2),
        (["sound.yaml", "absent.yaml"], 2),
        (["sound.yaml", "--exclude", "*.yaml", "--allow-empty"], 0),
        (["sound.yaml", "--window", "soon"], 2),
        (["sound.yaml", "--set", "NOVALUE"], 2),
        (["--url", "ftp://127.0.0.1:1"], 2),
    ],
)
def test_exit_status(arguments, status):
    assert run("check", *arguments).exit_code == status


def test_json_has_the_promised_fields():
    result = report("broken.yaml")
    (finding,) = result["findings"]
    assert (result["schema"], result["status"]) == (1, "critical")
    assert {"id", "check", "severity", "subject", "summary", "fix", "caused_by", "certainty", "evidence"} <= set(
        finding
    )
    evidence = finding["evidence"][0]
    assert "'40'" in BROKEN.splitlines()[evidence["line"] - 1]
    assert set(result["not_checked"][0]) == {"what", "why"}


def test_a_malformed_file_is_named_and_the_others_are_examined(folder):
    (folder / "bad.yaml").write_text("apiVersion: v1\nkind: Pod\nmetadata: [unclosed\nspec: {}\n")
    result = report("bad.yaml", "broken.yaml")
    assert [finding["check"] for finding in result["findings"]] == [OVER_LIMIT]
    assert result["not_checked"][0]["what"] == "bad.yaml"
    assert re.match(r"line [34]: not valid YAML", result["not_checked"][0]["why"])


def test_standard_input():
    assert report("-", input=BROKEN)["findings"][0]["evidence"][0]["source"] == "stdin"


def test_one_fault_on_many_replicas_is_one_finding(folder):
    from tests.checks.cases import pod

    pods = [pod(BROKEN, f"chat-7d9c6b5f48-x2l{number:02}") for number in range(50)]
    (folder / "pods.yaml").write_text("---\n".join(pods))
    (finding,) = report("pods.yaml")["findings"]
    assert (finding["subject"], finding["replicas"]) == ("llm/chat", 50)


@pytest.mark.parametrize("command", [["demo"], ["explain"], ["config", "broken.yaml"]])
def test_text_fits_80_columns_and_a_pipe_gets_no_colour(command):
    result = run(*command, env={"COLUMNS": "80"})
    assert result.exit_code == 0
    assert "\x1b" not in result.stdout
    assert max(map(len, result.stdout.splitlines())) <= 80


def test_no_color():
    assert "\x1b[" in run("check", "broken.yaml", color=True, env={"NO_COLOR": None}).stdout
    assert "\x1b[" not in run("check", "broken.yaml", color=True, env={"NO_COLOR": "1"}).stdout


def test_text_tells_the_story_in_order():
    text = run("check", INCIDENTS / "core/operator-replaces-backend/broken").stdout
    parts = ["CRITICAL: 1 root cause", "declared-backend-ignored", "-> daemon-missing", "-> cache-degraded", "Fix:"]
    assert [text.index(part) for part in parts] == sorted(text.index(part) for part in parts)


def test_a_verdict_of_ok_shows_its_evidence():
    text = run("check", "sound.yaml").stdout
    assert "llm/chat (engine): settings" in text
    assert "no log or metrics were given" in text


@pytest.mark.parametrize("name", [name for name in DEMOS if name != REPLAYED])
def test_each_demo_finds_a_critical_root(name):
    result = run("demo", name)
    assert (result.exit_code, "CRITICAL: 1 root cause" in result.stdout) == (0, True)


def test_explain():
    check = all_checks()[OVER_LIMIT]
    assert check.title in run("explain", f"{OVER_LIMIT}:llm/chat").stdout
    assert OVER_LIMIT in run("explain", "cpu-cache-exceeds-limit").stderr


def test_github_annotations():
    first = run("check", "broken.yaml", "--format", "github").stdout.splitlines()[0]
    assert re.match(rf"::error file=broken.yaml,line=\d+,title={OVER_LIMIT} in llm/chat::.*%0AFix: ", first)


def test_sarif():
    (log,) = json.loads(run("check", "broken.yaml", "--format", "sarif").stdout)["runs"]
    (result,) = log["results"]
    assert (result["ruleId"], result["level"]) == (log["tool"]["driver"]["rules"][0]["id"], "error")
    assert result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "broken.yaml"


def test_sarif_gives_a_live_finding_a_relative_path():
    with Target({"INFO": "redis_version:7.0.0\nused_memory:9\nmaxmemory:9\nmaxmemory_policy:noeviction\n"}) as store:
        output = run("check", f"--url=redis://{store.address}", "--window=0", "--format=sarif").stdout
    assert json.loads(output)["runs"][0]["results"][0]["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": f"kvdoctor/redis-127-0-0-1-{store.server_address[1]}"},
        "region": {"startLine": 1},
    }


@pytest.mark.parametrize("format_name", ["text", "markdown", "github"])
def test_users_text_stays_text(folder, format_name):
    hostile = "\x1b]0;owned\x07<b>[x](http://e)\n::error::forged `"
    (folder / "e.yaml").write_text(engine(hostile, env={"LMCACHE_MAX_LOCAL_CPU_SIZE": "900"}))
    text = run("check", "e.yaml", "--format", format_name, color=True, env={"NO_COLOR": "1", "COLUMNS": "500"}).stdout
    assert "owned" in text
    assert not re.search(r"[\x07\x1b]|^::error::", text, re.MULTILINE)
    if format_name == "markdown":
        assert not re.search(r"(?<!\\)[<\[]", re.sub(r"(`+) .*? \1(?!`)|`[^`\n]*`", "", text))


def test_config_shows_the_layer_that_won(folder):
    (folder / "lm.yaml").write_text("chunk_size: 128\nmax_local_cpu_size: 64\n")
    (folder / "e.yaml").write_text(engine(env={"LMCACHE_CONFIG_FILE": "/etc/lm.yaml", "LMCACHE_CHUNK_SIZE": "512"}))
    (component,) = json.loads(run("config", "e.yaml", "lm.yaml", "--format", "json").stdout)["components"]
    chunk = next(row for row in component["settings"] if row["name"] == "chunk_size")
    assert (chunk["value"], chunk["layer"]) == ("512", "environment")
    assert [(each["layer"], each["setting"]["origin"]["line"]) for each in chunk["overridden"]] == [("config file", 1)]
    assert "[##########..............................] 64 GiB of 256 GiB" in run("config", "e.yaml", "lm.yaml").stdout
    assert "!!!" in run("config", "broken.yaml").stdout


def test_options_come_from_the_file_then_the_environment_then_the_flag(folder):
    (folder / "kvdoctor.toml").write_text('version = 1\nfail_on = "critical"\n')
    assert run("check", "warned.yaml").exit_code == 0
    assert run("check", "warned.yaml", env={"KVDOCTOR_FAIL_ON": "warning"}).exit_code == 1
    assert run("check", "warned.yaml", "--fail-on", "never", env={"KVDOCTOR_FAIL_ON": "warning"}).exit_code == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('fail-onn = "info"', "did you mean 'fail-on'"),
        ("yes = true", "unknown key 'yes'"),
        ("[thresholds]\nmin_request = 1", "min_request"),
        ("[[suppress]]\ncheck = 'x'", "reason"),
        ("version = 2", "reads version 1"),
        ("window = [", "not valid TOML"),
    ],
)
def test_a_bad_settings_file_is_an_error(folder, text, message):
    (folder / "kvdoctor.toml").write_text(text)
    result = run("check", "sound.yaml")
    assert (result.exit_code, message in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("entry", "suppressed"),
    [
        ("", 1),
        ("subject = 'llm/*'", 1),
        ("subject = 'other/*'", 0),
        ("until = 2999-01-01", 1),
        ("until = 2020-01-01", 0),
    ],
)
def test_suppression(folder, entry, suppressed):
    (folder / "kvdoctor.toml").write_text(f"[[suppress]]\ncheck = 'cpu-cache-*'\nreason = 'known'\n{entry}")
    result = report("broken.yaml")
    assert (result["suppressed"], len(result["findings"])) == (suppressed, 1 - suppressed)


@pytest.mark.parametrize(("entry", "suppressed"), [(": known", 1), (" until 2020-01-01: known", 0), ("", 0)])
def test_suppression_by_annotation(folder, entry, suppressed):
    annotated = BROKEN.replace(
        "  namespace: llm\n", f"  namespace: llm\n  annotations: {{kvdoctor/suppress: '{OVER_LIMIT}{entry}'}}\n"
    )
    (folder / "e.yaml").write_text(annotated)
    result = report("e.yaml")
    assert result["suppressed"] == suppressed
    assert any("REASON" in gap["why"] for gap in result["not_checked"]) == (not entry)


def test_diagnosing_files_opens_no_socket():
    program = (
        "import sys; sys.addaudithook(lambda event, _: event.startswith('socket.') and print('SOCKET', event))\n"
        "from kvdoctor.cli import main; main()"
    )
    result = subprocess.run(
        [sys.executable, "-c", program, "check", INCIDENTS / "reported"], capture_output=True, text=True
    )
    assert (result.returncode, "SOCKET" in result.stdout) == (1, False)
