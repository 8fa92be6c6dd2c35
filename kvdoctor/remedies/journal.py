"""What each `fix --apply` run changed. It is written before the change, and only its user can read it."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from kvdoctor.errors import KvdoctorError
from kvdoctor.remedies.targets import Step
from kvdoctor.remedies.targets.files import write_atomically

FORMAT = 1
RUNS_KEPT = 20


class Record(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    applied: str
    steps: list[Step]
    """In order. The last one may not have happened."""


class Journal:
    """One run. Its file exists while it has steps."""

    def __init__(self, path: Path, record: Record) -> None:
        self.path = path
        self.record = record

    def add(self, step: Step) -> None:
        self._save([*self.record.steps, step])

    def forget(self, steps: list[Step]) -> None:
        self._save([step for step in self.record.steps if step not in steps])

    def _save(self, steps: list[Step]) -> None:
        record = msgspec.structs.replace(self.record, steps=steps)
        try:
            if steps:
                # Unlike msgspec, json can write the escapes that stand for bytes which are not UTF-8.
                write_atomically(self.path, json.dumps(msgspec.to_builtins(record), indent=1).encode())
            else:
                self.path.unlink(missing_ok=True)
        except OSError as error:
            raise KvdoctorError(f"the journal {self.path} cannot be written: {error.strerror}") from None
        self.record = record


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
    runs = _runs()
    for old in runs[: 1 - RUNS_KEPT]:
        old.unlink()
    number = int(runs[-1].stem) + 1 if runs else 1
    now = datetime.now(UTC).isoformat(timespec="seconds")
    return Journal(journal_folder() / f"{number:06}.json", Record(FORMAT, now, []))


def last_journal() -> Journal:
    runs = _runs()
    if not runs:
        raise KvdoctorError(f"there is nothing to undo: no run of fix --apply is recorded in {journal_folder()}")
    path = runs[-1]
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] != FORMAT:
            raise KvdoctorError(f"{path} has format {stored['format']}; undo it with the kvdoctor that wrote it")
        return Journal(path, msgspec.convert(stored, Record))
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise KvdoctorError(f"the journal {path} cannot be read: {error}") from None


def _runs() -> list[Path]:
    runs = [path for path in journal_folder().glob("*.json") if path.stem.isdecimal()]
    return sorted(runs, key=lambda path: int(path.stem))
