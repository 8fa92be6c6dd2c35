"""What the parts of the evaluator share while they work on one script."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from kvdoctor.syntax.shell import limits
from kvdoctor.syntax.shell.parsing.parser import parse
from kvdoctor.syntax.shell.parsing.syntax import Block, Function, Node
from kvdoctor.syntax.shell.state import Launch, State
from kvdoctor.syntax.shell.symbols import Facts, Symbols, conceal
from kvdoctor.syntax.shell.words import Command, Word


class Context(ABC):
    def __init__(
        self, sourced: Callable[[str], str | None] | None, wanted: Callable[[Command], bool] | None, brief: bool = False
    ) -> None:
        self.sourced = sourced
        self.wanted = wanted
        self.symbols = Symbols()
        self.truncated = False
        self.steps = 0
        self._brief = brief
        self.line = 0
        self.call_depth = 0
        self.calling: list[Function] = []
        self.open_questions = 0  # counts the tests that the script's own values did not settle
        self._parsed: dict[tuple[str, int, bool], Node] = {}

    @abstractmethod
    def run(self, node: Node, state: State) -> list[State]:
        """Evaluate `node`, consuming `state`, and return the state at the end of each way through it."""

    @property
    def halvings(self) -> int:
        if self._brief:
            return limits.BRIEF_FIRST_HALVINGS + self.steps // limits.BRIEF_STEPS_PER_HALVING_OF_RUNS
        return self.steps // limits.STEPS_PER_HALVING_OF_RUNS

    @property
    def cuts_loops(self) -> bool:
        return self.halvings >= limits.HALVINGS_BEFORE_LOOPS_ARE_CUT

    def spend(self, steps: int = 1, characters: int = 0) -> None:
        self.steps += steps + characters // limits.CHARACTERS_PER_STEP
        limits.check(self.steps, limits.MAX_STEPS, "evaluation steps", self.line)

    def run_nested(self, node: Node, state: State) -> list[State]:
        """Evaluate a function, sourced file or other code that could recurse."""
        if self.call_depth >= limits.MAX_CALL_DEPTH:
            self.truncated = True
            return [state]
        self.call_depth += 1
        states = self.run(node, state)
        self.call_depth -= 1
        return states

    def parse(self, text: str, line: int, one_line: bool = False) -> Node:
        key = (text, line, one_line or "\n" not in text)
        if key not in self._parsed:
            self.spend(len(text) // 20)
            self._parsed[key] = Block([statement for statement, _ in parse(*key).statements])
        return self._parsed[key]

    def publish(self, launch: Launch, facts: Facts) -> Command:
        def public(word: Word) -> Word:
            if word.text.isascii():
                return word
            return Word(self.public_text(word.text, facts), word.line, word.inputs, word.variable)

        return Command(
            words=tuple(map(public, launch.words)),
            env={name: public(value) for name, value in launch.env},
            line=launch.line,
            background=launch.background,
            output=self.public_text(launch.output, facts),
            env_complete=launch.env_complete,
        )

    def public_text(self, text: str, facts: Facts) -> str:
        return conceal(self.symbols.resolve(text, facts, settle=True))
