"""What Prometheus and a cluster remember of a span of time."""

from msgspec import Struct

from kvdoctor.model.component import Role
from kvdoctor.model.findings import Gap, Severity
from kvdoctor.model.settings import Origin

Points = dict[float, float]
"""Values by time, oldest first."""


class Target(Struct, kw_only=True):
    """One scraped process."""

    name: str
    workload: str
    namespace: str = ""
    role: Role = Role.UNKNOWN
    series: dict[str, Points] = {}
    """Under their products' own names, summed over their labels."""
    up: Points = {}
    started: Points = {}
    scraped: Points = {}
    """For each time of the other series, when the sample was really taken."""


class ContainerRecord(Struct, kw_only=True):
    pod: str
    container: str
    workload: str
    namespace: str
    is_engine_or_cache: bool = True
    """False for a general-purpose store, which may serve something else."""
    memory: Points = {}
    limit: Points = {}
    started: Points = {}
    restarts: Points = {}
    oom_kills: Points = {}
    end_reasons: dict[str, Points] = {}
    images: dict[str, Points] = {}


class FindingRecord(Struct, frozen=True):
    check: str
    severity: Severity
    subject: str
    workload: str
    is_root: bool
    open: Points
    watched: Points
    """When an agent that exports it was running."""


class Recording(Struct, kw_only=True):
    source: str
    times: list[float]
    """At which every series was sampled, evenly spaced."""
    targets: list[Target] = []
    containers: list[ContainerRecord] = []
    findings: list[FindingRecord] = []
    watched: Points = {}
    """When any agent was running."""
    gaps: list[Gap] = []

    @property
    def step(self) -> float:
        return self.times[1] - self.times[0]


class ClusterEvent(Struct, frozen=True, kw_only=True):
    """A Kubernetes Event."""

    kind: str
    namespace: str
    name: str
    workload: str
    reason: str
    message: str
    is_warning: bool
    first: float
    last: float
    count: int
    origin: Origin
