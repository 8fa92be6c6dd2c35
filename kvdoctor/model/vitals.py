"""What every report says of a workload, whether or not anything is wrong with it."""

from msgspec import Struct


class WorkloadVitals(Struct, frozen=True, kw_only=True):
    """Over all of its replicas. What is unknown is None."""

    workload: str
    role: str
    replicas: int = 1
    versions: dict[str, str] = {}
    period: str = ""
    """What the figures cover, in words. Empty where there are none."""
    seconds: float | None = None
    requests: float | None = None
    requests_per_second: float | None = None
    first_token_seconds: float | None = None
    """The mean."""
    hit_rate: float | None = None
    """The share of prompt tokens that came from any tier."""
    tier_shares: dict[str, float] = {}
    """Shares of the same tokens, which add up to `hit_rate`: gpu, then l1 and l2, or external where they are one."""
    baseline_hit_rate: float | None = None
    evictions_per_second: float | None = None
    """Chunks or keys that a cache server or store evicted."""
