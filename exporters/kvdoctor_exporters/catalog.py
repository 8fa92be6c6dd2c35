"""Every metric that the agent exports. Names and labels are a contract: add to them, never rename."""

from msgspec import Struct


class Metric(Struct, frozen=True):
    name: str
    help: str
    labels: tuple[str, ...] = ()

    @property
    def is_counter(self) -> bool:
        return self.name.endswith("_total")


class Series(Struct, frozen=True):
    metric: Metric
    value: float
    labels: tuple[str, ...] = ()
    """The values of the metric's labels, in their order."""


Page = dict[Metric, dict[tuple[str, ...], float]]
"""One cycle's series, redacted and capped."""

METRICS: list[Metric] = []


def _declare(name: str, help_text: str, *labels: str) -> Metric:
    METRICS.append(Metric(f"kvdoctor_{name}", help_text, labels))
    return METRICS[-1]


_WHO = ("subject", "workload")
_RESOURCE = (*_WHO, "resource", "name")
_LEG = ("probe", "subject", "leg")

FINDING = _declare("finding", "1 while a finding is open.", "check", "severity", *_WHO, "root")
FINDING_INFO = _declare(
    "finding_info", "What an alarm said when it opened.", "check", "severity", "workload", "root", "summary", "fix"
)
FINDING_SYMPTOM = _declare(
    "finding_symptom", "1 for each check that follows from a root.", "check", "workload", "symptom"
)
FINDING_OPENED = _declare("finding_opened_timestamp_seconds", "When a finding opened.", "check", *_WHO)
FINDING_STALE = _declare("finding_stale", "1 while what showed an open finding cannot be read.", "check", *_WHO)
STATUS = _declare("status", "1 for the report's status, and 0 for the others.", "status")
NOT_CHECKED = _declare("not_checked", "How many things the report lists as not checked.")

SOURCE_UP = _declare("source_up", "Whether a source could be read.", "source")
SOURCE_DURATION = _declare("source_duration_seconds", "How long the last reading of a source took.", "source")
STARTING = _declare("starting_targets", "Named targets that have not answered yet, and still have time to.")

HIT_RATIO = _declare("cache_hit_ratio", "Hits per query, over the last readings with traffic.", *_WHO, "tier", "period")
REQUEST_RATE = _declare("requests_per_second", "A workload's recent traffic, over its replicas.", "workload")
FIRST_TOKEN = _declare("first_token_seconds", "A workload's recent mean time to first token.", "workload")
SERVED = _declare("served_ratio", "Each tier's share of recent prompt tokens. Add them up.", "workload", "tier")
BASELINE = _declare("baseline_hit_ratio", "The overall hit rate when the cache was well.", "workload")
EVICTIONS = _declare("evictions_per_second", "Chunks or keys that a cache server or store evicts.", *_WHO)
RECOMPUTED = _declare("recomputed_tokens_total", "Tokens that the cache had and then failed to load.", *_WHO)
KV_USAGE = _declare("kv_usage_ratio", "The share of an engine's own KV blocks in use.", *_WHO)
REQUESTS = _declare("requests", "An engine's running and waiting requests.", *_WHO, "state")
TIER_USED = _declare("tier_used_bytes", "Bytes in a cache tier.", *_WHO, "tier")
TIER_LIMIT = _declare("tier_limit_bytes", "The bound on a cache tier.", *_WHO, "tier")
TENANT_USED = _declare("tenant_used_bytes", "A tenant's bytes in the shared tier.", *_WHO, "tenant")
TENANT_QUOTA = _declare("tenant_quota_bytes", "A tenant's own quota.", *_WHO, "tenant")

MEMORY_USED = _declare("memory_used_bytes", "Bytes of a resource that cannot be reclaimed.", *_RESOURCE)
MEMORY_LIMIT = _declare("memory_limit_bytes", "The limit of a resource.", *_RESOURCE)
EXHAUSTION = _declare("memory_exhaustion_seconds", "Time until a growing resource meets its limit.", *_RESOURCE)

PROBE_SUCCESS = _declare("probe_success", "Whether the last round trip passed.", "probe", "subject")
PROBE_DURATION = _declare("probe_leg_duration_seconds", "How long a leg of a round trip took.", *_LEG)
PROBE_THROUGHPUT = _declare("probe_leg_throughput_bytes_per_second", "How fast a leg moved data.", *_LEG)

BUILD = _declare("build_info", "The agent's version.", "version")
LAST_CYCLE = _declare("last_cycle_timestamp_seconds", "When the last cycle ended.")
CYCLES = _declare("cycles_total", "Cycles since the agent started.")
CYCLE_DURATION = _declare("cycle_duration_seconds", "How long the last cycle took.")
CYCLE_INTERVAL = _declare("cycle_interval_seconds", "The time between cycles.")
DROPPED = _declare("dropped_series", "Series that the last cycle left out, to stay under the cap.")
OTLP_FAILURES = _declare("otlp_failures_total", "OTLP exports that failed.")
