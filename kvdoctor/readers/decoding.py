"""From the bytes of a file, however it was saved, to a stream of UTF-8."""

import codecs
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import BinaryIO

from kvdoctor import limits
from kvdoctor.errors import InputError
from kvdoctor.units import format_bytes

BLOCK_BYTES = limits.MIB
_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_WINDOW = 31
_STRAY_BYTE = re.compile("[\udc80-\udcff]+")
_ENVIRON = re.compile(rb"(?:[A-Za-z_][\w%.-]*+=[^\0]*+\0)++\s*\Z")  # A copy of /proc/PID/environ.


def utf8_blocks(file: BinaryIO) -> Iterator[bytes]:
    """Gzip and UTF-16 are undone and a byte-order mark is dropped. Raises InputError for what is not text."""
    blocks = _blocks(file)
    first = next(blocks, b"")
    if first.startswith(_GZIP_MAGIC):
        blocks = _inflated(chain([first], blocks))
        first = next(blocks, b"")
    if encoding := _wide_encoding(first):
        decoder = codecs.getincrementaldecoder(encoding)("replace")
        yield decoder.decode(first).encode()
        yield from (decoder.decode(block).encode() for block in blocks)
        return
    if _ENVIRON.match(first):
        first = first.replace(b"\0", b"\n")
    # A log that was truncated while it was being written starts with a run of NULs.
    if b"\0" in first.lstrip(b"\0")[:1024]:
        raise InputError("not a text file")
    yield first.removeprefix(codecs.BOM_UTF8)
    yield from blocks


def decode(data: bytes) -> str:
    """Text with plain line ends. What is not UTF-8 is taken to be Windows-1252."""
    try:
        text = data.decode()
    except UnicodeDecodeError:
        text = _STRAY_BYTE.sub(_as_windows_1252, data.decode(errors="surrogateescape"))
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ").replace("\ufeff", "")


def _as_windows_1252(stray: re.Match[str]) -> str:
    return stray[0].encode(errors="surrogateescape").decode("cp1252", "replace")


def _wide_encoding(start: bytes) -> str:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = start[0:64:2], start[1:64:2]
    if all(even) and odd and not any(odd):
        return "utf-16-le"
    return "utf-16-be" if all(odd) and odd and not any(even) else ""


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
