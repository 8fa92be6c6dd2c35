"""Unknown values, and what a run has assumed about them.

During evaluation each distinct unknown is one private-use character. It thus survives copying, joining and `eval`,
and two tests of the same unknown have the same text.
"""

import re

from msgspec import Struct

from kvdoctor.syntax.shell import limits
from kvdoctor.syntax.shell.words import UNKNOWN

_FIRST = 0xF0000
_CAPACITY = 60_000
_SYMBOL = re.compile("[\ufffc\U000f0000-\U0010ffff]")


class Fact(Struct, frozen=True, cache_hash=True):
    """A value is one of `values` or, with `excluded`, none of them."""

    values: frozenset[str] = frozenset()
    excluded: bool = True

    def permits(self, value: str) -> bool:
        return (value in self.values) != self.excluded

    def only(self) -> str | None:
        return next(iter(self.values)) if len(self.values) == 1 and not self.excluded else None

    def without(self, value: str) -> "Fact":
        return Fact(self.values | {value} if self.excluded else self.values - {value}, self.excluded)

    def union(self, other: "Fact") -> "Fact":
        if not self.excluded and not other.excluded:
            return Fact(self.values | other.values, excluded=False)
        mentioned = self.values | other.values
        return Fact(frozenset(value for value in mentioned if not self.permits(value) and not other.permits(value)))


class Question(Struct, frozen=True, cache_hash=True):
    """The value of `subject`; or whether it matches `pattern`; or, with `is_command`, whether it succeeds."""

    subject: str
    pattern: str = ""
    is_command: bool = False


Facts = dict[Question, Fact]
ANYTHING = Fact()
YES = Fact(frozenset({"yes"}), excluded=False)
NO = Fact(frozenset({"yes"}))


def is_known(text: str) -> bool:
    return text.isascii() or not _SYMBOL.search(text)


def is_symbol(text: str) -> bool:
    return len(text) == 1 and not is_known(text)


def conceal(text: str) -> str:
    return text if text.isascii() else _SYMBOL.sub(UNKNOWN, text)


class Symbols:
    """Hands out symbols. Each has an optional twin, for `${NAME:-}`: open in a test, and otherwise empty."""

    def __init__(self) -> None:
        self._symbols: dict[tuple[str, object], str] = {}
        self._labels: dict[str, str] = {}
        self._inputs: set[str] = set()

    def unknown(self, label: str, identity: object = None) -> str:
        if (label, identity) not in self._symbols:
            limits.check(len(self._symbols), _CAPACITY, "unknown values")
            symbol = chr(_FIRST + 2 * len(self._symbols))
            self._symbols[label, identity] = symbol
            self._labels[symbol] = self.spell(label)[:120]
        return self._symbols[label, identity]

    def input(self, name: str) -> str:
        """The symbol for a variable or positional that the caller may or may not supply."""
        symbol = self.unknown(f"${name}", "input")
        self._inputs.add(symbol)
        return symbol

    def adopt(self, text: str, label: str) -> str:
        """Give each UNKNOWN in outside text a symbol of its own."""
        return _SYMBOL.sub(lambda match: self.unknown(label, match.start()), text)

    def may_be_unset(self, text: str, facts: Facts) -> bool:
        """Whether `text` is an input that nothing shows the caller to have supplied."""
        symbol = self.for_test(text)
        return symbol in self._inputs and facts.get(Question(symbol), ANYTHING).permits("")

    def optional(self, symbol: str) -> str:
        return chr(ord(symbol) | 1)

    def for_test(self, text: str) -> str:
        return text if text.isascii() else _SYMBOL.sub(lambda match: chr(ord(match[0]) & ~1), text)

    def resolve(self, text: str, facts: Facts, settle: bool = False) -> str:
        """Fill in what the run has assumed; with `settle`, optional inputs take their empty default."""

        def value(match: re.Match[str]) -> str:
            symbol = self.for_test(match[0])
            assumed = facts.get(Question(symbol), ANYTHING).only()
            if assumed is not None:
                return assumed
            return "" if settle and symbol != match[0] and self.may_be_unset(symbol, facts) else match[0]

        return text if text.isascii() else _SYMBOL.sub(value, text)

    def spell(self, text: str) -> str:
        spelled = _SYMBOL.sub(lambda match: self._labels.get(self.for_test(match[0]), "?"), text[:400])
        return " ".join(spelled.split())

    def describe(self, question: Question, fact: Fact) -> str:
        subject = self.spell(question.subject)
        if question.is_command:
            return f"`{subject}` {'succeeds' if fact == YES else 'fails'}"
        subject = re.sub(r"^\$(?=[A-Za-z_]\w*$)", "", subject)
        if question.pattern:
            pattern = self.spell(question.pattern).replace("\\", "")
            return f"{subject} {'matches' if fact == YES else 'does not match'} {pattern}"
        values = "|".join(value or '""' for value in sorted(fact.values))
        return f"{subject}{'!=' if fact.excluded else '='}{values}"
