"""Collecting the legs of one round trip, and raising the findings of those that fail."""

from msgspec.structs import replace

from kvdoctor.checks.base import Check
from kvdoctor.model import Certainty, Evidence, Finding, Gap
from kvdoctor.probes.result import Leg, OnLeg, ProbeResult, Verdict
from kvdoctor.redaction import Redactor


class Recorder:
    def __init__(self, probe: str, subject: str, on_leg: OnLeg | None) -> None:
        self._redactor = Redactor()
        self._on_leg = on_leg
        self.subject = subject
        self.result = ProbeResult(probe=probe, subject=self._redactor.text(subject))

    def add(self, leg: Leg) -> None:
        leg = self._redactor.shown(leg)
        self.result.legs.append(leg)
        if self._on_leg:
            self._on_leg(leg)

    def unproven(self, name: str, why: str) -> None:
        self.not_checked(f"{name} on {self.subject}", why)
        self.add(Leg(name, Verdict.UNPROVEN, why))

    def not_checked(self, what: str, why: str) -> None:
        self.result.gaps.append(self._redactor.shown(Gap(what, why)))

    def failed(self, leg: Leg, check: Check, summary: str, fix: str = "") -> None:
        """The leg's detail is the finding's evidence."""
        self.found(check, summary, fix, f"{leg.name}: {leg.detail}")
        self.add(replace(leg, verdict=Verdict.FAILED))

    def found(self, check: Check, summary: str, fix: str, evidence: str) -> None:
        finding = Finding(
            id=f"{check.id}:{self.subject}",
            check=check.id,
            severity=check.severity,
            subject=self.subject,
            summary=summary,
            fix=fix or check.remedy,
            certainty=Certainty.OBSERVED,
            evidence=[Evidence(f"probe {self.result.probe}", None, evidence)],
            workload=self.subject,
            components=[self.subject],
        )
        self.result.findings.append(self._redactor.shown(finding))
