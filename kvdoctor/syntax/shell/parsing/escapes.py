"""Backslash escapes, as `$'...'`, `echo -e` and `printf` read them."""

import re

_ESCAPE = re.compile(r"\\(x[0-9A-Fa-f]{1,2}|u[0-9A-Ca-c][0-9A-Fa-f]{3}|0[0-7]{0,3}|[0-7]{1,3}|.)", re.DOTALL)
_NAMED = dict(zip("abeEfnrtv\\'\"", "\a\b\x1b\x1b\f\n\r\t\v\\'\"", strict=True))


def decode_escapes(text: str) -> str:
    return _ESCAPE.sub(_decode, text)


def _decode(match: re.Match[str]) -> str:
    code = match[1]
    if code[0] in "01234567":
        return chr(int(code, 8))
    if len(code) > 1:
        return chr(int(code[1:], 16))
    return _NAMED.get(code, match[0])
