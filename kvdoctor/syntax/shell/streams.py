"""Redirections, and the commands whose output or effect on files can be worked out."""

import re
import shlex
from collections.abc import Callable

from kvdoctor.syntax.shell import limits
from kvdoctor.syntax.shell.context import Context
from kvdoctor.syntax.shell.expanding.expansion import Expander, split_fields
from kvdoctor.syntax.shell.parsing.escapes import decode_escapes
from kvdoctor.syntax.shell.parsing.syntax import Redirect
from kvdoctor.syntax.shell.state import CAPTURE, State, Undecided, Variable, inputs_of, joined
from kvdoctor.syntax.shell.symbols import is_known
from kvdoctor.syntax.shell.words import Word

_DIRECTIVE = re.compile(r"%([-+0 ]?[0-9]{0,3}(?:\.[0-9]{1,3})?)(.?)", re.DOTALL)
_INTEGER = re.compile(r"-?[0-9]{1,18}")
_DISCARDED = "/dev/null"


def redirect(context: Context, state: State, redirects: list[Redirect]) -> None:
    expander = Expander(context, state)
    for item in redirects:
        target = expander.text(item.target)
        if item.operator.startswith("<<"):
            state.stdin = Word(target.text + "\n" * (item.operator == "<<<"), item.target.line, target.inputs)
        elif item.operator.startswith("<"):
            state.stdin = state.files.get(target.text)
        elif item.descriptor not in ("", "1"):
            continue
        elif item.operator == ">&" and (target.text.isdigit() or target.text == "-"):
            if state.stdout == CAPTURE and target.text != "1":
                state.stdout = ""
            elif target.text == "2" and state.stdout:
                state.stdout = _DISCARDED
        else:
            state.stdout = target.text
            if not item.operator.endswith(">>"):
                state.files.pop(target.text, None)


def write(context: Context, state: State, content: Word, destination: str) -> None:
    if not destination or destination.startswith("/dev/"):
        return
    before = state.captured if destination == CAPTURE else state.files.get(destination)
    if before and before.text:
        content = Word(before.text + content.text, before.line, inputs_of([before, content]))
    limits.check_characters(len(content.text), context.line)
    context.spend(0, characters=len(content.text))
    if destination == CAPTURE:
        state.captured = content
    else:
        state.files[destination] = content


def write_unknown(context: Context, state: State, words: list[Word]) -> None:
    """The output of a program that is not modelled. A file that holds only such output is not kept."""
    if state.stdout == CAPTURE or state.stdout in state.files:
        symbol = context.symbols.unknown(f"$({' '.join(word.text for word in words)})", (context.line, state.stdin))
        write(context, state, Word(symbol, context.line, inputs_of([*words, state.stdin or Word("")])), state.stdout)


def _echo(context: Context, state: State, arguments: list[Word]) -> Word | None:
    options = ""
    while arguments and re.fullmatch("-[neE]+", arguments[0].text):
        options += arguments[0].text
        arguments = arguments[1:]
    message = joined(arguments, context.line)
    text = decode_escapes(message.text) if "e" in options else message.text
    return Word(text if "n" in options else text + "\n", message.line, message.inputs)


def _printf(context: Context, state: State, arguments: list[Word]) -> Word | None:
    if len(arguments) > 2 and arguments[0].text == "-v":
        state.assign(arguments[1].text, _format(context, arguments[2:]))
        return Word("")
    return _format(context, arguments) if arguments else None


def _format(context: Context, arguments: list[Word]) -> Word:
    if arguments[0].text == "--" and len(arguments) > 1:
        arguments = arguments[1:]
    template = decode_escapes(arguments[0].text)
    values = [argument.text for argument in reversed(arguments[1:])]

    def fill(directive: re.Match[str]) -> str:
        flags, kind = directive.groups()
        if kind == "%":
            return "%"
        value = values.pop() if values else ""
        if kind == "s":
            return f"%{flags}s" % value
        if kind == "b":
            return decode_escapes(value)
        if kind == "q":
            return shlex.quote(value)
        if kind in ("d", "i", "x", "f") and _INTEGER.fullmatch(value or "0"):
            return f"%{flags}{kind}" % int(value or "0")
        return context.symbols.unknown(f"$(printf {directive[0]} {value})")

    text = ""
    while True:
        waiting = len(values)
        context.spend(template.count("%") // 4)
        text += _DIRECTIVE.sub(fill, template)
        limits.check_characters(len(text), context.line)
        if len(values) in (0, waiting):
            return Word(text, context.line, inputs_of(arguments))


def _cat(context: Context, state: State, arguments: list[Word]) -> Word | None:
    paths = [argument.text for argument in arguments] or ["-"]
    contents = [state.stdin if path == "-" else state.files.get(path) for path in paths]
    known = [content for content in contents if content is not None]
    limits.check_characters(sum(len(content.text) for content in known), context.line)
    return joined(known, context.line, separator="") if len(known) == len(paths) else None


def _tee(context: Context, state: State, arguments: list[Word]) -> Word | None:
    texts = [argument.text for argument in arguments]
    for path in (text for text in texts if not text.startswith("-")):
        if "-a" not in texts and "--append" not in texts:
            state.files.pop(path, None)
        if state.stdin and (len(state.stdin.text) > 1 or path in state.files):
            write(context, state, state.stdin, path)
    return state.stdin


def _seq(context: Context, state: State, arguments: list[Word]) -> Word | None:
    texts, separator = [argument.text for argument in arguments], "\n"
    if texts and texts[0].startswith("-s"):
        separator = texts.pop(0)[2:] or (texts.pop(0) if texts else "")
    if not 1 <= len(texts) <= 3 or not all(map(_INTEGER.fullmatch, texts)):
        return None
    first = int(texts[0]) if len(texts) > 1 else 1
    step = int(texts[1]) if len(texts) > 2 else 1
    numbers = range(first, int(texts[-1]) + (1 if step > 0 else -1), step or 1)
    if not step or len(numbers) > limits.MAX_EXPANSION_WORDS:
        return None
    limits.check_characters(len(numbers) * len(separator), context.line)
    return Word(separator.join(map(str, numbers)) + "\n" * bool(numbers), context.line, inputs_of(arguments))


PRINTERS: dict[str, Callable[[Context, State, list[Word]], Word | None]] = {
    "echo": _echo,
    "printf": _printf,
    "cat": _cat,
    "tee": _tee,
    "seq": _seq,
}
"""Each returns what the command prints, or None if that is unknown."""


def read(context: Context, state: State, arguments: list[Word]) -> None:
    options, names = _options(arguments, valued="adinNptu")
    names = [options["a"]] if "a" in options else names or ["REPLY"]
    source, separators = state.stdin, Expander(context, state).separators()
    delimiter = options.get("d", "\n")[:1] or "\0"
    # Unknown text may hold any number of fields, so it can only be taken whole.
    if source is None or (not is_known(source.text) and delimiter != "\0"):
        _read_unknown(context, state, names, "a" in options)
        return
    record, found, rest = source.text.partition(delimiter)
    state.stdin = Word(rest, source.line + record.count("\n") + 1, source.inputs)
    state.status = int(not found)
    if "r" not in options:
        record = re.sub(r"\\(.)", r"\1", record)
    blanks = "".join(character for character in separators if character.isspace())
    fields = [field for field in split_fields(record, separators) if field is not None]
    if "a" in options:
        state.assign_array(names[0], (Word(field, source.line, source.inputs) for field in fields))
        return
    for name, field in zip(names[:-1], fields + [""] * len(names), strict=False):
        state.assign(name, Word(field, source.line, source.inputs))
        record = record.lstrip(blanks)[len(field) + 1 :]
    state.assign(names[-1], Word(record.strip(blanks), source.line, source.inputs))


def mapfile(context: Context, state: State, arguments: list[Word]) -> None:
    options, names = _options(arguments, valued="dnOsuCc")
    name, source = (names or ["MAPFILE"])[0], state.stdin
    if source is None or not is_known(source.text) or set(options) != {"t"}:
        _read_unknown(context, state, [name], is_array=True)
    else:
        state.assign_array(name, (Word(line, source.line, source.inputs) for line in source.text.splitlines()))


def _read_unknown(context: Context, state: State, names: list[str], is_array: bool) -> None:
    inputs = state.stdin.inputs if state.stdin else frozenset()
    for name in names:
        value = Word(context.symbols.unknown(f"${name}", context.line), context.line, inputs)
        if is_array:
            state.variables[name] = Variable((("0", value),), attributes="?a")
        else:
            state.assign(name, value)
    state.status = Undecided(f"read {' '.join(names)}")


def _options(arguments: list[Word], valued: str) -> tuple[dict[str, str], list[str]]:
    texts = [argument.text for argument in arguments]
    options = {}
    while texts and texts[0].startswith("-"):
        letters = texts.pop(0)[1:]
        for place, letter in enumerate(letters):
            if letter in valued:
                options[letter] = letters[place + 1 :] or (texts.pop(0) if texts else "")
                break
            options[letter] = ""
    return options, texts
