"""What a remedy can change."""

from typing import ClassVar

from msgspec import Struct

from kvdoctor.errors import KvdoctorError
from kvdoctor.options import Options


class ChangedSince(KvdoctorError):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name} was changed by someone else in the meantime")


class Target(Struct, frozen=True, tag_field="kind", forbid_unknown_fields=True):
    """Something whose whole state is one text. Its fields are stored in the journal."""

    reversible: ClassVar[bool] = True
    undo_note: ClassVar[str] = ""
    """What the user should know before undoing a change of it."""

    @property
    def name(self) -> str:
        raise NotImplementedError

    def read(self, options: Options) -> str:
        raise NotImplementedError

    def write(self, expected: str, state: str, options: Options) -> None:
        """Raises ChangedSince, and changes nothing, unless the target's state is `expected`."""
        raise NotImplementedError

    def rehearse(self, expected: str, state: str, options: Options) -> str:
        """What `read` would give after `write`, which may fill in defaults. Changes nothing."""
        return state

    def shown(self, state: str) -> str:
        """The state as lines for a diff."""
        return state

    def loses_data(self, old: str, new: str) -> bool:
        return False

    def clean_up(self) -> None:
        """Remove what a write that was killed may have left."""
