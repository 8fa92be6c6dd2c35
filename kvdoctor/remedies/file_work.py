"""Curing a finding by editing the files that it was found in."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from kvdoctor.diagnosis import diagnose
from kvdoctor.errors import InputError
from kvdoctor.inputs.files import STANDARD_INPUT, FileSource
from kvdoctor.inputs.logs.scanning import looks_like_log
from kvdoctor.inputs.pastes import PROMPT
from kvdoctor.model import Basis, Change, Component, Origin, Snapshot, limits
from kvdoctor.remedies.case import Case
from kvdoctor.remedies.declared_edits import DeclaredEdits, Reader, choose_together
from kvdoctor.remedies.editing.declared import Kind, Reading
from kvdoctor.remedies.editing.editor import Edits, Workspace
from kvdoctor.remedies.editing.encoding import SavedText
from kvdoctor.remedies.editing.excerpts import excerpt
from kvdoctor.remedies.editing.intent import Intent, intent_of
from kvdoctor.remedies.editing.yaml_document import YamlDocument
from kvdoctor.remedies.options import FixOptions
from kvdoctor.remedies.targets import Step
from kvdoctor.remedies.targets.files import File, as_state
from kvdoctor.remedies.work import NoSafeChange, Work

_MOST_BYTES_OF_A_USER = 2**20
"""A larger file is data, and is not searched for uses of a setting."""
_PROGRAMS = (".py", ".ipynb", ".j2", ".tf")
_PROSE = (".md", ".rst", ".adoc", ".gitignore", ".dockerignore", ".helmignore")
_SKIPPED_FOLDERS = ("node_modules", "__pycache__", "site-packages")
_GLANCE = 16 * 1024
_COMMAND_OUTPUT = re.compile(
    r"""^(?:Name: +\S+\nNamespace: |\s*(?:USER|UID) +PID |\s*"HostConfig": |```|~~~)""", re.MULTILINE
)
"""`kubectl describe`, `ps`, `docker inspect` and Markdown."""


class Files(Workspace):
    """The files that were named, shared by all remedies of a plan."""

    def __init__(self, options: FixOptions) -> None:
        self._assumptions = options.assumptions
        # Standard input and pipes can be read only once.
        self._paths = tuple(each for each in options.paths if each != STANDARD_INPUT and not Path(each).is_fifo())
        self._loaded: dict[str, bytes] = {}
        self._saved: dict[str, SavedText] = {}
        self._texts: dict[str, str] | None = None
        self._reading: Reading | None = None

    def text(self, origin: Origin) -> str:
        if origin.source.endswith(_PROGRAMS):
            raise InputError("it is a program or a template, in which other uses of a value cannot be followed")
        return self._saved_text(origin.source).text

    def texts(self) -> Mapping[str, str]:
        if self._texts is None:
            self._texts = {}
            for source in self._sources():
                path = Path(source)
                with suppress(InputError, OSError):
                    if path.is_file() and path.stat().st_size <= _MOST_BYTES_OF_A_USER and not source.endswith(_PROSE):
                        self._texts[source] = self._saved_text(source).text
        return self._texts

    def read(self, edits: Edits) -> Snapshot:
        edited = {source: self._saved_text(source).saved(text) for source, text in edits.items()}
        return FileSource(self._paths, self._assumptions, edited, replay_requests=False).collect()

    def reading(self, reader: Reader) -> Reading:
        """Of the files as they are on the disk now. It is kept until one of those that were loaded changes."""
        for source, data in list(self._loaded.items()):
            if _content(source) != data:
                self._texts = self._reading = None
                del self._loaded[source]
                self._saved.pop(source, None)
        self._reading = self._reading or reader.read({})
        self.texts()
        return self._reading

    def steps(self, edits: Edits) -> list[Step]:
        return [
            Step(
                File(os.path.realpath(source)),
                as_state(self._load(source)),
                as_state(self._saved_text(source).saved(text)),
            )
            for source, text in edits.items()
        ]

    def _sources(self) -> Iterator[str]:
        for given in self._paths:
            yield given
            for parent, folders, names in os.walk(given):
                folders[:] = [name for name in folders if not name.startswith(".") and name not in _SKIPPED_FOLDERS]
                yield from (str(Path(parent, name)) for name in names)

    def _saved_text(self, source: str) -> SavedText:
        if source not in self._saved:
            saved = SavedText(self._load(source))
            glance = saved.text[:_GLANCE]
            is_paste = PROMPT.match(glance.lstrip()) or _COMMAND_OUTPUT.search(saved.text) or looks_like_log(glance)
            if (is_paste or "\0" in glance) and not glance.startswith("#!"):
                raise InputError("it is a record of what ran, and editing it would change nothing")
            self._saved[source] = saved
        return self._saved[source]

    def _load(self, source: str) -> bytes:
        if source not in self._loaded:
            path = Path(source)
            if not any(path.is_relative_to(each) for each in self._paths) or not path.is_file():
                raise InputError("it is not one of the files that were named")
            try:
                if path.stat().st_size > limits.DOCUMENT_BYTES:
                    raise InputError("it is too large to be a file of settings")
                self._loaded[source] = path.read_bytes()
            except OSError as error:
                raise InputError(f"it cannot be read: {error.strerror}") from None
        return self._loaded[source]


class FileWork(Work):
    """It has its `steps` or its `obstacle` once `plan_together` has seen it."""

    live = False
    cost = "A restart, which empties the process's own cache. Nothing changes until you deploy the file."

    def __init__(self, case: Case, changes: Sequence[Change], files: Files) -> None:
        super().__init__(case)
        self._intents = [intent for change in changes for intent in _intents_of(change, case)]
        for intent in self._intents:
            in_config = intent.subject and intent.subject.kind is Kind.CONFIG
            if intent.component.basis is Basis.SIGNALS and not (in_config or intent.component.config):
                raise NoSafeChange(f"the file that starts {intent.component.name} is not among the inputs")
        self.loses_data = any(intent.evicts for intent in self._intents)
        self._files = files
        self.search = DeclaredEdits(case, files, self._intents, case.finding.id)
        targeted = {intent.component.name for intent in self._intents}
        replicas = (each for change in changes for each in case.components(change))
        self.search.replicas = [each for each in replicas if each.name not in targeted]
        self.obstacle = ""

    def prepare(self) -> None:
        self._before = self._files.reading(self.search.reader)

    def plan(self) -> list[Step]:
        return self._files.steps(self.search.choose(self._files.reading(self.search.reader)))

    def handed_over(self) -> list[str]:
        for step in self.steps:
            if isinstance(step.target, File) and (obstacle := step.target.obstacle()):
                return [f"Make the change below by hand: {step.target.name} {obstacle}."]
        edited = {step.target for step in self.steps}
        for intent in self._intents:
            origin = intent.component.origin
            if File(os.path.realpath(origin.source)) in edited and (owner := self._maker_of(origin)):
                return [f"{origin.source} is a copy of what {owner} made. Make the change below there."]
        return []

    def verify(self, wait: float, progress: Callable[[str], None]) -> list[str]:
        return self.search.verify(self._before, self._files.reading(self.search.reader))

    def _maker_of(self, origin: Origin) -> str:
        """A pod that was read from a cluster cannot be applied again, and a controller reverts what it owns."""
        try:
            document = YamlDocument(excerpt(self._files.text(origin), [origin.line or 1]) if origin.field else "")
        except InputError:
            return ""
        path = (document.locate(origin) if origin.field else None) or ()
        for length in range(1, len(path)):
            holder = path[:length]
            for owner in document.items((*holder, "metadata", "ownerReferences")):
                return f"{document.value((*owner, 'kind'))} {document.value((*owner, 'name'))}"
            if document.value((*holder, "kind")) == "Pod" and document.get((*holder, "status", "phase")):
                return "the pod's own manifest or workload"
        return ""


def plan_together(works: Sequence[FileWork], files: Files) -> None:
    if not works:
        return
    searches = [work.search for work in works]
    reader = Reader(files, works[0].case.options.rules, [each for search in searches for each in search.intents])
    by_change: dict[Hashable, set[DeclaredEdits]] = defaultdict(set)
    by_setting: dict[Hashable, list[Component]] = defaultdict(list)
    for search in searches:
        for intent in search.intents:
            by_change[replace(intent.change, component="", origin=None)].add(search)
            by_setting[_written_change(intent)].append(intent.component)
    for search in searches:
        search.reader = reader
        for intent in search.intents:
            search.is_one_of_several |= len(by_change[replace(intent.change, component="", origin=None)]) > 1
            search.also_faulty += by_setting[_written_change(intent)] if intent.subject else []
    choose_together(searches, reader, files.reading(reader))
    for work in works:
        work.steps = [] if work.search.failure else files.steps(work.search.edits)
        if not work.steps:
            work.obstacle = str(
                work.search.failure or "the files are right already; what runs was not started from them"
            )


def _written_change(intent: Intent) -> Hashable:
    """Equal for workloads that need the same change of one written value, which an alias gives several fields."""
    change, origin = intent.change, intent.origin
    return change.action, change.name, change.value, origin.source, origin.line


def _intents_of(change: Change, case: Case) -> list[Intent]:
    """One for each launch that has the fault, where one name is started on several branches or in several folders."""
    components = case.components(change)
    if len({(each.name, each.origin) for each in components}) == len({each.name for each in components}):
        return [intent_of(change, components)]
    intents: dict[tuple[Origin, Change], Intent] = {}
    for component in components:
        beside = [each for each in case.snapshot.components if _run_of(each) == _run_of(component)]
        findings = diagnose(replace(case.snapshot, components=beside), case.options.rules).findings
        for own in (own for each in findings if each.id == case.finding.id for own in each.changes):
            if (own.action, own.name) == (change.action, change.name) and (component.origin, own) not in intents:
                intents[component.origin, own] = intent_of(own, [component])
    return list(intents.values()) or [intent_of(change, components)]


def _run_of(component: Component) -> Hashable:
    return (component.origin.source, component.scenario) if component.scenario else component.scope


def _content(source: str) -> bytes | None:
    try:
        return Path(source).read_bytes()
    except OSError:
        return None
