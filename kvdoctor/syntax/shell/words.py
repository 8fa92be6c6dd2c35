"""What evaluating a script yields."""

from msgspec import Struct

UNKNOWN = "\ufffc"
"""Stands in a word's text for each part that cannot be resolved."""


class Word(Struct, frozen=True, cache_hash=True):
    """An argument or a variable's value, and where it came from."""

    text: str
    line: int = 0  # where the value was written: for "$NAME" alone, the line of its assignment
    inputs: frozenset[str] = frozenset()  # the caller's variables and positionals it derives from
    variable: str = ""  # set when the word is just one expansion

    @property
    def known(self) -> bool:
        return UNKNOWN not in self.text


class Command(Struct, frozen=True):
    """An external program that the script starts."""

    words: tuple[Word, ...]
    env: dict[str, Word] = {}
    line: int = 0
    background: bool = False
    output: str = ""  # the file that stdout goes to
    env_complete: bool = True  # False when something unreadable may have exported more


class WrittenFile(Struct, frozen=True):
    """A file that the script writes, and the script line on which its text starts."""

    text: str
    line: int


class Run(Struct, frozen=True):
    """One way through the script, under the choices named in `conditions`."""

    conditions: tuple[str, ...] = ()
    commands: tuple[Command, ...] = ()
    files: dict[str, WrittenFile] = {}


class Script(Struct, frozen=True):
    """Every distinct way through a script; `truncated` when a limit left some out."""

    runs: list[Run]
    truncated: bool = False
    syntax_error_line: int | None = None


class ShellError(ValueError):
    """The script is past one of the evaluator's limits."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line
