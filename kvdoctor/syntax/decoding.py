"""From the bytes of a file, however it was saved, to a stream of UTF-8."""

import codecs
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import BinaryIO

import webencodings

from kvdoctor.errors import InputError
from kvdoctor.model import limits
from kvdoctor.model.units import format_bytes

BLOCK_BYTES = limits.MIB
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_WINDOW = 31
_ENVIRON = re.compile(rb"(?:[A-Za-z_][\w%.-]*+=[^\0]*+\0)++\s*\Z")  # A copy of /proc/PID/environ.


def decode(data: bytes) -> str:
    """UTF-8, or UTF-16 with a byte-order mark, with plain line ends and spaces."""
    text: str = webencodings.decode(data, "utf-8")[0]
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ").replace("\ufeff", "")


def utf8_blocks(file: BinaryIO) -> Iterator[bytes]:
    """The text of a plain or gzipped file, with no byte-order mark. Raises InputError for what is not text.

    UTF-8 passes as it is, so a block can end within a character or hold a damaged one.
    """
    blocks = _blocks(file)
    first = next(blocks, b"")
    blocks = _inflated(chain([first], blocks)) if first.startswith(_GZIP_MAGIC) else chain([first], blocks)
    first = next(blocks, b"")
    encoding = webencodings.decode(first[: len(codecs.BOM_UTF8)], "utf-8")[1]
    if encoding.name != "utf-8":
        blocks = map(str.encode, webencodings.iter_decode(chain([first], blocks), encoding)[0])
        first = next(blocks, b"")
    first = first.removeprefix(codecs.BOM_UTF8)
    if _ENVIRON.match(first):
        first = first.replace(b"\0", b"\n")
    # A log that was truncated while it was being written starts with a run of NULs.
    if b"\0" in first.lstrip(b"\0")[:1024]:
        raise InputError("not a text file in UTF-8, or in UTF-16 with a byte-order mark")
    # Among other line ends, a CR alone only redraws a progress bar.
    if b"\n" not in first and b"\r" in first:
        first, blocks = first.replace(b"\r", b"\n"), (block.replace(b"\r", b"\n") for block in blocks)
    yield first
    yield from blocks


def _blocks(file: BinaryIO) -> Iterator[bytes]:
    while block := file.read(BLOCK_BYTES):
        yield block


def _inflated(compressed: Iterable[bytes]) -> Iterator[bytes]:
    """Through zlib rather than gzip, which cannot take back the bytes already read from a pipe."""
    inflater, size = zlib.decompressobj(_GZIP_WINDOW), 0
    for data in compressed:
        while data:
            if inflater.eof:
                inflater = zlib.decompressobj(_GZIP_WINDOW)
            try:
                block = inflater.decompress(data, BLOCK_BYTES)
            except zlib.error as error:
                raise InputError(f"damaged gzip data: {error}") from None
            data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            size += len(block)
            if size > limits.DECOMPRESSED_BYTES:
                raise InputError(f"it decompresses to more than {format_bytes(limits.DECOMPRESSED_BYTES)}")
            if block:
                yield block
    yield inflater.flush()
    if not inflater.eof:
        raise InputError("the gzip data is cut short")
