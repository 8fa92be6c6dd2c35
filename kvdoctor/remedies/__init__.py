"""From findings to cures: plan, apply, verify and undo.

Every function blocks and may contact live targets, so a screen calls them from a worker thread. Each raises
KvdoctorError for what the user can correct. The modules behind them are imported on first use.
"""

from collections.abc import Sequence

from kvdoctor.model import Report, Snapshot
from kvdoctor.options import Options
from kvdoctor.remedies.remedy import Outcome, Progress, Remedy, Result, Reversal

__all__ = ["Outcome", "Progress", "Remedy", "Result", "Reversal", "apply", "plan", "plan_undo", "undo"]

DEFAULT_WAIT = 900.0


def plan(snapshot: Snapshot, report: Report, options: Options) -> list[Remedy]:
    """A remedy for each finding of the report that has a change, and for each other root cause. Changes nothing.

    Any subset of them can be applied. To plan for one finding, pass a report that holds only that one.
    """
    from kvdoctor.remedies.planning import Planner

    return Planner(snapshot, options).remedies(report)


def apply(
    remedies: Sequence[Remedy],
    options: Options,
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


def plan_undo(options: Options | None = None) -> Reversal:
    """What undoing the last `apply` would change. Raises if there is none, or a target has changed since."""
    from kvdoctor.remedies.undoing import describe_undo

    return describe_undo(options or Options())


def undo(options: Options | None = None, *, allow_data_loss: bool = False) -> list[str]:
    """Reverse the last `apply` exactly, and say what was restored. `options` gives only the token and time-outs."""
    from kvdoctor.remedies.undoing import undo_last

    return undo_last(options or Options(), allow_data_loss)
