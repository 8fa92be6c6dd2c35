"""`kvdoctor fix` on files: consent, what it shows, what it refuses, and undo."""

import gzip
import os
import pty
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from kvdoctor import remedies
from kvdoctor.app.pipeline import take_snapshot
from kvdoctor.diagnosis import diagnose
from kvdoctor.probes import Leg, ProbeResult, Verdict
from tests.remedies.fixing import FIXING_HERE, HERE, contents, nameless_engine, write
from tests.support import INCIDENTS, alarms, deployment, engine, report_on, run

BROKEN = nameless_engine()
APPLY = ("fix", ".", "--apply", "--yes")
UNDO = ("fix", "--undo", "--yes")


@pytest.fixture
def broken():
    write({"chat.yaml": BROKEN})
    return contents()


def planned():
    snapshot = take_snapshot(HERE)
    return [each for each in remedies.plan(snapshot, diagnose(snapshot, HERE), FIXING_HERE) if each.automatic]


def test_without_apply_it_shows_the_diff_and_the_cost_and_changes_nothing(broken):
    result = run("fix", ".", "--yes")

    assert result.exit_code == 1
    assert "+        - name: LMCACHE_LMCACHE_INSTANCE_ID" in result.output and "Cost: A restart" in result.output
    assert contents() == broken
    assert not Path(os.environ["XDG_STATE_HOME"]).exists()


def test_the_diff_of_a_long_file_of_like_objects_is_only_the_change():
    write({"all.yaml": "---\n".join([*(engine(f"sound-{number}") for number in range(20)), BROKEN, engine("last")])})

    (remedy,) = planned()

    assert "".join(line[0] for line in remedy.diff.splitlines()[3:]) == "  ++++  "


def test_it_cures_opens_no_socket_and_has_nothing_to_do_the_second_time(broken, monkeypatch):
    monkeypatch.delattr(socket, "socket")

    first = run(*APPLY)
    cured = contents()
    second = run(*APPLY)

    assert first.exit_code == 0 and "needs a restart" in first.output
    assert alarms(report_on(".")) == []
    assert second.exit_code == 0 and "Nothing to fix" in second.output
    assert contents() == cured
    assert run(*UNDO).exit_code == 0 and contents() == broken
    assert "nothing to undo" in run(*UNDO).output


def test_with_no_terminal_it_needs_yes(broken):
    result = run("fix", ".", "--apply", input="y\n")

    assert result.exit_code == 2 and "--yes" in result.output
    assert contents() == broken


@pytest.mark.parametrize(("answer", "changes"), [(b"y\n", True), (b"\n", False)])
def test_on_a_terminal_it_asks(broken, answer, changes):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    command = [sys.executable, "-m", "kvdoctor", "fix", ".", "--apply"]

    result = subprocess.run(command, stdin=terminal, capture_output=True, text=True, timeout=120)
    os.close(terminal)
    os.close(keyboard)

    assert "Apply 1 change? [y/N]" in result.stdout
    assert (contents() != broken) is changes


def test_consent_comes_from_the_command_line_alone(broken):
    variables = {"KVDOCTOR_APPLY": "1", "KVDOCTOR_YES": "1", "KVDOCTOR_FIX_APPLY": "1", "KVDOCTOR_FIX_YES": "1"}
    assert run("fix", ".", env=variables).exit_code == 1
    assert run("fix", ".", "--apply", env=variables).exit_code == 2
    for settings in ("yes = true", "[fix]\nyes = true", "allow-data-loss = true"):
        write({"kvdoctor.toml": settings})
        assert run("fix", ".", "--apply").exit_code == 2

    assert Path("chat.yaml").read_bytes() == broken["chat.yaml"]


@pytest.mark.parametrize(
    ("name", "text", "written"),
    [
        ("redis.yaml", deployment("lmcache", image="redis:7", args=["--maxmemory", "1gb"]), "- allkeys-lru"),
        ("lmcache.conf", "port 6379\nmaxmemory 1gb\n", "\nmaxmemory-policy allkeys-lru\n"),
        ("lmcache.conf", "maxmemory 1gb\nmaxmemory-policy noeviction\n", "gb\nmaxmemory-policy allkeys-lru\n"),
    ],
)
def test_an_eviction_policy_needs_consent_to_lose_data(name, text, written):
    write({name: text})

    refused = run(*APPLY, env={"KVDOCTOR_ALLOW_DATA_LOSS": "1"})

    assert refused.exit_code == 2 and "--allow-data-loss" in refused.output
    assert [result.outcome for result in remedies.apply(planned(), FIXING_HERE)] == [remedies.Outcome.SKIPPED]
    assert Path(name).read_text() == text
    assert run(*APPLY, "--allow-data-loss").exit_code == 0
    assert written in Path(name).read_text()


def test_advice_is_applied_only_when_it_is_named():
    transfer = {"kv_connector": "LMCacheConnectorV1", "kv_role": "kv_both"}
    write({"chat.yaml": engine(transfer=transfer, env={"LMCACHE_REMOTE_URL": "redis://cache.example:6379"})})
    version = ("--vllm-version", "0.20.0")

    unasked = run(*APPLY, *version)

    assert "load-failure-policy" in unasked.output and "recompute" not in Path("chat.yaml").read_text()
    assert run(*APPLY, *version, "--only", "no-such-check").exit_code == 2
    assert run(*APPLY, *version, "--only", "load-failure-policy").exit_code == 0
    assert "recompute" in Path("chat.yaml").read_text()


def test_undo_works_from_another_folder_and_keeps_a_link_a_link(tmp_path, monkeypatch):
    real = tmp_path / "real.yaml"
    real.write_text(BROKEN)
    link = Path("chat.yaml").absolute()
    link.symlink_to(real)

    assert run(*APPLY).exit_code == 0
    assert link.is_symlink() and real.read_text() != BROKEN
    monkeypatch.chdir("/")
    assert run("fix", "--undo").exit_code == 2
    assert run(*UNDO).exit_code == 0
    assert link.is_symlink() and real.read_text() == BROKEN


def test_a_file_that_changed_after_the_diff_was_shown_is_not_overwritten(broken):
    plan = planned()
    write({"chat.yaml": BROKEN + "# mine\n"})

    (result,) = remedies.apply(plan, FIXING_HERE)

    assert result.outcome is remedies.Outcome.SKIPPED and "changed by someone else" in result.details[0]
    assert Path("chat.yaml").read_text() == BROKEN + "# mine\n"


def test_a_failed_gpu_round_trip_rolls_the_edit_back(broken, monkeypatch):
    failed = ProbeResult(probe="gpu", subject="GPU 0", legs=[Leg("compare", Verdict.FAILED)])
    monkeypatch.setattr("kvdoctor.probes.probe_gpu", lambda *_: failed)

    result = run(*APPLY, "--verify", "gpu")

    assert result.exit_code == 1 and "rolled back" in result.output
    assert contents() == broken
    assert "nothing to undo" in run(*UNDO).output


POD_FROM_A_CLUSTER = yaml.safe_dump(
    {
        "kind": "Pod",
        "metadata": {"name": "chat-1", "ownerReferences": [{"kind": "StatefulSet", "name": "chat"}]},
        "spec": yaml.safe_load(BROKEN)["spec"]["template"]["spec"],
    }
)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (gzip.compress(BROKEN.encode(), mtime=0), "it is compressed"),
        (f"$ kubectl get deploy chat -o yaml\n{BROKEN}", "a record of what ran"),
        (f"It fails:\n```yaml\n{BROKEN}```\n", "a record of what ran"),
        (POD_FROM_A_CLUSTER, "a copy of what StatefulSet chat made"),
    ],
    ids=["gzip", "prompt", "markdown", "pod"],
)
def test_what_is_only_a_record_is_never_edited(content, reason):
    write({"chat.txt": content})
    before = contents()

    result = run(*APPLY)

    assert result.exit_code == 1 and reason in result.output and "By hand" in result.output
    assert contents() == before


def test_standard_input_and_bundles_do_not_lead_to_a_file_of_the_same_name(broken):
    write({"stdin": BROKEN})
    assert run("bundle", "chat.yaml", "-o", "saved.zip").exit_code == 0
    before = contents()

    for source in ("-", "saved.zip"):
        result = run("fix", source, "--apply", "--yes", input=BROKEN)

        assert result.exit_code == 1 and "By hand" in result.output
    assert contents() == before


@pytest.mark.parametrize("protect", [lambda path: path.chmod(0o444), lambda path: os.link(path, "../other")])
def test_a_file_that_cannot_be_replaced_safely_gets_its_diff_only(broken, protect):
    protect(Path("chat.yaml"))

    result = run(*APPLY)

    assert result.exit_code == 1 and "by hand" in result.output and "fieldPath: metadata.name" in result.output
    assert contents() == broken


@pytest.mark.parametrize(
    "entry",
    [
        "- name: HF_TOKEN\n          value: s3c",
        "- {name: HF_TOKEN, value: s3c}",
        "- name: REDIS\n          value: redis://:s3c@redis:6379",
    ],
)
def test_a_diff_shows_no_secret_and_no_escape_and_the_file_keeps_them(entry):
    write({"chat\x1b[2J.yaml": BROKEN.replace("value: '10'\n", f"value: '10'\n        {entry}\n")})

    output = run(*APPLY).output + Path("chat\x1b[2J.yaml").read_text().count("s3c") * "KEPT" + run(*UNDO).output

    assert "[redacted]" in output and "KEPT" in output
    assert "s3c" not in output and "\x1b" not in output


def test_a_legacy_server_gets_manifests_for_a_store_that_evicts():
    shutil.copytree(INCIDENTS / "core/cache-server-oom-loop/broken", ".", dirs_exist_ok=True)
    snapshot = take_snapshot(HERE)

    remedy = remedies.plan(snapshot, diagnose(snapshot, HERE), FIXING_HERE)[0]

    steps = " ".join(remedy.manual)
    assert not remedy.automatic
    assert '"kv_load_failure_policy":"recompute"' in steps and "redis://kv-store-redis.serving.svc:6379" in steps
    Path("new").mkdir()
    write({"new/redis.yaml": remedy.manifests})
    report = report_on("new")
    assert [each.role for each in report.examined] == ["store"] and report.findings == []
    assert "allkeys-lru" in remedy.manifests


def test_nothing_to_examine_is_an_error():
    result = run("fix", "missing.yaml")

    assert result.exit_code == 2 and "missing.yaml" in result.output
