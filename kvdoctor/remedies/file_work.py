"""Curing a finding by editing the files that it was found in."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from kvdoctor import limits
from kvdoctor.errors import InputError
from kvdoctor.model import Basis, Change, Origin, Snapshot
from kvdoctor.options import Options
from kvdoctor.readers.files import STANDARD_INPUT, FileSource
from kvdoctor.readers.logs.scanning import looks_like_log
from kvdoctor.readers.pastes import PROMPT
from kvdoctor.remedies.case import Case
from kvdoctor.remedies.declared_edits import DeclaredEdits
from kvdoctor.remedies.editing.declared import Kind
from kvdoctor.remedies.editing.editor import Edits, Workspace
from kvdoctor.remedies.editing.encoding import SavedText
from kvdoctor.remedies.editing.intent import intent_of
from kvdoctor.remedies.editing.yaml_document import YamlDocument
from kvdoctor.remedies.targets import Step
from kvdoctor.remedies.targets.files import File, as_state
from kvdoctor.remedies.work import NoSafeChange, Work

_GLANCE = 16 * 1024
_COMMAND_OUTPUT = re.compile(
    r"""^(?:Name: +\S+\nNamespace: |\s*(?:USER|UID) +PID |\s*"HostConfig": |```|~~~)""", re.MULTILINE
)
"""`kubectl describe`, `ps`, `docker inspect` and Markdown."""


class Files(Workspace):
    """The inputs that lie in these folders. Only files of one folder are ever joined, so the rest need no reading."""

    def __init__(self, options: Options, scopes: set[str]) -> None:
        given = [path for path in options.paths if path != STANDARD_INPUT]
        folders = [Path(path) for path in given if Path(path).is_dir()]
        paths = [path for path in given if Path(path).is_file() and str(Path(path).parent) in scopes]
        paths += [scope for scope in sorted(scopes) if any(Path(scope).is_relative_to(each) for each in folders)]
        self._options = replace(options, paths=tuple(paths))
        self._loaded: dict[str, bytes] = {}

    def text(self, origin: Origin) -> str:
        text = SavedText(self._load(origin.source)).text
        glance = text[:_GLANCE]
        is_paste = PROMPT.match(glance.lstrip()) or _COMMAND_OUTPUT.search(text) or looks_like_log(glance)
        if is_paste and not text.startswith("#!"):
            raise InputError("it is a record of what ran, and editing it would change nothing")
        return text

    def read(self, edits: Edits) -> Snapshot:
        return FileSource(
            self._options, {source: self._saved(source, text) for source, text in edits.items()}
        ).collect()

    def steps(self, edits: Edits) -> list[Step]:
        return [
            Step(File(os.path.realpath(source)), as_state(self._load(source)), as_state(self._saved(source, text)))
            for source, text in edits.items()
        ]

    def refresh(self) -> None:
        self._loaded.clear()

    def _saved(self, source: str, text: str) -> bytes:
        return SavedText(self._load(source)).saved(text)

    def _load(self, source: str) -> bytes:
        if source not in self._loaded:
            path = Path(source)
            if not any(path.is_relative_to(each) for each in self._options.paths) or not path.is_file():
                raise InputError("it is not one of the files that were named")
            try:
                if path.stat().st_size > limits.DOCUMENT_BYTES:
                    raise InputError("it is too large to be a file of settings")
                self._loaded[source] = path.read_bytes()
            except OSError as error:
                raise InputError(f"it cannot be read: {error.strerror}") from None
        return self._loaded[source]


class FileWork(Work):
    live = False
    cost = "A restart, which empties the process's own cache. Nothing changes until you deploy the file."

    def __init__(self, case: Case, changes: Sequence[Change]) -> None:
        super().__init__(case)
        self._intents = [intent_of(change, case.components(change)) for change in changes]
        for intent in self._intents:
            in_config = intent.subject and intent.subject.kind is Kind.CONFIG
            if intent.component.basis is Basis.SIGNALS and not (in_config or intent.component.config):
                raise NoSafeChange(f"the file that starts {intent.component.name} is not among the inputs")
        self.loses_data = any(intent.evicts for intent in self._intents)
        scopes = {component.scope for change in changes for component in case.components(change)}
        scopes |= {each.scope for name in case.finding.components for each in case.by_name.get(name, [])}
        self._files = Files(case.options, scopes)
        self._edits = DeclaredEdits(case, self._files, self._intents, case.finding.id)
        reading = (frozenset(scopes), frozenset(change.name for change in changes))
        if reading not in case.baselines:
            case.baselines[reading] = self._edits.baseline()
        self.steps = self._files.steps(self._edits.choose(case.baselines[reading]))
        if not self.steps:
            raise NoSafeChange("the files are right already; what runs was not started from them")

    def plan(self) -> list[Step]:
        self._files.refresh()
        return self._files.steps(self._edits.choose())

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
        return self._edits.verify()

    def _maker_of(self, origin: Origin) -> str:
        """A pod that was read from a cluster cannot be applied again, and a controller reverts what it owns."""
        try:
            document = YamlDocument(self._files.text(origin))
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
