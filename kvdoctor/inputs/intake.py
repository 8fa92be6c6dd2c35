"""What a reader is given, and where it puts what it finds."""

import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from pathlib import PurePath
from typing import Any, TypeVar, cast

from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.errors import InputError
from kvdoctor.inputs.launch.processes import LaunchContext
from kvdoctor.model import (
    Basis,
    Certainty,
    Component,
    Evidence,
    Finding,
    Gap,
    Origin,
    Platform,
    Role,
    Service,
    Severity,
    Snapshot,
)
from kvdoctor.model.options import Assumptions
from kvdoctor.syntax.flags import Argument
from kvdoctor.syntax.tree import Node

T = TypeVar("T")

_MANY_SCRIPTS = 20
LOG = "log"
UNPARSED = "manifest-not-parsed"


@lru_cache(maxsize=4096)
def _folder(source: str) -> str:
    return str(PurePath(source).parent)


class Document(Struct, frozen=True):
    """A file, or one part of a paste."""

    source: str
    scope: str
    text: str
    first_line: int = 1
    """0 for a live reply, whose lines nobody can look up."""
    command: str = ""
    """What was typed at the prompt above it, if that was pasted too."""
    language: str = ""
    """What its fence names, or LOG for a file that is mostly a log."""

    @property
    def file(self) -> Argument:
        return Argument(self.text, self.origin())

    @property
    def filename(self) -> str:
        return self.source.rpartition("/")[2].removesuffix(".j2")

    @property
    def folder(self) -> str:
        return _folder(self.source)

    def origin(self, offset: int = 0) -> Origin:
        """Where the character at `offset` stands."""
        return Origin(self.source, self.first_line + self.text.count("\n", 0, offset) if self.first_line else None)

    def lines(self) -> list[tuple[Origin, str]]:
        return [
            (Origin(self.source, number), line) for number, line in enumerate(self.text.split("\n"), self.first_line)
        ]

    def component(self, role: Role, basis: Basis, program: str = "") -> Component:
        return Component(
            name=self.source, role=role, basis=basis, program=program, origin=self.origin(), scope=self.scope
        )

    def launch_template(self) -> Component:
        """For the processes that it starts on one machine."""
        return replace(
            self.component(Role.UNKNOWN, Basis.LAUNCH),
            platform=Platform.PROCESS,
            network=f"{self.source}:{self.first_line}",
            env_complete=True,
        )


class Intake:
    def __init__(self, assumptions: Assumptions) -> None:
        self.assumptions = assumptions
        self.snapshot = Snapshot()
        self.documents: dict[tuple[str, str], Document] = {}
        """Every file that is not a log, by folder and file name, for the files that refer to one another."""
        self.in_repository: set[str] = set()
        self.folders_with_logs: set[str] = set()
        self.guides: set[str] = set()
        """The sources that show what one could run. Each is a scope of its own."""
        self.launching: set[str] = set()
        """The sources that seem to launch an engine."""
        self.with_engine_command: set[str] = set()
        """Those of them that hold its command, and not just its image."""
        self._with_several: set[str] = set()
        self._headings: dict[str, list[int]] = defaultdict(list)
        self.referenced: dict[str, set[str]] = defaultdict(set)
        """For each source that was read as part of other files, those files."""
        self.sightings: list[Component] = []
        """Each holds one instance, of which a table or the kernel gives only the name and the state."""
        self.listed_services: list[Service] = []
        """From tables. A manifest of the same Service says more."""
        self.abridged: set[str] = set()
        """The sources and the scopes that are known only in part, as when the user cut lines and left `...`."""
        self._offered: dict[str, list[Component]] = defaultdict(list)
        self.kubernetes: dict[str, list[Node]] = defaultdict(list)
        """Objects by scope. They refer to one another, so they are read together."""
        self.replayed: list[Snapshot] = []
        """Those of bundles, which are assembled already."""
        self.deferred: list[tuple[Document, Callable[[], None]]] = []
        """Readings that wait until everything else is known."""
        self.overlays: dict[str, set[str]] = {}
        """For the scope of each Kustomize overlay, the sources that it is built from."""
        self._results: dict[tuple[Any, ...], Any] = {}

    def once(self, work: Callable[..., T], *arguments: Document) -> T:
        """The result of `work(intake, *arguments)`, for something that many files need."""
        if (work, *arguments) not in self._results:
            self._results[work, *arguments] = work(self, *arguments)
        return cast(T, self._results[work, *arguments])

    def in_folder(self, folder: str) -> list[Document]:
        return self.once(_by_folder).get(folder, [])

    def add(self, *components: Component) -> None:
        self.snapshot.components += components

    def offer(self, document: Document, components: list[Component]) -> None:
        """What a file means by itself. It gives way to the reading of a file that uses this one."""
        earlier = {each.name for each in self._offered[document.source] if each.basis is not Basis.CONTEXT}
        entry = self.entry_point(document.origin())
        starts_several = sum(each.basis is Basis.LAUNCH for each in components) > 1
        if starts_several and document.source in self.guides and entry in self._with_several:
            entry = str(document.origin())  # A second whole stack in one section is an alternative to the first.
        self._with_several.update([entry] * starts_several)
        for component in components:
            component.deployment = component.deployment or entry
            if component.name in earlier:
                component.name = component.workload = f"{component.name} (line {document.first_line})"
        self._offered[document.source] += components

    def add_sections(self, source: str, headings: list[int]) -> None:
        self._headings[source] += headings

    def entry_point(self, origin: Origin) -> str:
        """The file, or the section of a document, in which something stands."""
        headings = self._headings.get(origin.source, [])
        section = bisect_right(headings, origin.line or 0)
        return f"{origin.source}:{headings[section - 1]}" if section else origin.source

    def add_unreferenced_components(self) -> None:
        for source, components in self._offered.items():
            users = self.referenced.get(source, set()) - self._used_by(source)
            if not any(self._offered.get(user) for user in users):
                self.add(*components)
        self._offered.clear()

    def _used_by(self, source: str) -> set[str]:
        return {user for user in self.referenced.get(source, ()) if source in self.referenced.get(user, ())}

    def skip(self, what: str, why: str) -> None:
        self.snapshot.gaps.append(Gap(what, why))

    def note_unparsed(self, source: str, error: InputError) -> None:
        """An engine's manifest that cannot be parsed cannot be deployed either, so it must not pass a gate."""
        self.snapshot.findings.append(
            Finding(
                id=f"{UNPARSED}:{source}",
                check=UNPARSED,
                severity=Severity.CRITICAL,
                subject=source,
                summary=f"This file describes an engine, and none of its settings were checked: {error}.",
                fix="Correct the file and check again, or leave it out with --exclude.",
                certainty=Certainty.OBSERVED,
                evidence=[Evidence(source, error.line, error.reason)],
                workload=source,
            )
        )

    def sibling(self, document: Document, path: str) -> Document | None:
        """The input that a path names. Failing that, one of its name: files are rarely given where they run."""
        relative = PurePath(os.path.normpath(PurePath(document.folder, path)))
        found = self.documents.get((str(relative.parent), relative.name))
        found = found or self.documents.get((document.folder, relative.name))
        if not found or found.source == document.source:
            return None
        if document.source in self.guides and relative.suffix in (".sh", ".py"):
            return None  # It is judged by itself, and not once more for each guide that mentions it.
        self.referenced[found.source].add(document.source)
        return found


def _has_many_scripts(intake: Intake) -> bool:
    return sum(name.endswith(".sh") for _, name in intake.documents) > _MANY_SCRIPTS


def _by_folder(intake: Intake) -> dict[str, list[Document]]:
    folders = defaultdict(list)
    for (folder, _), document in intake.documents.items():
        folders[folder].append(document)
    return folders


class Folder(LaunchContext):
    """The files beside a document, as the commands in it see them."""

    def __init__(self, document: Document, intake: Intake) -> None:
        super().__init__(intake.snapshot, intake.assumptions.variables)
        self.brief = document.source in intake.in_repository and intake.once(_has_many_scripts)
        self._document = document
        self._intake = intake
        self.inline: dict[str, Argument] = {}
        """The files that the document itself holds, by name."""

    def file(self, path: str) -> Argument | None:
        if path in self.inline:
            return self.inline[path]
        found = self._intake.sibling(self._document, path)
        return found.file if found else None
