"""The edits that might carry out a finding's changes and that reach nothing else, one after the other."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice

from kvdoctor.errors import InputError
from kvdoctor.model import Origin, Snapshot
from kvdoctor.remedies.editing.attempts import attempts, tree_at
from kvdoctor.remedies.editing.consumers.faulty import Faulty
from kvdoctor.remedies.editing.consumers.in_scripts import ScriptConsumers, SharedUse
from kvdoctor.remedies.editing.consumers.in_yaml import YamlConsumers
from kvdoctor.remedies.editing.consumers.input_texts import InputTexts
from kvdoctor.remedies.editing.declared import Reading
from kvdoctor.remedies.editing.excerpts import excerpt
from kvdoctor.remedies.editing.intent import Intent
from kvdoctor.remedies.editing.lines import nearest
from kvdoctor.remedies.editing.splices import splice_between, with_splices
from kvdoctor.remedies.editing.statements import script_of

Edits = Mapping[str, str]
"""The new text of each edited source."""

_MOST_EDITS_OF_ONE_PLACE = 12


class Workspace(ABC):
    """Texts that can be read into the model, as they are or as they would be."""

    @abstractmethod
    def text(self, origin: Origin) -> str:
        """Raises InputError for a source that must not be edited."""

    def texts(self) -> Mapping[str, str]:
        """By source, all that may use a setting of another."""
        return {}

    @abstractmethod
    def read(self, edits: Edits) -> Snapshot: ...


class Editor:
    def __init__(self, workspace: Workspace, intents: Sequence[Intent], before: Reading, faulty: Faulty) -> None:
        """Raises NoSafeChange if an intent's component is not in the reading."""
        self._workspace = workspace
        self._inputs, self._faulty = InputTexts(workspace.texts()), faulty
        located = [each.located_in(before) for each in intents if not each.is_met(each.component_in(before))]
        # From the bottom up, so that no edit moves the line of a later one.
        self.intents = sorted(located, key=lambda each: -(each.origin.line or 0))
        self._passed_over = [0] * len(self.intents)
        self.obstacle = ""
        """Why an edit that was tried could not be made."""

    def propose(self) -> Edits | None:
        """None when no edit is left to try."""
        edits: Edits | None = {}
        for index, intent in enumerate(self.intents):
            if edits is not None:
                # Where two branches of a script have the fault, one edit may serve both.
                is_repeat = any(each.names == intent.names for each in self.intents[:index])
                edits = next(islice(self._edits(intent, edits, is_repeat), self._passed_over[index], None), None)
        return edits

    def reject(self, unmet: Collection[Intent]) -> None:
        """Go on to the next edit for these intents, or for all if none is named."""
        for index, intent in enumerate(self.intents):
            self._passed_over[index] += not unmet or any(each is intent for each in unmet)

    def _edits(self, intent: Intent, edits: Edits, is_repeat: bool) -> Iterator[Edits]:
        if is_repeat:
            yield edits
        tried: set[tuple[str, str]] = set()
        for origin, edit in attempts(intent, self._written_at(intent)):
            try:
                text = edits.get(origin.source) or self._workspace.text(origin)
                part = excerpt(text, [origin.line or 1, intent.component.origin.line or 1]) if origin.field else text
                is_tree = tree_at(part, origin) is not None
                part = part if is_tree else text
                for changed in islice(edit(part), _MOST_EDITS_OF_ONE_PLACE):
                    edited = with_splices(text, [splice_between(part, changed)])
                    if edited != text and (origin.source, edited) not in tried:
                        tried.add((origin.source, edited))
                        if self._reaches_nothing_else(intent, origin, text, edited, is_tree):
                            yield {**edits, origin.source: edited}
            except InputError as error:
                self.obstacle = self.obstacle or f"{origin.source}: {error}"

    def _written_at(self, intent: Intent) -> Origin:
        """Where its setting is written, which may be in a file that the script includes."""
        title = intent.subject.setting.title if intent.subject else ""
        for source in self._inputs.included_at(intent.origin) if title else ():
            text = self._inputs.texts[source]
            for match in nearest(rf"(?<![\w$]){re.escape(title)}[= ]", text, text.count("\n") + 1)[:1]:
                return Origin(source, text.count("\n", 0, match.start()) + 1)
        return intent.origin

    def _reaches_nothing_else(self, intent: Intent, origin: Origin, text: str, edited: str, is_tree: bool) -> bool:
        try:
            if is_tree:
                YamlConsumers(self._inputs, self._faulty).check(intent, origin, text, edited)
            else:
                ScriptConsumers(self._inputs, self._faulty).check(intent, origin.source, script_of(text), edited)
        except InputError as error:
            self.obstacle = self.obstacle or (str(error) if isinstance(error, SharedUse) else "")
            return False
        return True
