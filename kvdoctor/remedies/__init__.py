"""From findings to cures: plan, apply, verify and undo.

Every function blocks and may contact live targets, so a screen calls them from a worker thread. Each raises
KvdoctorError for what the user can correct. The modules behind them are imported on first use.
"""

from collections.abc import Sequence

from kvdoctor.model import Report, Snapshot
from kvdoctor.remedies.options import FixOptions
from kvdoctor.remedies.remedy import Outcome, Progress, RecordedRun, Remedy, Result, Reversal, Undone

__all__ = [
    "Outcome",
    "Progress",
    "RecordedRun",
    "Remedy",
    "Result",
    "Reversal",
    "Undone",
    "apply",
    "plan",
    "plan_undo",
    "runs",
    "undo",
]

DEFAULT_WAIT = 900.0


def plan(snapshot: Snapshot, report: Report, options: FixOptions) -> list[Remedy]:
    """A remedy for each finding of the report that has a change, and for each other root cause. Changes nothing.

    Any subset of them can be applied. To plan for one finding, pass a report that holds only that one.
    """
    from kvdoctor.remedies.planning import Planner

    return Planner(snapshot, options).remedies(report)


def apply(
    remedies: Sequence[Remedy],
    options: FixOptions,
    *,
    allow_data_loss: bool = False,
    verify_gpu: bool = False,
    wait: float = DEFAULT_WAIT,
    progress: Progress | None = None,
) -> list[Result]:
    """Journal, change and verify each automatic remedy in turn, and roll back one whose verification fails.

    The caller has asked for consent. `wait` is the seconds allowed for a workload to roll out.
    """
    from kvdoctor.remedies.applying import Run

    return Run(options, allow_data_loss, verify_gpu, wait, progress or (lambda _: None)).apply(remedies)


def runs(options: FixOptions) -> list[RecordedRun]:
    """The journal's runs that changed the named sources, the newest first."""
    from kvdoctor.remedies.undoing import recorded_runs

    return recorded_runs(options)


def plan_undo(options: FixOptions, *, run: int | None = None, pass_blocked: bool = False) -> Reversal:
    """What undoing this run, or else the last one, would change among the named sources. Changes nothing.

    With `pass_blocked`, a run of which nothing can be restored gives way to the one before it. That is for a caller
    who asks the user, since the earlier run may be another deployment's.
    """
    from kvdoctor.remedies.undoing import choose_undo

    return choose_undo(options, run, pass_blocked)


def undo(reversal: Reversal, *, allow_data_loss: bool = False) -> Undone:
    """Make exactly the changes that were planned. A target that has changed since is left alone."""
    from kvdoctor.remedies import undoing

    return undoing.undo(reversal, allow_data_loss)
