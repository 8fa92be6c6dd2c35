"""SGLang's metrics."""

from kvdoctor.model import Component, Sample, Scrape
from kvdoctor.model.metrics import total
from kvdoctor.products.base import FailureCounter
from kvdoctor.products.meanings import Meaning

_PROMPT_TOKENS = "sglang:prompt_tokens_total"
_CACHED_TOKENS = "sglang:cached_tokens_total"
_HOST_POOL = "sglang:hicache_host_total_tokens"
# These two are not SGLang's: `split_hits` works them out.
_OFF_DEVICE_HITS = "sglang:cached_tokens_off_device_total"
_DEVICE_MISSES = "sglang:prompt_tokens_not_on_device_total"

SERIES: dict[Meaning, tuple[str, ...]] = {
    Meaning.KV_USAGE: ("sglang:token_usage",),
    Meaning.RUNNING_REQUESTS: ("sglang:num_running_reqs",),
    Meaning.WAITING_REQUESTS: ("sglang:num_queue_reqs",),
    Meaning.FINISHED_REQUESTS: ("sglang:num_requests_total",),
    Meaning.PREEMPTIONS: ("sglang:num_retracted_requests_total",),
    Meaning.PROMPT_TOKENS: (_PROMPT_TOKENS,),
    Meaning.PROMPT_LENGTH_COUNT: ("sglang:prompt_tokens_histogram_count",),
    Meaning.PROMPT_LENGTH_SUM: ("sglang:prompt_tokens_histogram_sum",),
    Meaning.FIRST_TOKEN_COUNT: ("sglang:time_to_first_token_seconds_count",),
    Meaning.FIRST_TOKEN_SECONDS: ("sglang:time_to_first_token_seconds_sum",),
    Meaning.QUEUE_SECONDS: ("sglang:queue_time_seconds_sum",),
    Meaning.GPU_HITS: (_CACHED_TOKENS,),
    Meaning.GPU_QUERIES: (_PROMPT_TOKENS,),
    Meaning.EXTERNAL_HITS: (_OFF_DEVICE_HITS,),
    Meaning.EXTERNAL_QUERIES: (_DEVICE_MISSES,),
    Meaning.SCHEDULED_TOKENS: ("sglang:realtime_tokens_total",),
}
TRANSFER_FAILURES = (
    FailureCounter(
        "sglang:num_transfer_failed_reqs_total",
        "KV transfers between prefill and decode failed",
        "Check the RDMA devices (--disaggregation-ib-device), and whether the other side restarted.",
    ),
    FailureCounter(
        "sglang:num_bootstrap_failed_reqs_total",
        "requests failed the prefill/decode bootstrap",
        "Match the router's bootstrap port to --disaggregation-bootstrap-port, and check that it is reachable.",
    ),
)
STORE_FAILURES = (
    FailureCounter(
        "sglang:hicache_storage_backup_failed_tokens_total",
        "tokens could not be written to HiCache's storage backend",
        "Check that the store of --hicache-storage-backend is up and has room.",
        attempts="sglang:backuped_tokens_total",
    ),
    FailureCounter(
        "sglang:hicache_backup_dropped_tokens_total",
        "tokens were dropped before they reached HiCache's storage backend",
        "Its writes do not keep up: raise --hicache-ratio or --hicache-size, or speed the backend up.",
        attempts="sglang:backuped_tokens_total",
    ),
    FailureCounter(
        "sglang:hicache_dropped_tokens_total",
        "tokens were evicted from the GPU with no room for them in HiCache's host pool",
        "Raise --hicache-ratio or --hicache-size.",
        attempts="sglang:evicted_tokens_total",
        labels={"reason": "host_pressure"},
    ),
    FailureCounter(
        "sglang:linker_failures_total",
        "lookups, loads or writes of SGLang's external store failed",
        "Check that the store is up and has room. The series' stage label says which of them fail.",
    ),
)


def split_hits(page: Scrape, engine: Component) -> None:
    """SGLang counts the hits of all tiers in one series. Those of the host and of storage are the external ones."""
    samples = page.series.get(_CACHED_TOKENS, [])
    lower = [each for each in samples if each.labels.get("cache_source", "").startswith(("host", "storage"))]
    if _PROMPT_TOKENS in page.series and (lower or _HOST_POOL in page.series):
        page.series[_CACHED_TOKENS] = [each for each in samples if each not in lower] or [Sample({}, 0)]
        page.series[_OFF_DEVICE_HITS] = lower or [Sample({}, 0)]
        page.series[_DEVICE_MISSES] = [Sample({}, max(0, total(page, _PROMPT_TOKENS) - total(page, _CACHED_TOKENS)))]
