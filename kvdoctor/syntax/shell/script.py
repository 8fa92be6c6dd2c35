"""Evaluates a whole script and reduces its final states to distinct runs."""

from collections.abc import Callable, Hashable, Mapping, Sequence

from kvdoctor.syntax.shell import limits
from kvdoctor.syntax.shell.interpreter import Interpreter
from kvdoctor.syntax.shell.merging import bounded, either, merge
from kvdoctor.syntax.shell.parsing.parser import ANY_NAME, parse
from kvdoctor.syntax.shell.parsing.syntax import Program
from kvdoctor.syntax.shell.state import Flow, Positionals, State, Variable
from kvdoctor.syntax.shell.words import Command, Run, Script, ShellError, Word, WrittenFile

_ALWAYS_READ = ("IFS",)


def evaluate(
    text: str,
    env: Mapping[str, str],
    args: Sequence[str] | None,
    first_line: int,
    sourced: Callable[[str], str | None] | None,
    wanted: Callable[[Command], bool] | None,
    brief: bool = False,
) -> Script:
    interpreter = Interpreter(sourced, wanted, brief)
    try:
        program = parse(interpreter.symbols.adopt(text.removeprefix("\ufeff"), "?"), first_line)
        states = _run(interpreter, program, _initial_state(interpreter, env, args, first_line))
        runs = _distinct_runs(interpreter, states)
    except RecursionError:  # calls, blocks and expansions are each bounded, but can add up
        raise ShellError("the script exceeds the limit on nested calls and blocks", interpreter.line) from None
    except ShellError as error:
        error.line = error.line or interpreter.line or None
        raise
    return Script(runs, interpreter.truncated, program.error_line)


def _initial_state(interpreter: Interpreter, env: Mapping[str, str], args: Sequence[str] | None, line: int) -> State:
    def supplied(name: str, text: str) -> Word:
        return Word(interpreter.symbols.adopt(text, f"${name}"), line, frozenset({name}))

    state = State(positionals=Positionals(unknown_from=1))
    state.variables = {name: Variable((("0", supplied(name, text)),), exported=True) for name, text in env.items()}
    if args is not None:
        state.positionals = Positionals(tuple(supplied(str(number), text) for number, text in enumerate(args, 1)))
    return state


def _run(interpreter: Interpreter, program: Program, state: State) -> list[State]:
    last_mention = {name: place for place, (_, names) in enumerate(program.statements) for name in names}
    finished: list[State] = []
    states = [state]
    for place, (statement, _) in enumerate(program.statements):
        states = interpreter.run_each(statement, states)
        finished += [state for state in states if state.flow in (Flow.EXIT, Flow.RETURN)]
        states = [state for state in states if state.flow not in (Flow.EXIT, Flow.RETURN)]
        for state in states:
            state.flow = Flow.NORMAL  # `break` outside a loop does nothing
        if len(states) > 1:
            _forget_unread(states, {name for name, last in last_mention.items() if last > place})
            states = merge(interpreter, states)
    return states + finished


def _forget_unread(states: list[State], mentioned: set[str]) -> None:
    """Drop what the rest of the script cannot read, so that runs which differ only in that can merge."""
    functions = {function for state in states for function in state.functions.values()}
    while called := {
        function for function in functions if function.name in mentioned or not function.name.isidentifier()
    }:
        functions -= called
        mentioned.update(*(function.mentions for function in called))
    if ANY_NAME in mentioned:
        return
    mentioned.update(_ALWAYS_READ)
    for state in states:
        state.variables = {
            name: value for name, value in state.variables.items() if value.exported or name in mentioned
        }


def _distinct_runs(interpreter: Interpreter, states: list[State]) -> list[Run]:
    distinct: dict[Hashable, tuple[State, Run]] = {}
    for state in states:
        run = _publish(interpreter, state)
        commands = tuple(
            (command.words, frozenset(command.env.items()), command.background, command.output, command.env_complete)
            for command in run.commands
        )
        first, _ = distinct.setdefault((commands, frozenset(run.files.items())), (state, run))
        first.facts = either(first.facts, state.facts)
    kept = bounded(interpreter, [state for state, _ in distinct.values()], limits.MAX_RUNS)
    runs = {id(state): run for state, run in distinct.values()}
    return [
        Run(_conditions(interpreter, state, kept), runs[id(state)].commands, runs[id(state)].files) for state in kept
    ]


def _conditions(interpreter: Interpreter, state: State, everyone: list[State]) -> tuple[str, ...]:
    """The run's assumptions, less those that every run makes."""
    return tuple(
        interpreter.symbols.describe(question, fact)
        for question, fact in state.facts.items()
        if any(other.facts.get(question) != fact for other in everyone)
    )


def _publish(interpreter: Interpreter, state: State) -> Run:
    files = {}
    for path, content in state.files.items():
        text = interpreter.public_text(content.text, state.facts)
        files[interpreter.public_text(path, state.facts)] = WrittenFile(text, content.line)
    return Run((), tuple(interpreter.publish(launch, state.facts) for launch in state.launches), files)
