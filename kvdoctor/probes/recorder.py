"""Collecting the legs of one round trip, and raising the findings of those that fail."""

from collections.abc import Iterator
from contextlib import contextmanager

from kvdoctor.checks.base import Check
from kvdoctor.model import Certainty, Evidence, Finding, Gap
from kvdoctor.probes.result import Leg, OnLeg, ProbeResult, Verdict
from kvdoctor.redaction import Redactor


class Fault(Exception):
    """The target is at fault. `detail` is what was seen, and `fix` replaces the check's general remedy."""

    def __init__(self, check: Check, summary: str, detail: str, fix: str = "", subject: str = "") -> None:
        super().__init__(detail)
        self.check = check
        self.summary = summary
        self.detail = detail
        self.fix = fix or check.remedy
        self.subject = subject


class Unproven(Exception):
    """The probe cannot tell, through no fault of the target. The message says why, and what would help."""


class Recorder:
    def __init__(self, probe: str, subject: str, on_leg: OnLeg | None) -> None:
        self._redactor = Redactor()
        self._on_leg = on_leg
        self._current = ""
        self.result = ProbeResult(probe=probe, subject=self._redactor.text(subject))

    @contextmanager
    def trip(self) -> Iterator[None]:
        """A `Fault` or an `Unproven` ends the block, and becomes the outcome of the leg that was begun last."""
        try:
            yield
        except Fault as fault:
            self.found(fault)
            self.add(Leg(self._current, Verdict.FAILED, fault.detail))
        except Unproven as reason:
            self.unproven(str(reason))

    def begin(self, name: str) -> None:
        self._current = name

    def passed(self, detail: str = "", *, proves: str = "", **figures: float | None) -> None:
        """`figures` are fields of `Leg`."""
        if proves:
            self.result.proven.append(proves)
        self.add(Leg(self._current, Verdict.PASSED, detail, **figures))  # type: ignore[arg-type]

    def transferred(self, size: int, seconds: float, detail: str = "", **figures: float | None) -> None:
        self.passed(detail, proves="", seconds=seconds, size_bytes=size, bytes_per_second=size / seconds, **figures)

    def unproven(self, why: str) -> None:
        self.not_checked(f"{self._current} ({self.result.subject})", why)
        self.add(Leg(self._current, Verdict.UNPROVEN, why))

    def not_checked(self, what: str, why: str) -> None:
        self.result.gaps.append(self._redactor.redact(Gap(what, why)))

    def add(self, leg: Leg) -> None:
        leg = self._redactor.redact(leg)
        self.result.legs.append(leg)
        if self._on_leg:
            self._on_leg(leg)

    def found(self, fault: Fault) -> None:
        subject = fault.subject or self.result.subject
        finding = Finding(
            id=f"{fault.check.id}:{subject}",
            check=fault.check.id,
            severity=fault.check.severity,
            subject=subject,
            summary=fault.summary,
            fix=fault.fix,
            certainty=Certainty.OBSERVED,
            evidence=[Evidence(f"probe {self.result.probe}", None, f"{self._current}: {fault.detail}")],
            workload=subject,
            components=[subject],
        )
        self.result.findings.append(self._redactor.redact(finding))
