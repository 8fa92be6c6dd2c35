"""What a remedy can change."""

from collections.abc import Callable, Sequence
from typing import ClassVar, Self

from msgspec import Struct

from kvdoctor.errors import KvdoctorError
from kvdoctor.model.options import Access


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

    @property
    def full_name(self) -> str:
        """With whatever else tells it from a target of the same name."""
        return self.name

    def without_credentials(self) -> Self:
        return self

    def with_credentials(self, urls: Sequence[str]) -> Self:
        """With those of whichever of these addresses is its own."""
        return self

    def read(self, access: Access) -> str:
        raise NotImplementedError

    def write(self, expected: str, state: str, access: Access) -> None:
        """Raises ChangedSince, and changes nothing, unless the target's state is `expected`."""
        raise NotImplementedError

    def rehearse(self, expected: str, state: str, access: Access) -> str:
        """What `read` would give after `write`, which may fill in defaults. Changes nothing."""
        return state

    def shown(self, state: str) -> str:
        """The state as lines for a diff."""
        return state

    def loses_data(self, old: str, new: str) -> bool:
        return False

    def watch_losses(self, old: str, new: str, access: Access) -> Callable[[], str]:
        """Call it before the change. What it returns says what has been lost since, and is empty for nothing."""
        return lambda: f"{self.name} may have deleted cached data meanwhile" if self.loses_data(old, new) else ""

    def clean_up(self) -> None:
        """Remove what a write that was killed may have left."""
