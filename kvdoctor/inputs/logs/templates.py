"""Recognising lines that differ in ids that are not hexadecimal, and so have a shape each."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from string import ascii_letters

_WORD_BYTES = f"{ascii_letters}0123456789_-".encode()
_SEPARATOR = re.compile(rb"([^\w-])")
_LEAST_SHAPES = 100
_SAMPLE = 20
_MOST_TEMPLATES = 30
_LONGEST_SHAPE = 1000


class Templates:
    """A template has the words that many shapes share, and takes any one word in each place where they differ."""

    def __init__(self) -> None:
        self._templates: list[bytes] = []
        self._any: re.Pattern[bytes] | None = None

    def of(self, shapes: Collection[bytes]) -> dict[bytes, bytes]:
        """The template of each shape that has one."""
        if not self._any:
            return {}
        found = filter(None, map(self._any.fullmatch, shapes))
        return {match.string: self._templates[(match.lastindex or 0) - 1] for match in found}

    def learn(self, shapes: Collection[bytes]) -> bool:
        """From distinct shapes that have no template. Returns whether one was added."""
        if len(shapes) < _LEAST_SHAPES or len(self._templates) >= _MOST_TEMPLATES:
            return False
        by_punctuation = defaultdict(list)
        for shape in shapes:
            if len(shape) <= _LONGEST_SHAPE:
                by_punctuation[shape.translate(None, _WORD_BYTES)].append(shape)
        new = {_template(alike) for alike in by_punctuation.values() if len(alike) >= _LEAST_SHAPES}
        if not (added := sorted(new - {b"", *self._templates})):
            return False
        self._templates = [*self._templates, *added][:_MOST_TEMPLATES]
        self._any = re.compile(b"|".join(template + b"()" for template in self._templates))
        return True


def _template(alike: list[bytes]) -> bytes:
    """Of the commonest kind of line among shapes with the same punctuation. Empty if they hold no id."""
    alike = sorted(alike)
    sample = [_SEPARATOR.split(shape) for shape in alike[:: len(alike) // _SAMPLE]]
    # A place with a few recurring words, such as a level or an outcome, is not an id.
    ids = {place for place, words in enumerate(zip(*sample, strict=True)) if len(set(words)) > 0.75 * len(sample)}
    patterns = Counter(
        b"".join(rb"[\w-]*+" if place in ids else re.escape(word) for place, word in enumerate(words))
        for words in sample
    )
    return patterns.most_common(1)[0][0] if ids else b""
