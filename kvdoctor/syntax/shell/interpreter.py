"""Control flow: follows every arm that cannot be ruled out."""

from collections.abc import Iterable

from kvdoctor.syntax.shell import conditions, decisions, limits, streams
from kvdoctor.syntax.shell.commands import run_simple
from kvdoctor.syntax.shell.context import Context
from kvdoctor.syntax.shell.expanding.expansion import Expander
from kvdoctor.syntax.shell.merging import merge
from kvdoctor.syntax.shell.parsing import syntax
from kvdoctor.syntax.shell.parsing.syntax import Node
from kvdoctor.syntax.shell.state import CAPTURE, Flow, State, Variable
from kvdoctor.syntax.shell.words import Word


class Interpreter(Context):
    def run(self, node: Node, state: State) -> list[State]:
        self.spend()
        match node:
            case syntax.Simple():
                return run_simple(self, state, node)
            case syntax.Test():
                self.line = node.line
                return decisions.with_status(conditions.test_tokens(self, state, node.tokens))
            case syntax.Arithmetic():
                self.line = node.expression.line
                expression = Expander(self, state).text(node.expression)
                return decisions.with_status(conditions.test_arithmetic(self, state, expression))
            case syntax.Block():
                return self._block(node, state)
            case syntax.Subshell():
                return self._subshell(node, state)
            case syntax.Redirected():
                return self._redirected(node, state)
            case syntax.Negated():
                passed, failed, left = self._branch(self.run(node.body, state))
                outcomes = [(result, False) for result in passed] + [(result, True) for result in failed]
                return decisions.with_status(outcomes) + left
            case syntax.Pipeline():
                return self._pipeline(node, state)
            case syntax.Chain():
                return self._chain(node, state)
            case syntax.If():
                return self._if(node, state)
            case syntax.Case():
                return self._case(node, state)
            case syntax.For():
                return self._for(node, state)
            case syntax.While():
                return self._while(node, state)
            case syntax.Function():
                state.functions = {**state.functions, node.name: node}
                return [state]

    def run_each(self, node: Node, states: Iterable[State]) -> list[State]:
        """Run `node` in each state that has not left by `break`, `return` or `exit`."""
        results = []
        for state in states:
            results += self.run(node, state) if state.flow is Flow.NORMAL else [state]
        return results

    def _block(self, node: syntax.Block, state: State) -> list[State]:
        if not node.statements:
            state.status = 0
        states = [state]
        for statement in node.statements:
            states = merge(self, self.run_each(statement, states))
        return states

    def _branch(self, states: list[State]) -> tuple[list[State], list[State], list[State]]:
        """Sort states into those that succeeded, those that failed and those that left."""
        passed: list[State] = []
        failed: list[State] = []
        for state in states:
            if state.flow is Flow.NORMAL:
                for result, holds in decisions.succeeded(self, state):
                    result.status = 0 if holds else result.status if isinstance(result.status, int) else 1
                    (passed if holds else failed).append(result)
        left = [state for state in states if state.flow is not Flow.NORMAL]
        return merge(self, passed), merge(self, failed), left

    def _subshell(self, node: syntax.Subshell, state: State) -> list[State]:
        child = state.fork()
        child.background = state.background or node.background
        results = [result.leave_subshell(state) for result in self.run(node.body, child)]
        if node.background:
            for result in results:
                result.status = 0
        return results

    def _redirected(self, node: syntax.Redirected, state: State) -> list[State]:
        stdin, stdout = state.stdin, state.stdout
        streams.redirect(self, state, node.redirects)
        results = self.run(node.body, state)
        for result in results:
            result.stdin, result.stdout = stdin, stdout
        return results

    def _pipeline(self, node: syntax.Pipeline, state: State) -> list[State]:
        states = [state]
        for number, stage in enumerate(node.stages, 1):
            results = []
            for current in states:
                child = current.fork()
                if number > 1:
                    child.stdin = current.captured
                is_last = number == len(node.stages)
                child.stdout, child.captured = (state.stdout, state.captured) if is_last else (CAPTURE, Word(""))
                results += [result.leave_subshell(state) for result in self.run(stage, child)]
            states = merge(self, results)
        return states

    def _chain(self, node: syntax.Chain, state: State) -> list[State]:
        states = self.run(node.first, state)
        for after_success, link in node.links:
            passed, failed, left = self._branch(states)
            going, skipping = (passed, failed) if after_success else (failed, passed)
            states = self.run_each(link, going) + skipping + left
        return states

    def _if(self, node: syntax.If, state: State) -> list[State]:
        done: list[State] = []
        undecided = [state]
        for condition, body in node.arms:
            passed, undecided, left = self._branch(self.run_each(condition, undecided))
            done += self.run_each(body, passed) + left
        return merge(self, done + self.run_each(node.otherwise, undecided))

    def _case(self, node: syntax.Case, state: State) -> list[State]:
        subject = Expander(self, state).text(node.subject).text
        state.status = 0
        done: list[State] = []
        falling: list[State] = []
        unmatched = [state]
        for arm in node.arms:
            matched, falling = falling, []
            for pattern in arm.patterns:
                outcomes: decisions.Outcomes = []
                for current in unmatched:
                    outcomes += decisions.matches(
                        self, current, subject, Expander(self, current).pattern(pattern.parts)
                    )
                matched += [current for current, holds in outcomes if holds]
                unmatched = [current for current, holds in outcomes if not holds]
            results = merge(self, self.run_each(arm.body, matched))
            if arm.terminator == ";&":
                falling = results
            elif arm.terminator == ";;&":
                unmatched = merge(self, unmatched + results)
            else:
                done += results
        return merge(self, done + falling + unmatched)

    def _for(self, node: syntax.For, state: State) -> list[State]:
        items = Expander(self, state).words(node.items)
        state.status = 0
        done: list[State] = []
        looping = [state]
        before = state.fork()
        launched = launched_before = len(state.launches)
        for number, item in enumerate(items):
            if number == limits.MAX_ITERATIONS or (number and self.cuts_loops):
                self._cut_short(before, looping, _most_launches(looping) > launched)
                break
            launched = _most_launches(looping)
            if node.polls and number >= limits.MAX_IDLE_POLLS and launched == launched_before:
                break
            for current in looping:
                current.assign(node.name, item)
            looping = merge(self, _still_looping(self.run_each(node.body, looping), done))
        return merge(self, done + looping)

    def _while(self, node: syntax.While, state: State) -> list[State]:
        """Repeat while known values drive the loop; otherwise take the body once."""
        done: list[State] = []
        launched_before = len(state.launches)
        for number in range(1, limits.MAX_ITERATIONS + 1):
            before, questions = state.fork(), self.open_questions
            entering, skipping, left = self._branch(self.run(node.condition, state))
            decided = self.open_questions == questions
            if not decided and entering:
                for current in entering + skipping:  # what a loop waits for has changed by the time it ends
                    current.facts = dict(before.facts)
            looping = _still_looping(self.run_each(node.body, entering) + left, done)
            if node.update:
                looping = self.run_each(node.update, looping)
                if not decided:
                    self._cut_short(before, looping, still_launching=False)
            if decided or node.parses_options or not looping:
                done += skipping
            if not decided or len(looping) != 1 or _is_endless(node) or not _advanced(before, looping[0]):
                break
            state = looping[0]
            if node.polls and number >= limits.MAX_IDLE_POLLS and len(state.launches) == launched_before:
                break
            if number == limits.MAX_ITERATIONS or self.cuts_loops:
                self._cut_short(before, looping, len(state.launches) > len(before.launches))
                break
        for result in done + looping:
            if result.flow is Flow.NORMAL:
                result.status = 0
        return merge(self, done + looping)

    def _cut_short(self, before: State, looping: list[State], still_launching: bool) -> None:
        """What an unfinished loop was changing is unknown. Only one that starts programs loses anything else."""
        self.truncated = self.truncated or still_launching
        for state in looping:
            for name, variable in state.variables.items():
                if variable != before.variables.get(name):
                    value = Word(self.symbols.unknown(f"${name}", self.line), self.line)
                    state.variables[name] = Variable((("0", value),), variable.exported, variable.attributes + "?")


def _still_looping(states: list[State], done: list[State]) -> list[State]:
    """Apply `break` and `continue`: states that leave the loop go to `done`."""
    looping: list[State] = []
    for state in states:
        stays = state.flow is Flow.NORMAL
        if state.flow in (Flow.BREAK, Flow.CONTINUE):
            state.loops_to_leave -= 1
            if not state.loops_to_leave:
                stays, state.flow = state.flow is Flow.CONTINUE, Flow.NORMAL
        (looping if stays else done).append(state)
    return looping


def _most_launches(states: list[State]) -> int:
    return max((len(state.launches) for state in states), default=0)


def _is_endless(node: syntax.While) -> bool:
    """`while true` restarts or waits, unless it is an option parser."""
    condition = node.condition
    if isinstance(condition, syntax.Simple) and len(condition.words) == 1 and not node.parses_options:
        return syntax.plain(condition.words[0]).source in ("true", ":")
    return condition == syntax.Block()


def _advanced(before: State, after: State) -> bool:
    return (before.variables, before.positionals, before.stdin) != (after.variables, after.positionals, after.stdin)
