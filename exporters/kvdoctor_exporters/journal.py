"""The agent's log: one JSON object a line, on standard error."""

import contextlib
import json
import sys
import time

from kvdoctor.app.tracking import Transition, Turn
from kvdoctor.redaction import Redactor

SCHEMA = 1


def log(level: str, event: str, **fields: object) -> None:
    stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    entry = {"time": stamp, "level": level, "event": event, "schema": SCHEMA, **Redactor().redact(fields)}
    # A full disk or a closed pipe must not stop the alerts.
    with contextlib.suppress(OSError, ValueError):
        sys.stderr.write(json.dumps(entry) + "\n")
        sys.stderr.flush()


def log_transition(transition: Transition) -> None:
    finding = transition.finding
    log(
        "info" if transition.turn is Turn.CLEARED else finding.severity,
        f"finding_{transition.turn}",
        id=finding.id,
        check=finding.check,
        severity=finding.severity,
        subject=finding.subject,
        workload=finding.workload,
        caused_by=finding.caused_by,
        summary=finding.summary,
        fix=finding.fix,
        open_seconds=round(max(0.0, transition.time - transition.opened), 1),
    )


class Trouble:
    """Something that can fail again and again. Only its first failure and its recovery are logged."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._failing = False
        self.failures = 0

    def failed(self, why: str) -> None:
        if not self._failing:
            log("error", f"{self._name}_failing", why=why)
        self._failing = True
        self.failures += 1

    def raised(self, error: Exception, redactor: Redactor) -> None:
        self.failed(redactor.text(f"{type(error).__name__}: {error}"))

    def worked(self) -> None:
        if self._failing:
            log("info", f"{self._name}_recovered")
        self._failing = False
