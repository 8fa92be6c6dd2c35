"""Findings over many cycles: when each opened, whether it can still be seen, and when it cleared."""

import os
import re
import time
from collections import defaultdict, deque
from enum import StrEnum
from functools import cached_property
from pathlib import Path

from msgspec import Struct, field
from msgspec.structs import replace

from kvdoctor.diagnosis import overall_status
from kvdoctor.diagnosis.causes import in_reading_order
from kvdoctor.model import Certainty, Finding, Gap, Outcome, Report, Severity, Snapshot, Status
from kvdoctor.redaction import Redactor

OPEN_AFTER = 2
"""Sightings that open a finding. At most one cycle may lie between them."""
CLEAR_AFTER = 3
"""Cycles in a row without it that clear a finding."""
CLEAR_RELAPSING_AFTER = 5
"""The same for one that has been away and come back."""

_FILES = "files"
_SIGNALS = frozenset({"log", "metrics"})


class Turn(StrEnum):
    OPENED = "opened"
    CHANGED = "changed"
    """It is still open, with another severity."""
    CLEARED = "cleared"


class Transition(Struct, frozen=True):
    turn: Turn
    finding: Finding
    time: float
    opened: float


class Tracked(Struct, frozen=True):
    """The state after a cycle. All of its text is redacted."""

    report: Report
    opened: dict[str, float]
    """The Unix time at which each finding of the report opened, by its id."""
    stale: frozenset[str]
    """The ids of findings that stay open only because what showed them cannot be read now."""
    transitions: list[Transition]


class _Witnesses(Struct, frozen=True):
    """What showed a finding, and what was already missing of it then."""

    names: frozenset[str]
    gaps: frozenset[str]
    signals: frozenset[str]
    """Which of its workload's log and metrics were read in full. A pod has no source of its own to go dark."""
    down: frozenset[str]
    """Its components that did not answer. If one now asks for credentials, it is back."""


class _Cycle:
    """What one cycle could and could not see, by the redacted names that findings use."""

    def __init__(self, snapshot: Snapshot, report: Report) -> None:
        self._snapshot = snapshot
        self._report = report

    def witnesses(self, finding: Finding) -> _Witnesses:
        names, unvisited = set(), [finding.id, *finding.components]
        while unvisited:
            if (name := unvisited.pop()) not in names:
                names.add(name)
                unvisited += self._seen_through.get(name, ())
        names.update(evidence.source for evidence in finding.evidence)
        read = self._examined.get(finding.workload, ()) if finding.certainty is Certainty.OBSERVED else ()
        signals = _SIGNALS.intersection(read) - self._unread(finding.workload)
        down = frozenset(self._dark.intersection(finding.components) - self._denying)
        return _Witnesses(frozenset(names), self._gaps_about(names, finding), signals, down)

    def is_blind_to(self, finding: Finding, witnesses: _Witnesses) -> bool:
        dark = (witnesses.names - (witnesses.down & self._denying)) & self._dark
        return bool(
            (dark and not (dark == {_FILES} and _were_deleted(finding)))
            or self._gaps_about(witnesses.names, finding) - witnesses.gaps
            or witnesses.signals & self._unread(finding.workload)
        )

    @cached_property
    def unread(self) -> frozenset[str]:
        """The pods and scraped targets that exist and were not read."""
        return frozenset(self._snapshot.unread)

    def places(self, finding: Finding, earlier: frozenset[str]) -> frozenset[str]:
        """The pods and scraped targets that must be read again before it can clear."""
        shown = frozenset(place for name in finding.components for place in self._places.get(name, ()))
        waiting = (earlier & self.unread) - shown
        # What an unread pod shows too comes from its settings or status, which are read of all.
        return waiting if shown & self.unread else waiting | shown

    def hung_for(self, seconds: float) -> set[str]:
        """The components that have not answered a reading which took at least so long."""
        slow = {name for source in self._snapshot.sources if source.seconds >= seconds for name in source.components}
        names = [
            component.name
            for component in self._snapshot.components
            if component.name in slow and component.contact and component.contact.outcome is Outcome.TIMED_OUT
        ]
        return set(self._redactor.redact(names)) if names else set()

    def _gaps_about(self, names: set[str] | frozenset[str], finding: Finding) -> frozenset[str]:
        """Such as one route of a server that timed out, or the finding's own check raising."""
        return frozenset(
            what
            for what in (gap.what for gap in self._report.not_checked)
            if what in names or what.rpartition("/")[0] in names or what.startswith(f"check {finding.check} of ")
        )

    def _unread(self, workload: str) -> set[str]:
        """One gap lists the workloads that share its reason. If the list is cut short, any may be among the rest."""
        unread = set()
        for gap in self._report.not_checked:
            signal, _, workloads = gap.what.partition(" of ")
            if signal in _SIGNALS and (workloads.endswith(" more") or workload in re.split(", | and ", workloads)):
                unread.add(signal)
        return unread

    @cached_property
    def _places(self) -> dict[str, list[str]]:
        return {
            component.name: [f"{component.namespace}/{each.name}" for each in component.instances] or [component.name]
            for component in self._snapshot.components
        }

    @cached_property
    def _examined(self) -> dict[str, list[str]]:
        return {each.subject: each.seen for each in self._report.examined}

    @cached_property
    def _redactor(self) -> Redactor:
        return Redactor(self._snapshot)

    @cached_property
    def _seen_through(self) -> dict[str, list[str]]:
        """For a finding or a component, the source that gave it. For a backend, also whoever names it."""
        through = defaultdict(list)
        for source in self._snapshot.sources:
            for name in (*source.components, *source.findings):
                through[name].append(source.name)
        for component in self._snapshot.components:
            if component.contact and component.contact.named_by:
                through[component.name].append(component.contact.named_by)
        return self._redactor.redact(through)

    @cached_property
    def _denying(self) -> set[str]:
        components = self._snapshot.components
        names = [each.name for each in components if each.contact and each.contact.outcome is Outcome.DENIED]
        return set(self._redactor.redact(names)) if names else set()

    @cached_property
    def _dark(self) -> set[str]:
        names = [source.name for source in self._snapshot.sources if not source.up]
        for component in self._snapshot.components:
            if component.contact and component.contact.outcome is not Outcome.ANSWERED:
                names.append(component.name)
        return set(self._redactor.redact(names)) if names else set()


def _were_deleted(finding: Finding) -> bool:
    """Whether its files are gone from folders that can be read. With no engine left, their source counts as down."""
    files = [Path(each.source) for each in finding.evidence]
    return bool(files) and all(os.access(each.parent, os.R_OK | os.X_OK) and not each.exists() for each in files)


class _Case(Struct):
    finding: Finding
    witnesses: _Witnesses
    severities: deque[Severity] = field(default_factory=lambda: deque(maxlen=CLEAR_AFTER))
    """Of the latest sightings."""
    places: frozenset[str] = frozenset()
    """The pods and scraped targets that showed it when they were last read."""
    opened: float | None = None
    missed: int = 0
    patience: int = CLEAR_AFTER
    stale: bool = False

    def steady_severity(self) -> Severity:
        """It rises as slowly as a finding opens, and falls as slowly as one clears."""
        now, seen = self.finding.severity, list(self.severities)
        if self.opened is None:
            return seen[-1]
        sustained = min(seen[-OPEN_AFTER:], key=_rank)
        return sustained if sustained.rank > now.rank else min(now, max(seen, key=_rank), key=_rank)


def _rank(severity: Severity) -> int:
    return severity.rank


class Tracker:
    """Feed it every cycle. It holds only findings that are open or about to be, so it does not grow with time.

    The first cycle's findings open at once: there is no earlier state that they could disturb.
    """

    def __init__(self) -> None:
        self._cases: dict[str, _Case] = {}
        self._updated: float | None = None

    def update(self, snapshot: Snapshot, report: Report) -> Tracked:
        now, cycle = snapshot.time or time.time(), _Cycle(snapshot, report)
        seen = {finding.id: finding for finding in report.findings}
        before = {case.finding.id: (case.finding, case.opened) for case in self._open_cases()}
        self._age(seen, cycle)
        for finding in report.findings:
            self._sight(finding, seen, cycle)
        first = self._updated is None
        # A target that was silent all through the cycle before this one has been seen to hang twice already.
        hung = cycle.hung_for(now - (self._updated or now))
        for finding in report.findings:
            case = self._cases[finding.id]
            confirmed = len(case.severities) >= OPEN_AFTER or not hung.isdisjoint(finding.components)
            if first or confirmed or case.opened is not None:
                self._open(case, now)
        self._updated = now

        findings = in_reading_order([self._with_open_cause(case.finding) for case in self._open_cases()])
        opened = {case.finding.id: case.opened or now for case in self._open_cases()}
        stable = replace(report, findings=findings, not_checked=[*report.not_checked, *self._doubts(seen)])
        stable.status = self._status(stable, seen)
        transitions = [
            Transition(Turn.CHANGED if finding.id in before else Turn.OPENED, finding, now, opened[finding.id])
            for finding in findings
            if finding.id not in before or before[finding.id][0].severity is not finding.severity
        ]
        transitions += [
            Transition(Turn.CLEARED, finding, now, since or now)
            for finding, since in before.values()
            if finding.id not in opened
        ]
        stale = frozenset(case.finding.id for case in self._open_cases() if case.stale)
        return Tracked(stable, opened, stale, transitions)

    def _open_cases(self) -> list[_Case]:
        return [case for case in self._cases.values() if case.opened is not None]

    def _age(self, seen: dict[str, Finding], cycle: _Cycle) -> None:
        for finding_id, case in list(self._cases.items()):
            if finding_id in seen:
                continue
            blind = cycle.is_blind_to(case.finding, case.witnesses)
            if not blind:
                case.places &= cycle.unread
            case.stale = case.opened is not None and (blind or bool(case.places))
            case.missed = 0 if case.stale else case.missed + 1
            if case.missed >= (OPEN_AFTER if case.opened is None else case.patience):
                del self._cases[finding_id]

    def _sight(self, finding: Finding, seen: dict[str, Finding], cycle: _Cycle) -> None:
        witnesses = cycle.witnesses(finding)
        case = self._cases.setdefault(finding.id, _Case(finding, witnesses))
        if case.missed:
            case.patience = CLEAR_RELAPSING_AFTER
        case.severities.append(finding.severity)
        # While its cause is clearing, a symptom must not become a root and page again.
        former = case.finding.caused_by
        cause = finding.caused_by or (former if former in self._cases and former not in seen else None)
        case.finding = replace(finding, severity=case.steady_severity(), caused_by=cause)
        case.places = cycle.places(finding, case.places)
        case.witnesses, case.missed, case.stale = witnesses, 0, False

    def _open(self, case: _Case, now: float) -> None:
        """With its causes, so that a symptom never pages ahead of its root."""
        for each in self._chain(case.finding):
            if each.opened is None:
                each.opened = now

    def _chain(self, finding: Finding) -> list[_Case]:
        chain: dict[str, _Case] = {}
        step: str | None = finding.id
        while step in self._cases and step not in chain:
            chain[step] = self._cases[step]
            step = chain[step].finding.caused_by
        return list(chain.values())

    def _with_open_cause(self, finding: Finding) -> Finding:
        """Links remembered from different cycles can dangle, or close a loop."""
        chain = self._chain(finding)
        if len(chain) > 1 and chain[1].opened is not None and chain[-1].finding.caused_by != finding.id:
            return finding
        return replace(finding, caused_by=None)

    def _doubts(self, seen: dict[str, Finding]) -> list[Gap]:
        doubts = []
        for finding_id, case in self._cases.items():
            what = f"{case.finding.check} of {case.finding.subject}"
            if case.stale:
                doubts.append(Gap(what, "what showed it cannot be read now, so it stays open"))
            elif case.opened is None and finding_id in seen:
                doubts.append(Gap(what, "seen once; it opens if it is seen again"))
        return doubts

    @staticmethod
    def _status(stable: Report, seen: dict[str, Finding]) -> Status:
        """An alarm that waits for its second sighting is no reason to page, and none to say ok."""
        status = overall_status(stable.findings, stable.examined)
        alarmed = any(finding.severity is not Severity.INFO for finding in seen.values())
        return Status.UNKNOWN if status is Status.OK and alarmed else status
