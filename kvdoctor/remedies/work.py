"""What stands behind an automatic remedy. None of it is redacted, and none is shown as it is."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from kvdoctor.errors import KvdoctorError
from kvdoctor.remedies.case import Case
from kvdoctor.remedies.targets import Step


class NoSafeChange(KvdoctorError):
    """The change has to be made by hand. The message says why."""


class NotCured(KvdoctorError):
    """Verification failed."""


class Work(ABC):
    steps: list[Step]
    """As they were planned and shown."""

    cost: str
    loses_data = False

    live = True
    """False when only a restart brings the change into effect."""

    rolls_out = False
    """Remedies that roll out the same workload are applied together, and share one verdict."""

    def __init__(self, case: Case) -> None:
        self.case = case

    def handed_over(self) -> list[str]:
        """The steps for whoever owns the target, where a change to it would not last. Otherwise empty."""
        return []

    @abstractmethod
    def plan(self) -> list[Step]:
        """The steps from the targets' present state. Raises KvdoctorError."""

    def prepare(self) -> None:  # noqa: B027 - a file needs nothing noted
        """Note how things stand just before the change, for `verify` to compare with."""

    @abstractmethod
    def verify(self, wait: float, progress: Callable[[str], None]) -> list[str]:
        """What was proven. Raises KvdoctorError when the fault is not shown to be cured."""
