"""`probe cache` against stand-ins with injected faults, and its proof against recorded replies."""

import json

import msgspec
import pytest

from kvdoctor.inputs.intake import Document
from kvdoctor.inputs.readings.metrics import parse_metrics
from kvdoctor.model import Origin, Sample, Scrape
from kvdoctor.model.metrics import Window
from kvdoctor.model.options import Access
from kvdoctor.probes import probe_cache
from kvdoctor.probes.cache.prompt import SLACK_TOKENS, fresh_prompt
from kvdoctor.probes.cache.proof import EXTERNAL_HITS, EXTERNAL_QUERIES, LOCAL_HITS, PROMPT_TOKENS, external_hit_tokens
from kvdoctor.probes.cache.replies import Completion, Generation
from kvdoctor.probes.recorder import Unproven
from tests.probes.stand_ins import Cache, Engine, closed_port, count_tokens
from tests.support import CAPTURES, run

VLLM = CAPTURES / "vllm-0.32.0"


@pytest.fixture
def cache(start):
    return start(Cache().running())


@pytest.fixture
def engine_on(start):
    return lambda cache, **options: start(Engine(cache, **options).running())


def probe(engine, **how):
    return probe_cache(engine.url, Access(timeout=60), store_wait=0.05, **how)


def outcome(result):
    return result.legs[-1].name, result.legs[-1].verdict


@pytest.mark.parametrize("stats", [True, False], ids=["MP", "in-process"])
def test_a_second_replica_proves_the_store_and_the_hit(cache, engine_on, stats):
    first, second = engine_on(cache, stats=stats), engine_on(cache, stats=stats)

    result = probe(first, replica=second.url)

    assert result.passed and result.proven == ["store", "hit", "same text"] and not result.gaps
    assert " 768 of " in result.legs[-2].detail
    assert "/reset_prefix_cache" not in first.requests + second.requests


def test_one_engine_proves_only_the_store_and_says_so(cache, engine_on):
    engine = engine_on(cache)

    result = run("probe", "cache", engine.url, "--mp-server", cache.url, "--timeout", "60s", "--format", "json")

    report = json.loads(result.stdout)
    assert (result.exit_code, report["examined"][0]["seen"]) == (0, ["store", "store in L2"])
    assert "only the store was proven" in report["not_checked"][0]["why"]
    assert engine.requests.count("/v1/completions") == 1 and "/reset_prefix_cache" not in engine.requests


@pytest.mark.parametrize(("recording", "verdict"), [("stored.json", "passed"), ("unknown.json", "unproven")])
def test_the_coordinators_directory_can_prove_this_very_prompt(cache, engine_on, recording, verdict):
    engine = engine_on(cache)
    engine.replies["/tokenize"] = (200, {"tokens": [1, 2, 3]})
    lookup = CAPTURES / "lmcache-coordinator-0.5.7.post1/directory-lookup" / recording
    cache.replies["/directory/lookup"] = (200, lookup.read_text())

    result = probe(engine, mp_server=cache.url, coordinator=cache.url)

    assert result.passed and (result.legs[-2].name, result.legs[-2].verdict) == ("directory", verdict)


def test_with_nothing_to_watch_nothing_is_proven(cache, engine_on):
    result = probe(engine_on(cache))

    assert not result.passed and not result.failed
    assert "--mp-server" in result.gaps[0].why and "--replica" in result.gaps[1].why


def test_an_in_process_store_counter_can_fail_the_probe_but_not_pass_it(cache, engine_on):
    engine = engine_on(cache, stats=False)
    engine.counters["lmcache:num_stored_tokens_total"] = 0
    assert outcome(probe(engine)) == ("store", "failed")

    cache.store = lambda prompt: engine.counters.update({"lmcache:num_stored_tokens_total": 768})
    result = probe(engine)
    assert not result.passed and not result.failed and "remote store is dead" in result.gaps[0].why


def test_a_reset_or_no_local_cache_lets_one_engine_prove_the_hit(cache, engine_on):
    assert "hit" in probe(engine_on(cache), reset_local_cache=True).proven
    assert "hit" in probe(engine_on(cache, prefix_caching=False)).proven


@pytest.mark.parametrize(("reply", "words"), [((404, ""), "DEV_MODE"), ((200, {"success": False}), "declines")])
def test_a_reset_that_does_not_happen_proves_no_hit(cache, engine_on, reply, words):
    engine = engine_on(cache)
    engine.replies["/reset_prefix_cache"] = reply

    result = probe(engine, reset_local_cache=True)

    assert outcome(result) == ("reset", "unproven") and words in result.gaps[0].why and not result.passed


@pytest.mark.parametrize("stats", [True, False])
def test_one_engine_under_two_addresses_proves_nothing(cache, engine_on, stats):
    engine = engine_on(cache, stats=stats)

    result = probe(engine, replica=engine.url.replace("127.0.0.1", "localhost"))

    assert outcome(result) == ("hit", "unproven") and "own cache" in result.gaps[0].why


def test_a_server_that_stores_nothing_fails(cache, engine_on):
    cache.stores = False

    assert outcome(probe(engine_on(cache), mp_server=cache.url)) == ("store", "failed")
    assert outcome(probe(engine_on(cache), replica=engine_on(cache).url)) == ("hit", "failed")


def test_a_dead_l2_fails_although_l1_serves_the_hit(cache, engine_on):
    cache.stores_in_l2 = False

    result = probe(engine_on(cache), replica=engine_on(cache).url, mp_server=cache.url)

    assert result.failed and "hit" in result.proven
    assert [(finding.check, finding.subject) for finding in result.findings] == [("cache-round-trip-failed", cache.url)]


def test_a_miss_is_explained(cache, engine_on):
    first, elsewhere, plain = engine_on(cache), engine_on(Cache()), engine_on(None, stats=False)

    assert "looks elsewhere" in probe(first, replica=elsewhere.url, mp_server=cache.url).findings[0].fix
    assert "KV connector" in probe(first, replica=plain.url).findings[0].fix
    assert outcome(probe(first, replica=elsewhere.url, replica_may_miss=True)) == ("hit", "unproven")


def test_a_prompt_asks_for_nothing_that_vllm_compiles_at_first_use(cache, engine_on):
    engine = engine_on(cache)

    assert probe(engine, reset_local_cache=True).passed
    assert not engine.fields & {"logprobs", "prompt_logprobs", "echo", "top_k", "top_p", "seed", "structured_outputs"}


@pytest.mark.parametrize(
    ("cold", "warm", "checks"),
    [
        ("{digits}", "three\x1b[2J", ["cache-changes-output"]),
        ("{digits:.8}", "{digits:.5}three", ["cache-changes-output"]),
        ("{digits} one", "{digits} three", []),
        ("one two", "one three", []),
        ("", "three", []),
    ],
)
def test_another_text_fails_only_where_the_model_was_copying_the_number(cache, engine_on, cold, warm, checks):
    first, second = engine_on(cache), engine_on(cache)
    first.text, second.text_when_loaded = cold, warm

    result = probe(first, replica=second.url)

    assert [finding.check for finding in result.findings] == checks and "same text" not in result.proven
    assert "three" in result.legs[-1].detail and "\x1b" not in result.legs[-1].detail


def test_no_prompt_is_sent_when_the_mp_server_is_dead(start, cache, engine_on):
    engine = engine_on(cache)

    result = probe(engine, mp_server=f"http://127.0.0.1:{start(closed_port())}")

    assert outcome(result) == ("connect", "failed") and "/v1/completions" not in engine.requests


@pytest.mark.parametrize(
    ("route", "reply", "verdict", "words"),
    [
        ("/v1/models", (401, ""), "unproven", "--token"),
        ("/v1/models", (200, "<html>"), "unproven", "does not know"),
        ("/v1/models", (302, ""), "unproven", "HTTP 302"),
        ("/v1/completions", (429, "slow down"), "unproven", "slow down"),
        ("/v1/completions", (500, "EngineDeadError"), "failed", "EngineDeadError"),
        ("/v1/completions", (200, 'data: {"error": {"code": 500}}\n\ndata: [DONE]'), "failed", "ended the request"),
        ("/v1/completions", (200, 'data: {"choices": []}\n\n'), "failed", "broke off"),
    ],
)
def test_a_bad_reply_never_passes(cache, engine_on, route, reply, verdict, words):
    engine = engine_on(cache)
    engine.replies[route] = reply

    result = probe(engine, reset_local_cache=True)

    assert not result.passed and result.legs[-1].verdict == verdict and words in result.legs[-1].detail


def test_the_prompt_fits_the_context(cache, engine_on):
    assert " 256 of " in probe(engine_on(cache, context=512), reset_local_cache=True).legs[-2].detail
    assert "no room for a chunk" in probe(engine_on(cache, context=256)).gaps[0].why


def test_contradictory_options_are_refused_before_any_request(cache, engine_on):
    engine = engine_on(cache)

    same = run("probe", "cache", engine.url, "--replica", f"{engine.url}/v1")
    both = run("probe", "cache", engine.url, "--replica", cache.url, "--reset-local-cache")

    assert (same.exit_code, both.exit_code, engine.requests) == (2, 2, [])
    assert "proves nothing" in same.output and "pass one of them" in both.output


@pytest.mark.parametrize("tokens", [96, 816, 12_336])
def test_prompts_are_as_long_as_asked_and_differ_from_their_first_line(tokens):
    first, second = fresh_prompt(tokens), fresh_prompt(tokens)

    assert abs(count_tokens(first) - tokens) < SLACK_TOKENS
    assert first.splitlines()[0] != second.splitlines()[0]
    assert first.startswith(first.splitlines()[-1])


def recorded(case, reply, before, after):
    completion = msgspec.json.decode((VLLM / case / reply).read_bytes(), type=Completion)
    pages = ((VLLM / case / f"vllm-metrics-{number}.prom").read_text() for number in (before, after))
    return Generation.of([completion], 0), Window(*(parse_metrics(Document("page", "", page)) for page in pages))


@pytest.mark.parametrize("keep_stats", [True, False])
def test_recorded_hits_count_and_a_recorded_plain_repeat_does_not(keep_stats):
    def served(*recording):
        warm, counters = recorded("lmcache-mp-round-trip", *recording)
        return external_hit_tokens(warm if keep_stats else msgspec.structs.replace(warm, stats=None), counters, 256)

    assert served("completion-1-cold.json", 1, 2) == 0
    assert served("completion-3-after-reset.json", 3, 4) == 512
    with pytest.raises(Unproven, match="own cache"):
        served("completion-2-repeat.json", 2, 3)


@pytest.mark.parametrize(
    ("prompts", "queries", "external", "local", "served"),
    [
        (900, 900, 768, 0, 668),
        (9000, 9000, 0, 0, 0),
        (9000, 9000, 768, 0, None),
        (800, 832, 768, 768, None),  # Served locally, beside another request's hit whose prompt is not counted yet.
        (0, 0, 0, 0, None),
    ],
)
def test_other_requests_hits_are_not_taken_for_the_probes(prompts, queries, external, local, served):
    values = {PROMPT_TOKENS: prompts, EXTERNAL_QUERIES: queries, EXTERNAL_HITS: external, LOCAL_HITS: local}
    counters = Window(None, Scrape(Origin("page"), {name: [Sample({}, value)] for name, value in values.items()}))
    warm = Generation("", 0, prompt_tokens=800, cached_tokens=None, stats=None)

    if served is None:
        with pytest.raises(Unproven):
            external_hit_tokens(warm, counters, 256)
    else:
        assert external_hit_tokens(warm, counters, 256) == served
