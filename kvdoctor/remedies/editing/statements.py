"""The statements of a script, with their spans, the names that they assign and the names that they mention.

A Makefile, a Dockerfile, a unit and a file of variables are close enough to shell to be read the same way.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache
from pathlib import PurePosixPath

from kvdoctor.errors import InputError
from kvdoctor.remedies.editing.splices import splice_between
from kvdoctor.syntax.shell import ShellError, Word, unwrap
from kvdoctor.syntax.shell.assignments import DECLARERS
from kvdoctor.syntax.shell.parsing.outline import Outliner, Piece
from kvdoctor.syntax.shell.parsing.syntax import Simple, plain

_INI_SECTION = re.compile(r"^\[(?:Service|program:.*)\]", re.MULTILINE)
_REST_OF_LINE = re.compile(r"[ \t]*(?:#.*)?(?:\n|\Z)")
_LOGICAL_LINE = re.compile(r"(?:\\\n|.)*\n?")
_TARGET = re.compile(r"""(?:[Ee]nvironment=)?["']?([A-Za-z_]\w*)(?:\[[^\]]*\])?[+?:]?=""")
_SPACED_TARGET = re.compile(r"(?:export |override )?(\w+) [+?:]?=|(?:ENV|ARG) (\w+)(?: |$)")
_DEFAULTED = re.compile(r"\$\{(\w+):?=")
_NAMES = tuple(map(re.compile, (r"\$[{(]?[#!]?([A-Za-z_]\w*)", r"(?<![\w-])\w+(?![\w-])", r"[\w.@-]+")))
_DEFINERS = (*DECLARERS, "ENV", "ARG", ":", "")
_DIRECTIVE = re.compile(r"(?:Exec\w+|command)=")
_NEEDS_A_COMMAND = ("&&", "||", "|", "|&", "!", "if", "elif", "while", "until")
_OPENERS = ("then", "else", "do", "{", "(")
_CLOSERS = ("fi", "else", "elif", "done", "}", ")")


def names_in(text: str) -> set[str]:
    """Whatever could be a variable, a file or an object. A positional keeps its `$`."""
    names = {name for pattern in _NAMES for name in pattern.findall(text)}
    names |= {f"${each}" for each in re.findall(r"\$\{?([\d@*])", text.replace("$*", "$@"))}
    return names | set(re.findall(r"\w+", text)) if "((" in text else names


class Statement:
    def __init__(self, piece: Piece, text: str, loop_variable: str = "") -> None:
        self.start, self.end = piece.start, piece.end
        self.lines = range(piece.line, piece.line + text.count("\n", piece.start, piece.end) + 1)
        node = piece.node if isinstance(piece.node, Simple) else None
        self.arguments = [plain(word).source for word in node.words] if node else ["[[", piece.source]
        self.redirects = [each.operator + each.target.source for each in node.redirects] if node else []
        self._loop_variable = loop_variable

    @property
    def words(self) -> list[str]:
        return [*self.arguments, *self.redirects]

    @cached_property
    def command(self) -> list[str]:
        """Its words from the program on, without assignments and wrappers."""
        words = list(self.arguments)
        if words and _DIRECTIVE.match(words[0]):
            words[0] = words[0].partition("=")[2]
        while words and _TARGET.match(words[0].lstrip("@-")):
            words.pop(0)
        return [word.text for word in unwrap([Word(word.lstrip("@")) for word in words], {})[0]]

    @property
    def program(self) -> str:
        return self.command[0].rpartition("/")[2] if self.command else ""

    @cached_property
    def only_assigns(self) -> bool:
        return bool(self.program in _DEFINERS or self._sole_target)

    def assigned_by(self, word: str) -> set[str]:
        """The variables that outlive the statement and take their value from this word of it."""
        if self._sole_target or not self.only_assigns:
            return {self._sole_target} - {""}
        target = _TARGET.match(word)
        return {target[1]} if target else {word} if word.isidentifier() else set(_DEFAULTED.findall(word))

    @property
    def assigned(self) -> set[str]:
        return {name for word in self.arguments for name in self.assigned_by(word)} - set(_DEFINERS)

    @property
    def written_files(self) -> set[str]:
        paths = [each.lstrip(">") for each in self.redirects if each.startswith(">") and "&" not in each]
        paths += [word for word in self.command[1:] if self.program == "tee" and not word.startswith("-")]
        return {PurePosixPath(path.strip("\"'")).name.strip("${}") for path in paths} - {"null"}

    @cached_property
    def mentions(self) -> list[set[str]]:
        """For each word, the names that it reads."""
        return [names_in(self._value_of(word)) for word in self.words]

    def _value_of(self, word: str) -> str:
        if self.only_assigns and word in self.assigned:
            return ""
        target = _TARGET.match(word)
        return word[target.end() :] if target else word

    @cached_property
    def _sole_target(self) -> str:
        spaced = _SPACED_TARGET.match(" ".join(self.arguments[:3]))
        if self.program == "read":
            return self.arguments[-1]
        return (spaced[1] or spaced[2]) if spaced else self._loop_variable


class Script:
    def __init__(self, text: str, first_line: int = 1, by_line: bool = False) -> None:
        """Raises InputError past the shell's limits."""
        self.text = text
        self._by_line = by_line or bool(_INI_SECTION.search(text))
        try:
            whole = Outliner(text, first_line, False)
            self._pieces = [] if self._by_line else whole.outline()
            self._by_line = self._by_line or bool(whole.error_line)
            if self._by_line:
                self._pieces = list(_pieces_by_line(text, first_line))
        except ShellError as error:
            raise InputError(str(error)) from None
        self._starts = [piece.start for piece in self._pieces]
        self.functions: set[str] = set()
        self.statements = list(self._statements())

    def mentioning(self, name: str) -> list[Statement]:
        return self._by_mention.get(name, [])

    def at_line(self, line: int) -> list[Statement]:
        index = bisect_left(self.statements, line, key=lambda each: each.lines[-1])
        return [each for each in self.statements[index : index + 16] if line in each.lines]

    @cached_property
    def is_dockerfile(self) -> bool:
        return any(each.program == "FROM" for each in self.statements)

    def without(self, statement: Statement) -> str:
        """A branch, a function or a list needs a command in its place, and `:` succeeds just as an assignment does."""
        text = self.text
        start = text.rfind("\n", 0, statement.start) + 1
        rest = _REST_OF_LINE.match(text, statement.end)
        is_alone = rest and not text[start : statement.start].strip() and not text.endswith("\\\n", 0, start)
        if rest and is_alone and self.can_lose(statement):
            return text[:start] + text[rest.end() :]
        return f"{text[: statement.start]}:{text[statement.end :]}"

    def can_lose(self, statement: Statement) -> bool:
        """Whether every other command runs as before without it."""
        before = self._neighbour(bisect_left(self._starts, statement.start) - 1, -1)
        after = self._neighbour(bisect_left(self._starts, statement.end), 1)
        is_linked = before in _NEEDS_A_COMMAND or after in ("&&", "||", "|", "then", "do")
        if is_linked or (before in _OPENERS and after in _CLOSERS):
            return False
        index = bisect_left(self.statements, statement.start, key=lambda each: each.start)
        if any("$?" in word for each in self.statements[index + 1 : index + 2] for word in each.words):
            return False
        if not index or after not in (*_CLOSERS, ";;", ""):
            return True
        # The last statement of a function, a branch or a sourced file gives it its exit status.
        previous = self.statements[index - 1]
        link = self._neighbour(bisect_left(self._starts, previous.start) - 1, -1)
        return before not in _CLOSERS and link not in ("&&", "||") and (previous.only_assigns or not after)

    def changes(self, edited: str) -> list[tuple[Statement | None, Statement | None]]:
        """Each statement that differs, before and after. Raises InputError if the flow of control would differ."""
        splice = splice_between(self.text, edited)
        start, end = self._lines_around(splice.start, splice.end)
        line = self._pieces[0].line + self.text.count("\n", self._pieces[0].start, start) if self._pieces else 1
        old = Script(self.text[start:end], line, self._by_line)
        new = Script(edited[start : end + len(edited) - len(self.text)], line, self._by_line)
        for each in old.statements:
            each.start, each.end = each.start + start, each.end + start
        if old._by_line == new._by_line and old._shape() == new._shape():
            pairs = zip(old.statements, new.statements, strict=True)
            return [(before, after) for before, after in pairs if before.words != after.words]
        for longer, shorter in ((old, new), (new, old)):
            for each in longer.statements:
                rest = [other.words for other in longer.statements if other is not each]
                if (
                    rest == [other.words for other in shorter.statements]
                    and longer._operators() == shorter._operators()
                ):
                    if longer is old and self.can_lose(each):
                        return [(each, None)]
                    if (
                        longer is new
                        and self._neighbour(bisect_left(self._starts, splice.start) - 1, -1) not in _NEEDS_A_COMMAND
                    ):
                        return [(None, each)]
        raise InputError("the edit would change when other commands run")

    @cached_property
    def _by_mention(self) -> dict[str, list[Statement]]:
        found: dict[str, list[Statement]] = defaultdict(list)
        for statement in self.statements:
            for name in set().union(*statement.mentions):
                found[name].append(statement)
        return found

    def _statements(self) -> Iterator[Statement]:
        on_line: list[Statement] = []
        texts = ["", "", "", *(piece.text for piece in self._pieces), "", ""]
        for index, piece in enumerate(self._pieces):
            if piece.text == "\n":
                for each in on_line:
                    each.redirects += [piece.source] * any(word.startswith("<<") for word in each.redirects)
                on_line = []
            elif piece.node and (texts[index + 2] == "function" or texts[index + 4 : index + 6] == ["(", ")"]):
                self.functions.add(piece.source.strip())
            elif piece.node and not (texts[index + 2] == "for" and isinstance(piece.node, Simple)):
                is_list = texts[index] == "for" and texts[index + 2] == "in"
                on_line.append(Statement(piece, self.text, self._pieces[index - 2].source.strip() if is_list else ""))
                yield on_line[-1]

    def _shape(self) -> str:
        return re.sub(r"\n+", "\n", "".join("w" if each.node else each.text for each in self._pieces)).strip()

    def _operators(self) -> list[str]:
        return [each.text for each in self._pieces if not each.node and each.text != "\n"]

    def _neighbour(self, index: int, step: int) -> str:
        while 0 <= index < len(self._pieces) and self._pieces[index].text in ("\n", ";"):
            index += step
        return self._pieces[index].text if 0 <= index < len(self._pieces) else ""

    def _lines_around(self, start: int, end: int) -> tuple[int, int]:
        """Whole lines, and one more, since a stray backslash would join that to the last."""
        pieces = self._pieces
        first = bisect_left(self._starts, start) - 1
        while first >= 0 and not (pieces[first].text == "\n" and pieces[first].end <= start):
            first -= 1
        following = (each.end for each in pieces[bisect_left(self._starts, end) :] if each.text == "\n")
        next(following, None)
        return pieces[first].end if first >= 0 else 0, next(following, len(self.text))


@lru_cache(maxsize=256)
def script_of(text: str, first_line: int = 1) -> Script:
    """Shared, and not to be changed."""
    return Script(text, first_line)


def script_in(word: str) -> str:
    """The text of a quoted word or a here-document, for when it is a script itself."""
    word = word.partition("=")[2] if _TARGET.match(word) else word
    if word.startswith('"') and word.endswith('"'):
        return re.sub(r'\\(["$`\\])', r"\1", word[1:-1])
    return word[1:-1] if word.startswith("'") and word.endswith("'") else word


def _pieces_by_line(text: str, line: int) -> Iterator[Piece]:
    """For a text in which an apostrophe need not be a quote."""
    for match in _LOGICAL_LINE.finditer(text):
        written = match[0].removesuffix("\n")
        for piece in Outliner(written, line, False).outline():
            piece.start, piece.end = piece.start + match.start(), piece.end + match.start()
            yield piece
        yield Piece("\n", line, start=match.start() + len(written), end=match.end())
        line += match[0].count("\n")
