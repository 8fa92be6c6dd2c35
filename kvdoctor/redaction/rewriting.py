"""Replacing text throughout structs, lists and dicts."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

_OWN_WORDS = frozenset({"check", "signature", "program"})  # Fields that never hold the user's text.


class Replacer:
    """One pass over a text, however many secrets there are: a regular expression would try each at every position."""

    def __init__(self, stand_ins: Mapping[str, str]) -> None:
        self._stand_ins = [each.encode(errors="surrogatepass") for each in stand_ins.values()]
        if stand_ins:
            from ahocorasick_rs import BytesAhoCorasick, MatchKind

            encoded = [secret.encode(errors="surrogatepass") for secret in stand_ins]
            self._finder = BytesAhoCorasick(encoded, matchkind=MatchKind.LeftmostLongest)

    def __call__(self, text: str) -> str:
        if not self._stand_ins:
            return text
        data, kept, position = text.encode(errors="surrogatepass"), [], 0
        for index, start, end in self._finder.find_matches_as_indexes(data):
            kept += [data[position:start], self._stand_ins[index]]
            position = end
        return b"".join([*kept, data[position:]]).decode(errors="surrogatepass") if kept else text


def rewritten(value: Any, rewrite: Callable[[str], str], by_type: Mapping[type, Callable[[Any], Any]]) -> Any:
    """A copy with each text rewritten. A struct whose type is in `by_type` is given to that function instead."""
    kind = type(value)
    if kind is str:
        return rewrite(value)
    if kind in by_type:
        return by_type[kind](value)
    if kind is list or kind is tuple:
        return kind([rewritten(item, rewrite, by_type) for item in value])
    if isinstance(value, dict):
        return {key: rewritten(item, rewrite, by_type) for key, item in value.items()}
    if not isinstance(value, Struct):
        return value
    changes = {
        name: rewritten(field, rewrite, by_type)
        for name, field in asdict(value).items()
        if field and type(field) is not float and name not in _OWN_WORDS
    }
    return replace(value, **changes)
