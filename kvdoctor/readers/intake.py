"""What a reader is given, and where it puts what it finds."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import PurePath

from msgspec import Struct

from kvdoctor.launch.flags import Argument
from kvdoctor.launch.processes import Surroundings
from kvdoctor.model import Basis, Component, Gap, Origin, Role, Snapshot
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


class Intake:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.snapshot = Snapshot()
        self.documents: dict[tuple[str, str], Document] = {}
        """Every file that is not a log, by scope and file name, for the files that refer to one another."""
        self.referenced: set[str] = set()
        """The sources that were read as part of another file."""
        self.kubernetes: dict[str, list[Node]] = defaultdict(list)
        """Objects by scope. They refer to one another, so they are read together."""
        self.deferred: list[tuple[Document, Callable[[], None]]] = []
        """Readings that wait until everything else is known."""

    def add(self, *components: Component) -> None:
        self.snapshot.components += components

    def skip(self, what: str, why: str) -> None:
        self.snapshot.gaps.append(Gap(what, why))

    def sibling(self, document: Document, path: str) -> Document | None:
        """The input that a path names. Only its last part counts, since files are rarely given where they run."""
        found = self.documents.get((document.scope, PurePath(path).name))
        if not found or found.source == document.source:
            return None
        self.referenced.add(found.source)
        return found


class Folder(Surroundings):
    """The files beside a document, as the commands in it see them."""

    def __init__(self, document: Document, intake: Intake) -> None:
        super().__init__(intake.snapshot, intake.options.variables)
        self._document = document
        self._intake = intake

    def file(self, path: str) -> Argument | None:
        found = self._intake.sibling(self._document, path)
        return Argument(found.text, found.origin()) if found else None
