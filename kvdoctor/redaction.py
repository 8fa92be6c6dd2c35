"""The one place where secrets and control characters are taken out of text on its way to the user."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, TypeVar, cast

from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.model import UNKNOWN, Change, Component, Report, Setting, Snapshot

MASK = "[redacted]"
T = TypeVar("T")

# A secret's name ends in one of these. `max_tokens`, `api_key_file` and `sessionKey` do not.
_SECRET_WORD = (
    r"(?:pass(?:word|wd|phrase)|(?<![a-z])(?:pass|pwd|auth|sig)|requirepass|masterauth|secret|(?<!per[_-])token"
    r"|credentials?|signature|authorization|cookie|connection[_-]?string"
    r"|(?:api|access|secret|private|account|auth|license|master|encryption|signing|client)[_-]?keys?(?:[_-]?id)?)"
)
_SECRET_NAME = re.compile(rf"{_SECRET_WORD}$|_KEY$(?-i:(?<=_KEY))", re.IGNORECASE)
_QUOTED = r"""\\"(?:(?!\\").)*\\"|"(?:[^"\\]|\\.)*"|'[^']*'"""
_VALUE = rf"""(?P<secret>\[(?:{_QUOTED}|[\s,])*\]|{_QUOTED}|[^\s"',&;}})]+)"""
_SECRETS = [
    re.compile(r"://(?:[^\s/:@]*:)(?P<secret>[^\s]+)@(?=[\w\[\ufffc])"),
    re.compile(r"://(?P<secret>[^\s/:@]+)@"),
    re.compile(r"\b(?:Bearer|Basic)\s+(?P<secret>(?=[A-Za-z]*[\d._~+/=-])[\w.~+/=-]{6,}|[A-Za-z]{20,})"),
    re.compile(rf"""{_SECRET_WORD}(?:\\?["']\s*[=:]|\s*=|:)\s*(?!Bearer\b|Basic\b){_VALUE}""", re.IGNORECASE),
    re.compile(rf"""[A-Z]_KEY(?:\\?["']\s*[=:]|=|:)\s*{_VALUE}"""),
    re.compile(rf"(?<![\w-])--[\w-]{{0,40}}?{_SECRET_WORD} +(?![-(]){_VALUE}(?<![.:])", re.IGNORECASE),
    re.compile(
        r"\b(?P<secret>hf_[A-Za-z0-9]{20,}|sk-[\w-]{20,}|(?:AKIA|ASIA)[A-Z0-9]{16}|gh[pousr]_\w{20,}|xox[a-z]-[\w-]{10,}"
        r"|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"
    ),
    re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?P<secret>[^-]+)"),
]
_VALUE_OF_A_LINE = re.compile(r"""(?P<start>[ \t]*+(?:- +)?(?:["']?[\w.-]+["']?:[ \t]+)?)[^\s#{\[].*""")
_NAME_ON_A_LINE = re.compile(r"""\s*+(?:- +)?["']?(?:name["']?:\s*["']?|--)([\w.-]+)["']?[,\\ \t]*(?:#.*)?""")
_NAME_AND_VALUE = re.compile(rf"""name["']?:\s*["']?(\w+)["']?,\s*["']?value["']?:\s*{_VALUE}""")
_NOT_SECRET = frozenset({"", "none", "null", "true", "false", "[]", MASK, UNKNOWN})
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_OWN_WORDS = frozenset({"check", "signature", "program"})  # Fields that never hold the user's text.
_SHORTEST_KNOWN_SECRET = 6  # Masking a shorter value wherever it occurs would garble ordinary words.


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def printable(text: str) -> str:
    """One line that no terminal will act on."""
    one_line = text.replace("\n", " ").replace("\t", " ").replace(UNKNOWN, "?")
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], one_line)


class _KnownSecrets:
    """One pass over a text, however many there are: a regular expression would try each at every position."""

    def __init__(self, secrets: list[str]) -> None:
        from ahocorasick_rs import BytesAhoCorasick, MatchKind

        encoded = [secret.encode(errors="surrogatepass") for secret in secrets]
        self._finder = BytesAhoCorasick(encoded, matchkind=MatchKind.LeftmostLongest)

    def mask(self, text: str) -> str:
        data, kept, position = text.encode(errors="surrogatepass"), [], 0
        for _, start, end in self._finder.find_matches_as_indexes(data):
            kept.append(data[position:start])
            position = end
        return MASK.encode().join([*kept, data[position:]]).decode(errors="surrogatepass")


class Redactor:
    """Masks what looks like a secret, and every value that the snapshot's own settings show to be one."""

    def __init__(self, snapshot: Snapshot | None = None) -> None:
        settings = {
            (s.name, s.value) for component in (snapshot.components if snapshot else []) for s in _settings(component)
        }
        known = {secret for name, value in settings for secret in _secrets_in(name, value)}
        secrets = [secret for secret in known if len(secret) >= _SHORTEST_KNOWN_SECRET]
        self._known = _KnownSecrets(secrets) if secrets else None

    def mask(self, text: str) -> str:
        """Without its secrets, and otherwise unchanged: JSON stays JSON."""
        if self._known:
            text = self._known.mask(text)
        for pattern in _SECRETS:
            text = pattern.sub(_masked, text)
        return text

    def text(self, text: str) -> str:
        """Safe to show."""
        return printable(self.mask(text))

    def line_of(self, lines: list[str], index: int) -> str:
        """One line of a file, safe to show also where the name of its secret stands on another line."""
        line = lines[index]
        value = _VALUE_OF_A_LINE.fullmatch(line)
        if value and _is_named_secret(lines, index, value["start"]):
            return self.text(value["start"]) + MASK
        return self.text(_NAME_AND_VALUE.sub(lambda pair: _masked(pair) if is_secret_name(pair[1]) else pair[0], line))

    def report(self, report: Report) -> Report:
        return self.shown(report)

    def shown(self, value: T) -> T:
        """A copy of any struct, list or dict, with all of its text made safe to show."""
        # A change is never shown, and a remedy needs its values whole.
        return cast(T, _rewritten(value, cache(self.text), untouched=(Change,)))

    def stored(self, value: T) -> T:
        """A copy without its secrets and otherwise the same, for a file that kvdoctor reads again."""
        return cast(T, _rewritten(value, cache(self.mask), untouched=()))


def _rewritten(value: Any, rewrite: Callable[[str], str], untouched: tuple[type, ...]) -> Any:
    if type(value) is str:
        return rewrite(value)
    if isinstance(value, list):
        # In a command line, a secret is the word after its flag.
        items = (
            _hidden(before, item) if _is_flag(before) else item
            for before, item in zip(["", *value], value, strict=False)
        )
        return [_rewritten(item, rewrite, untouched) for item in items]
    if isinstance(value, dict):
        return {key: _rewritten(_hidden(key, item), rewrite, untouched) for key, item in value.items()}
    if not isinstance(value, Struct) or isinstance(value, untouched):
        return value
    fields = {name: getattr(value, name) for name in value.__struct_fields__ if name not in _OWN_WORDS}
    if "name" in fields and "value" in fields:
        fields["value"] = _hidden(fields["name"], fields["value"])
    return replace(value, **{name: _rewritten(field, rewrite, untouched) for name, field in fields.items()})


def _is_flag(word: Any) -> bool:
    return type(word) is str and word.startswith("--") and "=" not in word


def _hidden(name: Any, value: Any) -> Any:
    is_secret = type(value) is str and type(name) is str and is_secret_name(name) and value.lower() not in _NOT_SECRET
    return MASK if is_secret else value


def _masked(match: re.Match[str]) -> str:
    secret = match["secret"]
    if secret.strip("\\\"'").lower() in _NOT_SECRET:
        return match[0]
    quote = next((mark for mark in ('\\"', '"', "'") if secret.lstrip("[ ").startswith(mark)), "")
    start, end = (position - match.start() for position in match.span("secret"))
    return f"{match[0][:start]}{quote}{MASK}{quote}{match[0][end:]}"


def _is_named_secret(lines: list[str], index: int, start: str) -> bool:
    """The `value` beside a variable's `name`, the word after a flag, or the data of a Secret."""
    before, after = lines[index - 1] if index else "", "".join(lines[index + 1 : index + 2])
    if start.strip("-\"': \t") == "value":
        neighbours = [before * ("-" not in start), after * (not after.lstrip().startswith("-"))]
    else:
        neighbours = [before] if "--" in before and ":" not in start else []
    if any((name := _NAME_ON_A_LINE.fullmatch(each)) and is_secret_name(name[1]) for each in neighbours):
        return True
    first = next((each for each in range(index, 0, -1) if lines[each].startswith("---")), 0)
    last = next((each for each in range(index + 1, len(lines)) if lines[each].startswith("---")), len(lines))
    return start.startswith(" ") and "kind: Secret" in lines[first:last]


def _settings(component: Component) -> Iterator[Setting]:
    yield from component.env
    yield from component.flags
    yield from component.config or []
    yield from component.reported_flags.values()
    yield from component.reported_config.values()
    if component.owner:
        yield from _settings(component.owner)


def _secrets_in(name: str, value: str) -> Iterator[str]:
    if is_secret_name(name) and UNKNOWN not in value:
        yield value
    elif len(value) > 2 * _SHORTEST_KNOWN_SECRET:
        for pattern in _SECRETS:
            yield from (match["secret"].strip("\\\"'") for match in pattern.finditer(value) if MASK not in match[0])
