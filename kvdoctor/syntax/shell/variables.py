"""Looks up variables, array elements and positionals."""

from collections.abc import Callable

from kvdoctor.syntax.shell.context import Context
from kvdoctor.syntax.shell.state import Positionals, State, Undecided, Variable
from kvdoctor.syntax.shell.symbols import is_known, is_symbol
from kvdoctor.syntax.shell.words import Word

_SET_BY_THE_SHELL = ("$", "!", "-", "0", "_", "RANDOM", "SECONDS", "BASHPID", "BASH_SOURCE", "BASH_REMATCH", "PWD")


def element(context: Context, state: State, name: str, key: str = "0") -> Word | None:
    """The value, or None when it is certainly unset. Line 0 means that the script did not write it."""
    word = _stored(context, state, name, key)
    if word is None or is_known(word.text):
        return word
    return Word(context.symbols.resolve(word.text, state.facts), word.line, word.inputs, word.variable)


def elements(context: Context, state: State, name: str) -> list[Word]:
    if name in ("@", "*"):
        known, unknown_from = state.positionals.known, state.positionals.unknown_from
        if unknown_from is None:
            return list(known)
        return [*known, Word(context.symbols.unknown("$@", unknown_from), inputs=frozenset({f"{unknown_from}+"}))]
    if name not in state.variables:
        return [Word(context.symbols.input(name), inputs=frozenset({name}))]
    return [word for _, word in state.variables[name].items]


def positionals_from(words: list[Word]) -> Positionals:
    """Keeps the script's unknown arguments open-ended when "$@" hands them on."""
    if words and is_symbol(words[-1].text):
        for name in words[-1].inputs:
            if name.endswith("+") and words[-1].variable in ("@", "*"):
                return Positionals(tuple(words[:-1]), int(name[:-1]))
    return Positionals(tuple(words))


def subscript(state: State, name: str, text: str, as_number: Callable[[], str]) -> str:
    variable = state.variables.get(name, Variable())
    if "A" in variable.attributes:
        return text
    key = as_number()
    return str(next_index(variable) + int(key)) if key.startswith("-") else key


def next_index(variable: Variable) -> int:
    return max((int(key) + 1 for key, _ in variable.items if key.isdecimal() and len(key) < 20), default=0)


def _stored(context: Context, state: State, name: str, key: str) -> Word | None:
    symbols = context.symbols
    if name in state.variables:
        variable = state.variables[name]
        context.spend(0, characters=10 * len(variable.items))
        if not is_known(key) or (variable.is_array and _has_unknown_length(variable)):
            return Word(symbols.unknown(f"${{{name}[{key}]}}", variable))
        return variable.get(key)
    if name in _SET_BY_THE_SHELL:
        return Word(symbols.unknown(f"${name}", (key, context.line)))
    if name == "?":
        return Word(symbols.unknown("$?", state.status) if isinstance(state.status, Undecided) else str(state.status))
    known, unknown_from = state.positionals.known, state.positionals.unknown_from
    if name == "#":
        return Word(str(len(known)) if unknown_from is None else symbols.unknown("$#", (len(known), unknown_from)))
    if name.isdecimal() and len(name) < 5:
        if 0 < int(name) <= len(known):
            return known[int(name) - 1]
        if unknown_from is None:
            return None
        name = str(int(name) - len(known) - 1 + unknown_from)
    return Word(symbols.input(name if key == "0" else f"{name}[{key}]"), inputs=frozenset({name}))


def _has_unknown_length(variable: Variable) -> bool:
    return "?" in variable.attributes


def length(context: Context, state: State, name: str) -> Word:
    """The number of elements. The attribute "?" marks an array that was filled from something unknown."""
    if name in ("@", "*"):
        return element(context, state, "#") or Word("0")
    variable = state.variables.get(name)
    if variable is None or _has_unknown_length(variable):
        return Word(context.symbols.unknown(f"${{#{name}[@]}}", variable))
    return Word(str(len(variable.items)))
