"""What every reader of files and every live collector looks like to the observer."""

from abc import ABC, abstractmethod

from kvdoctor.model import Gap, Reading, Snapshot
from kvdoctor.model.usage import UsageKey


class Source(ABC):
    name: str
    """Shown in reports, and the label of `kvdoctor_source_up`."""

    live = True
    """Whether a second reading can differ from the first."""

    follows = False
    """Whether the backends that its components' settings name should be contacted too."""

    deadline: float | None = None
    """Seconds that the observer waits for `collect`. None waits until it is done."""

    @abstractmethod
    def collect(self) -> Snapshot:
        """Read once, into fresh objects that the caller may change.

        What cannot be read becomes a gap in the snapshot. A `KvdoctorError` marks the whole source as down.
        The observer calls this from a thread, and never again while an earlier call is running.
        """

    def overdue(self) -> Snapshot:
        """What stands for a reading that did not finish by the deadline."""
        return Snapshot(gaps=[Gap(self.name, f"no answer within {self.deadline:g} s")])

    def changed(self) -> bool:
        """For a source that is not live: whether reading it again would give something else."""
        return False

    def claim(self, live: Snapshot) -> None:  # noqa: B027 - most sources know nothing of the others
        """Fold into its components those of other sources that are the same thing. A reading may be given again."""

    def earlier_usage(self) -> dict[UsageKey, list[Reading]]:
        """Readings from before kvdoctor started, of what other sources measure. They are given once."""
        return {}

    def close(self) -> None:  # noqa: B027 - most sources hold nothing
        """Release connections and stop background work."""
