"""Files, folders and standard input as one source."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from kvdoctor.errors import InputError
from kvdoctor.inputs.bundles import is_bundle
from kvdoctor.inputs.intake import LOG, Document, Intake
from kvdoctor.inputs.joining.assembly import assemble
from kvdoctor.inputs.joining.deployments import Layout
from kvdoctor.inputs.logs import scanning
from kvdoctor.inputs.pastes import has_more_than_log
from kvdoctor.inputs.progress import counted, with_progress
from kvdoctor.inputs.readings import kernel_log, metrics
from kvdoctor.inputs.requests import RequestFiles
from kvdoctor.inputs.signs import has_time_or_level, mentions_stack
from kvdoctor.inputs.walking import STANDARD_INPUT, Found, walk
from kvdoctor.model import Basis, Component, Gap, Role, Snapshot, limits
from kvdoctor.model.options import Assumptions
from kvdoctor.model.source import Source
from kvdoctor.model.units import format_bytes, listing
from kvdoctor.syntax.decoding import BLOCK_BYTES, decode, utf8_blocks
from kvdoctor.syntax.tree import Node

__all__ = ["STANDARD_INPUT", "FileSource"]

_MOST_GAPS_OF_A_KIND = 5
_GLANCE_BYTES = 16 * 1024
_HANDFUL = 6
_NEVER_SETTINGS = (".lock", "-lock.json", "-lock.yaml", ".sum", ".svg", ".css", ".map", ".min.js", ".patch", ".diff")
_WRITTEN_BY_HAND = (".yaml", ".yml", ".sh", ".py", ".go", ".rs", ".js", ".ts", ".tsx", ".tf", ".md", ".rst", ".ipynb")
_TEST_FOLDERS = {"test", "tests", "__tests__"}


class FileSource(Source):
    name = "files"
    live = False

    def __init__(
        self,
        paths: tuple[str, ...],
        assumptions: Assumptions,
        edited: Mapping[str, bytes] | None = None,
        replay_requests: bool = True,
    ) -> None:
        """`edited` stands in for the content of some files, to see what an edit would do."""
        self.cluster_events: list[Node] = []
        """The Kubernetes Events among the files, as of the latest reading."""
        self._paths = paths
        self._assumptions = assumptions
        self._edited = edited or {}
        self._replay_requests = replay_requests
        self._stamps: dict[str, tuple[int, ...]] = {}

    def changed(self) -> bool:
        paths = self._paths
        # Standard input and pipes can be read only once, and all the files are read together.
        if STANDARD_INPUT in paths or any(Path(path).is_fifo() for path in paths):
            return False
        return self._stamps != {each.path: _stamp(each.path) for each in walk(paths, self._assumptions.excluded, [])}

    def collect(self) -> Snapshot:
        intake = Intake(self._assumptions)
        files = list(walk(self._paths, self._assumptions.excluded, intake.snapshot.gaps))
        self._stamps = {each.path: _stamp(each.path) for each in files}
        intake.in_repository = {each.path for each in files if each.in_repository}
        documents: list[Document] = []
        requests = RequestFiles(self._replay_requests)
        for each in files:
            with _reporting(each.path, intake):
                documents += _load(each, intake, requests, self._edited.get(each.path))
        intake.documents = {(document.folder, document.filename): document for document in documents}
        intake.folders_with_logs = {each.scope for each in intake.snapshot.components}
        documents = _worth_reading(documents, intake)
        if any(each.source.endswith(".j2") for each in documents):
            documents = _with_templates_filled(documents, intake)
        if any(each.filename.endswith((".yaml", ".yml", "Kustomization")) for each in intake.documents.values()):
            from kvdoctor.inputs.overlays import read_overlays

            built = read_overlays(intake, partial(self._beside, intake))
            documents = [each for each in documents if each.source not in built]
        unrecognised = []
        for document in counted(documents):
            with _reporting(document.source, intake):
                if not _read(document, intake):
                    unrecognised.append(document.source)
        _finish_reading(intake)
        self.cluster_events = [
            each for found in intake.kubernetes.values() for each in found if each["kind"].text == "Event"
        ]
        intake.snapshot.gaps = _gaps(unrecognised, intake)
        named = len(files) <= _HANDFUL and self._stamps.keys() <= set(self._paths)
        snapshot = assemble(
            intake.snapshot,
            self._assumptions,
            intake.sightings,
            intake.listed_services,
            Layout(guides=intake.guides, in_repository=intake.in_repository, is_one_deployment=named),
        )
        for other in (*intake.replayed, requests.finish()):
            snapshot.absorb(other)
        return snapshot

    def _beside(self, intake: Intake, path: str) -> Document | None:
        """A file that a kustomization names, whether or not it was among the inputs."""
        if found := intake.documents.get((str(Path(path).parent), Path(path).name)):
            return found
        try:
            if not Path(path).is_file() or Path(path).stat().st_size > limits.DOCUMENT_BYTES:
                return None
            data = self._edited[path] if path in self._edited else Path(path).read_bytes()
        except (OSError, ValueError):
            return None
        return Document(path, str(Path(path).parent), decode(data))


def _with_templates_filled(documents: list[Document], intake: Intake) -> list[Document]:
    from kvdoctor.inputs.platforms.ansible import rendered

    filled = []
    for document in documents:
        with _reporting(document.source, intake):
            filled.append(rendered(document, intake) if document.source.endswith(".j2") else document)
            intake.documents[document.folder, document.filename] = filled[-1]
    return filled


def _worth_reading(documents: list[Document], intake: Intake) -> list[Document]:
    """In a repository, a folder in which no file names any part of a stack is read only as other files refer to it."""
    relevant = intake.folders_with_logs | {
        each.folder for each in documents if each.source in intake.in_repository and mentions_stack(each.text)
    }
    return [
        each
        for each in documents
        if each.source not in intake.in_repository
        or (each.folder in relevant and (not each.source.endswith((".md", ".rst")) or mentions_stack(each.text)))
    ]


def _read(document: Document, intake: Intake) -> bool:
    from kvdoctor.inputs.formats import read_file  # A log or a page alone needs none of the other readers.

    return read_file(document, intake)


def _finish_reading(intake: Intake) -> None:
    """The readings that need all the files."""
    intake.add_unreferenced_components()
    for scope, objects in intake.kubernetes.items():
        from kvdoctor.inputs.kubernetes.objects import drained, read_objects

        with _reporting(listing(list({each.source: None for each in objects})), intake):
            # A large list's objects are let go one by one. Custom resources still look up the ConfigMaps.
            intake.kubernetes[scope] = [each for each in objects if each["kind"].text in ("ConfigMap", "Event")]
            read_objects(drained(objects), scope, intake)
    for document, read in intake.deferred:
        with _reporting(document.source, intake):
            read()
    for component in intake.snapshot.components:
        if component.origin.source in intake.overlays.get(component.scope, ()):
            component.deployment = component.scope
        component.deployment = component.deployment or intake.entry_point(component.origin)
        if component.origin.source in intake.abridged or component.scope in intake.abridged:
            component.env_complete = component.flags_complete = False


def _gaps(unrecognised: list[str], intake: Intake) -> list[Gap]:
    """Of a repository's files, only those that seem to be part of a stack are worth a line."""
    snapshot = intake.snapshot
    used = {
        *intake.referenced,
        *chain(*intake.overlays.values()),
        *(file.origin.source for file in snapshot.config_files),
    }
    for each in snapshot.components:
        if each.basis is not Basis.CONTEXT or each.role is Role.ENGINE:
            used.update(_sources(each))
    engines = (each for each in snapshot.components if each.role is Role.ENGINE)
    with_engine = {source for each in engines for source in _sources(each)}
    unrelated = intake.in_repository - intake.launching - used
    gaps = [gap for gap in snapshot.gaps if gap.what not in unrelated or gap.why.startswith("cannot be read")]
    # That its store was understood says nothing of the engine's command beside it.
    has_no_engine = intake.with_engine_command - with_engine - intake.referenced.keys()
    missed = sorted(((intake.launching - used) | has_no_engine) - {gap.what for gap in gaps})
    explained = {*used, *missed, *unrelated, *(gap.what for gap in gaps)}
    if skipped := [source for source in unrecognised if source not in explained]:
        gaps.append(Gap(listing(skipped), "nothing in it is a setting, log line or reading that kvdoctor knows"))
    not_understood = "it seems to launch an engine, in a way that kvdoctor does not understand"
    own_line = [gap for gap in dict.fromkeys(gaps) if gap.what in intake.launching and gap.what not in with_engine]
    rest = [gap for gap in gaps if gap.what not in intake.launching or gap.what in with_engine]
    return [*(Gap(source, not_understood) for source in missed), *own_line, *_condensed(rest)]


def _sources(component: Component) -> set[str]:
    return {component.origin.source, component.deployment, *(flag.origin.source for flag in component.flags)}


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


def _load(found: Found, intake: Intake, requests: RequestFiles, edited: bytes | None) -> list[Document]:
    """A log is scanned as it streams by. Anything else is kept, since files refer to one another."""
    path = found.path
    is_test = found.in_repository and not _TEST_FOLDERS.isdisjoint(Path(path).parent.parts[-3:])
    if (found.in_repository and path.endswith(_NEVER_SETTINGS)) or (is_test and path.endswith((".py", ".go", ".log"))):
        return []
    source, scope = ("stdin", ".") if path == STANDARD_INPUT else (path, str(Path(path).parent))
    with _opened(path) if edited is None else BytesIO(edited) as file:
        blocks = with_progress(utf8_blocks(file), source)
        first = next(blocks)
        may_be_record = not (found.in_repository and path.endswith(_WRITTEN_BY_HAND))
        # A project's files of requests are its benchmarks' data, and not what its engines were sent.
        requests = RequestFiles(False) if found.in_repository else requests
        if may_be_record and requests.take(first, blocks, source, scope):
            return []
        if (rest := metrics.take(first, blocks, source, scope, intake)) is None:
            return []
        blocks = requests.watching(first, rest, source, scope)
        glance = decode(first[:_GLANCE_BYTES])
        log = Document(source, scope, glance)
        may_be_log = may_be_record and (not found.in_repository or has_time_or_level(glance))
        is_log = may_be_log and scanning.looks_like_log(glance) and not is_bundle(glance)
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
    return [Document(source, scope, decode(data), language=LOG if is_log else "")]


def _scan(blocks: Iterator[bytes], log: Document, is_log: bool, intake: Intake) -> None:
    """`log` holds only the start of the text."""
    sightings = len(intake.sightings)
    blocks = _until_damage(blocks, log.source, intake)
    if not is_log or kernel_log.is_journal(log.text):
        blocks = kernel_log.watching(blocks, log, intake)
    components = scanning.scan(blocks, log.source, log.scope, site_files=intake.assumptions.signatures)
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


@contextmanager
def _opened(path: str) -> Iterator[BinaryIO]:
    if path == STANDARD_INPUT:
        yield sys.stdin.buffer
    else:
        with Path(path).open("rb") as file:
            yield file
