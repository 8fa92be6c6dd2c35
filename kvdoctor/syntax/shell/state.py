"""The shell's state along one run."""

from collections.abc import Iterable
from enum import Enum, auto

from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.syntax.shell.parsing.syntax import Function
from kvdoctor.syntax.shell.symbols import Facts
from kvdoctor.syntax.shell.words import Word

CAPTURE = "\0capture"
"""As a run's `stdout`: a pipe or a command substitution is reading it."""


class Variable(Struct, frozen=True, cache_hash=True):
    """A scalar is an array whose only key is "0"; a variable that was unset has no items."""

    items: tuple[tuple[str, Word], ...] = ()
    exported: bool = False
    attributes: str = ""  # the letters of `declare`

    @property
    def is_array(self) -> bool:
        return "a" in self.attributes or "A" in self.attributes

    def get(self, key: str = "0") -> Word | None:
        return next((word for item_key, word in self.items if item_key == key), None)


class Positionals(Struct, frozen=True):
    """The known ones, followed by the script's own unknown ones from number `unknown_from` on."""

    known: tuple[Word, ...] = ()
    unknown_from: int | None = None


class Launch(Struct, frozen=True, cache_hash=True):
    """A recorded command, still holding symbols."""

    words: tuple[Word, ...]
    env: tuple[tuple[str, Word], ...]
    line: int
    background: bool
    output: str
    env_complete: bool


class Undecided(Struct, frozen=True):
    """The exit status of a command. A run splits on it only if the script looks at it."""

    command: str


class Flow(Enum):
    NORMAL = auto()
    BREAK = auto()
    CONTINUE = auto()
    RETURN = auto()
    EXIT = auto()


class State(Struct):
    variables: dict[str, Variable] = {}
    shadowed: tuple[tuple[tuple[str, Variable | None], ...], ...] = ()  # for each call, what its locals hide
    functions: dict[str, Function] = {}  # replaced, never changed, so that runs can share it
    positionals: Positionals = Positionals()
    export_all: bool = False
    env_complete: bool = True
    facts: Facts = {}
    launches: tuple[Launch, ...] = ()
    files: dict[str, Word] = {}
    status: int | Undecided = 0
    flow: Flow = Flow.NORMAL
    loops_to_leave: int = 0
    stdin: Word | None = None
    stdout: str = ""
    captured: Word = Word("")
    background: bool = False

    def fork(self) -> "State":
        return replace(self, variables=dict(self.variables), facts=dict(self.facts), files=dict(self.files))

    def exported(self) -> dict[str, Word]:
        return {
            name: variable.items[0][1]
            for name, variable in self.variables.items()
            if variable.exported and variable.items and not variable.is_array
        }

    def assign(self, name: str, value: Word, key: str | None = None) -> None:
        variable = self.variables.get(name, Variable())
        if "r" in variable.attributes:
            return
        items = {**dict(variable.items), key or "0": value}
        attributes = variable.attributes if key is None or variable.is_array else variable.attributes + "a"
        ordered = list(items.items())
        if "A" not in attributes:
            ordered.sort(key=lambda item: (len(item[0]), item[0]))
        self.variables[name] = Variable(tuple(ordered), variable.exported or self.export_all, attributes)

    def assign_array(self, name: str, values: Iterable[Word]) -> None:
        self.variables[name] = Variable(tuple((str(key), value) for key, value in enumerate(values)), attributes="a")

    def restore(self, saved: Iterable[tuple[str, Variable | None]]) -> None:
        for name, variable in saved:
            if variable is None:
                self.variables.pop(name, None)
            else:
                self.variables[name] = variable

    def leave_subshell(self, parent: "State") -> "State":
        """The parent's state, plus what outlives a child process."""
        return replace(
            parent,
            variables=dict(parent.variables),
            facts=self.facts,
            launches=self.launches,
            files=self.files,
            status=self.status,
            captured=self.captured,
        )


def inputs_of(words: Iterable[Word]) -> frozenset[str]:
    return frozenset().union(*(word.inputs for word in words))


def joined(words: list[Word], line: int, separator: str = " ") -> Word:
    if len(words) == 1:
        return words[0]
    return Word(separator.join(word.text for word in words), line, inputs_of(words))
