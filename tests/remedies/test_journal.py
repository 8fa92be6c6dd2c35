"""The journal: private, versioned, and enough to undo a run that was killed at any point."""

import itertools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from kvdoctor.remedies.journal import RUNS_KEPT, digest, exclusively, journal_folder, new_journal, read_journal
from kvdoctor.remedies.targets.files import as_bytes
from tests.remedies.fixing import contents, nameless_engine, write
from tests.support import DATA, run

STORED = DATA / "journals"
# Each child is forked from one warm process, and is killed at its Nth call that can change a file.
KILLING = """
import itertools, os, signal, sys
from kvdoctor.cli import main

def fix(*arguments):
    try:
        main(["fix", *arguments])
    except SystemExit:
        pass

def killed_at(call, arguments):
    calls = itertools.count()
    def counted(function):
        def counting(*values, **keywords):
            if next(calls) == call:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*values, **keywords)
        return counting
    for name in ("open", "fsync", "replace", "unlink", "fchown"):
        setattr(os, name, counted(getattr(os, name)))
    fix(*arguments)
    os._exit(0)

answers = os.fdopen(os.dup(1), "w", buffering=1)
os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
fix(".")
for line in iter(sys.stdin.readline, ""):
    call, *arguments = line.split()
    child = os.fork() or killed_at(int(call), arguments)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), file=answers)
"""


@pytest.fixture
def broken():
    """Two faults in one file, and a third in another."""
    two_faults = nameless_engine("a", LMCACHE_LOCAL_CPU="yes")
    write({"a.yaml": two_faults, "b.yaml": nameless_engine("b")})
    return contents()


@pytest.fixture
def was_killed(broken):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", KILLING], text=True, bufsize=1, **pipes) as parent:

        def run_until(call, *arguments):
            print(call, *arguments, file=parent.stdin)
            status = int(parent.stdout.readline())
            assert status in (0, -signal.SIGKILL)
            return bool(status)

        yield run_until


def test_a_kill_at_any_step_of_apply_loses_nothing(broken, was_killed):
    states = set()
    for call in itertools.count():
        killed = was_killed(call, ".", "--apply", "--yes")
        states.add((Path("a.yaml").read_bytes(), Path("b.yaml").read_bytes()))

        undone = run("fix", "--undo", "--yes")

        assert undone.exit_code == 0 or "nothing to undo" in undone.output
        assert contents() == broken, call
        if not killed:
            break
    # Every file was whole at every step: untouched, or with one, two or all three remedies.
    assert len(states) == 4 and call > 30


def test_a_killed_undo_can_be_run_again(broken, was_killed):
    for call in itertools.count():
        assert run("fix", ".", "--apply", "--yes").exit_code == 0
        killed = was_killed(call, "--undo", "--yes")

        run("fix", "--undo", "--yes")

        assert contents() == broken, call
        if not killed:
            break
    assert call > 10


def test_the_journal_is_private_whatever_the_umask(broken):
    previous = os.umask(0)
    try:
        run("fix", ".", "--apply", "--yes")
    finally:
        os.umask(previous)

    assert journal_folder().stat().st_mode & 0o777 == 0o700
    assert read_journal(1).path.stat().st_mode & 0o777 == 0o600


def test_nothing_changes_when_the_journal_cannot_be_written(broken, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))

    result = run("fix", ".", "--apply", "--yes")

    assert result.exit_code == 2 and "XDG_STATE_HOME" in result.output
    assert contents() == broken


def test_two_runs_never_overlap(broken):
    with exclusively():
        result = run("fix", ".", "--apply", "--yes")

    assert result.exit_code == 2 and "another kvdoctor fix is running" in result.output
    assert contents() == broken


def store(text):
    journal_folder().mkdir(parents=True)
    (journal_folder() / "000001.json").write_text(text)


def test_a_stored_journal_of_format_1_is_undone(folder):
    store((STORED / "format-1-files.json").read_text().replace("/srv/llm", str(folder.resolve())))
    write({"lmcache.yaml": b"# caf\xe9\r\nchunk_size: 512\r\nlocal_cpu: true\r\n"})

    assert "Restored lmcache.yaml." in run("fix", "--undo", "--yes").output

    assert contents() == {"lmcache.yaml": b"# caf\xe9\r\nchunk_size: 256\r\nlocal_cpu: yes\r\n"}


def test_a_journal_that_the_first_release_wrote_is_undone_file_by_file(folder):
    text = (STORED / "released-files.json").read_text().replace("/srv/llm", str(folder.resolve()))
    store(text)
    steps = json.loads(text)["steps"]
    write({step["target"]["path"]: as_bytes(step["after"]) for step in steps})

    assert [run("fix", name, "--undo", "--yes").exit_code for name in ("b.yaml", "a.yaml")] == [0, 0]

    assert len(steps) == 3
    assert contents() == {Path(step["target"]["path"]).name: as_bytes(step["before"]) for step in reversed(steps)}


def test_the_journal_is_as_small_as_the_change_and_holds_no_password():
    engines = [nameless_engine(f"chat-{number}", HF_TOKEN="hunter22") for number in range(12)]
    write({"all.yaml": "# A long comment, of which no copy is needed.\n" * 1000 + "---\n".join(engines)})
    before = contents()

    run("fix", ".", "--apply", "--yes")

    journal = read_journal(1)
    assert len(journal.record.steps) == 12 and journal.path.stat().st_size < 12 * 400
    assert "hunter22" not in journal.path.read_text()
    assert run("fix", "--undo", "--yes").exit_code == 0 and contents() == before


def test_a_stored_journal_of_format_1_names_every_live_target():
    store((STORED / "format-1-live.json").read_text())

    steps = read_journal(1).record.steps

    assert [(step.target.name, step.before) for step in steps] == [
        ("redis://127.0.0.1:6379", digest("noeviction")),
        ("http://127.0.0.1:9300", digest("0.5")),
        ("Deployment/llm/chat", digest('{"containers": [{"name": "vllm"}]}')),
        ("StatefulSet/llm/rank", digest("")),
    ]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (json.dumps({"format": 3}), "has format 3"),
        ("{", "cannot be read"),
        ("[]", "cannot be read"),
        (json.dumps({"format": 1, "applied": "", "steps": [{"target": {"kind": "x"}}]}), "cannot be read"),
    ],
)
def test_a_journal_that_cannot_be_understood_is_named_and_kept(text, reason):
    store(text)

    result = run("fix", "--undo", "--yes")

    assert result.exit_code == 2 and reason in result.output
    assert (journal_folder() / "000001.json").read_text() == text


def test_old_runs_are_dropped():
    store("{}")
    for number in range(2, RUNS_KEPT + 5):
        (journal_folder() / f"{number:06}.json").touch()

    journal = new_journal()

    assert journal.path.name == f"{RUNS_KEPT + 5:06}.json"
    assert len(list(journal_folder().glob("*.json"))) == RUNS_KEPT - 1
