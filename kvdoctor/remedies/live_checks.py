"""Verifying a live change: diagnose again, then run the round trips that can be run."""

import time
from collections.abc import Callable

from kvdoctor.analysis.scene import Scene
from kvdoctor.diagnosis import diagnose
from kvdoctor.model import Finding, Report, Severity, Snapshot
from kvdoctor.remedies.case import Case
from kvdoctor.remedies.work import NotCured

_WINDOW = 1.0
_SETTLING = 12.0
"""Seconds in which a finding must clear. Eviction runs every five."""


class LiveCheck:
    """Make it before the change, since a fault that was there already says nothing about the change."""

    def __init__(self, case: Case, workloads: set[str]) -> None:
        self._finding = case.finding
        self._options = case.options
        self._workloads = workloads
        with self._options.open_live_sources() as observe:
            self._known = {finding.id for finding in diagnose(observe(), self._options.rules).findings}

    def verify(self, wait: float, progress: Callable[[str], None]) -> list[str]:
        """Raises NotCured."""
        progress("Diagnosing again")
        deadline = time.monotonic() + min(wait, _SETTLING)
        with self._options.open_live_sources() as observe:
            observe()
            while True:
                time.sleep(_WINDOW)
                snapshot = observe()
                report = diagnose(snapshot, self._options.rules)
                objection = self._objection(snapshot, report)
                if not objection:
                    break
                if time.monotonic() > deadline:
                    raise NotCured(objection)
        proof = f"a new diagnosis no longer finds {self._finding.check}"
        return [proof, *self._round_trips(snapshot, report, progress)]

    def _objection(self, snapshot: Snapshot, report: Report) -> str:
        answering = {each.workload for each in snapshot.components if not each.contact or each.answered}
        if silent := self._workloads - answering:
            return f"{min(silent)} can no longer be examined"
        for finding in report.findings:
            if finding.id == self._finding.id:
                return f"the fault remains: {finding.summary}"
            if self._is_critical_here(finding) and finding.id not in self._known:
                return f"a new fault appears: {finding.summary}"
        return ""

    def _is_critical_here(self, finding: Finding) -> bool:
        return finding.severity is Severity.CRITICAL and finding.workload in self._workloads

    def _round_trips(self, snapshot: Snapshot, report: Report, progress: Callable[[str], None]) -> list[str]:
        from kvdoctor.probes import round_trips_for

        changed = {each.workload: each for each in snapshot.components if each.workload in self._workloads}
        scene, named, access = Scene(snapshot, self._options.rules), self._options.urls, self._options.access
        trips = [trip for each in changed.values() for trip in round_trips_for(each, scene, named, access)]
        other_fault = next(filter(self._is_critical_here, report.findings), None)
        proofs = []
        for trip in trips:
            progress(trip.description)
            result, name = trip.run(), f"the {trip.probe} round trip on {trip.subject}"
            if result.failed and not other_fault:
                raise NotCured(f"{name} failed: {' '.join(finding.summary for finding in result.findings)}")
            if result.failed and other_fault:
                proofs.append(f"{name} still fails, and {other_fault.check} is still there")
            else:
                proofs.append(
                    f"{name} passed: {', '.join(result.proven)}" if result.passed else f"{name} proved nothing"
                )
        return proofs or ["no round trip was run, since no address of it was reached"]
