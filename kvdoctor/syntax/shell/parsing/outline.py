"""Reduces a script to keywords, operators and numbered placeholders.

tree-sitter-bash misreads words that launch scripts are full of (JSON in a default, `$a$b/c`, a backquoted comment,
arguments after a redirection), so it is given only this outline and the words are read here.
"""

import re

from msgspec import Struct

from kvdoctor.syntax.shell import limits
from kvdoctor.syntax.shell.parsing.lexer import WordLexer
from kvdoctor.syntax.shell.parsing.syntax import Arithmetic, Assignment, Literal, Redirect, Simple, Test, Token

_BLANKS = re.compile(r"(?:[ \t]|\\\n)*(?:#[^\n]*)?")
_BLANK_LINES = re.compile(r"(?:\s|\\\n|#[^\n]*)*")
_OPERATOR = re.compile(r";;&|;;|;&|&&|\|\||\|&|[;&|()\n]")
_REDIRECT = re.compile(r"([0-9]{0,3})(<<<|<<-|<<|&>>|&>|>>|>&|<&|<>|>\||[<>](?!\())")
_KEYWORD = re.compile(
    r"(?:if|then|elif|else|fi|for|select|while|until|do|done|case|esac|in|function|time|[{}!])(?=[\s;&|<>()]|$)"
)
_ASSIGNED = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)(?=\+?=|\[[^\s=]{1,200}\]\+?=)")
_KEYED_ELEMENT = re.compile(r"()(?=\[[^\n=]{1,200}\]\+?=)")
_EQUALS = re.compile(r"\+?=")
_TEST_START = re.compile(r"\[\[(?=\s)")
_TEST_END = re.compile(r"\]\](?=[\s;&|<>)]|$)")
_TEST_OPERATOR = re.compile(r"&&|\|\||[()<>;&|]")
_CLOSERS = ("}", ")", "fi", "done", "esac")
_NEED_SEPARATOR = ("}", "fi", "done", "then", "do", "else", "elif")


class Piece(Struct):
    """A keyword or operator, or a placeholder (`w12`) with the node that it stands for."""

    text: str
    line: int
    node: Simple | Test | Arithmetic | None = None
    source: str = ""
    start: int = -1
    end: int = -1
    """Its span in the text. That of a line end takes in the here-documents that follow."""


class Outliner(WordLexer):
    def __init__(self, text: str, first_line: int, one_line: bool) -> None:
        super().__init__(text, first_line, one_line)
        self._heredocs: list[Redirect] = []

    def skip_commands(self) -> None:
        waiting, self._heredocs = self._heredocs, []
        self.outline(in_substitution=True)
        self._heredocs = waiting

    def outline(self, in_substitution: bool = False) -> list[Piece]:
        pieces: list[Piece] = []
        open_parentheses = 0
        in_pattern = False
        while self.take(_BLANKS) and self.position < len(self.text):
            if in_substitution and self.at(")") and not in_pattern and not open_parentheses:
                break
            start, line, count = self.position, self.line, len(pieces)
            if self._is_keyword(pieces, in_pattern) and (keyword := self.take(_KEYWORD)):
                if keyword[0] in ("in", "esac"):
                    in_pattern = keyword[0] == "in" and _heads(pieces, "case")
                if keyword[0] in _NEED_SEPARATOR and pieces and _is_compound_end(pieces[-1]):
                    pieces.append(Piece(";", line))  # optional in bash, but not in tree-sitter's grammar
                if keyword[0] != "time":
                    pieces.append(Piece(keyword[0], line))
            elif self.at("((") or self.at(("&>", "<", ">")) or not (operator := self.take(_OPERATOR)):
                self._extend(pieces, line)
                pieces[-1].source += self.text[start : self.position] + " "
            else:
                if operator[0] in "()" and not in_pattern:
                    open_parentheses += 1 if operator[0] == "(" else -1
                    limits.check_nesting(open_parentheses, line)
                in_pattern = operator[0] in (";;", ";&", ";;&") or (in_pattern and operator[0] != ")")
                if operator[0] == "\n" and _heads(pieces, "case"):
                    continue
                pieces.append(Piece(operator[0], line))
                if operator[0] == "\n":
                    pieces[-1].source = self._read_heredocs()
            for piece in pieces[count:]:
                piece.start, piece.end = start, self.position
            if pieces and pieces[-1].node:
                pieces[-1].end = self.position
        return pieces

    def _is_keyword(self, pieces: list[Piece], in_pattern: bool) -> bool:
        keyword = _KEYWORD.match(self.text, self.position)
        if not keyword:
            return False
        if keyword[0] == "in":
            return _heads(pieces, "for", "select", "case")
        if in_pattern:
            return keyword[0] == "esac"
        if keyword[0] == "time" and self.text.startswith(" -", keyword.end()):
            return False
        if not pieces or _heads(pieces, "for", "select", "function"):
            return True
        return not isinstance(pieces[-1].node, Simple) and pieces[-1].text not in ("in", "case", "for", "function")

    def _extend(self, pieces: list[Piece], line: int) -> None:
        """Read a word or redirection into the current command, or start the next one."""
        last = pieces[-1] if pieces else Piece("", line)
        name = f"w{len(pieces)}"
        if self.at("(("):
            self.position += 2
            pieces.append(Piece(name, line, Arithmetic(self.token(")", quoted=True, nested=True))))
            self.close("))", line)
            return
        if last.node is None and self.take(_TEST_START):
            pieces.append(Piece(name, line, self._test(line)))
            return
        redirect = self._redirect()
        command = last.node
        if not isinstance(command, Simple):
            command = Simple(line)
            follows_compound = redirect and _is_compound_end(last)
            pieces.append(Piece(f">{name}" if follows_compound else name, line, command))
        if redirect:
            command.redirects.append(redirect)
        else:
            command.words.append(self._word(_ASSIGNED))

    def _word(self, target: re.Pattern[str]) -> Token | Assignment:
        start, line = self.position, self.line
        name = self.take(target)
        if not name:
            return self.token()
        index = None
        if self.at("["):
            self.position += 1
            index = self.parts("]", nested=True)
            self.close("]", line)
        equals = self.take(_EQUALS)
        operator = equals[0] if equals else ""
        elements = self._elements() if self.at("(") and name[1] else None
        value = self.token()
        subscript = () if index is None else (Literal("["), *index, Literal("]"))
        parts = (Literal(name[1]), *subscript, Literal(operator), *value.parts)
        token = Token(parts, line, self.text[start : self.position])
        return Assignment(name[1], token, value, index, operator == "+=", elements) if equals else token

    def _elements(self) -> list[Token | Assignment]:
        line = self.line
        self.position += 1
        elements = []
        while self.take(_BLANK_LINES) and self.position < len(self.text) and not self.at(tuple(";&|<>()")):
            elements.append(self._word(_KEYED_ELEMENT))
        self.close(")", line)
        return elements

    def _test(self, line: int) -> Test:
        tokens: list[Token] = []
        while self.take(_BLANK_LINES) and not self.take(_TEST_END):
            if self.position >= len(self.text):
                self.note_error(line)
                break
            if tokens and tokens[-1].source == "=~":
                tokens.append(self.token(") \t\n", nested=True))
            elif operator := self.take(_TEST_OPERATOR):
                tokens.append(Token((Literal(operator[0]),), line, operator[0]))
            else:
                tokens.append(self.token())
        return Test(tokens, line)

    def _redirect(self) -> Redirect | None:
        match = self.take(_REDIRECT)
        if not match:
            return None
        self.take(_BLANKS)
        redirect = Redirect(match[1], match[2], self.token())
        if match[2] in ("<<", "<<-"):
            self._heredocs.append(redirect)
        return redirect

    def _read_heredocs(self) -> str:
        start = self.position
        waiting, self._heredocs = self._heredocs, []
        for redirect in waiting:
            redirect.target = self._heredoc(redirect.target, strip_tabs=redirect.operator == "<<-")
        return self.text[start : self.position]

    def _heredoc(self, marker: Token, strip_tabs: bool) -> Token:
        line = self.line
        delimiter = re.sub(r"""['"\\]""", "", marker.source)
        indent = "\t*" if strip_tabs else ""
        closing = re.compile(rf"^{indent}{re.escape(delimiter)}(?:\n|\Z|(?=\)))", re.MULTILINE)
        end = closing.search(self.text, self.position)
        if not end:
            self.note_error(marker.line)
        body = self.text[self.position : end.start() if end else len(self.text)]
        self.position = end.end() if end else len(self.text)
        if strip_tabs:
            body = re.sub(r"(?m)^\t+", "", body)
        if delimiter != marker.source:
            return Token((Literal(body, True),), line)
        reader = Outliner(body, line, one_line=not self._newlines)
        reader._depth = self._depth + 1
        return Token(reader.parts("", quoted=True), line)


def _is_compound_end(piece: Piece) -> bool:
    return piece.text in _CLOSERS or isinstance(piece.node, Test | Arithmetic)


def _heads(pieces: list[Piece], *keywords: str) -> bool:
    """Whether the outline so far ends in one of `keywords` and its word."""
    return len(pieces) > 1 and pieces[-2].text in keywords and pieces[-1].node is not None
