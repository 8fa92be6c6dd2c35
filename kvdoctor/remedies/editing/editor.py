"""Finding the edits that carry out a finding's changes, by reading each one back with the real readers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from kvdoctor.errors import InputError
from kvdoctor.model import Origin, Snapshot
from kvdoctor.remedies.editing.attempts import attempts
from kvdoctor.remedies.editing.declared import declared_only
from kvdoctor.remedies.editing.intent import Intent
from kvdoctor.remedies.work import NoSafeChange

Edits = Mapping[str, str]
"""The new text of each edited source."""

_MOST_EDITS_OF_ONE_PLACE = 12


class Workspace(ABC):
    """Texts that can be read into the model, as they are or as they would be."""

    @abstractmethod
    def text(self, origin: Origin) -> str:
        """Raises InputError for a source that must not be edited."""

    @abstractmethod
    def read(self, edits: Edits) -> Snapshot: ...


class Editor:
    def __init__(self, workspace: Workspace, intents: Sequence[Intent], before: Snapshot | None = None) -> None:
        """`before` is what another editor of the same texts has read, if they have not changed since."""
        self._workspace = workspace
        self._intents = intents
        self._obstacle = ""
        self.before = before or self._read({})

    def solutions(self) -> Iterator[tuple[Edits, Snapshot]]:
        """Each way to meet all intents, with what the texts then declare. Ends by raising NoSafeChange."""
        yield from self._solve(self._intents, {}, self.before)
        raise NoSafeChange(self._obstacle or "no small edit was found that makes this change and no other")

    def _solve(self, intents: Sequence[Intent], edits: Edits, snapshot: Snapshot) -> Iterator[tuple[Edits, Snapshot]]:
        if not intents:
            yield edits, snapshot
            return
        intent, *rest = intents
        if intent.is_met(intent.component_in(snapshot)):
            yield from self._solve(rest, edits, snapshot)
            return
        for edited in self._edits(intent, edits, snapshot):
            after = self._read(edited)
            try:
                works = intent.is_met(intent.component_in(after)) and not intent.has_side_effects(snapshot, after)
            except NoSafeChange:
                continue
            if works:
                yield from self._solve(rest, edited, after)

    def _edits(self, intent: Intent, edits: Edits, snapshot: Snapshot) -> Iterator[Edits]:
        for origin, edit in attempts(intent, intent.component_in(snapshot)):
            try:
                original = self._workspace.text(origin)
                tried = {text := edits.get(origin.source, original)}
                for edited in islice(edit(text), _MOST_EDITS_OF_ONE_PLACE):
                    if edited not in tried:
                        tried.add(edited)
                        yield {**edits, origin.source: edited}
            except InputError as error:
                self._obstacle = self._obstacle or f"{origin.source}: {error}"

    def _read(self, edits: Edits) -> Snapshot:
        return declared_only(self._workspace.read(edits), {intent.change.name for intent in self._intents})
