"""Files, folders and standard input as one source."""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from kvdoctor import limits
from kvdoctor.errors import InputError
from kvdoctor.model import Gap, Role, Snapshot
from kvdoctor.options import Options
from kvdoctor.readers import kernel_log, metrics
from kvdoctor.readers.assembly import assemble
from kvdoctor.readers.bundles import is_bundle
from kvdoctor.readers.decoding import BLOCK_BYTES, decode, utf8_blocks
from kvdoctor.readers.intake import Document, Intake
from kvdoctor.readers.logs import scanning
from kvdoctor.readers.pastes import has_more_than_log, split_paste
from kvdoctor.readers.progress import with_progress
from kvdoctor.source import Source
from kvdoctor.units import format_bytes, listing

STANDARD_INPUT = "-"
_SKIPPED_FOLDERS = ("node_modules", "__pycache__", "site-packages")
_MOST_GAPS_OF_A_KIND = 5
_GLANCE_BYTES = 16 * 1024


class FileSource(Source):
    name = "files"
    live = False

    def __init__(self, options: Options, edited: Mapping[str, bytes] | None = None) -> None:
        """`edited` stands in for the content of some files, to see what an edit would do."""
        self._options = options
        self._edited = edited or {}
        self._stamps: dict[str, tuple[int, ...]] = {}

    def changed(self) -> bool:
        paths = self._options.paths
        # Standard input and pipes can be read only once, and all the files are read together.
        if STANDARD_INPUT in paths or any(Path(path).is_fifo() for path in paths):
            return False
        return self._stamps != {path: _stamp(path) for path in _walk(paths, Intake(self._options))}

    def collect(self) -> Snapshot:
        intake = Intake(self._options)
        self._stamps = {}
        documents: list[Document] = []
        unrecognised: dict[str, None] = {}
        for path in _walk(self._options.paths, intake):
            self._stamps[path] = _stamp(path)
            with _reporting(path, intake):
                documents += _load(path, intake, self._edited.get(path))
        intake.documents = {(document.scope, document.filename): document for document in documents}
        for document in documents:
            with _reporting(document.source, intake):
                if not _read_parts(document, intake):
                    unrecognised[document.source] = None
        intake.settle_offers()
        for scope, objects in intake.kubernetes.items():
            from kvdoctor.readers.kubernetes.objects import read_objects

            with _reporting(listing(list({each.source: None for each in objects})), intake):
                read_objects(objects, scope, intake)
        for document, read in intake.deferred:
            with _reporting(document.source, intake):
                read()
        for component in intake.snapshot.components:
            if component.origin.source in intake.abridged:
                component.env_complete = component.flags_complete = False
        if skipped := [source for source in unrecognised if source not in intake.referenced]:
            intake.skip(listing(skipped), "nothing in it is a setting, log line or reading that kvdoctor knows")
        intake.snapshot.gaps = _condensed(intake.snapshot.gaps)
        snapshot = assemble(intake.snapshot, self._options, intake.sightings, intake.listed_services)
        for replayed in intake.replayed:
            snapshot.absorb(replayed)
        return snapshot


def _condensed(gaps: list[Gap]) -> list[Gap]:
    """In a large folder, the files that were passed over for one reason share a line."""
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for gap in gaps:
        names[gap.why][gap.what] = None
    return [
        Gap(what, why)
        for why, files in names.items()
        for what in (files if len(files) <= _MOST_GAPS_OF_A_KIND else [listing(list(files))])
    ]


def _stamp(path: str) -> tuple[int, ...]:
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def _reporting(source: str, intake: Intake) -> Iterator[None]:
    """One bad file is named, and costs only itself."""
    try:
        yield
    except InputError as error:
        intake.skip(source, str(error))
    except OSError as error:
        intake.skip(source, f"cannot be read: {error.strerror or error}")
    except Exception as error:
        intake.skip(source, f"reading it raised {type(error).__name__}: {error}")


def _load(path: str, intake: Intake, edited: bytes | None) -> list[Document]:
    """A log is scanned as it streams by. Anything else is kept, since files refer to one another."""
    source, scope = ("stdin", ".") if path == STANDARD_INPUT else (path, str(Path(path).parent))
    with _opened(path) if edited is None else BytesIO(edited) as file:
        blocks = with_progress(utf8_blocks(file), source)
        first = next(blocks)
        glance = decode(first[:_GLANCE_BYTES])
        log = Document(source, scope, glance)
        is_log = scanning.looks_like_log(glance) and not is_bundle(glance)
        # A short log may have commands and settings pasted around it.
        is_paste = len(first) < BLOCK_BYTES and is_log and has_more_than_log(decode(first))
        room = limits.PASTE_CHARACTERS if is_paste else 0 if is_log else limits.DOCUMENT_BYTES
        kept, size = [first], len(first)
        while size <= room and (block := next(blocks, None)) is not None:
            kept.append(block)
            size += len(block)
        if size > room:
            _scan(chain(kept, blocks), log, is_log, intake)
            return []
    data = b"".join(kept)
    if not data.strip():
        raise InputError("it is empty")
    return [Document(source, scope, decode(data))]


def _scan(blocks: Iterator[bytes], log: Document, is_log: bool, intake: Intake) -> None:
    """`log` holds only the start of the text."""
    sightings = len(intake.sightings)
    blocks = _until_damage(blocks, log.source, intake)
    if not is_log or kernel_log.is_journal(log.text):
        blocks = kernel_log.watching(blocks, log, intake)
    components = scanning.scan(blocks, log.source, log.scope, site_files=intake.options.signatures)
    if not is_log:
        intake.skip(log.source, f"larger than {format_bytes(limits.DOCUMENT_BYTES)}, so only searched for log lines")
        components = [each for each in components if each.role is not Role.UNKNOWN]
    elif not components and sightings == len(intake.sightings):
        raise InputError("a log with no line from vLLM, LMCache or their stores that kvdoctor knows")
    intake.add(*components)


def _until_damage(blocks: Iterator[bytes], source: str, intake: Intake) -> Iterator[bytes]:
    """What a log says before the place where it is cut short still counts."""
    try:
        yield from blocks
    except InputError as error:
        intake.skip(source, f"{error}; what comes before that was read")


def _read_parts(document: Document, intake: Intake) -> bool:
    if metrics.read_whole_page(document, intake):
        return True
    from kvdoctor.readers.formats import read_document  # A log or a page alone needs none of the other readers.

    recognised = False
    for part in split_paste(document) if len(document.text) <= limits.PASTE_CHARACTERS else [document]:
        try:
            recognised |= read_document(part, intake)
        except InputError as error:
            intake.skip(document.source, str(error))
            recognised = True
    return recognised


@contextmanager
def _opened(path: str) -> Iterator[BinaryIO]:
    if path == STANDARD_INPUT:
        yield sys.stdin.buffer
    else:
        with Path(path).open("rb") as file:
            yield file


def _walk(paths: tuple[str, ...], intake: Intake) -> Iterator[str]:
    """Each file once, with numbered ones in order."""
    seen: set[Path] = set()

    def unlisted(error: OSError) -> None:
        intake.skip(str(error.filename), f"cannot be listed: {error.strerror}")

    for given in paths:
        found = _files_below(given, unlisted) if given != STANDARD_INPUT and os.path.isdir(given) else [given]  # noqa: PTH112
        empty = True
        for path in found:
            empty = False
            if len(seen) == limits.FILES:
                intake.skip(given, f"only the first {limits.FILES:,} files were read")
                return
            if (real := Path(os.path.realpath(path))) not in seen:
                seen.add(real)
                yield path
        if empty:
            intake.skip(given, "the folder holds no files")


def _files_below(folder: str, on_error: Callable[[OSError], None]) -> Iterator[str]:
    for parent, folders, names in os.walk(folder, onerror=on_error):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _SKIPPED_FOLDERS)
        for name in sorted(names, key=_natural_order):
            path = Path(parent, name)
            # Opening a pipe or a device that merely lies in the folder could block for ever.
            if path.is_file() or not path.exists():
                yield str(path)


def _natural_order(name: str) -> list[str]:
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
