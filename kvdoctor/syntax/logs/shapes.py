"""Lines that differ only in their decimal and hexadecimal digits have one shape."""

from collections.abc import Iterator
from io import BytesIO
from itertools import chain

_DIGITS = b"0123456789abcdef"
_PIECE_BYTES = 64 * 1024


def shape_of(lines: bytes) -> bytes:
    return lines.translate(None, _DIGITS)


def shapes_in(lines: bytes) -> Iterator[bytes]:
    """One for each line. They are made in pieces that stay in the processor's cache and cost no page faults."""

    def pieces() -> Iterator[BytesIO]:
        start = 0
        while start < len(lines):
            end = lines.find(b"\n", start + _PIECE_BYTES) + 1 or len(lines)
            yield BytesIO(shape_of(lines[start:end]))
            start = end

    return chain.from_iterable(pieces())
