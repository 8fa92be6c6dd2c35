"""Finding secrets in text that has no structure to go by: log lines, error messages and command lines."""

import re
from collections.abc import Callable, Iterator
from urllib.parse import unquote

from kvdoctor.model import UNKNOWN
from kvdoctor.redaction.names import MASK, has_opaque_word, is_empty, is_plain, is_secret_name, words_of
from kvdoctor.redaction.salts import shown_salt

Span = tuple[int, int]
Found = tuple[int, int, str]
"""Where a secret starts and ends, and what stands for it."""

# Patterns are compiled on first use, through re's cache: most runs need few of them.
_QUOTED = r"""\\"(?P<escaped>(?:(?!\\").)*+)(?:\\")?|"(?P<double>(?:[^"\\]|\\.)*+)"?|'(?P<single>(?:[^'\\]|\\.)*+)'?"""
_BARE = r"""(?P<bare>(?:(?![&;,][\w.-]+=|,\\?["']|\\?["'][,:}\])])\S)+)"""
_VALUE = rf"(?:\w+\(|[bru])?(?:{_QUOTED})|{_BARE}"
_GAP = r"""(?:\\?["'], ?b?(?=\\?["'])|" (?=")|[ \t]+)"""
"""Between two words of a command, typed or printed as a list."""
_SIGN = r"""(?:\\?["']\]?)?[ \t]*+(?:=>|:?=|:(?!//))[ \t]*|\\?["'], ?(?=b?\\?["'])"""
_NAMED = rf"(?<![\w.-])(?P<name>[\w.-]++)(?P<sign>{_SIGN})"
_REST_OF_COMMAND = r"\b[^|;&\n]{0,300}?(?<![\w-])"
_PAIR = r"""\bname\\?["']?[:=] ?\\?["']?(?P<name>[\w.-]+)\\?["']?,\s*\\?["']?value\\?["']?[:=] ?"""
_FLAG = rf"(?<![\w-])(?:--|(?=requirepass|masterauth|primaryauth)|(?:ENV|ARG) )(?P<name>[\w.-]++){_GAP}"
_LOGIN = rf"""(?:\bAUTH|(?<=["'(])auth|(?<=-cli )auth){_GAP}"""
_SALT = r"""(?i)cache[_-]?salt(?:\\?["'])?(?:=|: ?| (?=["']))|(?<![\w-])salt="""
_IN_A_SENTENCE = r"""(?i)\b(?:password|token|secret|api key)(?: is| was| provided)?(?::? |>)["']?([\w+/=~!-]{6,})"""
_SECRET_HINT = re.compile(r"pass|pw|psk|secret|cred|token|key|auth|bearer|cookie|sig|dsn|webhook|pat\b|sas|jwt|string")
_ALSO_PROSE = frozenset({"pass", "auth", "sig", "signature", "token", "secret", "credentials", "pat", "webhook"})
_PLACEHOLDER = r"PASSWORD|password|TOKEN|<[\w -]+>|\$\{?\w+\}?|\*+|\.\.\."

# A word that the text must hold, and the pattern after which a secret stands.
_LEADS = (
    ("-a", rf"\b(?:redis|valkey|keydb)-(?:cli|benchmark){_REST_OF_COMMAND}-a{_GAP}"),
    ("-p", rf"\b(?:login|sshpass){_REST_OF_COMMAND}-p{_GAP}"),
    ("mysql", r"\bmysql\w*\b[^|;&\n]{0,300}? -p(?=\S)"),
    (
        "curl",
        rf"""\bcurl{_REST_OF_COMMAND}(?:-[a-zA-Z]*[uU]|--(?:proxy-)?user)(?:{_GAP}|=)?\\?["']?[^\s:]*:""",
    ),
    ("bearer", r"(?i:\bbearer) +(?![a-z]{1,14}\b(?![\w.~+/=-]))"),
    ("basic", r"\bBasic +(?=[\w+/]*[\dA-Z=])(?![A-Z][a-z]+\b)"),
    ("key=", r"[?&]key=(?=[\w-]{8,}+(?![%/]))"),
)
# A word that the text must hold, and a pattern whose group is the secret.
_SHAPES = (
    ("@", rf"""://[^\s/:@"]*:(?!\d{{2,5}}[,/])((?:(?!://|\\?["'][,:}}\]])\S)+)@(?=[\w\[{UNKNOWN}$])"""),
    ("@", r"""://([^\s/:@"']+)@"""),
    ("hook", r"""://(?:hooks\.[\w.-]+|[\w./-]{1,100}/webhooks?)/([^\s"']+)"""),
    ("private key", r"-----BEGIN [A-Z ]*PRIVATE KEY-----([^-]+)"),
    ("auth", r"""(?i:authorization|cookie)[:=] *(?![\\"'\s]|b["'])((?:Digest|AWS4\S+|[\w-]+=)[^\n']*)"""),
    ("cookie", r"""(?i:cookie): *([\w-]+=[^\n'"]*)"""),
    (
        "",
        r"\b(hf_[A-Za-z0-9]{20,}|(?:sk|glpat|nvapi|xox[a-z])-[\w-]{16,}|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}"
        r"|(?:gh[pousr]|github_pat)_\w{20,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
    ),
)
_ACL_RULE = r"(?i)\bsetuser\b|\buser \S+ (?:on|off|>)|(?<!\S)(?:[+-]@[a-z]+|~\*|allcommands)(?!\w)"
_LONG_RUN = re.compile(r"(?<![\w+])(?!_Z)[A-Za-z0-9+]{24,}")


def secrets_in(text: str) -> Iterator[Found]:
    lowered = text.lower()
    if _SECRET_HINT.search(lowered):
        for pattern, secrets in ((_NAMED, _named_value), (_PAIR, _paired_value), (_FLAG, _arguments)):
            yield from _masks(text, _after(pattern, text, secrets))
        named = re.finditer(_IN_A_SENTENCE, text)
        yield from _masks(text, [each.span(1) for each in named if has_opaque_word(each[1])])
    if "salt" in lowered or "/quota/" in text or "/l2/status/" in text:
        yield from _salts(text)
    for hint, lead in _LEADS:
        if hint in lowered:
            yield from _masks(text, _after(lead, text, _next_value))
    for hint, shape in _SHAPES:
        if hint in lowered:
            yield from _masks(text, [match.span(1) for match in re.finditer(shape, text)])
    if "auth" in lowered:
        yield from _masks(text, _after(_LOGIN, text, _login))
    if (">" in text or "#" in text) and re.search(_ACL_RULE, text):
        yield from _masks(text, [match.span(1) for match in re.finditer(r"""(?<![^\s"'])[>#]([^\s"']{2,})""", text)])
    yield from ((*run.span(), MASK) for run in _LONG_RUN.finditer(text) if _is_random(run[0]))


def scrub(text: str) -> str:
    """Without its secrets, and otherwise unchanged."""
    return replaced(text, list(secrets_in(text)))


def replaced(text: str, found: list[Found]) -> str:
    kept, position = [], 0
    for start, end, stand_in in sorted(found, key=lambda each: (each[0], -each[1])):
        if start >= position:
            kept += [text[position:start], stand_in]
        position = max(position, end)
    return "".join([*kept, text[position:]])


def mask_of(secret: str) -> str:
    """A value that was known only in part stays so."""
    return MASK + UNKNOWN if UNKNOWN in secret else MASK


def _masks(text: str, spans: list[Span]) -> Iterator[Found]:
    for start, end in spans:
        secret = text[start:end]
        if not is_empty(secret) and not re.fullmatch(_PLACEHOLDER, secret):
            yield start, end, mask_of(secret)


def _value(text: str, position: int) -> re.Match[str] | None:
    return re.compile(_VALUE).match(text, position)


def _span(value: re.Match[str]) -> Span:
    start, end = value.span(value.lastgroup or 0)
    if value.lastgroup == "bare" and not value[0].startswith(MASK):
        return start, start + len(value[0].rstrip(",;.)}]\\\"'"))
    return (start, start + len(MASK)) if value.lastgroup == "bare" else (start, end)


def _values(text: str, position: int) -> list[Span]:
    """Of the value that starts here, or of each item if it is a list."""
    if text.startswith(("[", "("), position) and not text.startswith(MASK, position):
        items = re.compile(rf"""[\s,]*(?:b?(?:{_QUOTED})|(?P<bare>[^\s,\])]+))""")
        spans, position = [], position + 1
        while item := items.match(text, position):
            spans.append(_span(item))
            position = item.end()
        return spans
    # The fields of a nested object are judged by their own names.
    value = None if text.startswith("{", position) else _value(text, position)
    return [_span(value)] if value else []


def _after(pattern: str, text: str, secrets: Callable[[str, re.Match[str]], list[Span]]) -> list[Span]:
    """The secrets that follow each match. None is searched in its turn, so the time is linear."""
    spans: list[Span] = []
    for match in re.finditer(pattern, text):
        if not spans or match.end() >= spans[-1][1]:
            spans += secrets(text, match)
    return spans


def _next_value(text: str, match: re.Match[str]) -> list[Span]:
    return _values(text, match.end())


def _paired_value(text: str, match: re.Match[str]) -> list[Span]:
    return _values(text, match.end()) if is_secret_name(match["name"]) else []


def _named_value(text: str, match: re.Match[str]) -> list[Span]:
    name, position = match["name"], match.end()
    if not is_secret_name(name) or _is_prose(name, match["sign"], text[position : position + 40]):
        return []
    if words_of(name)[-1] == "authorization" and (scheme := re.compile(r"[A-Za-z-]+ +(?=\S)").match(text, position)):
        is_scheme = scheme[0].strip().lower() in ("bearer", "basic", "token", "apikey", "api-key", "key", "negotiate")
        return ([] if is_scheme else _values(text, position)) + _values(text, scheme.end())
    return _values(text, position)


def _is_prose(name: str, sign: str, rest: str) -> bool:
    """`second pass: ok`, `Unexpected token: expected a name`, or two neighbours in a list of names."""
    if "," in sign:
        return "-" not in name and bool(re.match(r"""b?\\?["'](?:-|[a-z_]+\\?["']|[A-Z_]+\\?["'])""", rest))
    if name.lower() not in _ALSO_PROSE or sign.strip() != ":":
        return False
    return bool(re.match(r"[A-Za-z][a-z]* [a-z]", rest)) or is_plain(rest.partition(" ")[0].rstrip(".,;"))


def _arguments(text: str, match: re.Match[str]) -> list[Span]:
    """What follows a flag, unless it is the rest of a sentence about the flag."""
    spans: list[Span] = []
    position, several = match.end(), "key" in match["name"]
    while is_secret_name(match["name"]) and (value := _value(text, position)):
        start, end = _span(value)
        word = text[start:end]
        is_sentence = value.lastgroup == "bare" and re.fullmatch(
            r"[a-z]{1,8}" if spans else r"is|to|or|and|on|in|for|with", word
        )
        if is_sentence or word.startswith(("-", "(", "\\", "|", "&", ">", "2>", "#")):
            break
        spans.append((start, end))
        gap = re.compile(r""", ?(?=\\?["'])|[ \t]+""").match(text, value.end())
        if not several or not gap:
            break
        position = gap.end()
    return spans


def _login(text: str, match: re.Match[str]) -> list[Span]:
    """`AUTH password` and `AUTH user password`, as a client or MONITOR prints them."""
    is_prose = re.compile(r"<|(?:failed|failure|error|called|command|required|is|not|with)\b").match(text, match.end())
    if is_prose or not (first := _value(text, match.end())):
        return []
    spans = [_span(first)] if text[slice(*_span(first))] != "default" else []
    gap = re.compile(r", ?| ").match(text, first.end())
    second = gap and not first[0].endswith(")") and _value(text, gap.end())
    return [*spans, _span(second)] if second else spans


def _salts(text: str) -> Iterator[Found]:
    for start, end in _after(_SALT, text, _next_value):
        if not is_empty(salt := text[start:end]) and shown_salt(salt) != salt:
            yield start, end, shown_salt(salt)
    for match in re.finditer(r"""/(?:quota|l2/status)/([^\s"'?`,)]*[^\s"'?`,).:])""", text):
        if shown_salt(salt := unquote(match[1])) != salt and salt != MASK:
            yield *match.span(1), shown_salt(salt)


def _is_random(run: str) -> bool:
    """Upper case, lower case and digits, which change too often for a class's name."""
    pieces = re.findall(r"[A-Z][a-z]{2,}|[A-Z]+|[a-z]+|\d+", run)
    return len(pieces) > len(run) / 2.6 and run != run.lower() and run != run.upper()
