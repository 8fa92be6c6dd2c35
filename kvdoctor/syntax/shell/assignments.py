"""Assignments, and the builtins that declare and unset variables."""

import re

from msgspec.structs import replace

from kvdoctor.syntax.shell import limits, variables
from kvdoctor.syntax.shell.context import Context
from kvdoctor.syntax.shell.expanding.arithmetic import calculate
from kvdoctor.syntax.shell.expanding.expansion import Expander
from kvdoctor.syntax.shell.parsing.syntax import Assignment, Literal, Token
from kvdoctor.syntax.shell.state import State, Variable, inputs_of
from kvdoctor.syntax.shell.symbols import is_known, is_symbol
from kvdoctor.syntax.shell.words import Word

DECLARERS = {"export": "x", "readonly": "r", "declare": "", "typeset": "", "local": ""}

_DECLARED = re.compile(r"([A-Za-z_]\w*)(?:=(.*))?", re.DOTALL | re.ASCII)
_UNSET = re.compile(r"([A-Za-z_]\w*)(?:\[(.+)\])?", re.ASCII)


def assign(context: Context, state: State, assignment: Assignment) -> None:
    if assignment.elements is not None:
        _assign_array(context, state, assignment)
        return
    expander = Expander(context, state)
    name = assignment.name
    key = None if assignment.index is None else expander.key(name, assignment.index)
    value = expander.text(assignment.value)
    if assignment.append and name in state.variables:
        before = variables.element(context, state, name, key or "0") or Word("")
        text = f"{before.text}+({value.text})" if "i" in state.variables[name].attributes else before.text + value.text
        limits.check_characters(len(text), value.line)
        context.spend(0, characters=len(text))
        value = Word(text, value.line, inputs_of([before, value]))
    _store(context, state, name, value, key)


def _store(context: Context, state: State, name: str, value: Word, key: str | None = None) -> None:
    attributes = state.variables.get(name, Variable()).attributes
    if "i" in attributes:
        value = calculate(context, state, value)
    elif "l" in attributes or "u" in attributes:
        value = replace(value, text=value.text.lower() if "l" in attributes else value.text.upper())
    state.assign(name, value, key)


def _assign_array(context: Context, state: State, assignment: Assignment) -> None:
    expander = Expander(context, state)
    before = state.variables.get(assignment.name, Variable())
    if "r" in before.attributes:
        return
    items = dict(before.items) if assignment.append else {}
    index = variables.next_index(before) if assignment.append else 0
    attributes = set(before.attributes if assignment.append else before.attributes.replace("?", ""))
    for element in assignment.elements or ():
        if isinstance(element, Assignment):
            items[expander.key(assignment.name, element.index or ())] = expander.text(element.value)
            continue
        words = expander.words([element])
        if any(is_symbol(word.text) for word in words) and (element.source[:1] != '"' or "@" in element.source):
            attributes.add("?")
        items.update((str(index + offset), word) for offset, word in enumerate(words))
        index += len(words)
        limits.check_words(len(items), element.line)
    context.spend(len(items) // 20)
    if "A" not in attributes:
        attributes.add("a")
    state.variables[assignment.name] = Variable(tuple(items.items()), before.exported, "".join(sorted(attributes)))


def declare(context: Context, state: State, builtin: str, arguments: list[Token | Assignment]) -> None:
    added, removed = DECLARERS[builtin], ""
    state.status = 0
    for argument in _expanded(context, state, arguments):
        if isinstance(argument, Word) and argument.text.startswith("-"):
            added += argument.text[1:]
            if builtin == "export" and "n" in added:
                added, removed = "", "x"
        elif isinstance(argument, Word) and argument.text.startswith("+"):
            removed += argument.text[1:]
        elif not set(added) & set("fFp"):
            is_local = builtin in ("local", "declare", "typeset") and "g" not in added
            _declare_one(context, state, argument, added, removed, is_local)


def _expanded(context: Context, state: State, arguments: list[Token | Assignment]) -> list[Word | Assignment]:
    """Bash expands every argument before it declares the first, so `local a=$a` reads the outer one."""
    expander = Expander(context, state)

    def fixed(assignment: Assignment) -> Word | Assignment:
        if assignment.elements is not None or assignment.index is not None or assignment.append:
            return assignment
        value = expander.text(assignment.value)
        return replace(value, text=f"{assignment.name}={value.text}")

    expanded: list[Word | Assignment] = []
    for argument in arguments:
        expanded += [fixed(argument)] if isinstance(argument, Assignment) else expander.words([argument])
    return expanded


def _declare_one(
    context: Context, state: State, argument: Word | Assignment, added: str, removed: str, is_local: bool
) -> None:
    match = _DECLARED.fullmatch(argument.text if isinstance(argument, Word) else argument.name)
    if not match:
        if "x" in added and isinstance(argument, Word) and not is_known(argument.text):
            state.env_complete = False
        return
    name = match[1]
    if is_local and state.shadowed and name not in dict(state.shadowed[-1]):
        outer = state.variables.get(name)
        state.shadowed = (*state.shadowed[:-1], (*state.shadowed[-1], (name, outer)))
        state.variables[name] = Variable(exported=bool(outer and outer.exported))
    if name not in state.variables and match[2] is None and isinstance(argument, Word) and not set(added) & set("aA"):
        inherited = variables.element(context, state, name) or Word("")
        state.assign(name, replace(inherited, line=argument.line))
    _set_attributes(state, name, added.replace("r", ""), removed)
    if isinstance(argument, Assignment):
        assign(context, state, argument)
    elif "n" in added:  # name references are not followed
        state.assign(name, Word(context.symbols.unknown(f"${name}", argument.text), argument.line))
        _set_attributes(state, name, "?", "")
    elif match[2] is not None:
        _store(context, state, name, replace(argument, text=match[2]))
    _set_attributes(state, name, added, removed)


def _set_attributes(state: State, name: str, added: str, removed: str) -> None:
    variable = state.variables.get(name, Variable())
    attributes = (set(variable.attributes) | set(added) & set("aAilur?")) - set(removed)
    exported = (variable.exported or "x" in added) and "x" not in removed
    state.variables[name] = Variable(variable.items, exported, "".join(sorted(attributes)))


def unset(context: Context, state: State, arguments: list[Word]) -> None:
    names = [argument.text for argument in arguments]
    if "-f" in names:
        state.functions = {name: function for name, function in state.functions.items() if name not in names}
        return
    for match in filter(None, map(_UNSET.fullmatch, names)):
        variable = state.variables.get(match[1], Variable())
        if match[2]:
            key = Expander(context, state).key(match[1], (Literal(match[2]),))
            state.variables[match[1]] = replace(variable, items=tuple(i for i in variable.items if i[0] != key))
        elif "r" not in variable.attributes:
            state.variables[match[1]] = Variable()
