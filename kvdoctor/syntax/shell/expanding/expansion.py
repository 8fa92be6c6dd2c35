"""Turns written words into values."""

import re
from collections.abc import Callable, Iterable

from msgspec import Struct

from kvdoctor.syntax.shell import limits, variables
from kvdoctor.syntax.shell.context import Context
from kvdoctor.syntax.shell.expanding import patterns
from kvdoctor.syntax.shell.expanding.arithmetic import calculate
from kvdoctor.syntax.shell.expanding.braces import expand_braces
from kvdoctor.syntax.shell.expanding.transforms import transform, window
from kvdoctor.syntax.shell.parsing.syntax import Calculation, Literal, Parameter, Part, Parts, Substitution, Token
from kvdoctor.syntax.shell.state import CAPTURE, State, Undecided, inputs_of, joined
from kvdoctor.syntax.shell.symbols import ANYTHING, Question, is_known, is_symbol
from kvdoctor.syntax.shell.words import Word

_BLANKS = " \t\n"
_WHOLE_ARRAY = ((Literal("@"),), (Literal("*"),))
_REFERENCE = re.compile(r"(\w+)(?:\[(.+)\])?", re.ASCII)


class _Piece(Struct):
    value: Word
    quoted: bool
    splits: bool = False
    starts_word: bool = False  # the second and later elements of "$@"


class Expander:
    """Expands words in one state, which `${a:=b}`, `$((a++))` and substitutions may change."""

    def __init__(self, context: Context, state: State) -> None:
        self._context = context
        self._state = state
        self._line = context.line

    def words(self, tokens: Iterable[Token]) -> list[Word]:
        """Expand as arguments: with braces and word splitting."""
        words: list[Word] = []
        for token in tokens:
            self._line = token.line
            for parts in expand_braces(token.parts):
                words += self._split(self._pieces(parts))
                limits.check_words(len(words), token.line)
        self._context.spend(len(words) // 8)
        return words

    def text(self, token: Token) -> Word:
        """Expand as the right side of an assignment: to exactly one word."""
        self._line = token.line
        return self._text(token.parts)

    def pattern(self, parts: Parts, escape: Callable[[str], str] = patterns.escape) -> str:
        return "".join(escape(piece.value.text) if piece.quoted else piece.value.text for piece in self._pieces(parts))

    def key(self, name: str, index: Parts) -> str:
        text = self._text(index)
        return variables.subscript(self._state, name, text.text, lambda: self._calculate(text).text)

    def separators(self) -> str:
        variable = self._state.variables.get("IFS")
        value = variable.get() if variable else None
        return _BLANKS if value is None else value.text

    def _calculate(self, expression: Word) -> Word:
        return calculate(self._context, self._state, Word(expression.text, self._line, expression.inputs))

    def _text(self, parts: Parts) -> Word:
        values = []
        for piece in self._pieces(parts):
            values += [Word(" "), piece.value] if piece.starts_word else [piece.value]
        return self._join(values)

    def _join(self, values: list[Word]) -> Word:
        word = joined(values, self._line, separator="")
        return word if word.line else Word(word.text, self._line, word.inputs, word.variable)

    def _split(self, pieces: list[_Piece]) -> list[Word]:
        fields: list[list[Word]] = [[]]
        for piece in pieces:
            if piece.starts_word:
                fields.append([])
            value = piece.value
            if not piece.splits:
                fields[-1].append(value)
                continue
            text = self._context.symbols.resolve(value.text, self._state.facts, settle=True)
            for number, chunk in enumerate(split_fields(text, self.separators())):
                if number:
                    fields.append([])
                if chunk is not None:
                    fields[-1].append(Word(chunk, value.line, value.inputs, value.variable))
        return [self._join(field) for field in fields if field]

    def _pieces(self, parts: Parts) -> list[_Piece]:
        pieces: list[_Piece] = []
        size = 0
        for part in parts:
            added = self._part(part)
            size += sum(len(piece.value.text) + 1 for piece in added)
            limits.check_characters(size, self._line)
            pieces += added
        self._context.spend(len(pieces) // 40, characters=size)
        return pieces

    def _part(self, part: Part) -> list[_Piece]:
        match part:
            case Literal():
                return [_Piece(Word(part.text, self._line), part.quoted)]
            case Calculation():
                return [_Piece(self._calculate(self._text(part.expression)), part.quoted)]
            case Substitution():
                return [_Piece(self._substitute(part), part.quoted, splits=not part.quoted)]
            case Parameter():
                return self._parameter(part)

    def _substitute(self, part: Substitution) -> Word:
        context, state = self._context, self._state
        label = f"$({part.source})"
        if part.is_path:
            return Word(context.symbols.unknown(label, part.line))
        child = state.fork()
        child.stdout, child.captured, child.stdin = CAPTURE, Word(""), None
        results = context.run_nested(context.parse(part.source, part.line), child)
        fullest = max(results, key=lambda result: len(result.launches))
        state.launches, state.files = fullest.launches, fullest.files
        agreed = all(result.status == fullest.status for result in results)
        state.status = fullest.status if agreed else Undecided(part.source)
        outputs = [result.captured for result in results]
        texts = frozenset(output.text.rstrip("\n") for output in outputs)
        text = next(iter(texts)) if len(texts) == 1 else context.symbols.unknown(label, texts)
        return Word(text, outputs[0].line if is_known(text) or len(text) > 1 else 0, inputs_of(outputs))

    def _parameter(self, part: Parameter) -> list[_Piece]:
        name, index = part.name, part.index
        if part.prefix == "!" and index not in _WHOLE_ARRAY:
            target = variables.element(self._context, self._state, name) or Word("")
            reference = _REFERENCE.fullmatch(target.text)
            if not reference:
                return self._as_pieces(part, [self._unknown(f"${{!{name}}}", [target])])
            name, index = reference[1], (Literal(reference[2]),) if reference[2] else None
        is_list = name in ("@", "*") or index in _WHOLE_ARRAY
        values = self._list(part, name) if is_list else self._scalar(part, name, index)
        if part.operator.lstrip(":") in ("-", "=", "+", "?"):
            alternative = self._alternative(part, name, values)
            if alternative is not None:
                return alternative
        elif part.operator == ":":
            values = self._slice(part, values, is_list)
        elif part.operator:
            values = [self._transform(part, value) for value in values]
        if is_list and part.quoted and (name == "*" or index == _WHOLE_ARRAY[1]):
            values = [joined(values, self._line, self.separators()[:1])]
        return self._as_pieces(part, values if values or is_list else [Word("")])

    def _as_pieces(self, part: Parameter, values: list[Word]) -> list[_Piece]:
        pieces = []
        for number, value in enumerate(values):
            # An argument handed on through "$@" or an array is still the variable that it was written as.
            handed_on = value.variable and (part.index is not None or not part.name.isidentifier())
            named = Word(value.text, value.line, value.inputs, value.variable if handed_on else part.name)
            pieces.append(_Piece(named, part.quoted, splits=not part.quoted, starts_word=number > 0))
        return pieces

    def _list(self, part: Parameter, name: str) -> list[Word]:
        if part.prefix == "#":
            return [variables.length(self._context, self._state, name)]
        if part.prefix != "!":
            return variables.elements(self._context, self._state, name)
        if name in self._state.variables and is_known(variables.length(self._context, self._state, name).text):
            return [Word(key) for key, _ in self._state.variables[name].items]
        return [self._unknown(f"${{!{name}[@]}}", [])]

    def _scalar(self, part: Parameter, name: str, index: Parts | None) -> list[Word]:
        value = variables.element(self._context, self._state, name, "0" if index is None else self.key(name, index))
        if part.prefix != "#":
            return [] if value is None else [value]
        value = value or Word("")
        if is_known(value.text):
            return [Word(str(len(value.text)), inputs=value.inputs)]
        return [self._unknown(f"${{#{name}}}", [value])]

    def _unknown(self, label: str, operands: list[Word]) -> Word:
        symbol = self._context.symbols.unknown(label, tuple(operand.text for operand in operands))
        return Word(symbol, inputs=inputs_of(operands))

    def _alternative(self, part: Parameter, name: str, values: list[Word]) -> list[_Piece] | None:
        """What `:-`, `:=`, `:+` or `:?` puts in the value's place, or None if the value stands."""
        symbols, facts = self._context.symbols, self._state.facts
        text = " ".join(value.text for value in values)
        unsupplied = symbols.may_be_unset(text, facts)
        kind = part.operator[-1]
        if kind == "?":
            if unsupplied:
                question = Question(symbols.for_test(text))
                facts[question] = facts.get(question, ANYTHING).without("")
            return None
        missing = not values or unsupplied or (not text and part.operator.startswith(":"))
        if kind == "+" and missing:
            return self._as_pieces(part, [] if part.index in _WHOLE_ARRAY else [Word("", inputs=inputs_of(values))])
        if kind != "+" and not missing:
            return None
        if unsupplied and is_symbol(text) and not self._has_default(part):
            if part.index in _WHOLE_ARRAY:
                return []
            return self._as_pieces(part, [Word(symbols.optional(text), inputs=inputs_of(values))])
        if kind == "=":
            default = self._text(part.operand)
            default = Word(default.text, default.line, inputs_of([default, *values]))
            self._state.assign(name, default)
            return self._as_pieces(part, [default])
        pieces = self._pieces(part.operand)
        for piece in pieces:
            inputs = piece.value.inputs | inputs_of(values) if kind == "-" else piece.value.inputs
            piece.value = Word(piece.value.text, piece.value.line, inputs, piece.value.variable or part.name)
            piece.splits = not piece.quoted
        if pieces or part.operand:
            return pieces
        return self._as_pieces(part, [Word("", inputs=inputs_of(values))])

    @staticmethod
    def _has_default(part: Parameter) -> bool:
        return any(not isinstance(piece, Literal) or piece.text for piece in part.operand)

    def _slice(self, part: Parameter, values: list[Word], is_list: bool) -> list[Word]:
        bounds = [self._calculate(Word(text)) for text in self._text(part.operand).text.split(":", 1)]
        text = values[0].text if values else ""
        if not all(is_known(bound.text) for bound in bounds) or not (is_list or is_known(text)):
            return [self._unknown(f"${{{part.name}:...}}", values + bounds)]
        offset, count = int(bounds[0].text), int(bounds[1].text) if len(bounds) > 1 else None
        if not is_list:
            return [Word(text[window(len(text), offset, count)], inputs=inputs_of(values))]
        if part.index is None and self._state.positionals.unknown_from is not None:
            return [self._unknown("${@:...}", values + bounds)]
        return values[window(len(values), offset - (part.index is None and offset > 0), count)]

    def _transform(self, part: Parameter, value: Word) -> Word:
        pattern, replacement = self.pattern(part.operand), self._text(part.replacement)
        result = None
        if is_known(value.text + pattern) and patterns.is_supported(pattern):
            passes = len(value.text) if "*" in pattern and part.operator in ("/", "//") else 1
            self._context.spend(characters=len(value.text) * (len(pattern) + 1) * passes)
            result = transform(value.text, part.operator, pattern, replacement.text)
        if result is None:
            return self._unknown(f"${{{part.name}{part.operator}{pattern}}}", [value, replacement])
        return Word(result, inputs=inputs_of([value, replacement]))


def split_fields(text: str, separators: str) -> list[str | None]:
    """Split at IFS. None marks an edge that only ends the neighbouring word."""
    if not separators:
        return [text or None]
    blanks = re.escape("".join(character for character in separators if character in _BLANKS))
    others = re.escape("".join(character for character in separators if character not in _BLANKS))
    if blanks and others:
        delimiter = f"[{blanks}]++(?:[{others}][{blanks}]*)?|[{others}][{blanks}]*"
    else:
        delimiter = f"[{blanks}]+" if blanks else f"[{others}]"
    chunks: list[str | None] = [*re.split(delimiter, text)]
    if not chunks[-1]:
        chunks[-1] = None
    if not chunks[0] and text[:1] in _BLANKS:
        chunks[0] = None
    return chunks
