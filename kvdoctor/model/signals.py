"""What a running component gives off: numbers, log lines and memory readings."""

from enum import StrEnum

from msgspec import Struct

from kvdoctor.model.settings import Evidence, Origin

UNEXPLAINED = "unexplained"
"""The signature of an error line that matches no other. Its fields are `message`, `exception` and `place`."""


class Sample(Struct, frozen=True, array_like=True, gc=False):
    labels: dict[str, str]
    value: float
    line: int | None = None


class Scrape(Struct, omit_defaults=True):
    """One reading of one page of numbers: Prometheus text, a status reply, quotas or Redis INFO."""

    origin: Origin
    series: dict[str, list[Sample]]
    time: float | None = None
    """Unix time of a live reading. A saved page has none."""
    started: float | None = None
    """When the process started, which tells a later sample from another replica."""


class LogEvent(Struct, omit_defaults=True):
    """Every occurrence in one log of one known line, or of one unexplained error."""

    signature: str
    origin: Origin
    text: str
    fields: dict[str, str] = {}
    """What the signature's pattern captured from the latest occurrence."""
    count: int = 1
    """A lower bound: floods of one line are sampled."""
    last_line: int = 0
    totals: dict[str, float] = {}
    """Sums over the counted occurrences of the fields that the signature adds up."""
    recent: list[dict[str, float]] = []
    """The numbers that the signature tracks, from its latest occurrences, oldest first."""
    cleared_by: Evidence | None = None
    """The later line that shows recovery."""

    @property
    def evidence(self) -> Evidence:
        return self.origin.shows(self.text)


class Resource(StrEnum):
    CONTAINER_MEMORY = "container_memory"
    HOST_MEMORY = "host_memory"
    GPU_MEMORY = "gpu_memory"
    SHARED_MEMORY = "shared_memory"
    DISK = "disk"
    STORE_MEMORY = "store_memory"
    TENANT_QUOTA = "tenant_quota"


class Reading(Struct, frozen=True, array_like=True, gc=False):
    time: float
    used: float
    """Bytes that cannot be reclaimed."""


class Usage(Struct, omit_defaults=True):
    """The history of something that can run out. A collector gives one reading; the observer keeps the rest."""

    resource: Resource
    origin: Origin
    limit: float
    readings: list[Reading]
    name: str = ""
    """Which GPU, disk or tenant, where a component has several."""
    cap: float | None = None
    """The bound that the process was told to keep to, such as `maxmemory`."""
    life: str = ""
    """Changes when what is measured restarts, which ends the history."""
    alarmed: bool = False
    """Whether the forecast alarmed at the reading before the last."""


class Outcome(StrEnum):
    ANSWERED = "answered"
    REFUSED = "refused"
    TIMED_OUT = "timed out"
    UNRESOLVED = "unresolved"
    DENIED = "denied"
    """It wants credentials, or its certificate is not trusted."""
    BROKEN = "broken"
    """The connection was reset, or the server reported an error."""


class Contact(Struct, frozen=True, omit_defaults=True):
    """How an attempt to reach a live address went."""

    address: str
    outcome: Outcome
    detail: str = ""
    named_by: str = ""
    """The component in whose settings the address was found. Empty when the user named it."""
