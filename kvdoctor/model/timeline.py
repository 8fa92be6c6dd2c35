"""What happened over a span of time. All times are Unix times."""

from enum import StrEnum

from msgspec import Struct

from kvdoctor.model.findings import Gap, Severity, Status
from kvdoctor.model.settings import Evidence


class EventKind(StrEnum):
    ROLLOUT = "rollout"
    SCALED = "scaled"
    STARTED = "started"
    STOPPED = "stopped"
    NODE_TROUBLE = "node-trouble"
    OOM_KILLED = "oom-killed"
    CRASHED = "crashed"
    RESTARTED = "restarted"
    DOWN = "down"
    STORE_FAILING = "store-failing"
    CACHE_FAILING = "cache-failing"
    LOGGED = "logged"
    CLUSTER_WARNING = "cluster-warning"
    FINDING = "finding"
    TRAFFIC_ROSE = "traffic-rose"
    HITS_FELL = "hits-fell"
    QUEUEING = "queueing"
    SLOW = "slow"


class Event(Struct, kw_only=True, frozen=True):
    """One line of the account. Something that lasted gives two: its start, and one with `recovery` set."""

    time: float
    kind: EventKind
    severity: Severity
    subject: str
    summary: str
    recovery: bool = False
    earliest: float | None = None
    """For what was seen in samples: the last sample that did not show it. It happened between then and `time`."""
    check: str = ""
    incident: int | None = None
    evidence: list[Evidence] = []


class Performance(Struct, frozen=True):
    requests: int
    hit_rate: float | None
    """The share of prompt tokens that any cache served."""
    first_token_seconds: float | None
    """The mean."""


class Impact(Struct, frozen=True):
    workload: str
    before: Performance | None
    during: Performance | None
    """None where no series cover that time."""


class Incident(Struct, kw_only=True, frozen=True):
    number: int
    severity: Severity
    start: float
    end: float | None
    """None if it was not over when the timeline ends."""
    first_cause: Event | None
    """None if only effects were seen."""
    summary: str
    """A sentence or two that name the likely first cause and what followed."""
    impacts: list[Impact] = []


class Curve(Struct, frozen=True):
    """One line of a chart."""

    name: str
    points: list[tuple[float, float | None]]
    """Times and values, oldest first. None is a break in the line."""
    limit: float | None = None


class Timeline(Struct, kw_only=True):
    """Secrets are already redacted."""

    status: Status
    since: float
    until: float
    incidents: list[Incident] = []
    events: list[Event] = []
    """Oldest first."""
    hit_rates: list[Curve] = []
    """For each workload, from 0 to 1."""
    first_token_seconds: list[Curve] = []
    memory: list[Curve] = []
    """For each container or cache, in bytes."""
    examined: list[str] = []
    not_checked: list[Gap] = []
    version: str = ""
