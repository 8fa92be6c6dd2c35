"""Choosing among the edits that meet a finding's changes, by diagnosing what each would declare."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from kvdoctor.diagnosis import diagnose
from kvdoctor.model import Finding, Severity, Snapshot
from kvdoctor.remedies.case import Baseline, Case
from kvdoctor.remedies.editing.editor import Editor, Edits, Workspace
from kvdoctor.remedies.editing.intent import Intent
from kvdoctor.remedies.work import NoSafeChange, NotCured

_MOST_SOLUTIONS = 6


class DeclaredEdits:
    """`finding_id` is the case's finding as the workspace's own components would have it."""

    def __init__(self, case: Case, workspace: Workspace, intents: Sequence[Intent], finding_id: str) -> None:
        self._case = case
        self._workspace = workspace
        self._intents = intents
        self._finding_id = finding_id
        self._before: dict[str, Finding] = {}
        self._was_declared = False

    def baseline(self) -> Baseline:
        declared = Editor(self._workspace, self._intents).before
        return Baseline(declared, self._findings(declared))

    def choose(self, baseline: Baseline | None = None) -> Edits:
        """The first that cures the fault and brings no other, or else only a warning. Raises NoSafeChange."""
        baseline = baseline or self.baseline()
        editor = Editor(self._workspace, self._intents, baseline.declared)
        self._before = baseline.findings
        if self._was_declared and self._finding_id not in self._before:
            return {}  # An earlier remedy has cured it.
        self._was_declared = self._finding_id in self._before
        tolerable: list[Edits] = []
        objections: list[str] = []
        try:
            for edits, declared in islice(editor.solutions(), _MOST_SOLUTIONS):
                try:
                    if not self._new_alarms(declared):
                        return edits
                    tolerable.append(edits)
                except NotCured as objection:
                    objections.append(f"after the edit, {objection}")
        except NoSafeChange as exhausted:
            objections.append(str(exhausted))
        if tolerable:
            return tolerable[0]
        raise NoSafeChange(objections[0])

    def verify(self) -> list[str]:
        """Read the workspace as it is now. Raises NotCured."""
        declared = Editor(self._workspace, self._intents).before
        warnings = [f"new warning: {finding.summary}" for finding in self._new_alarms(declared)]
        if self._was_declared:
            return [f"the declared settings no longer raise {self._case.finding.check}", *warnings]
        with suppress(NoSafeChange):
            if all(intent.is_met(intent.component_in(declared)) for intent in self._intents):
                return ["the new settings read back as intended; only a restart can show that they cure it", *warnings]
        raise NotCured("the new settings do not read back as they were written")

    def _new_alarms(self, declared: Snapshot) -> list[Finding]:
        findings = self._findings(declared)
        if remaining := findings.get(self._finding_id):
            raise NotCured(f"the fault remains: {remaining.summary}")
        alarms = [each for each in findings.values() if each.id not in self._before and each.severity != Severity.INFO]
        for alarm in alarms:
            if alarm.severity is Severity.CRITICAL:
                raise NotCured(f"a new fault appears: {alarm.summary}")
        return alarms

    def _findings(self, declared: Snapshot) -> dict[str, Finding]:
        return {finding.id: finding for finding in diagnose(declared, self._case.options).findings}
