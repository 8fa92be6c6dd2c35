"""Bash's 64-bit integer arithmetic, in which None is an unknown number."""

import operator
import re
from collections.abc import Callable

from kvdoctor.syntax.shell import limits
from kvdoctor.syntax.shell.context import Context
from kvdoctor.syntax.shell.state import State
from kvdoctor.syntax.shell.symbols import is_known
from kvdoctor.syntax.shell.variables import element, subscript
from kvdoctor.syntax.shell.words import Word

_TOKEN = re.compile(r"[0-9][\w#]*|[A-Za-z_]\w*(?:\[[^\]]*\])?|\+\+|--|\*\*|&&|\|\||(?:<<|>>|[-+*/%&|^<>=!])=?|\S")
_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %", "**")
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols.split()}
_ASSIGNMENTS = ("=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>=")


def _divide(left: int, right: int) -> int:
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


_BINARY: dict[str, Callable[[int, int], int]] = {
    "|": operator.or_,
    "^": operator.xor,
    "&": operator.and_,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "<<": lambda left, right: left << right % 64,
    ">>": lambda left, right: left >> right % 64,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "%": lambda left, right: left - right * _divide(left, right),
    "**": lambda left, right: pow(left, right, 2**64),
}
_UNARY: dict[str, Callable[[int], int]] = {"-": operator.neg, "+": operator.pos, "!": operator.not_, "~": operator.inv}


class _Invalid(Exception):
    """Bash would reject the expression."""


def calculate(context: Context, state: State, expression: Word) -> Word:
    """The value as a word; an unknown one gets the same symbol whenever its operands are the same."""
    calculator = _Calculator(context, state, expression)
    value = calculator.evaluate(expression.text)
    return calculator.as_word(value)


def _wrap(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


def _apply(symbol: str, left: int | None, right: int | None) -> int | None:
    if left is None or right is None or (symbol in "/%" and right == 0) or (symbol == "**" and right < 0):
        return None
    return _wrap(_BINARY[symbol](left, right))


def _number(text: str) -> int:
    base, _, digits = text.rpartition("#")
    try:
        if base:
            return _wrap(int(digits, int(base)))
        return _wrap(int(text, 16 if text.lower().startswith("0x") else 8 if text.startswith("0") else 10))
    except (ValueError, OverflowError):
        raise _Invalid from None


class _Calculator:
    def __init__(self, context: Context, state: State, expression: Word) -> None:
        self._context = context
        self._state = state
        self._expression = expression
        self._operands: list[Word] = []
        self._tokens: list[str] = []  # reversed, so that the next one is last
        self._depth = 0
        self._skipping = False  # inside the side of `&&`, `||` or `?:` that is not taken

    def as_word(self, value: int | None) -> Word:
        inputs = self._expression.inputs.union(*(operand.inputs for operand in self._operands))
        if value is not None:
            return Word(str(value), self._expression.line, inputs)
        operands = tuple(operand.text for operand in self._operands)
        symbol = self._context.symbols.unknown(f"$(({self._expression.text.strip()}))", operands)
        return Word(symbol, self._expression.line, inputs)

    def evaluate(self, text: str) -> int | None:
        outer, depth = self._tokens, self._depth
        self._tokens = _TOKEN.findall(text)[::-1]
        self._context.spend(len(self._tokens) // 4)
        try:
            value = self._sequence() if self._tokens else 0
            return None if self._tokens else value
        except _Invalid:
            return None
        finally:
            self._tokens, self._depth = outer, depth

    def _accept(self, *symbols: str) -> str:
        return self._tokens.pop() if self._tokens and self._tokens[-1] in symbols else ""

    def _deeper(self, read: Callable[[], int | None], skip: bool = False) -> int | None:
        self._depth += 1
        self._context.spend()
        if self._depth > limits.MAX_NESTING:
            raise _Invalid
        skipping, self._skipping = self._skipping, self._skipping or skip
        value = read()
        self._skipping = skipping
        self._depth -= 1
        return value

    def _sequence(self) -> int | None:
        value = self._assignment()
        while self._accept(","):
            value = self._assignment()
        return value

    def _assignment(self) -> int | None:
        if len(self._tokens) < 2 or self._tokens[-2] not in _ASSIGNMENTS:
            return self._conditional()
        name, symbol = self._tokens.pop(), self._tokens.pop()
        value = self._deeper(self._assignment)
        return self._store(name, value if symbol == "=" else _apply(symbol[:-1], self._load(name), value))

    def _conditional(self) -> int | None:
        condition = self._binary(0)
        if not self._accept("?"):
            return condition
        if_true = self._deeper(self._assignment, skip=condition == 0)
        if not self._accept(":"):
            raise _Invalid
        if_false = self._deeper(self._assignment, skip=bool(condition))
        if condition is None:
            return None
        return if_true if condition else if_false

    def _binary(self, lowest: int) -> int | None:
        value = self._unary()
        while self._tokens and _PRECEDENCE.get(self._tokens[-1], -1) >= lowest:
            value = self._operate(value, self._tokens.pop())
        return value

    def _operate(self, left: int | None, symbol: str) -> int | None:
        decisive = {"&&": False, "||": True}.get(symbol)
        settled = left is not None and bool(left) == decisive
        right = self._deeper(lambda: self._binary(_PRECEDENCE[symbol] + (symbol != "**")), skip=settled)
        if decisive is None:
            return _apply(symbol, left, right)
        if settled or (right is not None and bool(right) == decisive):
            return int(decisive)
        return None if left is None or right is None else int(not decisive)

    def _unary(self) -> int | None:
        if not self._tokens:
            raise _Invalid
        token = self._tokens.pop()
        if token in ("++", "--") and self._tokens:
            name = self._tokens.pop()
            return self._store(name, _apply(token[0], self._load(name), 1))
        if token in _UNARY:
            value = self._deeper(self._unary)
            return None if value is None else _wrap(_UNARY[token](value))
        if token == "(":
            value = self._deeper(self._sequence)
            if not self._accept(")"):
                raise _Invalid
            return value
        if token[0].isdigit():
            return _number(token)
        if not is_known(token[0]):
            return None
        value = self._load(token)
        if step := self._accept("++", "--"):
            self._store(token, _apply(step[0], value, 1))
        return value

    def _reference(self, token: str) -> tuple[str, str | None]:
        name, bracket, index = token.removesuffix("]").partition("[")
        if not name.isidentifier():
            raise _Invalid
        if not bracket:
            return name, None
        return name, subscript(self._state, name, index, lambda: self.as_word(self.evaluate(index)).text)

    def _load(self, token: str) -> int | None:
        name, key = self._reference(token)
        value = element(self._context, self._state, name, key or "0")
        if value is None:
            return 0
        self._operands.append(value)
        return self._deeper(lambda: self.evaluate(value.text))

    def _store(self, token: str, value: int | None) -> int | None:
        name, key = self._reference(token)
        if not self._skipping:
            self._state.assign(name, self.as_word(value), key)
        return value
