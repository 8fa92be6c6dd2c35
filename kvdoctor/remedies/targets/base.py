"""What a remedy can change."""

from msgspec import Struct

from kvdoctor.errors import KvdoctorError
from kvdoctor.options import Options


class ChangedSince(KvdoctorError):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name} was changed by someone else in the meantime")


class Target(Struct, frozen=True, tag_field="kind", forbid_unknown_fields=True):
    """Something whose whole state is one text. Its fields are stored in the journal."""

    @property
    def name(self) -> str:
        raise NotImplementedError

    @property
    def reversible(self) -> bool:
        return True

    def read(self, options: Options) -> str:
        raise NotImplementedError

    def write(self, expected: str, state: str, options: Options) -> None:
        """Raises ChangedSince, and changes nothing, unless the target's state is `expected`."""
        raise NotImplementedError

    def shown(self, state: str) -> str:
        """The state as lines for a diff."""
        return state

    def loses_data(self, old: str, new: str) -> bool:
        return False

    def clean_up(self) -> None:
        """Remove what a write that was killed may have left."""
