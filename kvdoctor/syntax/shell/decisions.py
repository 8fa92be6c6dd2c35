"""Splits a run on a question it cannot answer, consistently with what it has already assumed."""

from kvdoctor.syntax.shell.context import Context
from kvdoctor.syntax.shell.expanding import patterns
from kvdoctor.syntax.shell.state import State, Undecided
from kvdoctor.syntax.shell.symbols import ANYTHING, NO, YES, Fact, Question, is_known, is_symbol

Outcomes = list[tuple[State, bool]]


def succeeded(context: Context, state: State) -> Outcomes:
    if isinstance(state.status, Undecided):
        return ask(context, state, Question(state.status.command, is_command=True))
    return [(state, state.status == 0)]


def with_status(outcomes: Outcomes) -> list[State]:
    for state, holds in outcomes:
        state.status = int(not holds)
    return [state for state, _ in outcomes]


def negated(outcomes: Outcomes) -> Outcomes:
    return [(state, not holds) for state, holds in outcomes]


def ask(context: Context, state: State, question: Question) -> Outcomes:
    context.open_questions += 1
    if question in state.facts:
        return [(state, state.facts[question] == YES)]
    return _split(state, question, YES, NO)


def equals(context: Context, state: State, left: str, right: str) -> Outcomes:
    left, right = _current(context, state, left), _current(context, state, right)
    if left == right or is_known(left + right):
        return [(state, left == right)]
    if is_known(left):
        left, right = right, left
    if not is_known(right):
        return ask(context, state, Question(f"[ {min(left, right)} = {max(left, right)} ]", is_command=True))
    context.spend(0, characters=len(left) * len(right))
    shape = "".join("*" if is_symbol(character) else patterns.escape(character) for character in left)
    if not patterns.matches(shape, right):
        return [(state, False)]
    left, right = _without_shared_ends(left, right)
    context.open_questions += 1
    question = Question(left)
    fact = state.facts.get(question, ANYTHING)
    if not fact.permits(right) or _contradicts_a_pattern(state, left, right):
        return [(state, False)]
    if fact.only() == right:
        return [(state, True)]
    return _split(state, question, Fact(frozenset({right}), excluded=False), fact.without(right))


def matches(context: Context, state: State, subject: str, pattern: str) -> Outcomes:
    subject, pattern = _current(context, state, subject), _current(context, state, pattern)
    literal = patterns.literal(pattern)
    if literal is not None:
        return equals(context, state, subject, literal)
    context.spend(0, characters=len(subject) * len(pattern))
    if is_known(pattern) and patterns.is_supported(pattern):
        if is_known(subject):
            return [(state, patterns.matches(pattern, subject))]
        if not set(pattern) & set("?[") and patterns.matches(pattern, subject):  # the stars cover every unknown
            return [(state, True)]
        fact = state.facts.get(Question(subject), ANYTHING)
        if not fact.excluded:
            return _narrow(state, subject, fact, pattern)
    return ask(context, state, Question(subject, pattern))


def _narrow(state: State, subject: str, fact: Fact, pattern: str) -> Outcomes:
    matching = frozenset(value for value in fact.values if patterns.matches(pattern, value))
    if not matching or matching == fact.values:
        return [(state, bool(matching))]
    return _split(state, Question(subject), Fact(matching, False), Fact(fact.values - matching, False))


def _current(context: Context, state: State, text: str) -> str:
    return context.symbols.for_test(context.symbols.resolve(text, state.facts))


def _without_shared_ends(unknown: str, known: str) -> tuple[str, str]:
    """Reduces `x$A = xon` to `$A = on`; the ends are already known to match."""
    places = [place for place, character in enumerate(unknown) if is_symbol(character)]
    after = len(unknown) - places[-1] - 1
    return unknown[places[0] : places[-1] + 1], known[places[0] : len(known) - after]


def _contradicts_a_pattern(state: State, subject: str, value: str) -> bool:
    for question, fact in state.facts.items():
        pattern = question.pattern
        usable = question.subject == subject and pattern and is_known(pattern) and patterns.is_supported(pattern)
        if usable and patterns.matches(pattern, value) != (fact == YES):
            return True
    return False


def _split(state: State, question: Question, if_true: Fact, if_false: Fact) -> Outcomes:
    other = state.fork()
    state.facts[question], other.facts[question] = if_true, if_false
    return [(state, True), (other, False)]
