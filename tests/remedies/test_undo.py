"""Which run `fix --undo` reverses, and what a target that cannot be restored does to the others."""

import os
import random
import signal
from pathlib import Path

import pytest

from kvdoctor import remedies
from kvdoctor.app.fixing import fix_options
from kvdoctor.app.options import Options
from kvdoctor.remedies.file_work import FileWork
from kvdoctor.remedies.patches import spliced, splices_between
from kvdoctor.remedies.rollouts import cost_of_rollout
from tests.remedies.fixing import contents, nameless_engine, write
from tests.support import run

ANYWHERE = fix_options(Options())


def fix(*sources):
    result = run("fix", *sources, "--apply", "--yes")
    assert result.exit_code == 0, result.output
    return result


def undo(*arguments, **how):
    return run("fix", *arguments, "--undo", "--yes", **how)


def fixed():
    return [name for name, content in contents().items() if content.decode() != nameless_engine(str(Path(name).parent))]


@pytest.fixture
def folders():
    for name in ("staging", "staging-2", "prod"):
        Path(name).mkdir()
        write({f"{name}/chat.yaml": nameless_engine(name)})


@pytest.fixture
def prod_fixed_last(folders):
    fix("staging")
    fix("prod")


@pytest.mark.parametrize("source", ["staging", "staging/", "./staging/chat.yaml", "prod/../staging"])
def test_with_sources_only_those_are_undone_and_they_are_named_first(prod_fixed_last, source):
    fix("staging-2")

    result = undo(source)

    assert result.exit_code == 0 and result.output.splitlines()[1].strip() == "staging/chat.yaml"
    assert fixed() == ["prod/chat.yaml", "staging-2/chat.yaml"]


@pytest.mark.parametrize(
    "sources", [["staging-2"], ["--url", "redis://127.0.0.1:1"], ["--host"], ["staging", "--run=2"]]
)
def test_sources_that_no_run_changed_undo_nothing(prod_fixed_last, sources):
    result = undo(*sources)

    assert result.exit_code == 2 and "nothing to undo" in result.output and "--list-runs" in result.output
    assert len(fixed()) == 2


def test_a_source_from_the_environment_narrows_but_does_not_hide_a_numbered_run(prod_fixed_last):
    variables = {"KVDOCTOR_URL": "redis://127.0.0.1:1"}

    assert undo(env=variables).exit_code == 2
    assert "Run 1" in run("fix", "--list-runs", env=variables).output
    assert undo("--run", "1", env=variables).exit_code == 0 and fixed() == ["prod/chat.yaml"]


def test_part_of_a_run_can_be_undone_and_the_rest_later(folders):
    fix("staging", "prod")

    assert undo("staging").exit_code == 0 and fixed() == ["prod/chat.yaml"]
    assert undo().exit_code == 0 and fixed() == []


def test_a_file_that_a_named_folder_links_to_is_undone(tmp_path):
    (tmp_path / "real.yaml").write_text(nameless_engine())
    Path("chat.yaml").symlink_to(tmp_path / "real.yaml")
    fix(".")

    assert undo(".").exit_code == 0 and Path("chat.yaml").read_text() == nameless_engine()


def test_runs_are_listed_and_a_number_is_never_given_twice(prod_fixed_last):
    undo()
    assert "--undo --run 3" in fix("staging-2").output

    words = run("fix", "--list-runs").output.split()

    assert (words[1::4], words[3::4]) == (["3", "1"], ["staging-2/chat.yaml", "staging/chat.yaml"])
    assert "Run 3" not in run("fix", "staging", "--list-runs").output
    assert "no run 2" in undo("--run", "2").output


@pytest.mark.parametrize("arguments", [["staging"], ["--run", "1"]])
def test_a_renamed_file_does_not_block_an_earlier_run(prod_fixed_last, arguments):
    Path("prod/chat.yaml").rename("prod/renamed.yaml")

    assert undo(*arguments).exit_code == 0 and fixed() == ["prod/renamed.yaml"]
    Path("prod/renamed.yaml").rename("prod/chat.yaml")
    assert undo().exit_code == 0 and fixed() == []


def test_an_earlier_run_takes_a_blocked_ones_place_only_where_the_user_is_asked(prod_fixed_last):
    Path("prod/chat.yaml").unlink()

    unasked, offered = undo(), remedies.plan_undo(ANYWHERE, pass_blocked=True)

    assert unasked.exit_code == 2 and "--run 1" in unasked.output and fixed() == ["staging/chat.yaml"]
    assert offered.targets == ["staging/chat.yaml"] and "Run 2 cannot be undone" in offered.notes[0]


def test_a_file_that_someone_has_changed_is_left_and_the_others_are_restored(folders):
    fix("staging", "prod")
    mine = Path("prod/chat.yaml").read_text() + "# mine\n"
    write({"prod/chat.yaml": mine})

    result = undo()

    assert result.exit_code == 1 and "Not restored: prod/chat.yaml was changed by someone else" in result.output
    assert fixed() == ["prod/chat.yaml"] and Path("prod/chat.yaml").read_text() == mine


def test_a_later_run_on_the_same_file_is_named():
    write({"chat.yaml": nameless_engine(LMCACHE_LOCAL_CPU="yes")})
    check = run("fix", ".").output.splitlines()[1].split()[0]
    fix(".", "--only", check)
    fix(".")

    assert "run 2 changed chat.yaml again" in undo("--run", "1").output


def test_what_was_shown_is_undone_although_another_run_came_between(prod_fixed_last):
    shown = remedies.plan_undo(ANYWHERE)
    fix("staging-2")

    assert remedies.undo(shown).restored == ["prod/chat.yaml"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_is_answered_with_the_state_of_each_target(folders, monkeypatch, number):
    verdicts = iter([lambda: ["cured"], lambda: os.kill(os.getpid(), number)])
    monkeypatch.setattr(FileWork, "verify", lambda *_: next(verdicts)())
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.

    result = run("fix", "prod", "staging", "--apply", "--yes")
    signal.signal(signal.SIGINT, previous)

    assert result.exit_code == 2 and "--undo --run 1" in result.output
    assert "yaml is changed and verified" in result.output and "yaml is changed but not verified" in result.output
    assert undo("--run", "1").exit_code == 0 and fixed() == []


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"replicas": 3, "strategy": {"type": "Recreate"}}, "An outage"),
        ({"replicas": 1, "strategy": {"rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"}}}, "one more pod"),
        ({"replicas": 1, "strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}}, "An outage"),
        ({"replicas": 4, "strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": "100%"}}}, "An outage"),
        ({"replicas": 1, "updateStrategy": {"type": "RollingUpdate"}}, "An outage"),
        ({"replicas": 3, "updateStrategy": {"type": "RollingUpdate"}}, "stops before its successor"),
        ({"replicas": 1, "updateStrategy": {"type": "OnDelete"}}, "when you delete it"),
    ],
)
def test_the_cost_of_a_rollout_follows_its_strategy(spec, words):
    assert words in cost_of_rollout({"spec": spec, "status": {}})


def test_splices_turn_any_text_into_any_other():
    chance = random.Random(11)
    pieces = ["a", "word", " ", ",", "\n", "\r\n", ": ", "\udce9", "\0", "é"]
    for _ in range(500):
        source, wanted = ("".join(chance.choices(pieces, k=chance.randrange(30))) for _ in range(2))

        assert spliced(source, splices_between(source, wanted)) == wanted


def test_splices_leave_out_what_lies_between_two_changes_on_a_line():
    line = "A={} URL=redis://:hunter22@cache:{}\n"

    splices = splices_between(line.format("true", 6379), line.format("yes", 6380))

    assert [text for *_, text in splices] == ["yes", "6380"]
