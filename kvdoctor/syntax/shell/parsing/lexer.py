"""Reads one word: quotes, escapes and expansions."""

import re
from abc import ABC, abstractmethod
from bisect import bisect_left

from kvdoctor.syntax.shell import limits
from kvdoctor.syntax.shell.parsing.escapes import decode_escapes
from kvdoctor.syntax.shell.parsing.syntax import Calculation, Literal, Parameter, Part, Parts, Substitution, Token

WORD_END = " \t\n;&|<>()"

_ORDINARY = re.compile(r"[\w.,=-]+|.", re.DOTALL)
_BARE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*|[0-9@*#?$!-]")
_BRACED_NAME = re.compile(r"([#!](?=[\w@*]))?([A-Za-z_][A-Za-z0-9_]*|[0-9]{1,4}|[@*#?$!-])")
_OPERATOR = re.compile(r":?[-=+?]|##?|%%?|/[/#%]?|\^\^?|,,?|[:@]")
_SINGLE_QUOTED = re.compile(r"'([^']*)('?)")
_ANSI_QUOTED = re.compile(r"\$'((?:[^'\\]|\\.)*)('?)", re.DOTALL)
_BACKQUOTED = re.compile(r"`((?:[^`\\]|\\.)*)(`?)", re.DOTALL)
_OPENERS = {")": "(", "]": "["}


class WordLexer(ABC):
    def __init__(self, text: str, first_line: int, one_line: bool) -> None:
        self.text = text
        self.position = 0
        self.error_line: int | None = None
        self._depth = 0
        self._first_line = first_line
        self._newlines = [] if one_line else [match.start() for match in re.finditer("\n", text)]

    @abstractmethod
    def skip_commands(self) -> None:
        """Move to the parenthesis that closes a command substitution."""

    @property
    def line(self) -> int:
        return self._first_line + bisect_left(self._newlines, self.position)

    def at(self, prefix: str | tuple[str, ...]) -> bool:
        return self.text.startswith(prefix, self.position)

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = pattern.match(self.text, self.position)
        if match:
            self.position = match.end()
        return match

    def close(self, closer: str, opened_on: int) -> None:
        if self.at(closer):
            self.position += len(closer)
        else:
            self.note_error(opened_on)

    def note_error(self, line: int) -> None:
        self.error_line = self.error_line or line

    def token(self, until: str = WORD_END, quoted: bool = False, nested: bool = False) -> Token:
        start, line = self.position, self.line
        parts = self.parts(until, quoted, nested)
        return Token(parts, line, self.text[start : self.position])

    def parts(self, until: str, quoted: bool = False, nested: bool = False) -> Parts:
        """Read up to a character of `until`; with `nested`, brackets opened on the way must close first."""
        self._depth += 1
        limits.check_nesting(self._depth, self.line)
        parts: list[Part] = []
        open_brackets = 0
        while self.position < len(self.text):
            character = self.text[self.position]
            if not quoted and not nested and self.at(("<(", ">(")):
                parts.append(self._substitution(quoted, is_path=True))
                continue
            if until == WORD_END and self.at(("@(", "+(", "?(", "*(", "!(")):
                parts.extend(self._pattern_group())
                continue
            if character in until and not open_brackets:
                break
            if nested and character == _OPENERS[until[0]]:
                open_brackets += 1
            elif nested and character == until[0]:
                open_brackets -= 1
            parts.extend(self._part(character, until, quoted))
        self._depth -= 1
        return tuple(parts)

    def _part(self, character: str, until: str, quoted: bool) -> Parts:
        if character == "\\":
            return self._escape(until, quoted)
        if character == "$":
            return self._dollar(quoted)
        if character == "`":
            line = self.line
            source = re.sub(r"\\([$`\\])", r"\1", self._enclosed(_BACKQUOTED))
            return (Substitution(source, line, quoted),)
        if character == '"' and until:  # in a here-document, quotes are text
            return self._double_quoted()
        if character == "'" and not quoted:
            return (Literal(self._enclosed(_SINGLE_QUOTED), True),)
        match = self.take(_ORDINARY)
        return (Literal(match[0] if match else "", quoted),)

    def _enclosed(self, pattern: re.Pattern[str]) -> str:
        line = self.line
        match = self.take(pattern)
        if not match or not match[2]:
            self.note_error(line)
        return match[1] if match else ""

    def _escape(self, until: str, quoted: bool) -> Parts:
        escaped = self.text[self.position + 1 : self.position + 2]
        self.position += 1 + len(escaped)
        if escaped == "\n":
            return ()
        special = "$`\\" + until + ('"' if until else "")
        return (Literal("\\" + escaped if quoted and escaped not in special else escaped, True),)

    def _double_quoted(self) -> Parts:
        line = self.line
        self.position += 1
        parts = self.parts('"', quoted=True)
        self.close('"', line)
        return parts or (Literal("", True),)

    def _pattern_group(self) -> Parts:
        line, opener = self.line, self.text[self.position : self.position + 2]
        self.position += 2
        parts = self.parts(")", nested=True)
        self.close(")", line)
        return (Literal(opener), *parts, Literal(")"))

    def _dollar(self, quoted: bool) -> Parts:
        line = self.line
        if self.at("$(("):
            self.position += 3
            expression = self.parts(")", quoted=True, nested=True)
            if not self.at("))"):  # it was `$( (subshell) ...)` after all
                self.close(")", line)
                self.skip_commands()
                self.close(")", line)
                return (Substitution("(...)", line, quoted),)
            self.position += 2
            return (Calculation(expression, quoted),)
        if self.at("$("):
            return (self._substitution(quoted),)
        if self.at("${"):
            return (self._braced(quoted),)
        if self.at("$'") and not quoted:
            return (Literal(decode_escapes(self._enclosed(_ANSI_QUOTED)), True),)
        self.position += 1
        if self.at('"') and not quoted:
            return self._double_quoted()
        name = self.take(_BARE_NAME)
        return (Parameter(name[0], quoted) if name else Literal("$", quoted),)

    def _substitution(self, quoted: bool, is_path: bool = False) -> Substitution:
        self.position += 2
        start, line = self.position, self.line
        self.skip_commands()
        source = self.text[start : self.position]
        self.close(")", line)
        return Substitution(source, line, quoted, is_path)

    def _braced(self, quoted: bool) -> Parameter:
        line = self.line
        self.position += 2
        name = self.take(_BRACED_NAME)
        parameter = Parameter(name[2], quoted, name[1] or "") if name else Parameter("", quoted)
        if self.at("["):
            self.position += 1
            parameter.index = self.parts("]", nested=True)
            self.close("]", line)
        operator = self.take(_OPERATOR)
        parameter.operator = operator[0] if operator else ""
        if parameter.operator.startswith("/"):
            parameter.operand = self.parts("/}")
            if self.at("/"):
                self.position += 1
                parameter.replacement = self.parts("}")
        else:
            is_pattern = parameter.operator.startswith(("#", "%"))
            parameter.operand = self.parts("}", quoted and not is_pattern)
        self.close("}", line)
        return parameter
