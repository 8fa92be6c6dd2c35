"""The parts into which the options are split, so that each stage is given only what it uses."""

from datetime import date
from typing import Annotated

from msgspec import Meta, Struct, field

Share = Annotated[float, Meta(ge=0, le=1)]
Positive = Annotated[float, Meta(gt=0)]


class Thresholds(Struct, kw_only=True, forbid_unknown_fields=True, frozen=True):
    """The `[thresholds]` table of kvdoctor.toml."""

    min_requests: Positive = 20
    """With fewer requests than this, hit rates and latencies are not judged."""
    store_full: Share = 0.85
    """Share of `maxmemory` from which a store that cannot evict counts as full. Large values stop short of 1."""
    memory_headroom: Share = 0.1
    """Share of a memory limit that cache tiers must leave for the process itself."""
    kv_full: Share = 0.9
    """Use of the GPU KV cache from which waiting requests are put down to it."""
    preempted: Share = 0.05
    """Preemptions per finished request."""
    failed: Share = 0.02
    """Share of requests, transfers or cache loads that may fail."""
    waiting_requests: Positive = 10
    """Requests waiting in one engine."""
    first_token_seconds: Positive = 10
    """Mean time to first token."""
    imbalance: Annotated[float, Meta(gt=1)] = 3
    """Load of the busiest replica over the mean of the others."""
    low_hit_rate: Share = 0.05
    """Share of prompt tokens served from any tier."""
    hit_rate_fall: Share = 0.5
    """Share of its earlier hit rate that a tier may lose."""
    min_trend_requests: Positive = 100
    """Requests needed on each side of a comparison of hit rates."""


class Suppression(Struct, kw_only=True, forbid_unknown_fields=True, frozen=True):
    """One `[[suppress]]` table of kvdoctor.toml. Check and subject may hold `*`."""

    check: str
    reason: Annotated[str, Meta(min_length=1)]
    subject: str = "*"
    until: date | None = None


class Rules(Struct, kw_only=True, frozen=True):
    """How a snapshot is judged."""

    horizon: float = 1800.0
    thresholds: Thresholds = field(default_factory=Thresholds)
    suppressions: tuple[Suppression, ...] = ()
    signatures: tuple[str, ...] = ()
    """The site's own files of log signatures."""


class Access(Struct, kw_only=True, frozen=True):
    """How live addresses are contacted."""

    timeout: float = 5.0
    token: str = ""
    ca_file: str = ""
    prometheus_headers: tuple[str, ...] = ()
    """Each as `NAME: VALUE`. They are credentials."""
    follow: bool = True
    """Whether an address that was found in a setting may be contacted."""


class Assumptions(Struct, kw_only=True, frozen=True):
    """What the user says beside the inputs, for reading them."""

    versions: dict[str, str] = {}
    """By package."""
    variables: dict[str, str] = {}
    """For each variable that the files leave open."""
    signatures: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()
    """Patterns, as in .gitignore, of what to leave out of a folder."""


class HostRoots(Struct, kw_only=True, frozen=True):
    """Where the machine's own file systems are mounted."""

    proc: str = "/proc"
    cgroup: str = "/sys/fs/cgroup"
    shm: str = "/dev/shm"


class ClusterSelection(Struct, kw_only=True, frozen=True):
    """Which pods of which cluster are read."""

    context: str = ""
    namespace: str = ""
    all_namespaces: bool = False
    selector: str = ""
    pod: str = ""
    max_pods: int = 100
    """How many have their log and metrics read in one reading."""
