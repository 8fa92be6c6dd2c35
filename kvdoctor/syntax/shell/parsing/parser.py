"""Builds statements from tree-sitter's parse of a script's outline."""

import re
from bisect import bisect_left
from functools import cache
from itertools import accumulate

import tree_sitter
import tree_sitter_bash
from tree_sitter import Node as TreeNode

from kvdoctor.syntax.shell import limits
from kvdoctor.syntax.shell.parsing import syntax
from kvdoctor.syntax.shell.parsing.outline import Outliner, Piece
from kvdoctor.syntax.shell.parsing.syntax import Block, Literal, Node, Parameter, Part, Simple, Token, plain

ANY_NAME = "*"
"""Among a statement's mentions when it can read variables that it does not name."""

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_INDIRECTION = re.compile(r"\$\{!\w+[^\w\[]|^(?:eval|source|\.) ")


@cache
def _language() -> tree_sitter.Language:
    return tree_sitter.Language(tree_sitter_bash.language())


def parse(text: str, first_line: int, one_line: bool = False) -> syntax.Program:
    """Parse as much as can be parsed. With `one_line`, everything is placed on `first_line`."""
    limits.check(len(text), limits.MAX_SCRIPT_CHARACTERS, "characters")
    outliner = Outliner(re.sub(r"\r\n?|[^\S \t\n]", _plain_space, text), first_line, one_line)
    builder = _Builder([*outliner.outline(), Piece("\n", outliner.line)])
    root = tree_sitter.Parser(_language()).parse(builder.outline.encode()).root_node
    statements = builder.top_level(root)
    return syntax.Program(statements, outliner.error_line or builder.error_line(root))


def _plain_space(match: re.Match[str]) -> str:
    return "\n" if match[0].startswith("\r") else " "


class _Builder:
    def __init__(self, pieces: list[Piece]) -> None:
        self._pieces = pieces
        spellings = [piece.text if piece.text == "\n" else piece.text + " " for piece in pieces]
        self._starts = [0, *accumulate(map(len, spellings))]
        self.outline = "".join(spellings)
        self._depth = 0
        self._stray_keyword_line: int | None = None

    def top_level(self, root: TreeNode) -> list[tuple[Node, frozenset[str]]]:
        children = [child for child in root.children if child.is_named]
        if not children:
            return []
        # A here-document's body lies after its statement, so each statement's text runs up to the next one.
        ends = [*(child.start_byte for child in children[1:]), len(self.outline)]
        return [
            (self._listed(child), self._mentions(child.start_byte, end))
            for child, end in zip(children, ends, strict=True)
        ]

    def error_line(self, node: TreeNode) -> int | None:
        if not node.has_error:
            return self._stray_keyword_line
        while not node.is_error and (faulty := [child for child in node.children if child.has_error]):
            if faulty[0].is_missing:  # the line that opened the block says more than the end of the file
                break
            node = faulty[0]
        return self._line(node)

    def _line(self, node: TreeNode) -> int:
        return self._pieces[min(bisect_left(self._starts, node.start_byte), len(self._pieces) - 1)].line

    def _between(self, start: int, end: int) -> list[Piece]:
        return self._pieces[bisect_left(self._starts, start) : bisect_left(self._starts, end)]

    def _mentions(self, start: int, end: int) -> frozenset[str]:
        sources = [piece.source for piece in self._between(start, end)]
        names = set(_NAME.findall(" ".join(sources)))
        if any(_INDIRECTION.search(source) for source in sources):
            names.add(ANY_NAME)
        return frozenset(names)

    def _leaves(self, node: TreeNode | None) -> list[Node]:
        pieces = self._between(node.start_byte, node.end_byte) if node else []
        return [piece.node for piece in pieces if piece.node is not None]

    def _tokens(self, node: TreeNode | None) -> list[Token]:
        return [plain(word) for leaf in self._leaves(node) if isinstance(leaf, Simple) for word in leaf.words]

    def _block(self, nodes: list[TreeNode]) -> Node:
        statements = [self._listed(node) for node in nodes if node.is_named]
        return statements[0] if len(statements) == 1 else Block(statements)

    def _listed(self, node: TreeNode) -> Node:
        following = bisect_left(self._starts, node.end_byte)
        in_background = following < len(self._pieces) and self._pieces[following].text == "&"
        statement = self._statement(node)
        return syntax.Subshell(statement, background=True) if in_background else statement

    def _statement(self, node: TreeNode | None) -> Node:
        if node is None:
            return Block()
        self._depth += 1
        limits.check_nesting(self._depth, self._line(node))
        statement = self._convert(node)
        self._depth -= 1
        return statement

    def _convert(self, node: TreeNode) -> Node:
        match node.type:
            case "list":
                return self._chain(node)
            case "pipeline":
                return syntax.Pipeline([self._statement(stage) for stage in node.named_children])
            case "negated_command":
                return syntax.Negated(Block([self._statement(child) for child in node.named_children]))
            case "subshell":
                return syntax.Subshell(self._block(node.children))
            case "redirected_statement" if node.child_by_field_name("body"):
                return self._redirected(self._statement(node.child_by_field_name("body")), node)
            case "if_statement":
                return self._if(node)
            case "case_statement":
                return self._case(node)
            case "for_statement":
                return self._for(node)
            case "while_statement":
                return self._while(node)
            case "function_definition":
                name = "".join(token.source for token in self._tokens(node.child_by_field_name("name")))
                body = self._redirected(self._statement(node.child_by_field_name("body")), node)
                return syntax.Function(name, body, self._mentions(node.start_byte, node.end_byte))
            case "compound_statement" | "do_group" | "ERROR":
                return self._block(node.children)
        leaves = self._leaves(node)
        if not leaves:  # tree-sitter takes an unmatched `fi` or `done` for a command
            self._stray_keyword_line = self._stray_keyword_line or self._line(node)
        return leaves[0] if len(leaves) == 1 else Block(leaves)

    def _redirected(self, body: Node, node: TreeNode) -> Node:
        leaves = [leaf for child in node.children_by_field_name("redirect") for leaf in self._leaves(child)]
        redirects = [redirect for leaf in leaves if isinstance(leaf, Simple) for redirect in leaf.redirects]
        return _redirect_last(body, redirects) if redirects else body

    def _chain(self, node: TreeNode) -> Node:
        links = []
        while node.type == "list" and len(node.named_children) > 1:
            after_success = any(child.type == "&&" for child in node.children)
            links.append((after_success, self._statement(node.named_children[-1])))
            node = node.named_children[0]
        first = Block(self._leaves(node)) if node.type == "list" else self._statement(node)
        return syntax.Chain(first, links[::-1])

    def _if(self, node: TreeNode) -> Node:
        clauses = [node, *(child for child in node.children if child.type == "elif_clause")]
        arms = []
        for clause in clauses:
            children = [child for child in clause.children if child.type not in ("elif_clause", "else_clause")]
            then = next((place for place, child in enumerate(children) if child.type == "then"), len(children))
            arms.append((self._block(children[:then]), self._block(children[then:])))
        otherwise = [part for child in node.children if child.type == "else_clause" for part in child.children]
        return syntax.If(arms, self._block(otherwise))

    def _case(self, node: TreeNode) -> Node:
        arms = []
        for item in node.children:
            if item.type == "case_item":
                values = item.children_by_field_name("value")
                patterns = [token for value in values for token in self._tokens(value)]
                body = self._block([child for child in item.children if child not in values])
                arms.append(syntax.CaseArm(patterns, body, item.children[-1].type))
        subject = self._tokens(node.child_by_field_name("value"))
        return syntax.Case(subject[0], arms) if subject else Block()

    def _for(self, node: TreeNode) -> Node:
        variable = node.child_by_field_name("variable")
        body = self._statement(node.child_by_field_name("body"))
        for leaf in self._leaves(variable):
            if isinstance(leaf, syntax.Arithmetic):
                return _counting_loop(leaf.expression, body, self._polls(node))
        items = [token for value in node.children_by_field_name("value") for token in self._tokens(value)]
        if not any(child.type == "in" for child in node.children):
            items = [Token((Parameter("@", quoted=True),), self._line(node))]
        return syntax.For("".join(token.source for token in self._tokens(variable)), items, body, self._polls(node))

    def _while(self, node: TreeNode) -> Node:
        condition = self._block(node.children_by_field_name("condition"))
        if node.children[0].type == "until":
            condition = syntax.Negated(condition)
        parses_options = not self._mentions(node.start_byte, node.end_byte).isdisjoint(("shift", "getopts"))
        body = self._statement(node.child_by_field_name("body"))
        return syntax.While(condition, body, parses_options=parses_options, polls=self._polls(node))

    def _polls(self, loop: TreeNode) -> bool:
        names = self._mentions(loop.start_byte, loop.end_byte)
        return "sleep" in names and not names.isdisjoint(("break", "return"))


def _redirect_last(body: Node, redirects: list[syntax.Redirect]) -> Node:
    """tree-sitter hangs a redirection on a whole list or pipeline; it belongs to the last command."""
    if isinstance(body, syntax.Chain) and body.links:
        after_success, last = body.links[-1]
        return syntax.Chain(body.first, [*body.links[:-1], (after_success, _redirect_last(last, redirects))])
    if isinstance(body, syntax.Pipeline) and body.stages:
        return syntax.Pipeline([*body.stages[:-1], _redirect_last(body.stages[-1], redirects)])
    return syntax.Redirected(body, redirects)


def _counting_loop(header: Token, body: Node, polls: bool) -> Node:
    clauses: list[list[Part]] = [[]]
    for part in header.parts:
        if part == Literal(";", True):
            clauses.append([])
        else:
            clauses[-1].append(part)
    if len(clauses) != 3:
        return body
    start, condition, update = (syntax.Arithmetic(Token(tuple(parts), header.line)) for parts in clauses)
    endless = all(isinstance(part, Literal) and part.text.isspace() for part in clauses[1])
    return Block([start, syntax.While(Block() if endless else condition, body, update, polls=polls)])
