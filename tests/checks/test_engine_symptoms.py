"""Symptoms in an engine's metrics and status lines: firing, quiet, and too little to tell."""

import pytest

from kvdoctor.analysis.load import loads
from kvdoctor.model.options import Thresholds
from tests.support import IN_PROCESS, alarms, engine, found, gaps, report_of

REQUESTS = 'vllm:request_success_total{finished_reason="stop"}'
ERRORS = 'vllm:request_success_total{finished_reason="error"}'
USAGE, RUNNING, WAITING = "vllm:kv_cache_usage_perc", "vllm:num_requests_running", "vllm:num_requests_waiting"
HITS, QUERIES = "vllm:prefix_cache_hits_total", "vllm:prefix_cache_queries_total"
EXTERNAL_HITS, EXTERNAL_QUERIES = "vllm:external_prefix_cache_hits_total", "vllm:external_prefix_cache_queries_total"
PREEMPTIONS = "vllm:num_preemptions_total"
HEALTHY = {USAGE: 0.4, RUNNING: 12, WAITING: 0, REQUESTS: 1000, PREEMPTIONS: 0, QUERIES: 2_000_000, HITS: 1_000_000}
SGLANG = {"sglang:token_usage": 0.99, "sglang:num_running_reqs": 9, "sglang:num_queue_reqs": 4}
STARTED = "INFO 03-02 10:00:00 [api_server.py:1] vLLM API server version 0.23.0\n"


def text(series):
    return "".join(f"{name} {value}\n" for name, value in series.items())


def page(changes=None):
    return text(HEALTHY | (changes or {}))


def report_on_pages(*changes, **options):
    return report_of({f"metrics-{number}.prom": page(each) for number, each in enumerate(changes)}, **options)


def first_token(mean, queued, requests=1000):
    return {
        "vllm:time_to_first_token_seconds_sum": mean * requests,
        "vllm:time_to_first_token_seconds_count": requests,
        "vllm:request_queue_time_seconds_sum": queued * requests,
    }


def prompts(mean, requests=1000):
    return {"vllm:request_prompt_tokens_sum": mean * requests, "vllm:request_prompt_tokens_count": requests}


def status(running=8, waiting=0, usage=20.0, hits=40.0, extra=""):
    return (
        "INFO 03-02 10:00:00 [loggers.py:1] Engine 000: Avg prompt throughput: 900.0 tokens/s, Avg generation "
        f"throughput: 90.0 tokens/s, Running: {running} reqs, Waiting: {waiting} reqs, {extra}"
        f"GPU KV cache usage: {usage}%, Prefix cache hit rate: {hits}%\n"
    )


def lookup(prompt, hit, load):
    return (
        f"[2026-03-02 10:00:00,000] LMCache INFO: Reqid: r, Total tokens {prompt}, Inference Engine computed tokens: "
        f"{hit - load}, LMCache hit tokens: {hit}, need to load: {load}\n"
    )


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({USAGE: 0.99}, []),
        ({USAGE: 0.97, WAITING: 3}, ["kv-cache-pressure"]),
        (
            {USAGE: 0.97, WAITING: 40, PREEMPTIONS: 400},
            ["kv-cache-pressure", "requests-preempted", "requests-queueing"],
        ),
        ({PREEMPTIONS: 400}, ["requests-preempted"]),
        ({PREEMPTIONS: 9}, []),
        ({WAITING: 9}, []),
        ({WAITING: 60}, ["requests-queueing"]),
        ({ERRORS: 80}, ["requests-failing"]),
        ({ERRORS: 5}, []),
        (first_token(30, queued=25), ["first-token-slow"]),
        (first_token(30, queued=1), []),
        (first_token(30, queued=25, requests=6), []),
        ({"vllm:nixl_num_failed_transfers_total": 90}, ["kv-transfers-failing"]),
        ({"vllm:nixl_num_kv_expired_reqs_total": 90}, ["kv-transfers-failing"]),
        ({"vllm:nixl_num_failed_transfers_total": 4}, []),
        ({"vllm:kv_offload_allocation_failure_total": 300}, ["cpu-pool-exhausted"]),
        (
            {"lmcache:local_cpu_evict_failed_count_total": 70, "lmcache:num_store_requests_total": 900},
            ["cpu-pool-exhausted"],
        ),
        ({"lmcache:local_cpu_evict_failed_count_total": 0, "lmcache:local_cpu_evict_count_total": 9000}, []),
    ],
)
def test_one_page(changes, expected):
    assert alarms(report_on_pages(changes)) == expected


@pytest.mark.parametrize(("loaded", "expected"), [(40_000, ["cache-loads-failing"]), (99_000, [])])
def test_promised_tokens_that_do_not_load(loaded, expected):
    loads = {"lmcache:num_retrieve_requests_total": 90, "lmcache:num_requested_tokens_total": 100_000}
    assert alarms(report_on_pages(loads | {"lmcache:num_hit_tokens_total": loaded})) == expected


@pytest.mark.parametrize(
    ("counter", "count", "expected"),
    [
        ("lmcache_mp_l1_allocation_failure_chunks_total", 700, ["l1-pool-exhausted"]),
        ("lmcache_mp_l1_allocation_failure_total", 700, ["l1-pool-exhausted"]),
        ("lmcache_mp_l1_allocation_failure_chunks_total", 7, []),
        ("lmcache_mp_l1_read_failure_chunks_total", 700, ["cache-loads-failing"]),
        ("lmcache_mp_l2_prefetch_failure_chunks_total", 700, ["cache-loads-failing"]),
    ],
)
def test_mp_server_failures(counter, count, expected):
    series = {"lmcache_mp_l1_write_chunks_total": 5000, "lmcache_mp_l1_read_chunks_total": 5000, counter: count}
    assert alarms(report_of({"server.prom": text(series)})) == expected


def test_little_traffic_is_not_checked():
    report = report_on_pages({REQUESTS: 5, PREEMPTIONS: 5, HITS: 0})
    assert report.findings == []
    assert "fewer than 20 requests" in gaps(report)


def test_thresholds_are_settings():
    assert alarms(report_on_pages({WAITING: 3}, thresholds=Thresholds(waiting_requests=2))) == ["requests-queueing"]


def test_a_burst_in_one_reading_is_no_queue():
    assert alarms(report_on_pages({}, {WAITING: 90, USAGE: 0.99})) == []


def test_old_preemptions_clear_once_enough_requests_pass_without_any():
    assert alarms(report_on_pages({PREEMPTIONS: 400}, {PREEMPTIONS: 400, REQUESTS: 1050})) == []


def test_the_fix_does_not_ask_for_gpu_memory_that_is_not_there():
    config = 'vllm:cache_config_info{block_size="16",num_gpu_blocks="1000",gpu_memory_utilization="0.95"}'
    finding = found(report_on_pages({USAGE: 1, WAITING: 2, config: 1}), "kv-cache-pressure")
    assert "16,000 tokens" in finding.summary
    assert "already 0.95" in finding.fix


def test_sglang_gets_its_own_flags():
    assert "--mem-fraction-static" in found(report_of({"m.prom": text(SGLANG)}), "kv-cache-pressure").fix


@pytest.mark.parametrize(
    ("changes", "reason"), [({RUNNING: 0}, "KV loads or transfers"), ({RUNNING: 16}, "--max-num-seqs 16 is the limit")]
)
def test_a_queue_is_given_its_reason(changes, reason):
    files = {"chat.yaml": engine(args=["--max-num-seqs", "16"]), "chat.prom": page(changes | {WAITING: 50})}
    assert reason in found(report_of(files), "requests-queueing").summary


@pytest.mark.parametrize(("other_waiting", "imbalanced"), [(0, True), (50, False)])
def test_replicas(other_waiting, imbalanced):
    busy = {WAITING: 60, "process_start_time_seconds": 1000}
    other = {WAITING: other_waiting, "process_start_time_seconds": 9000}
    files = {"chat.yaml": engine(), "chat-1.prom": page(busy), "chat-2.prom": page(other)}
    expected = ["replicas-imbalanced"] * imbalanced + ["requests-queueing"]
    assert alarms(report_of(files)) == expected


def test_each_of_many_overloaded_replicas_is_measured_once(monkeypatch):
    measured = []
    monkeypatch.setattr("kvdoctor.analysis.scene.loads", lambda *given: measured.append(given[0]) or loads(*given))
    files = {f"chat-{n}.prom": page({WAITING: 60, "process_start_time_seconds": 1000 * n}) for n in range(1, 21)}
    assert alarms(report_of(files)) == ["requests-queueing"]
    assert len(measured) == len(set(measured)) == 20


def test_data_parallel_engines_are_compared():
    series = {f'{USAGE}{{engine="{rank}"}}': 0.5 for rank in (0, 1)} | {f'{WAITING}{{engine="1"}}': 40}
    assert found(report_of({"m.prom": text(series)}), "replicas-imbalanced")


@pytest.mark.parametrize(
    ("requests", "gpu_hits", "external_hits", "falling"),
    [
        (500, 50_000, 0, True),
        (500, 450_000, 0, False),
        (500, 50_000, 500_000, False),
        (30, 0, 0, True),
        (10, 0, 0, False),
    ],
)
def test_falling_hit_rate(requests, gpu_hits, external_hits, falling):
    before = {EXTERNAL_QUERIES: 1_000_000, EXTERNAL_HITS: 10}
    after = {
        REQUESTS: 1000 + requests,
        QUERIES: 3_000_000,
        HITS: 1_000_000 + gpu_hits,
        EXTERNAL_QUERIES: 2_000_000 - gpu_hits,
        EXTERNAL_HITS: 10 + external_hits,
    }
    finding = found(report_on_pages(before, after), "hit-rate-falling")
    assert bool(finding) == falling
    assert not falling or f"GPU prefix cache fell from 50% to {gpu_hits / 1e6:.0%}" in finding.summary


def test_a_low_hit_rate_is_advice_with_its_reason():
    assert found(report_on_pages({HITS: 900}), "hit-rate-low").severity == "info"
    off = {HITS: 0, QUERIES: 0, 'vllm:cache_config_info{enable_prefix_caching="False"}': 1}
    assert "turned off" in found(report_on_pages(off), "hit-rate-low").summary
    assert report_on_pages({}).findings == []


@pytest.mark.parametrize(("chunk", "short"), [("512", True), ("128", False)])
def test_prompts_shorter_than_the_chunk_explain_zero_hits(chunk, short):
    series = prompts(300) | {EXTERNAL_QUERIES: 300_000, EXTERNAL_HITS: 0, HITS: 0}
    report = report_of({"chat.yaml": engine(env={"LMCACHE_CHUNK_SIZE": chunk}), "chat.prom": page(series)})
    assert alarms(report) == ["prompts-shorter-than-chunk"] * short + ["no-external-hits"]


def test_short_prompts_are_not_blamed_on_another_connector():
    manifest = engine(transfer=IN_PROCESS | {"kv_connector": "OffloadingConnector"})
    series = prompts(100) | {EXTERNAL_QUERIES: 100_000, EXTERNAL_HITS: 0}
    assert not found(report_of({"chat.yaml": manifest, "chat.prom": page(series)}), "prompts-shorter-than-chunk")


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (status() * 9, []),
        (status(waiting=4, usage=99.1) * 3 + status(running=0, usage=0.0), ["kv-cache-pressure"]),
        (status() * 4 + status(waiting=70, usage=99.1), []),
        (status(waiting=70, usage=99.1) * 9 + status() * 5, []),
        (status(extra="Preemptions: 4, ") * 2, ["requests-preempted"]),
        (status(hits=70.0) * 6 + status(hits=12.0) * 3, ["hit-rate-falling"]),
        (status(hits=0.0) * 6, ["hit-rate-low"]),
        (lookup(90, 0, 0) * 3, ["prompts-shorter-than-chunk"]),
        (lookup(90, 0, 0) * 3 + lookup(900, 0, 0), []),
        (lookup(9000, 8960, 0) * 3, ["gpu-cache-absorbs-reuse"]),
        (lookup(9000, 8960, 0) * 3 + lookup(9000, 8960, 8960), []),
    ],
    ids=range(11),
)
def test_routine_log_lines(log, expected):
    assert [finding.check for finding in report_of({"vllm.log": STARTED + log}).findings] == expected


@pytest.mark.parametrize(("context", "expected"), [("2,048", ["block-exceeds-context"]), ("32,768", [])])
def test_a_hybrid_models_block_against_its_context(context, expected):
    log = (
        "INFO 03-02 10:00:00 [config.py:1] Setting attention block size to 2096 tokens to ensure that\n"
        f"INFO 03-02 10:00:00 [utils.py:1] Maximum concurrency for {context} tokens per request: 9.00x\n"
    )
    assert alarms(report_of({"vllm.log": log})) == expected


@pytest.mark.parametrize(("size", "small"), [("10", True), ("100", False)])
def test_a_cpu_tier_smaller_than_the_gpus_cache(size, small):
    log = "INFO 03-02 10:00:00 [gpu_worker.py:1] Available KV cache memory: 52.10 GiB\n"
    report = report_of({"chat.yaml": engine(env={"LMCACHE_MAX_LOCAL_CPU_SIZE": size}), "chat.log": log})
    assert bool(found(report, "tier-smaller-than-gpu-cache")) == small


@pytest.mark.parametrize(("second", "expected"), [(22, ["hash-roots-differ"]), (11, [])])
def test_hash_roots(second, expected):
    roots = "".join(f"LMCache INFO: Initialized NONE_HASH={root} from vLLM (>= PR#20511)\n" for root in (11, second))
    assert alarms(report_of({"vllm.log": STARTED + roots + lookup(900, 0, 0)})) == expected


@pytest.mark.parametrize(("blocks", "blind"), [(0, True), (7, False)])
def test_a_router_that_never_finds_a_block(blocks, blind):
    line = "2026-03-02T10:00:00.0Z  INFO kv_router: Formula for worker_id=1 with {} cached blocks: 9.0\n"
    report = report_of({"frontend.log": line.format(0) * 5 + line.format(blocks)})
    assert bool(found(report, "router-sees-no-cache")) == blind


def test_the_largest_aligned_transfer_buffer_is_given():
    log = (
        STARTED + "AssertionError: Buffer size 1000 must be a multiple of align bytes 300 in paged memory allocator.\n"
    )
    assert "pd_buffer_size to 900" in found(report_of({"vllm.log": log}), "transfer-buffer-misaligned").fix
