"""A remedy, and what came of applying it. All text but that of `Remedy.work` is redacted and safe to show."""

from collections.abc import Callable
from enum import StrEnum

from msgspec import Struct

from kvdoctor.remedies.work import Work

Progress = Callable[[str], None]


class Remedy(Struct, frozen=True, kw_only=True):
    finding: str
    """The id of the finding that it cures."""
    check: str
    subject: str
    title: str
    reason: str = ""
    """The finding's summary, unless that is the title."""
    diff: str = ""
    """A unified diff. Of a manual remedy, it is the change to make by hand."""
    cost: str = ""
    loses_data: bool = False
    manual: list[str] = []
    """The steps to take by hand, where kvdoctor has no safe change to make."""
    manifests: str = ""
    """Ready objects that those steps refer to."""
    work: Work | None = None

    @property
    def automatic(self) -> bool:
        return self.work is not None


class Outcome(StrEnum):
    VERIFIED = "verified"
    NEEDS_RESTART = "needs-restart"
    """The declared settings are right now, and no running process has read them yet."""
    SKIPPED = "skipped"
    """Nothing was changed."""
    ROLLED_BACK = "rolled-back"
    FAILED = "failed"
    """Its verification failed, and the change could not be taken back."""


class Result(Struct, frozen=True):
    remedy: Remedy
    outcome: Outcome
    details: list[str]
    """What was verified, or why it failed."""

    @property
    def cured(self) -> bool:
        return self.outcome in (Outcome.VERIFIED, Outcome.NEEDS_RESTART)


class Reversal(Struct, frozen=True):
    """What `undo` would do."""

    applied: str
    """When the run was applied."""
    diff: str
    loses_data: bool
    notes: list[str]
