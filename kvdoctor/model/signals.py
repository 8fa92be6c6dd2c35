"""What a running component gives off: numbers, log lines and memory readings."""

from enum import StrEnum
from functools import cached_property

from msgspec import Struct

from kvdoctor.model.settings import Evidence, Origin
from kvdoctor.model.usage import Expiry

UNEXPLAINED = "unexplained"
"""The signature of an error line that matches no other. Its fields are `message`, `exception` and `place`, and
`client` if the request that met it was answered with 4xx."""
FLOOD = "flood"
"""The signature of a warning that matches no other, once it has been logged `FLOOD_LINES` times. It has a `message`."""
FLOOD_LINES = 50


class Sample(Struct, frozen=True, array_like=True, gc=False):
    labels: dict[str, str]
    value: float
    line: int | None = None


class Scrape(Struct, omit_defaults=True, dict=True):
    """One reading of one page of numbers: Prometheus text, a status reply, quotas or Redis INFO."""

    origin: Origin
    series: dict[str, list[Sample]]
    time: float | None = None
    """Unix time of a live reading. A saved page has none."""
    started: float | None = None
    """When the process started, which tells a later sample from another replica."""

    @cached_property
    def label_names(self) -> frozenset[str]:
        """Not to be asked until its source has returned it."""
        return frozenset().union(*[sample.labels for samples in self.series.values() for sample in samples])


class LogLine(Struct, frozen=True, omit_defaults=True):
    origin: Origin
    text: str
    time: float | None = None
    """Unix time. A log that names no zone is taken to be in UTC."""
    position: int = 0
    """Its place in the order in which the lines were written."""

    @property
    def evidence(self) -> Evidence:
        return self.origin.shows(self.text)


class RunState(StrEnum):
    SERVING = "serving"
    STOPPED = "stopped"
    CRASHED = "crashed"
    NEVER_READY = "never ready"
    UNKNOWN = "unknown"
    """An excerpt that shows none of these."""


class Run(Struct, omit_defaults=True):
    """One life of a process, as its log shows it."""

    state: RunState
    number: int = 1
    start: LogLine | None = None
    ready: LogLine | None = None
    end: LogLine | None = None
    last: LogLine | None = None
    port: str = ""
    """Tells a restart from the start of another server that writes to the same log."""
    answered: int = 0
    failed: int = 0
    """Of its latest requests, those that were answered with 5xx."""
    last_failure: LogLine | None = None


class Traceback(Struct, frozen=True, omit_defaults=True):
    exception: str
    errno: int | None = None
    modules: tuple[str, ...] = ()
    """Dotted names, the outermost first."""


class LogEvent(Struct, omit_defaults=True):
    """Every occurrence in one log of one known line, or of one unexplained error."""

    signature: str
    origin: Origin
    text: str
    fields: dict[str, str] = {}
    """What the signature's pattern captured from the latest occurrence."""
    count: int = 1
    first_line: int = 0
    last_line: int = 0
    """Positions in the order of writing, which differ from the file's lines in a mixed or reversed export."""
    totals: dict[str, float] = {}
    """Sums over the counted occurrences of the fields that the signature adds up."""
    recent: list[dict[str, float]] = []
    """The numbers that the signature tracks, from its latest occurrences, oldest first."""
    cleared_by: Evidence | None = None
    """The later line that shows recovery. The events that share one are one outage."""
    time: float | None = None
    last_time: float | None = None
    cleared_time: float | None = None
    sampled: bool = False
    """Whether some occurrences were counted by their shape alone, without being read."""
    served_since: int = 0
    """Requests that were served after its last occurrence."""
    traceback: Traceback | None = None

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
    """Changes when what is measured restarts."""
    restarts: list[float] = []
    """When it did so. The readings of earlier runs are kept."""
    shared: float | None = None
    """How much of the last reading is shared memory."""
    beside_pool: float | None = None
    """The least in use beside a cache whose pool is shared memory."""
    expiry: Expiry | None = None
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
