import subprocess
import sys

import pytest

from kvdoctor.syntax.shell import UNKNOWN, ShellError, Word, WrittenFile, interpret, limits, unwrap


def is_serve(command):
    return command.words[0].text == "serve"


def spelled(words):
    return " ".join(word.text for word in words).replace(UNKNOWN, "?")


def outcomes(text, **options):
    """The arguments of each run's `serve` commands."""
    script = interpret(text, wanted=is_serve, **options)
    assert not script.truncated
    return sorted("; ".join(spelled(command.words[1:]) for command in run.commands) for run in script.runs)


def only_command(text, **options):
    (run,) = interpret(text, wanted=is_serve, **options).runs
    (command,) = run.commands
    return command


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("serve $A x$B ${C:-1} $(hostname) $((D + 1)) ${E%x}", ["? x? 1 ? ? ?"]),
        ('serve a ${EXTRA:-} ${FLAG:+--flag} "$@"', ["a ?"]),
        ("A=$1; serve ${A:-default}", ["default"]),
        ("A=$(probe); serve ${A:-default}", ["?"]),
        (": ${A:?}; serve ${A:-default}", ["?"]),
        ("case $T in a) X=1;; b) X=2;; *) exit 1;; esac; serve $T $X", ["", "a 1", "b 2"]),
        ("case $T in a) X=1;; *) X=2;; esac; [[ $T != a ]] && X=$X!; serve $X", ["1", "2!"]),
        ('T=${1:-}; case "$T" in a) serve a;; esac', ["", "a"]),
        ("case $T in a|b) X=1;; *) X=2;; esac; if [ $T = c ]; then serve $X; fi", ["", "2"]),
        ("[[ $T == a* ]] || exit; if [ $T = b ]; then serve b; else serve other; fi", ["", "other"]),
        ('[ "x$T" = xon ] && serve $T', ["", "on"]),
        ("[ -f f ] && serve a; [ -f f ] || serve b", ["a", "b"]),
        ("if probe; then serve a; fi; if ! probe; then serve b; fi", ["a", "b"]),
        ("(( N > 1 )) && serve a; [ $N -le 1 ] && serve b", ["a", "b"]),
        ('if [ -z "$P" ]; then P=1; fi; serve $P', ["1", "?"]),
        ("serve a; probe || exit 1; serve b", ["a", "a; b"]),
        ("exec serve a; serve b", ["a"]),
        ("cd /x && mkdir y && serve a", ["a"]),
        ("for x in $LIST; do serve $x; done", ["?"]),
        ("while true; do serve a; n=$((n + 1)); done", ["a"]),
        ("until probe; do sleep 1; done; serve a", ["a"]),
        ("for i in {1..600}; do probe && break; sleep 1; done; serve a", ["a"]),
        ('main() { [ "$2" = a ] && serve $1 $2; }; main "$@"', ["", "? a"]),
        ("P=1; while getopts p: o; do case $o in p) P=$OPTARG;; esac; done; serve $P", ["1", "?"]),
        ('A=($LIST); serve ${#A[@]} "${A[1]}"', ["? ?"]),
        ('eval "serve --model $MODEL --port 1"', ["--model ? --port 1"]),
        ("sudo -E bash -lc 'nohup serve a &'", ["a"]),
        ("kids() { for k in $(pgrep $1); do kids $k; done; }; kids $$; serve a", ["a"]),
        ("K=1; S=; for i in {1..500}; do S+=$i,; done; serve $K $S", ["1 ?"]),
        ("n=0; while ((n < 500)); do ((n++)); done; serve $n", ["?"]),
        ("S=; for ((i = 0; i < N; i++)); do S+=$i; done; serve $S", ["?"]),
        ("time serve a |& tee log", ["a"]),
        ("\ufeffserve a \\\r\n b\r\n", ["a b"]),
    ],
)
def test_runs(text, expected):
    assert outcomes(text) == expected


def test_conditions_name_the_choices():
    script = interpret("case $TIER in lmcache) serve a;; *) [ -d /x ] && serve b;; esac")
    assert {run.conditions for run in script.runs} == {
        ("TIER=lmcache",),
        ("TIER!=lmcache", "`[ -d /x ]` succeeds"),
        ("TIER!=lmcache", "`[ -d /x ]` fails"),
    }


def test_words_keep_their_origin():
    text = 'PORT=${PORT:-8000}\nNEXT=$((PORT + 1))\nA=(x\n "$NEXT")\nserve "$NEXT" \\\n --p=$PORT "${A[@]}" $2'
    command = only_command(text, first_line=11)
    port = frozenset({"PORT"})
    assert command.line == 15
    assert command.words[1:] == (
        Word("8001", 12, port, "NEXT"),
        Word("--p=8000", 16, port),
        Word("x", 13, variable="A"),
        Word("8001", 12, port, "NEXT"),
        Word(UNKNOWN, 16, frozenset({"2"}), "2"),
    )


def test_environment_output_and_background():
    text = "A=1; export B=2 C=3; unset C; set -a; D=4; set +a; E=5 true; GIVEN+=x\nF=6 env -u B G=7 serve >log 2>&1 &"
    command = only_command(text, env={"GIVEN": f"a{UNKNOWN}"})
    env = {name: word.text for name, word in command.env.items()}
    assert env == {"GIVEN": f"a{UNKNOWN}x", "D": "4", "F": "6", "G": "7"}
    assert (command.output, command.background) == ("log", True)


@pytest.mark.parametrize(
    ("setup", "complete"),
    [
        ("source /opt/venv/bin/activate", True),
        ('eval "$(conda shell.bash hook)"', True),
        ("(source private.sh)", True),
        ("source private.sh", False),
        ('eval "$(secrets)"', False),
        ("export $(grep -v '#' .env | xargs)", False),
    ],
)
def test_env_complete(setup, complete):
    assert only_command(f"{setup}\nserve").env_complete is complete


def test_sourced_values_carry_the_line_of_the_source_command():
    command = only_command("\n. lib.sh\nserve $A", sourced={"lib.sh": "\n\n\n\nA=1"}.get)
    assert command.words[1] == Word("1", 2, variable="A")
    assert command.env_complete


def test_written_files():
    (run,) = interpret("N=2\ncat > a.yaml <<EOF\nn: $N\nm: $M\nEOF\necho 'k: 1' >> a.yaml\nserve | tee log").runs
    assert run.files == {"a.yaml": WrittenFile(f"n: 2\nm: {UNKNOWN}\nk: 1\n", 3)}


@pytest.mark.parametrize(
    ("text", "line"),
    [("A=1\nfi\nserve $A", 2), ("A=1\nif true; then\nserve $A\n", 2), ("A=1\nserve $A\necho 'open", 3)],
)
def test_partial_scripts(text, line):
    assert outcomes(text) == ["1"]
    assert interpret(text).syntax_error_line == line


def test_branches_that_do_not_matter_merge():
    noise = "".join(f'if [ -n "$V{n}" ]; then L{n}=1; probe {n}; else L{n}=2; fi; echo $L{n}\n' for n in range(60))
    assert outcomes(noise + "serve a") == ["a"]


def test_an_option_parser_gives_one_run_for_each_option():
    arms = "".join(f"--o{n}) O{n}=$2; shift 2;;" for n in range(30))
    defaults = "".join(f"O{n}={n};" for n in range(30))
    uses = " ".join(f"$O{n}" for n in range(30))
    assert len(outcomes(f"{defaults} while [[ $# -gt 0 ]]; do case $1 in {arms} esac; done; serve {uses}")) == 31


def test_too_many_runs_still_cover_each_arm():
    choices = "".join(f"if [ -f {n} ]; then A+=(y{n}); else A+=(n{n}); fi\n" for n in range(20))
    script = interpret(f'A=()\n{choices}serve "${{A[@]}}"')
    seen = {word.text for run in script.runs for word in run.commands[0].words[1:]}
    assert script.truncated
    assert len(script.runs) <= limits.MAX_RUNS
    assert seen == {f"{arm}{n}" for arm in "yn" for n in range(20)}


@pytest.mark.parametrize("text", ["f() { f; }; f", "for i in {1..500}; do serve $i; done"])
def test_cut_short(text):
    assert interpret(text).truncated


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("A=xx\n" + "A=$A$A\n" * 40, "characters in one expansion"),
        ("serve {1..999999999999}", "words in one expansion"),
        ("serve {-999999999999999999..999999999999999999}", "words in one expansion"),
        ("serve " + "$(" * 500, "levels of nesting"),
        ("{ " * 500 + "a; " + "} " * 500, "levels of nesting"),
        ("#" * (limits.MAX_SCRIPT_CHARACTERS + 1), "characters"),
        ("f() { f; f; f; }; f", "evaluation steps"),
    ],
    ids=range(7),
)
def test_limits_are_named(text, limit, monkeypatch):
    monkeypatch.setattr(limits, "MAX_STEPS", 50_000)
    with pytest.raises(ShellError, match=limit):
        interpret(text)


@pytest.mark.parametrize(
    ("text", "program", "env"),
    [
        ("exec /usr/bin/env -i A=1 serve -x", "serve -x", {"A": "1"}),
        ("sudo -u me A=1 nohup setsid serve", "serve", {"OLD": "0", "A": "1"}),
        ("timeout -k 5 10m stdbuf -oL -e 0 serve", "serve", {"OLD": "0"}),
        ("numactl -N 0 --membind=0 taskset -c 0-7 serve", "serve", {"OLD": "0"}),
        ("srun -N 1 --exclusive --export=ALL,A=1 serve", "serve", {"OLD": "0", "A": "1"}),
        ("uv run --with x -m serve", "python -m serve", {"OLD": "0"}),
        ("uv pip install x", "uv pip install x", {"OLD": "0"}),
        ("env -i", "env -i", {"OLD": "0"}),
    ],
)
def test_unwrap(text, program, env):
    words, effective = unwrap([Word(part) for part in text.split()], {"OLD": Word("0")})
    assert spelled(words) == program
    assert {name: word.text for name, word in effective.items()} == env


def test_importing_the_package_does_not_load_the_parser():
    code = "import sys, kvdoctor.syntax.shell; sys.exit('tree_sitter' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
