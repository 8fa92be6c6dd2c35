"""Builtins that change the shell's own state."""

import re
from collections.abc import Callable
from functools import partial

from kvdoctor.syntax.shell import assignments, conditions, decisions, streams
from kvdoctor.syntax.shell.context import Context
from kvdoctor.syntax.shell.expanding.arithmetic import calculate
from kvdoctor.syntax.shell.state import Flow, Positionals, State, Undecided, joined
from kvdoctor.syntax.shell.symbols import conceal, is_known, is_symbol
from kvdoctor.syntax.shell.variables import positionals_from
from kvdoctor.syntax.shell.words import Word

# A builtin returns the resulting states, or None if it only changed the state that it was given.
Builtin = Callable[[Context, State, list[Word]], list[State] | None]

_ACTIVATION = re.compile(r"(?:^|/)(?:activate|conda\.sh|mamba\.sh)$")
_SHELL_HOOK = re.compile(r"(?:conda|mamba) shell[. ]")
_INERT = ": true cd pushd popd trap wait ulimit umask shopt hash alias unalias disown"


def _count(arguments: list[Word]) -> int | None:
    text = arguments[0].text if arguments else "1"
    return int(text) if re.fullmatch("[0-9]{1,9}", text) else None


def _nothing(context: Context, state: State, arguments: list[Word]) -> None:
    """For builtins that do not bear on what is launched."""


def _false(context: Context, state: State, arguments: list[Word]) -> None:
    state.status = 1


def _leave(flow: Flow, context: Context, state: State, arguments: list[Word]) -> None:
    state.flow = flow
    if arguments:
        status = _count(arguments)
        state.status = Undecided(f"return {arguments[0].text}") if status is None else status


def _leave_loop(flow: Flow, context: Context, state: State, arguments: list[Word]) -> None:
    state.flow, state.loops_to_leave = flow, _count(arguments) or 1


def _shift(context: Context, state: State, arguments: list[Word]) -> None:
    count, known, unknown_from = _count(arguments), state.positionals.known, state.positionals.unknown_from
    if count is None:
        state.positionals = Positionals((), (unknown_from or 1) + len(known) + 1)
    elif unknown_from is not None:
        state.positionals = Positionals(known[count:], unknown_from + max(0, count - len(known)))
    elif count <= len(known):
        state.positionals = Positionals(known[count:])
    else:
        state.status = 1


def _set(context: Context, state: State, arguments: list[Word]) -> None:
    remaining = list(arguments)
    while remaining and remaining[0].text.startswith(("-", "+")):
        option = remaining.pop(0).text
        if option == "--":
            state.positionals = positionals_from(remaining)
            return
        long_name = remaining.pop(0).text if "o" in option and remaining else ""
        if "a" in option or long_name == "allexport":
            state.export_all = option.startswith("-")
    if remaining:
        state.positionals = positionals_from(remaining)


def _let(context: Context, state: State, arguments: list[Word]) -> None:
    for argument in arguments:
        value = calculate(context, state, argument).text
        state.status = int(value == "0") if is_known(value) else Undecided(f"let {argument.text}")


def _getopts(context: Context, state: State, arguments: list[Word]) -> None:
    if state.positionals == Positionals():
        state.status = 1
        return
    for name in (*(argument.text for argument in arguments[1:2]), "OPTARG", "OPTIND"):
        state.assign(name, Word(context.symbols.unknown(f"${name}", context.line), context.line, frozenset("@")))
    state.status = Undecided("getopts")


def _test(context: Context, state: State, arguments: list[Word]) -> list[State]:
    return decisions.with_status(conditions.test_words(context, state, arguments))


def _bracket(context: Context, state: State, arguments: list[Word]) -> list[State]:
    return _test(context, state, arguments[:-1])


def _eval(context: Context, state: State, arguments: list[Word]) -> list[State]:
    code = joined(arguments, context.line)
    if not is_symbol(code.text.strip()):
        return context.run_nested(context.parse(code.text, code.line), state)
    if not _SHELL_HOOK.search(context.symbols.spell(code.text)):
        state.env_complete = False
    return [state]


def _source(context: Context, state: State, arguments: list[Word]) -> list[State]:
    path = arguments[0].text if arguments else ""
    if _ACTIVATION.search(path):
        return [state]
    text = state.files[path].text if path in state.files else None
    if text is None and context.sourced and (outside := context.sourced(conceal(path))) is not None:
        text = context.symbols.adopt(outside, path)
    if text is None:
        state.env_complete = False
        return [state]
    positionals = state.positionals
    if len(arguments) > 1:
        state.positionals = positionals_from(arguments[1:])
    states = context.run_nested(context.parse(text, context.line, one_line=True), state)
    for result in states:
        if result.flow is Flow.RETURN:
            result.flow = Flow.NORMAL
        if len(arguments) > 1:
            result.positionals = positionals
    return states


BUILTINS: dict[str, Builtin] = {
    **dict.fromkeys(_INERT.split(), _nothing),
    "false": _false,
    "exit": partial(_leave, Flow.EXIT),
    "return": partial(_leave, Flow.RETURN),
    "break": partial(_leave_loop, Flow.BREAK),
    "continue": partial(_leave_loop, Flow.CONTINUE),
    "shift": _shift,
    "set": _set,
    "unset": assignments.unset,
    "let": _let,
    "getopts": _getopts,
    "test": _test,
    "[": _bracket,
    "eval": _eval,
    "source": _source,
    ".": _source,
    "read": streams.read,
    "mapfile": streams.mapfile,
    "readarray": streams.mapfile,
}
