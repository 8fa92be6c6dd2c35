"""What each `fix --apply` run changed. It is written before the change, and only its user can read it."""

import fcntl
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from kvdoctor.errors import KvdoctorError
from kvdoctor.remedies.patches import Splice, splices_between
from kvdoctor.remedies.targets import AnyTarget, Step
from kvdoctor.remedies.targets.files import write_atomically

FORMAT = 2
RUNS_KEPT = 20
_LAST_NUMBER = "last-run"
"""A file that keeps a number from being given again after its run is undone."""


class Entry(msgspec.Struct, forbid_unknown_fields=True):
    """A step without the text that it left alone, which may hold passwords."""

    target: AnyTarget
    before: str
    after: str
    """Digests of the two states."""
    reverse: list[Splice]
    """What turns the state after it into the state before."""

    @classmethod
    def of(cls, target: AnyTarget, before: str, after: str) -> "Entry":
        return cls(target, digest(before), digest(after), splices_between(after, before))


class Record(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    applied: str
    steps: list[Entry]
    """In order. The last one may not have happened."""


class Journal:
    """One run. Its file exists while it has steps."""

    def __init__(self, number: int, record: Record) -> None:
        self.number = number
        self.path = _path_of(number)
        self.record = record

    def add(self, step: Step) -> None:
        self._save([*self.record.steps, Entry.of(step.target.without_credentials(), step.before, step.after)])

    def forget(self, entries: list[Entry]) -> None:
        self._save([entry for entry in self.record.steps if entry not in entries])

    def _save(self, steps: list[Entry]) -> None:
        record = msgspec.structs.replace(self.record, steps=steps)
        try:
            if steps:
                # Unlike msgspec, json can write the escapes that stand for bytes which are not UTF-8.
                write_atomically(self.path, json.dumps(msgspec.to_builtins(record)).encode())
            else:
                self.path.unlink(missing_ok=True)
        except OSError as error:
            raise KvdoctorError(f"the journal {self.path} cannot be written: {error.strerror}") from None
        self.record = record


def digest(state: str) -> str:
    return hashlib.sha256(state.encode(errors="surrogatepass")).hexdigest()[:32]


def journal_folder() -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    return (state if state.is_absolute() else Path.home() / ".local/state") / "kvdoctor/journal"


@contextmanager
def exclusively() -> Iterator[None]:
    """One apply or undo at a time. The lock ends with the process, however that ends."""
    folder = journal_folder()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise KvdoctorError(f"the journal cannot be kept in {folder}: {error.strerror}; set XDG_STATE_HOME") from None
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise KvdoctorError("another kvdoctor fix is running; wait for it to end") from None
        yield
    finally:
        os.close(descriptor)


def new_journal() -> Journal:
    numbers, counter = run_numbers(), journal_folder() / _LAST_NUMBER
    for old in numbers[RUNS_KEPT - 1 :]:
        _path_of(old).unlink(missing_ok=True)
    with suppress(OSError, ValueError):
        numbers.append(int(counter.read_text()))
    number = max(numbers, default=0) + 1
    with suppress(OSError):  # The first entry reports a folder that cannot be written.
        write_atomically(counter, str(number).encode())
    return Journal(number, Record(FORMAT, datetime.now(UTC).isoformat(timespec="seconds"), []))


def read_journal(number: int) -> Journal:
    path = _path_of(number)
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] == 1:
            return Journal(number, _from_format_1(stored["applied"], stored["steps"]))
        if stored["format"] != FORMAT:
            raise KvdoctorError(f"{path} has format {stored['format']}; undo it with the kvdoctor that wrote it")
        return Journal(number, msgspec.convert(stored, Record))
    except FileNotFoundError:
        raise KvdoctorError(f"There is no run {number}; `kvdoctor fix --list-runs` shows the recorded ones") from None
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise KvdoctorError(f"The journal {path} cannot be read: {error}") from None


def run_numbers() -> list[int]:
    """The newest first."""
    return sorted((int(path.stem) for path in journal_folder().glob("*.json") if path.stem.isdecimal()), reverse=True)


def _from_format_1(applied: str, steps: object) -> Record:
    """It held whole states. Its addresses keep their passwords, so that it is undone as it always was."""
    whole = msgspec.convert(steps, list[Step])
    return Record(FORMAT, str(applied), [Entry.of(step.target, step.before, step.after) for step in whole])


def _path_of(number: int) -> Path:
    return journal_folder() / f"{number:06}.json"
