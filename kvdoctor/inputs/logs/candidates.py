"""Choosing, at the speed of a search, the lines of a log that are worth matching.

Each shape of line is searched once, and in a large log each is sampled apart from the others, so that no flood can
hide a line of another shape. Shapes that differ only in other ids are sampled as one, under their template.
"""

import re
from collections import Counter
from collections.abc import Iterator
from io import BytesIO
from itertools import accumulate, compress, count
from typing import NamedTuple

from kvdoctor.inputs.logs.matching import Matcher
from kvdoctor.inputs.logs.templates import Templates
from kvdoctor.model import limits
from kvdoctor.syntax.logs.exports import Batch
from kvdoctor.syntax.logs.shapes import shape_of, shapes_in
from kvdoctor.syntax.logs.tracebacks import LOOK_BACK_BYTES, PrecedingLines

_FIRST_OF_A_NEW_SHAPE, _FIRST_IN_THE_LAST_BATCH = 10, 100
"""The start of a flood is where its cause is."""
_SAMPLE = 3
_LAST_LINES = 300
"""The end of a log is its present, and is read in full."""
_FRAME = shape_of(b'File "')
_CLASS_NAME = re.compile(rb"(?:^|[\])Z]:? )[\w.]*[A-Z.]\w*(?::|\s*$)")


class Candidate(NamedTuple):
    raw: bytes
    number: int
    position: int
    """Its place in the order in which its stream wrote."""
    weight: int
    """The lines that it stands for, itself included."""
    above: PrecedingLines


class _Held(NamedTuple):
    batch: Batch
    wanted: Counter[bytes]
    templates: dict[bytes, bytes]
    """For the shapes that `wanted` counts under a template."""


class Candidates:
    """For the batches of one stream, in order. Each is held until the next shows whether it can be passed over."""

    def __init__(self, matcher: Matcher, first_position: int) -> None:
        self._matcher = matcher
        self._templates = Templates()
        self._position = first_position
        self._held: _Held | None = None
        self._before: set[bytes] = set()
        """The wanted shapes of the batch before the held one."""
        self._unwanted: set[bytes] = set()
        self._passed_over: Counter[bytes] = Counter()
        self._earlier_text = b""

    @property
    def held_bytes(self) -> int:
        return len(self._held.batch.data) if self._held else 0

    def feed(self, batch: Batch, may_sample: bool) -> Iterator[Candidate]:
        held, self._held = self._held, self._counted(batch, may_sample)
        if not held:
            return
        if may_sample and self._before == held.wanted.keys() == self._held.wanted.keys():
            # Nothing begins or ends in it.
            self._passed_over += held.wanted
        else:
            yield from self._candidates(held, may_sample, 0)
        self._advance(held)

    def flush(self, may_sample: bool) -> Iterator[Candidate]:
        held, self._held, self._unwanted = self._held, None, set()
        if held:
            yield from self._candidates(held, may_sample, _LAST_LINES)
            self._advance(held)

    def _counted(self, batch: Batch, may_sample: bool) -> _Held:
        counts = batch.shapes.copy()
        templates = self._templates.of(counts) if may_sample else {}
        merged = Counter(templates.values())
        for shape, template in templates.items():
            if (times := counts.pop(shape)) > 1:
                merged[template] += times - 1
        wanted = self._wanted(counts)
        while may_sample and self._templates.learn(wanted):
            for shape, template in self._templates.of(wanted).items():
                templates[shape] = template
                merged[template] += wanted.pop(shape)
        return _Held(batch, wanted + merged, templates)

    def _wanted(self, counts: Counter[bytes]) -> Counter[bytes]:
        new = counts.keys() - self._unwanted - (self._held.wanted.keys() if self._held else set())
        unwanted = new - self._matcher.with_fragments(list(new))
        if any(_FRAME in shape for shape in unwanted):
            unwanted = {shape for shape in unwanted if not _CLASS_NAME.search(shape, 0, 200)}
        self._unwanted = (self._unwanted & counts.keys()) | unwanted
        return Counter({shape: counts[shape] for shape in counts.keys() - self._unwanted})

    def _advance(self, held: _Held) -> None:
        self._before = set(held.wanted)
        self._position += len(held.batch.numbers)
        self._earlier_text = (self._earlier_text + held.batch.data[-LOOK_BACK_BYTES:])[-LOOK_BACK_BYTES:]

    def _candidates(self, held: _Held, may_sample: bool, last_lines: int) -> Iterator[Candidate]:
        data, numbers = held.batch.data, held.batch.numbers
        starts = [0, *accumulate(map(len, BytesIO(data)))]
        weights = self._weights(held, may_sample, len(numbers) - last_lines)
        for index in sorted(weights):
            start = starts[index]
            raw = data[start : min(starts[index + 1], start + limits.LOG_LINE_BYTES)]
            above = PrecedingLines(self._earlier_text, data, start)
            yield Candidate(raw, numbers[index], self._position + index, weights[index], above)

    def _weights(self, held: _Held, may_sample: bool, all_from: int) -> dict[int, int]:
        places: dict[bytes, list[int]] = {shape: [] for shape in held.wanted}
        shapes = list(shapes_in(held.batch.data))
        if held.templates:
            shapes = list(map(held.templates.get, shapes, shapes))
        for index in compress(count(), map(places.__contains__, shapes)):
            places[shapes[index]].append(index)
        weights: dict[int, int] = {}
        first_of_new = _FIRST_IN_THE_LAST_BATCH if all_from < len(shapes) else _FIRST_OF_A_NEW_SHAPE
        for shape, indexes in places.items():
            first = _SAMPLE if shape in self._before else first_of_new
            last = max(_SAMPLE, sum(index >= all_from for index in indexes[-_LAST_LINES:]))
            if may_sample and len(indexes) > first + last:
                weights |= dict.fromkeys(indexes[:first] + indexes[-last:], 1)
                weights[indexes[first - 1]] += len(indexes) - first - last
            else:
                weights |= dict.fromkeys(indexes, 1)
            weights[indexes[0]] += self._passed_over.pop(shape, 0)
        return weights
