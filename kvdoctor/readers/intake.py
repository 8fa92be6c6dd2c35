"""What a reader is given, and where it puts what it finds."""

import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import PurePath

from msgspec import Struct
from msgspec.structs import replace

from kvdoctor.launch.flags import Argument
from kvdoctor.launch.processes import Surroundings
from kvdoctor.model import Basis, Component, Gap, Origin, Platform, Role, Service, Snapshot
from kvdoctor.options import Options
from kvdoctor.readers.tree import Node


class Document(Struct, frozen=True):
    """A file, or one part of a paste."""

    source: str
    scope: str
    text: str
    first_line: int = 1
    """0 for a live reply, whose lines nobody can look up."""
    command: str = ""
    """What was typed at the prompt above it, if that was pasted too."""

    @property
    def file(self) -> Argument:
        return Argument(self.text, self.origin())

    @property
    def filename(self) -> str:
        return PurePath(self.source).name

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
    def __init__(self, options: Options) -> None:
        self.options = options
        self.snapshot = Snapshot()
        self.documents: dict[tuple[str, str], Document] = {}
        """Every file that is not a log, by scope and file name, for the files that refer to one another."""
        self.referenced: dict[str, set[str]] = defaultdict(set)
        """For each source that was read as part of other files, those files."""
        self.sightings: list[Component] = []
        """Each holds one instance, of which a table or the kernel gives only the name and the state."""
        self.listed_services: list[Service] = []
        """From tables. A manifest of the same Service says more."""
        self.abridged: set[str] = set()
        """The sources from which the user cut lines, leaving `...`."""
        self._offered: dict[str, list[Component]] = defaultdict(list)
        self.kubernetes: dict[str, list[Node]] = defaultdict(list)
        """Objects by scope. They refer to one another, so they are read together."""
        self.replayed: list[Snapshot] = []
        """Those of bundles, which are assembled already."""
        self.deferred: list[tuple[Document, Callable[[], None]]] = []
        """Readings that wait until everything else is known."""

    def add(self, *components: Component) -> None:
        self.snapshot.components += components

    def offer(self, document: Document, components: list[Component]) -> None:
        """What a file means by itself. It gives way to the reading of a file that uses this one."""
        earlier = {each.name for each in self._offered[document.source] if each.basis is not Basis.CONTEXT}
        for component in components:
            if component.name in earlier:
                component.name = component.workload = f"{component.name} (line {document.first_line})"
        self._offered[document.source] += components

    def settle_offers(self) -> None:
        for source, components in self._offered.items():
            users = self.referenced.get(source, set()) - self._used_by(source)
            if not any(self._offered.get(user) for user in users):
                self.add(*components)
        self._offered.clear()

    def _used_by(self, source: str) -> set[str]:
        return {user for user in self.referenced.get(source, ()) if source in self.referenced.get(user, ())}

    def skip(self, what: str, why: str) -> None:
        self.snapshot.gaps.append(Gap(what, why))

    def sibling(self, document: Document, path: str) -> Document | None:
        """The input that a path names. Failing that, one of its name: files are rarely given where they run."""
        relative = PurePath(os.path.normpath(PurePath(document.scope, path)))
        found = self.documents.get((str(relative.parent), relative.name))
        found = found or self.documents.get((document.scope, relative.name))
        if not found or found.source == document.source:
            return None
        self.referenced[found.source].add(document.source)
        return found


class Folder(Surroundings):
    """The files beside a document, as the commands in it see them."""

    def __init__(self, document: Document, intake: Intake) -> None:
        super().__init__(intake.snapshot, intake.options.variables)
        self._document = document
        self._intake = intake

    def file(self, path: str) -> Argument | None:
        found = self._intake.sibling(self._document, path)
        return found.file if found else None
