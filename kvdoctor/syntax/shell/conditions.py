"""`test`, `[ ]`, `[[ ]]` and `(( ))`."""

import operator
import re
from collections.abc import Callable
from functools import partial

from kvdoctor.syntax.shell import decisions, limits, variables
from kvdoctor.syntax.shell.context import Context
from kvdoctor.syntax.shell.decisions import Outcomes
from kvdoctor.syntax.shell.expanding.arithmetic import calculate
from kvdoctor.syntax.shell.expanding.expansion import Expander
from kvdoctor.syntax.shell.parsing.syntax import Literal, Token
from kvdoctor.syntax.shell.state import State
from kvdoctor.syntax.shell.symbols import Question, is_known
from kvdoctor.syntax.shell.words import Word

_Condition = Callable[[State], Outcomes]

_NUMERIC = {"-eq": operator.eq, "-lt": operator.lt, "-gt": operator.gt}
_OPPOSITES = {"!=": "==", "-ne": "-eq", "-ge": "-lt", "-le": "-gt"}
_BINARY = ("=", "==", "=~", "<", ">", "-nt", "-ot", "-ef", *_NUMERIC, *_OPPOSITES)
_UNARY = re.compile("-[a-zA-Z]")
_POSIX_CLASSES = {"[:digit:]": "0-9", "[:alpha:]": "A-Za-z", "[:alnum:]": "A-Za-z0-9", "[:space:]": r"\s"}
_BACKTRACKING_RISK = re.compile(r"\)[*+{]|\[:|\[\[|\(\?|--|&&|~~|\|\|")
_MAX_REGEX_WORK = 10**6
_COMPARISON = re.compile(r"\s*(\w+|\W)\s*(==|!=|<=|>=|<|>)\s*([0-9]+)\s*")
_ARITHMETIC_NAMES = {"==": "-eq", "!=": "-ne", "<": "-lt", "<=": "-le", ">": "-gt", ">=": "-ge"}


def test_tokens(context: Context, state: State, tokens: list[Token]) -> Outcomes:
    """`[[ tokens ]]`."""
    return _Test(context, tokens, "&&", "||").evaluate(state)


def test_words(context: Context, state: State, words: list[Word]) -> Outcomes:
    """`[ words ]`, whose operands are already expanded."""
    tokens = [Token((Literal(word.text, True),), word.line, word.text) for word in words]
    return _Test(context, tokens, "-a", "-o").evaluate(state)


def test_arithmetic(context: Context, state: State, expression: Word) -> Outcomes:
    if comparison := _COMPARISON.fullmatch(expression.text):
        left, symbol, right = comparison.groups()
        tokens = [Token((Literal(text),), expression.line, text) for text in (left, _ARITHMETIC_NAMES[symbol], right)]
        return test_tokens(context, state, tokens)
    return decisions.negated(decisions.equals(context, state, calculate(context, state, expression).text, "0"))


class _Test:
    def __init__(self, context: Context, tokens: list[Token], conjunction: str, disjunction: str) -> None:
        self._context = context
        self._tokens = tokens[::-1]
        self._conjunction = conjunction
        self._disjunction = disjunction

    def evaluate(self, state: State) -> Outcomes:
        source = " ".join(token.source for token in reversed(self._tokens))
        condition = self._any(0)
        return self._ask(state, source) if self._tokens else condition(state)

    def _ask(self, state: State, test: str) -> Outcomes:
        question = Question(f"[ {self._context.symbols.for_test(test)} ]", is_command=True)
        return decisions.ask(self._context, state, question)

    def _accept(self, source: str) -> bool:
        return bool(self._tokens and self._tokens[-1].source == source and self._tokens.pop())

    def _any(self, depth: int) -> _Condition:
        options = [self._all(depth)]
        while self._accept(self._disjunction):
            options.append(self._all(depth))
        return partial(self._until, True, options)

    def _all(self, depth: int) -> _Condition:
        requirements = [self._primary(depth)]
        while self._accept(self._conjunction):
            requirements.append(self._primary(depth))
        return partial(self._until, False, requirements)

    def _until(self, decisive: bool, conditions: list[_Condition], state: State) -> Outcomes:
        settled: Outcomes = []
        pending = [state]
        for condition in conditions:
            self._context.spend(len(pending) - 1)
            outcomes = [outcome for current in pending for outcome in condition(current)]
            settled += [outcome for outcome in outcomes if outcome[1] == decisive]
            pending = [current for current, holds in outcomes if holds != decisive]
            if len(pending) > limits.MAX_RUNS:
                self._context.truncated = True
                del pending[limits.MAX_RUNS :]
        return settled + [(current, not decisive) for current in pending]

    def _primary(self, depth: int) -> _Condition:
        limits.check_nesting(depth, self._context.line)
        tokens = self._tokens
        if not tokens:
            return lambda state: [(state, False)]
        if len(tokens) > 2 and tokens[-2].source in _BINARY:
            return partial(self._binary, tokens.pop(), tokens.pop().source, tokens.pop())
        if len(tokens) > 1 and self._accept("!"):
            inner = self._primary(depth + 1)
            return lambda state: decisions.negated(inner(state))
        if len(tokens) > 1 and self._accept("("):
            group = self._any(depth + 1)
            self._accept(")")
            return group
        if len(tokens) > 1 and _UNARY.fullmatch(tokens[-1].source):
            return partial(self._unary, tokens.pop().source, tokens.pop())
        return partial(self._unary, "-n", tokens.pop())

    def _unary(self, symbol: str, operand: Token, state: State) -> Outcomes:
        text = Expander(self._context, state).text(operand).text
        if symbol == "-v" and text.isidentifier():
            value = variables.element(self._context, state, text)
            if value is None or text in state.variables:
                return [(state, value is not None)]
            symbol, text = "-n", value.text
        if symbol in ("-z", "-n"):
            empty = decisions.equals(self._context, state, text, "")
            return empty if symbol == "-z" else decisions.negated(empty)
        if not text or (symbol in ("-e", "-f", "-r") and text in state.files):
            return [(state, bool(text))]
        return self._ask(state, f"{symbol} {text}")

    def _binary(self, left: Token, symbol: str, right: Token, state: State) -> Outcomes:
        if symbol in _OPPOSITES:
            return decisions.negated(self._binary(left, _OPPOSITES[symbol], right, state))
        expander = Expander(self._context, state)
        subject = expander.text(left)
        if symbol in ("=", "=="):
            return decisions.matches(self._context, state, subject.text, expander.pattern(right.parts))
        if symbol == "=~":
            return self._search(state, subject, expander.pattern(right.parts, re.escape))
        other = expander.text(right)
        if symbol in _NUMERIC:
            return self._compare(state, self._number(state, subject), symbol, self._number(state, other))
        if symbol in "<>" and is_known(subject.text + other.text):
            return [(state, subject.text < other.text if symbol == "<" else subject.text > other.text)]
        return self._ask(state, f"{subject.text} {symbol} {other.text}")

    def _number(self, state: State, word: Word) -> str:
        if word.text.isidentifier():
            word = variables.element(self._context, state, word.text) or Word("0")
        return calculate(self._context, state, word).text if is_known(word.text) else word.text

    def _compare(self, state: State, left: str, symbol: str, right: str) -> Outcomes:
        if is_known(left + right):
            return [(state, _NUMERIC[symbol](int(left), int(right)))]
        if symbol == "-eq":
            return decisions.equals(self._context, state, left, right)
        return self._ask(state, f"{left} {symbol} {right}")

    def _search(self, state: State, subject: Word, expression: str) -> Outcomes:
        for posix_class, members in _POSIX_CLASSES.items():
            expression = expression.replace(posix_class, members)
        regex = _compile(expression, subject.text)
        if regex is None:
            state.variables.pop("BASH_REMATCH", None)
            return self._ask(state, f"{subject.text} =~ {expression}")
        self._context.spend(10)
        match = regex.search(subject.text)
        groups = [match[0], *match.groups("")] if match else []
        state.assign_array("BASH_REMATCH", (Word(group, subject.line, subject.inputs) for group in groups))
        return [(state, bool(match))]


def _compile(expression: str, subject: str) -> re.Pattern[str] | None:
    """None unless the search is decidable and sure to be quick."""
    if not is_known(expression + subject) or len(expression) > 200 or _BACKTRACKING_RISK.search(expression):
        return None
    repeats = sum(map(expression.count, "*+{"))
    choices = sum(map(expression.count, "?|"))
    if (len(subject) + 1) ** repeats * 2**choices > _MAX_REGEX_WORK:
        return None
    try:
        return re.compile(expression)
    except (re.error, OverflowError):
        return None
