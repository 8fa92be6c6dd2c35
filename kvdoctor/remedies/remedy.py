"""A remedy, and what came of applying it. All text but `Remedy.work` and `Reversal.ways` is safe to show."""

from collections.abc import Callable
from enum import StrEnum
from typing import TYPE_CHECKING

from msgspec import Struct

from kvdoctor.model.options import Access
from kvdoctor.remedies.work import Work

if TYPE_CHECKING:
    from kvdoctor.remedies.undoing import WayBack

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
    """Its verification failed. The change was taken back, and nothing was lost."""
    REVERTED_WITH_LOSS = "reverted-with-loss"
    """The change was taken back, but keys were evicted or pods were stopped while it held."""
    FAILED = "failed"
    """Its verification failed, and the change could not be taken back."""


class Result(Struct, frozen=True):
    remedy: Remedy
    outcome: Outcome
    details: list[str]
    """What was verified, or why it failed."""
    run: int | None = None
    """Its number in the journal."""

    @property
    def cured(self) -> bool:
        return self.outcome in (Outcome.VERIFIED, Outcome.NEEDS_RESTART)


class RecordedRun(Struct, frozen=True):
    number: int
    applied: str
    targets: list[str]


class Reversal(Struct, frozen=True, kw_only=True):
    """What `undo` would do."""

    run: int
    applied: str
    """When the run was applied."""
    targets: list[str]
    diff: str
    loses_data: bool
    notes: list[str]
    blocked: list[str]
    """Why each of the run's other targets cannot be restored now."""
    ways: "list[WayBack]"
    access: Access


class Undone(Struct, frozen=True):
    restored: list[str]
    left: list[str]
    """Why each target that stays in the journal was not restored."""

    @property
    def lines(self) -> list[str]:
        lines = [f"Restored {name}." for name in self.restored] + [f"Not restored: {why}." for why in self.left]
        return lines or ["There was nothing to restore."]
