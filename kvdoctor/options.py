"""What to examine, and how strictly."""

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


class Options(Struct, kw_only=True, frozen=True):
    """The SOURCES of a command, and the settings that all commands share."""

    paths: tuple[str, ...] = ()
    urls: tuple[str, ...] = ()
    host: bool = False
    follow_logs: tuple[str, ...] = ()
    proc_root: str = "/proc"
    cgroup_root: str = "/sys/fs/cgroup"
    shm_root: str = "/dev/shm"
    agents: tuple[str, ...] = ()
    prometheus: str = ""
    relay: bool = True
    """Whether agents' findings are read from Prometheus. An agent would read its own back, and never clear them."""
    kube: bool = False
    context: str = ""
    namespace: str = ""
    all_namespaces: bool = False
    selector: str = ""
    pod: str = ""
    max_pods: int = 100
    """How many of a cluster's pods have their log and metrics read."""

    follow: bool = True
    timeout: float = 5.0
    token: str = ""
    ca_file: str = ""

    lmcache_version: str = ""
    vllm_version: str = ""
    assumed: tuple[str, ...] = ()
    """`NAME=VALUE` for each variable that the files leave open."""
    signatures: tuple[str, ...] = ()
    """The site's own files of log signatures."""

    horizon: float = 1800.0
    thresholds: Thresholds = field(default_factory=Thresholds)
    suppressions: tuple[Suppression, ...] = ()

    @property
    def names_cluster(self) -> bool:
        """Any of the options that narrow `--kube` implies it, except beside files: they may come from kvdoctor.toml."""
        narrowed = self.context or self.namespace or self.all_namespaces or self.selector or self.pod
        return self.kube or bool(narrowed and not self.paths)

    @property
    def variables(self) -> dict[str, str]:
        return {name: value for name, _, value in (pair.partition("=") for pair in self.assumed)}
