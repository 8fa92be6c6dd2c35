"""Putting targets back as they were: after a failed verification, and for `fix --undo`."""

from collections import defaultdict

from kvdoctor.errors import KvdoctorError
from kvdoctor.options import Options
from kvdoctor.redaction import Redactor
from kvdoctor.remedies.diffs import diff_of
from kvdoctor.remedies.journal import Journal, exclusively, last_journal
from kvdoctor.remedies.remedy import Reversal
from kvdoctor.remedies.targets import Step
from kvdoctor.remedies.targets.base import ChangedSince, Target


def steps_back(steps: list[Step], options: Options) -> list[Step]:
    """One step for each target that is not as it was, the last changed first. Raises ChangedSince.

    A kill may have left a target at any of the states that the steps lead through.
    """
    by_target: dict[Target, list[Step]] = defaultdict(list)
    for step in steps:
        if step.target.reversible:
            by_target[step.target].append(step)
    back = []
    for first, *later in reversed(by_target.values()):
        present = first.target.read(options)
        if present not in (first.before, first.after, *(step.after for step in later)):
            raise ChangedSince(first.target.name)
        if present != first.before:
            back.append(Step(first.target, present, first.before))
    return back


def describe_undo(options: Options) -> Reversal:
    journal = last_journal()
    back = _checked_steps_back(journal, options)
    redactor = Redactor()
    return Reversal(
        redactor.text(journal.record.applied), diff_of(back, redactor), _loses_data(back), _notes(journal, redactor)
    )


def undo_last(options: Options, allow_data_loss: bool) -> list[str]:
    with exclusively():
        journal = last_journal()
        back = _checked_steps_back(journal, options)
        if _loses_data(back) and not allow_data_loss:
            raise KvdoctorError("undoing this can delete cached data, so it needs --allow-data-loss")
        for step in back:
            step.target.write(step.before, step.after, options)
        for step in journal.record.steps:
            step.target.clean_up()
        journal.forget(journal.record.steps)
    return [Redactor().text(f"Restored {step.target.name}.") for step in back] or ["There was nothing to restore."]


def _checked_steps_back(journal: Journal, options: Options) -> list[Step]:
    try:
        return steps_back(journal.record.steps, options)
    except ChangedSince as error:
        raise KvdoctorError(f"nothing was undone: {error}. Its earlier state is kept in {journal.path}") from None


def _loses_data(steps: list[Step]) -> bool:
    return any(step.target.loses_data(step.before, step.after) for step in steps)


def _notes(journal: Journal, redactor: Redactor) -> list[str]:
    targets = dict.fromkeys(step.target for step in journal.record.steps)
    return [redactor.text(f"{target.name}: {target.undo_note}") for target in targets if target.undo_note]
