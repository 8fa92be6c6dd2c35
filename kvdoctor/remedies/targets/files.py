"""Files, replaced atomically."""

import contextlib
import os
import stat
from pathlib import Path

from kvdoctor.errors import KvdoctorError
from kvdoctor.model.options import Access
from kvdoctor.remedies.editing.encoding import SavedText
from kvdoctor.remedies.targets.base import ChangedSince, Target


def as_state(data: bytes) -> str:
    """Any bytes as text that gives them back exactly."""
    return data.decode(errors="surrogateescape")


def as_bytes(state: str) -> bytes:
    return state.encode(errors="surrogateescape")


class File(Target, frozen=True, tag="file"):
    path: str
    """Absolute, with links resolved, so that a link stays a link and undo works from any folder."""

    @property
    def name(self) -> str:
        path = Path(self.path)
        return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)

    def read(self, access: Access) -> str:
        try:
            return as_state(Path(self.path).read_bytes())
        except OSError as error:
            raise KvdoctorError(f"{self.name} cannot be read: {error.strerror}") from None

    def write(self, expected: str, state: str, access: Access) -> None:
        if self.read(access) != expected:
            raise ChangedSince(self.name)
        try:
            write_atomically(Path(self.path), as_bytes(state), keep_attributes=True)
        except OSError as error:
            raise KvdoctorError(f"{self.name} cannot be written: {error.strerror}") from None

    def obstacle(self) -> str:
        """Why it cannot be replaced without harm, if that is so."""
        path = Path(self.path)
        status = path.stat()
        if not status.st_mode & stat.S_IWUSR or not os.access(path, os.W_OK) or not os.access(path.parent, os.W_OK):
            return "is read-only, or lies in a folder that is"
        if os.geteuid() not in (0, status.st_uid):
            return "belongs to another user, and would become yours"
        return "has other hard links, which would keep the old text" if status.st_nlink > 1 else ""

    def shown(self, state: str) -> str:
        return SavedText(as_bytes(state)).text

    def clean_up(self) -> None:
        with contextlib.suppress(OSError):
            _draft_of(Path(self.path)).unlink()


def write_atomically(path: Path, data: bytes, keep_attributes: bool = False) -> None:
    """After a kill or a power cut, `path` holds all of its old content or all of the new. A new file is private."""
    draft = _draft_of(path)
    draft.unlink(missing_ok=True)
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            if keep_attributes:
                _copy_attributes(path, file.fileno())
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.kvdoctor-draft")


def _copy_attributes(original: Path, descriptor: int) -> None:
    status = original.stat()
    os.fchown(descriptor, status.st_uid, status.st_gid)
    os.fchmod(descriptor, stat.S_IMODE(status.st_mode))
    # Access lists and security labels. Not every system or file system has them.
    with contextlib.suppress(OSError, AttributeError):
        for name in os.listxattr(original):
            os.setxattr(descriptor, name, os.getxattr(original, name))
