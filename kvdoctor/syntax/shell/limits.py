"""Bounds on the work that one script can ask for."""

from kvdoctor.syntax.shell.words import ShellError

# Past these, ShellError names the limit.
MAX_SCRIPT_CHARACTERS = 1_000_000
MAX_NESTING = 40
MAX_EXPANSION_CHARACTERS = 1_000_000
MAX_EXPANSION_WORDS = 20_000
MAX_STEPS = 400_000

# Past these, the result is marked as truncated.
MAX_RUNS = 64
MAX_ITERATIONS = 128
MAX_CALL_DEPTH = 16
# A costly script is followed along ever fewer runs, and then for one turn of each loop, so that its end is reached.
STEPS_PER_HALVING_OF_RUNS = 8_000
HALVINGS_BEFORE_LOOPS_ARE_CUT = 8
# One script of many starts with fewer runs, and halves them sooner.
BRIEF_FIRST_HALVINGS = 3
BRIEF_STEPS_PER_HALVING_OF_RUNS = 150

MAX_IDLE_POLLS = 4  # turns of a sleep-and-retry loop that starts nothing
CHARACTERS_PER_STEP = 200


def check(amount: int, limit: int, what: str, line: int | None = None) -> None:
    if amount > limit:
        raise ShellError(f"the script exceeds the limit of {limit:,} {what}", line)


def check_nesting(depth: int, line: int | None = None) -> None:
    check(depth, MAX_NESTING, "levels of nesting", line)


def check_characters(count: int, line: int | None = None) -> None:
    check(count, MAX_EXPANSION_CHARACTERS, "characters in one expansion", line)


def check_words(count: int, line: int | None = None) -> None:
    check(count, MAX_EXPANSION_WORDS, "words in one expansion", line)
