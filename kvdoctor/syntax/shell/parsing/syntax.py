"""The parsed form of a script."""

from __future__ import annotations

from msgspec import Struct


class Literal(Struct):
    text: str
    quoted: bool = False


class Parameter(Struct):
    """`$name`, or `${<prefix>name[index]<operator>operand/replacement}`."""

    name: str
    quoted: bool = False
    prefix: str = ""
    index: Parts | None = None
    operator: str = ""
    operand: Parts = ()
    replacement: Parts = ()


class Substitution(Struct):
    """`$(source)` or backquotes; `is_path` for `<(source)`."""

    source: str
    line: int
    quoted: bool = False
    is_path: bool = False


class Calculation(Struct):
    """`$((expression))`."""

    expression: Parts
    quoted: bool = False


Part = Literal | Parameter | Substitution | Calculation
Parts = tuple[Part, ...]


class Token(Struct):
    """A word as written."""

    parts: Parts
    line: int
    source: str = ""


class Assignment(Struct):
    """`name[index]+=value` or `name=(elements)`; `token` is the same text read as a plain word."""

    name: str
    token: Token
    value: Token
    index: Parts | None = None
    append: bool = False
    elements: list[Token | Assignment] | None = None


class Redirect(Struct):
    """For a here-document, `target` is its body."""

    descriptor: str
    operator: str
    target: Token


class Simple(Struct):
    line: int
    words: list[Token | Assignment] = []
    redirects: list[Redirect] = []


class Test(Struct):
    """`[[ tokens ]]`."""

    tokens: list[Token]
    line: int


class Arithmetic(Struct):
    """`(( expression ))`."""

    expression: Token


class Block(Struct):
    statements: list[Node] = []


class Subshell(Struct):
    body: Node
    background: bool = False


class Redirected(Struct):
    body: Node
    redirects: list[Redirect]


class Negated(Struct):
    body: Node


class Pipeline(Struct):
    stages: list[Node]


class Chain(Struct):
    """`first && a || b`; each link says whether it runs after success."""

    first: Node
    links: list[tuple[bool, Node]]


class If(Struct):
    arms: list[tuple[Node, Node]]
    otherwise: Node


class CaseArm(Struct):
    patterns: list[Token]
    body: Node
    terminator: str


class Case(Struct):
    subject: Token
    arms: list[CaseArm]


class For(Struct):
    name: str
    items: list[Token]
    body: Node
    polls: bool = False  # it sleeps and can leave early


class While(Struct):
    condition: Node
    body: Node
    update: Node | None = None  # the third clause of `for ((;;))`
    parses_options: bool = False
    polls: bool = False


class Function(Struct, eq=False):
    name: str
    body: Node
    mentions: frozenset[str]


Node = (
    Simple | Test | Arithmetic | Block | Subshell | Redirected | Negated | Pipeline | Chain | If | Case | For | While
) | Function


class Program(Struct):
    """Top-level statements, each with the names that occur in it."""

    statements: list[tuple[Node, frozenset[str]]]
    error_line: int | None = None


def plain(word: Token | Assignment) -> Token:
    return word.token if isinstance(word, Assignment) else word
