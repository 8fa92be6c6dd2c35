"""Putting targets back as they were: after a failed verification, and for `fix --undo`."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec import Struct

from kvdoctor.errors import KvdoctorError
from kvdoctor.model.options import Access
from kvdoctor.model.units import listing
from kvdoctor.redaction import Redactor
from kvdoctor.remedies.diffs import diff_of
from kvdoctor.remedies.journal import Entry, Journal, digest, exclusively, journal_folder, read_journal, run_numbers
from kvdoctor.remedies.named_sources import NamedSources
from kvdoctor.remedies.options import FixOptions
from kvdoctor.remedies.patches import spliced
from kvdoctor.remedies.remedy import RecordedRun, Reversal, Undone
from kvdoctor.remedies.targets import Step
from kvdoctor.remedies.targets.base import ChangedSince


class WayBack(Struct, frozen=True):
    """What one run did to one target, and the step that reverses it."""

    entries: list[Entry]
    step: Step | None
    """None when there is nothing to write."""


def by_target(entries: Iterable[Entry]) -> list[list[Entry]]:
    """The target that was changed last comes first."""
    groups: dict[object, list[Entry]] = defaultdict(list)
    for entry in entries:
        groups[entry.target].append(entry)
    return list(reversed(groups.values()))


def way_back(entries: list[Entry], urls: Sequence[str], access: Access) -> WayBack:
    """For the entries of one target, which a kill may have left after any of them. Raises KvdoctorError."""
    target = entries[0].target.with_credentials(urls)
    if not target.reversible:
        return WayBack(entries, None)
    present = earlier = target.read(access)
    for entry in reversed(entries):
        if digest(earlier) == entry.after:
            earlier = spliced(earlier, entry.reverse)
    if digest(earlier) != entries[0].before:
        raise ChangedSince(target.name)
    return WayBack(entries, Step(target, present, earlier) if present != earlier else None)


def recorded_runs(options: FixOptions) -> list[RecordedRun]:
    sources, runs = NamedSources(options), []
    for number in run_numbers():
        try:
            journal = read_journal(number)
        except KvdoctorError as error:
            runs.append(RecordedRun(number, "", [str(error)]))
        else:
            if entries := sources.select(journal.record.steps):
                runs.append(RecordedRun(number, journal.record.applied, _names(entries)))
    return Redactor().redact(runs)


def choose_undo(options: FixOptions, run: int | None, pass_blocked: bool) -> Reversal:
    """The newest run that changed the sources. Raises KvdoctorError when there is none, or all of it is blocked."""
    sources = NamedSources(options)
    passed: list[str] = []
    for number in run_numbers() if run is None else [run]:
        try:
            journal = read_journal(number)
        except KvdoctorError as error:
            passed.append(str(error))
            continue
        if not (entries := sources.select(journal.record.steps)):
            continue
        if passed and not pass_blocked:
            passed.append(
                f"Run {number} changed {listing(_names(entries))} before that; to undo it, add --run {number}"
            )
            break
        ways, blocked = _ways_back(entries, number, options)
        if ways:
            return _reversal(journal, ways, blocked, passed, options.access)
        passed.append(f"Run {number} cannot be undone now: {'; '.join(blocked)}")
    if passed:
        raise KvdoctorError(f"nothing was undone. {'. '.join(passed)}")
    if run_numbers():
        asked = "no recorded run changed these sources" if run is None else f"run {run} changed none of these sources"
        raise KvdoctorError(f"there is nothing to undo: {asked}; `kvdoctor fix --list-runs` shows what each changed")
    raise KvdoctorError(f"there is nothing to undo: no run of fix --apply is recorded in {journal_folder()}")


def undo(reversal: Reversal, allow_data_loss: bool) -> Undone:
    if reversal.loses_data and not allow_data_loss:
        raise KvdoctorError("undoing this can delete cached data, so it needs --allow-data-loss")
    restored, left = [], list(reversal.blocked)
    with exclusively():
        journal = read_journal(reversal.run)
        for way in reversal.ways:
            try:
                if step := way.step:
                    step.target.write(step.before, step.after, reversal.access)
                    restored.append(step.target.name)
            except KvdoctorError as error:
                left.append(str(error))
            else:
                way.entries[0].target.clean_up()
                journal.forget(way.entries)
    return Redactor().redact(Undone(restored, left))


def _ways_back(entries: list[Entry], number: int, options: FixOptions) -> tuple[list[WayBack], list[str]]:
    """And why each of the other targets cannot be restored."""
    ways, blocked = [], []
    for group in by_target(entries):
        try:
            ways.append(way_back(group, options.urls, options.access))
        except KvdoctorError as error:
            later = _later_run_of(group[0], number) if isinstance(error, ChangedSince) else None
            blocked.append(
                f"run {later} changed {group[0].target.name} again; undo that first" if later else str(error)
            )
    return ways, blocked


def _later_run_of(entry: Entry, number: int) -> int | None:
    for later in (each for each in run_numbers() if each > number):
        try:
            if any(each.target == entry.target for each in read_journal(later).record.steps):
                return later
        except KvdoctorError:
            continue
    return None


def _reversal(journal: Journal, ways: list[WayBack], blocked: list[str], passed: list[str], access: Access) -> Reversal:
    redactor = Redactor()
    steps = [way.step for way in ways if way.step]
    targets = [way.entries[0].target for way in ways]
    notes = [f"{reason}." for reason in passed] + [
        f"{each.name}: {each.undo_note}" for each in targets if each.undo_note
    ]
    return Reversal(
        run=journal.number,
        applied=redactor.text(journal.record.applied),
        targets=redactor.redact(_names(entry for way in reversed(ways) for entry in way.entries)),
        diff=diff_of(steps, redactor),
        loses_data=any(step.target.loses_data(step.before, step.after) for step in steps),
        notes=redactor.redact(notes),
        blocked=redactor.redact(blocked),
        ways=ways,
        access=access,
    )


def _names(entries: Iterable[Entry]) -> list[str]:
    return list(dict.fromkeys(entry.target.full_name for entry in entries))
