"""What the probes need of a store: room for one value."""

from abc import ABC, abstractmethod

from kvdoctor.checks.lifecycle.round_trips import STORE_CORRUPTS, STORE_FAILED
from kvdoctor.live.network import Unreachable
from kvdoctor.model import Outcome
from kvdoctor.model.units import MIB
from kvdoctor.probes.recorder import Fault, Unproven

CHUNK_BYTES = 32 * MIB
"""256 tokens of an 8B Llama in bf16."""
SMALLEST_VALUE = 64
LARGEST_VALUE = 512 * MIB
"""The most that Redis takes by default."""


class Slot(ABC):
    """One key of the probe's own. Its methods raise `Fault` or `Unproven`."""

    name: str
    shared = False
    """Whether other probes use the same key."""

    @abstractmethod
    def connect(self) -> None: ...

    def usual_size(self) -> int:
        """How much to write when the user does not say."""
        return CHUNK_BYTES

    def room(self) -> int | None:
        """The largest value that can be written with nothing evicted. None when a write never evicts."""
        return None

    @abstractmethod
    def write(self, value: bytes | memoryview) -> None:
        """Returns once the store has the value."""

    @abstractmethod
    def read(self) -> bytes: ...

    @abstractmethod
    def delete(self) -> str:
        """Returns what is left behind, in words; empty when nothing is."""

    @abstractmethod
    def close(self) -> None:
        """Never raises."""

    def fault(self, summary: str, detail: str, fix: str = "") -> Fault:
        return Fault(STORE_FAILED, summary, detail, fix, self.name)

    def lost(self, fix: str) -> Fault:
        return self.fault("The store took a value and did not have it a moment later.", "the value is gone", fix)

    def corrupted(self, detail: str) -> Fault:
        return Fault(STORE_CORRUPTS, "The store returned other bytes than it was given.", detail, subject=self.name)

    def cut_off(self, failure: Unreachable) -> Fault | Unproven:
        if failure.outcome is Outcome.DENIED:
            return Unproven(failure.detail)
        fix = "Check that the store runs and that this machine can reach it."
        if failure.outcome is Outcome.TIMED_OUT:
            fix += " Over a slow link, raise --timeout."
        return self.fault(f"The round trip to {self.name} broke off: {failure.detail}.", failure.detail, fix)
