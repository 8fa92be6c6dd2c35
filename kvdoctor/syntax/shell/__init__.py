"""Works out what a shell script would start, without running anything or opening a file."""

from collections.abc import Callable, Mapping, Sequence

from kvdoctor.syntax.shell.words import UNKNOWN, Command, Run, Script, ShellError, Word, WrittenFile
from kvdoctor.syntax.shell.wrappers import unwrap

__all__ = ["UNKNOWN", "Command", "Run", "Script", "ShellError", "Word", "WrittenFile", "interpret", "unwrap"]


def interpret(
    text: str,
    *,
    env: Mapping[str, str] | None = None,
    args: Sequence[str] | None = None,
    first_line: int = 1,
    sourced: Callable[[str], str | None] | None = None,
    wanted: Callable[[Command], bool] | None = None,
    brief: bool = False,
) -> Script:
    """Follow every arm of `text` that cannot be ruled out.

    `env` is what is already exported, and `args` the positionals (None: unknown). `sourced` gives the text of a
    sourced file, or None; whatever that file sets or starts carries the line of the `source` command. `wanted`
    chooses the commands to record, and runs that record the same ones collapse into one. `brief` gives up on the
    further ways through a costly script sooner.
    """
    from kvdoctor.syntax.shell.script import evaluate  # keeps tree-sitter out of start-up

    return evaluate(text, env or {}, args, first_line, sourced, wanted, brief)
