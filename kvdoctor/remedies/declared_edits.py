"""Choosing among the edits that meet a finding's changes, by reading back and diagnosing what each would declare.

The edits of many findings are read back together, so the inputs are read a few times however many faults they hold.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress

from kvdoctor.diagnosis import diagnose
from kvdoctor.errors import KvdoctorError
from kvdoctor.model import Component, Finding, Origin, Severity
from kvdoctor.model.options import Rules
from kvdoctor.remedies.case import Case
from kvdoctor.remedies.editing.consumers.faulty import Faulty
from kvdoctor.remedies.editing.declared import Reading, declared_only, settings_of
from kvdoctor.remedies.editing.editor import Editor, Edits, Workspace
from kvdoctor.remedies.editing.intent import Intent
from kvdoctor.remedies.editing.splices import Splice, splice_between, with_splices
from kvdoctor.remedies.work import NoSafeChange, NotCured

_MOST_TRIALS = 16


class Reader:
    """Reads and diagnoses a workspace for some intents."""

    def __init__(self, workspace: Workspace, rules: Rules, intents: Iterable[Intent]) -> None:
        self.workspace = workspace
        self._rules = rules
        self._changed_flags = {intent.change.name for intent in intents}

    def text(self, source: str) -> str:
        return self.workspace.text(Origin(source))

    def read(self, edits: Edits) -> Reading:
        declared = declared_only(self.workspace.read(edits), self._changed_flags)
        return Reading(declared, diagnose(declared, self._rules).findings)


class DeclaredEdits:
    """The search for one finding's edits. `finding_id` is that finding as the workspace's components would have it."""

    def __init__(self, case: Case, workspace: Workspace, intents: Sequence[Intent], finding_id: str) -> None:
        self.intents = intents
        self.reader = Reader(workspace, case.options.rules, intents)
        self.replicas: list[Component] = []
        """The finding's components beside the intents' own."""
        self.also_faulty: list[Component] = []
        """Those of other findings that need the same change of the same written value."""
        self.is_one_of_several = False
        """Whether other workloads get the same change, and disagree with this one until they have it."""
        self.edits: Edits = {}
        self.failure: Exception | None = None
        self._check = case.finding.check
        self._finding_id = finding_id
        self._was_declared = False

    def choose(self, before: Reading | None = None) -> Edits:
        """The first edits that cure the fault and change nothing else. Raises NoSafeChange."""
        choose_together([self], self.reader, before or self.reader.read({}), self.is_one_of_several)
        if self.failure:
            raise self.failure
        return self.edits

    def verify(self, before: Reading | None = None, after: Reading | None = None) -> list[str]:
        """Judge the workspace as it is now. Raises NotCured."""
        after = after or self.reader.read({})
        alarms = after.alarms_since(before or self._before)
        if objection := self.objection_to(after, alarms, self.is_one_of_several):
            raise NotCured(objection)
        warnings = [f"until the other workloads have the change too: {each.summary}" for each in alarms]
        if self._was_declared:
            return [f"the declared settings no longer raise {self._check}", *warnings]
        with suppress(NoSafeChange):
            if all(intent.is_met(intent.component_in(after)) for intent in self.intents):
                return ["the new settings read back as intended; only a restart can show that they cure it", *warnings]
        raise NotCured("the new settings do not read back as they were written")

    def start(self, before: Reading) -> None:
        is_cured = self._was_declared and self._finding_id not in before.findings  # By an earlier remedy.
        self._was_declared |= self._finding_id in before.findings
        self._before, self._objection, self._trials = before, "", 0
        self.edits, self.failure = {}, None
        self.intents = [each.located_in(before) if each.is_masked else each for each in self.intents]
        self._targets = before.counterparts([*(each.component for each in self.intents), *self.replicas])
        self._all_faulty = [*dict.fromkeys([*self._targets, *before.counterparts(self.also_faulty)])]
        faulty = Faulty(self._all_faulty, before.launches)
        self._editor = Editor(self.reader.workspace, () if is_cured else self.intents, before, faulty)

    def propose(self) -> None:
        """Set `edits` to the next that are worth reading back. Raises NoSafeChange."""
        self._trials += 1
        edits = self._editor.propose() if self._trials <= _MOST_TRIALS else None
        if edits is None:
            reason = self._objection or self._editor.obstacle
            raise NoSafeChange(reason or "no small edit was found that makes this change and no other")
        self.edits = edits
        self.splices = {source: splice_between(self.reader.text(source), text) for source, text in edits.items()}
        self.own = self._all_faulty if any(map(self._is_edited_in_place, self._editor.intents)) else self._targets
        """The components that these edits may change."""

    def _is_edited_in_place(self, intent: Intent) -> bool:
        source, line = intent.origin.source, intent.origin.line or 1
        if not (splice := self.splices.get(source)):
            return False
        first, last = (self.reader.text(source).count("\n", 0, offset) + 1 for offset in (splice.start, splice.end))
        return first - 1 <= line <= last + 1

    def accepts(self, after: Reading, side_effect: str, alarms: list[Finding], allow_warnings: bool) -> bool:
        unmet = [each for each in self._editor.intents if not each.is_met_in(after)]
        objection = "" if unmet else side_effect or self.objection_to(after, alarms, allow_warnings)
        if objection:
            self._objection = self._objection or f"after the edit, {objection}"
        if unmet or objection:
            self._editor.reject(unmet)
        return not unmet and not objection

    def objection_to(self, after: Reading, alarms: list[Finding], allow_warnings: bool) -> str:
        if remaining := after.findings.get(self._finding_id):
            return f"the fault remains: {remaining.summary}"
        refused = (each for each in alarms if each.severity is Severity.CRITICAL or not allow_warnings)
        return next((f"a new fault appears: {each.summary}" for each in refused), "")


def choose_together(
    searches: Sequence[DeclaredEdits], reader: Reader, before: Reading, allow_warnings: bool = False
) -> None:
    """Give each search its `edits`, or its `failure`."""
    waiting = [each for each in searches if _attempted(each, lambda search: search.start(before))]
    while waiting:
        proposing = [each for each in waiting if _attempted(each, DeclaredEdits.propose) and each.edits]
        batches: list[_Batch] = []
        for search in proposing:
            if not any(batch.admit(search) for batch in batches):
                batches.append(_Batch(reader, before, [search]))
        waiting = [each for batch in batches for each in batch.rejected(allow_warnings)]


def _attempted(search: DeclaredEdits, step: Callable[[DeclaredEdits], None]) -> bool:
    try:
        step(search)
    except Exception as error:  # One remedy that cannot be planned must not cost the user the others.
        raised = NoSafeChange(f"planning it raised {type(error).__name__}: {error}")
        search.failure = error if isinstance(error, KvdoctorError) else raised
    return not search.failure


class _Batch:
    """Searches whose edits are read back at once. Two with a component or a span in common propose the same."""

    def __init__(self, reader: Reader, before: Reading, searches: Iterable[DeclaredEdits]) -> None:
        self._reader = reader
        self._before = before
        self._searches: list[DeclaredEdits] = []
        self._splices: dict[str, set[Splice]] = defaultdict(set)
        self._by_component: dict[str, list[DeclaredEdits]] = defaultdict(list)
        for search in searches:
            self.admit(search)

    def admit(self, search: DeclaredEdits) -> bool:
        names = {each.name for each in search.own}
        if any(other.edits != search.edits for name in names for other in self._by_component[name][:1]):
            return False
        splices = search.splices
        if any(new.touches(old) and new != old for source, new in splices.items() for old in self._splices[source]):
            return False
        self._searches.append(search)
        for source, splice in splices.items():
            self._splices[source].add(splice)
        for name in names:
            self._by_component[name].append(search)
        return True

    def rejected(self, allow_warnings: bool) -> list[DeclaredEdits]:
        edits = {
            source: with_splices(self._reader.text(source), each) for source, each in self._splices.items() if each
        }
        after = self._reader.read(edits)
        side_effects, alarms = self._side_effects(after), after.alarms_since(self._before)
        has_strays = any(not self._by_component[name] for name in side_effects) or any(
            not any(self._by_component[name] for name in each.components) for each in alarms
        )
        if has_strays and len(self._searches) > 1:  # Halving finds the edit that is to blame.
            middle = len(self._searches) // 2
            halves = (
                _Batch(self._reader, self._before, half) for half in (self._searches[:middle], self._searches[middle:])
            )
            return [each for half in halves for each in half.rejected(allow_warnings)]
        rejected = []
        for search in self._searches:
            names = {each.name for each in search.own}
            changed = next((why for name, why in side_effects.items() if has_strays or name in names), "")
            raised = [each for each in alarms if has_strays or not names.isdisjoint(each.components)]
            if not search.accepts(after, changed, raised, allow_warnings):
                rejected.append(search)
        return rejected

    def _side_effects(self, after: Reading) -> dict[str, str]:
        """By component. A script's branches can merge or split, so sets of settings are compared."""
        before = self._before
        found = {"": "a file can no longer be read in full"} if after.gaps > before.gaps else {}
        for name in before.by_name.keys() | after.by_name.keys():
            old, new = before.by_name.get(name, []), after.by_name.get(name, [])
            searches = self._by_component[name]
            intents = [intent for search in searches for intent in search.intents]
            own = {component for search in searches for component in search.own}
            untouched: set[Hashable] = {settings_of(each) for each in old if each not in own}
            if not untouched <= {settings_of(each) for each in new} or bool(old) != bool(new):
                found[name] = f"the settings of {name} change too"
            elif not any(intent.is_rendered for intent in intents):  # One value may be rendered into several settings.
                meant = {each for intent in intents for each in intent.names}
                if {settings_of(each, meant) for each in old} != {settings_of(each, meant) for each in new}:
                    found[name] = f"other settings of {name} change too"
        return found
