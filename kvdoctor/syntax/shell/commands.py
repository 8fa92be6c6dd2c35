"""One simple command: an assignment, a function call, a builtin or a program."""

import re
from itertools import takewhile

from msgspec.structs import replace

from kvdoctor.syntax.shell import assignments, streams
from kvdoctor.syntax.shell.builtins import BUILTINS
from kvdoctor.syntax.shell.context import Context
from kvdoctor.syntax.shell.expanding.expansion import Expander
from kvdoctor.syntax.shell.parsing.syntax import Assignment, Function, Literal, Simple, Token, plain
from kvdoctor.syntax.shell.state import CAPTURE, Flow, Launch, State, Undecided, Variable
from kvdoctor.syntax.shell.symbols import is_known, is_symbol
from kvdoctor.syntax.shell.variables import positionals_from
from kvdoctor.syntax.shell.words import Word
from kvdoctor.syntax.shell.wrappers import unwrap

_SHELLS = ("bash", "sh", "dash", "ash", "zsh")
_SIDE_EFFECT = re.compile(r"\$\(|`|\$\{[^}]*[=?]")
_COMMAND_OPTION = re.compile("-[a-z]*c[a-z]*")
# `mkdir -p logs && serve` is not a choice worth a run of its own.
_ASSUMED_TO_SUCCEED = ("mkdir", "rm", "cp", "mv", "ln", "chmod", "chown", "touch", "sleep", "apt-get")


def run_simple(context: Context, state: State, node: Simple) -> list[State]:
    context.line = node.line
    prefixes = [word for word in takewhile(_is_assignment, node.words) if isinstance(word, Assignment)]
    rest = node.words[len(prefixes) :]
    if rest and plain(rest[0]).source in assignments.DECLARERS:
        assignments.declare(context, state, plain(rest[0]).source, rest[1:])
        return [state]
    if not node.redirects and not state.stdout and rest and _only_prints(rest, state):
        state.status = 0
        return [state]
    words = Expander(context, state).words(map(plain, rest))
    saved = [(prefix.name, state.variables.get(prefix.name)) for prefix in prefixes] if words else []
    if not words and not any("$?" in prefix.value.source for prefix in prefixes):
        state.status = 0
    stdin, stdout = state.stdin, state.stdout
    streams.redirect(context, state, node.redirects)
    for prefix in prefixes:
        assignments.assign(context, state, prefix)
        if words and prefix.name in state.variables:
            state.variables[prefix.name] = replace(state.variables[prefix.name], exported=True)
    context.line = node.line
    if [word.text for word in words] == ["exec"]:  # its redirections last
        return [state]
    if not words and not prefixes and state.stdout == CAPTURE and node.redirects:  # `$(<file)`
        words = [Word("cat", node.line)]
    states = _dispatch(context, state, words) if words else [state]
    for result in states:
        result.restore(saved)
        if node.redirects:
            result.stdin, result.stdout = stdin, stdout
    return states


def _only_prints(words: list[Token | Assignment], state: State) -> bool:
    """A message for the terminal, whose words neither run nor assign anything."""
    is_echo = plain(words[0]).source == "echo" and "echo" not in state.functions
    return is_echo and not any(_SIDE_EFFECT.search(plain(word).source) for word in words)


def _is_assignment(word: Token | Assignment) -> bool:
    return isinstance(word, Assignment)


def _dispatch(context: Context, state: State, words: list[Word]) -> list[State]:
    if words[0].text in state.functions:
        return _call(context, state, state.functions[words[0].text], words[1:])
    if words[0].text in ("command", "builtin") and len(words) > 1 and not words[1].text.startswith("-"):
        words = words[1:]
    name, arguments = words[0].text, words[1:]
    if name in assignments.DECLARERS:
        tokens: list[Token | Assignment] = [Token((Literal(word.text, True),), word.line) for word in arguments]
        assignments.declare(context, state, name, tokens)
        return [state]
    if name in BUILTINS:
        if name not in ("exit", "return"):
            state.status = 0
        return BUILTINS[name](context, state, arguments) or [state]
    states = _start(context, state, words)
    if name == "exec":
        for result in states:
            result.flow = Flow.EXIT
    return states


def _call(context: Context, state: State, function: Function, arguments: list[Word]) -> list[State]:
    if function in context.calling and not all(is_known(argument.text) for argument in arguments):
        streams.write_unknown(context, state, arguments)  # recursion over the unknown shows nothing new
        return [state]
    positionals = state.positionals
    state.positionals = positionals_from(arguments)
    state.shadowed = (*state.shadowed, ())
    context.calling.append(function)
    states = context.run_nested(function.body, state)
    context.calling.pop()
    for result in states:
        result.restore(result.shadowed[-1])
        result.shadowed, result.positionals = result.shadowed[:-1], positionals
        if result.flow is not Flow.EXIT:
            result.flow = Flow.NORMAL
    return states


def _start(context: Context, state: State, written: list[Word]) -> list[State]:
    words, env = unwrap(written, state.exported())
    context.spend(len(env) // 20)
    program, arguments = words[0].text.rpartition("/")[2], list(words[1:])
    if program in _SHELLS and (script := _inline_script(state, arguments)):
        return _run_shell(context, state, script, env)
    if program in streams.PRINTERS:
        output = streams.PRINTERS[program](context, state, arguments)
        if output is None:
            streams.write_unknown(context, state, list(words))
        else:
            streams.write(context, state, output, state.stdout)
        state.status = Undecided(_spelled(words)) if output is None else 0
        return [state]
    _record(context, state, words, env)
    streams.write_unknown(context, state, list(words))
    state.status = 0 if program in _ASSUMED_TO_SUCCEED else Undecided(_spelled(words))
    return [state]


def _spelled(words: tuple[Word, ...]) -> str:
    return " ".join(word.text for word in words)


def _record(context: Context, state: State, words: tuple[Word, ...], env: dict[str, Word]) -> None:
    output = "" if state.stdout == CAPTURE else state.stdout
    launch = Launch(words, tuple(env.items()), context.line, state.background, output, state.env_complete)
    if context.wanted is None or context.wanted(context.publish(launch, state.facts)):
        context.spend(len(state.launches) // 100)
        state.launches = (*state.launches, launch)


def _inline_script(state: State, arguments: list[Word]) -> list[Word]:
    """The code that a child shell is given, then its `$0` and positionals; empty if the code is not at hand."""
    takes_command = False
    remaining = list(arguments)
    while remaining and remaining[0].text.startswith("-"):
        option = remaining.pop(0).text
        takes_command = takes_command or bool(_COMMAND_OPTION.fullmatch(option))
        if option.endswith("o") and remaining:
            remaining.pop(0)
    if not takes_command:
        code = state.files.get(remaining[0].text) if remaining else state.stdin
        remaining = [code, *remaining] if code else []
    return [] if remaining and is_symbol(remaining[0].text.strip()) else remaining


def _run_shell(context: Context, state: State, script: list[Word], env: dict[str, Word]) -> list[State]:
    child = state.fork()
    child.variables = {name: Variable() for name in state.variables if name != "IFS"}
    child.variables.update((name, Variable((("0", value),), exported=True)) for name, value in env.items())
    child.positionals, child.shadowed, child.export_all = positionals_from(script[2:]), (), False
    child.stdin = None
    results = context.run_nested(context.parse(script[0].text, script[0].line), child)
    return [result.leave_subshell(state) for result in results]
