"""Every report says when it was made, and how the cache is doing."""

import json
import re
import time

import pytest

from tests.checks.test_engine_symptoms import ERRORS, PREEMPTIONS, REQUESTS, page, text
from tests.support import CAPTURES, alarms, report_of, run

ROUND_TRIP = CAPTURES / "vllm-0.32.0/lmcache-mp-round-trip"
PAGES = [ROUND_TRIP / name for name in ("vllm-metrics-5.prom", "metrics-5.prom")]


@pytest.mark.parametrize("name", ["text", "markdown", "github"])
def test_an_ok_report_has_its_time_and_the_tiers_shares(name):
    result = run("check", *PAGES, "--format", name)
    words = " ".join(result.output.split())

    assert result.exit_code == 0
    assert "4 requests, first token 7 s, hit rate 64% (GPU 21%, L1 21%, L2 21%) since start" in words
    assert re.search(r"kvdoctor \S+ at \d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC", words)


def test_json_and_sarif_have_the_same_figures():
    report, sarif = (json.loads(run("check", *PAGES, "--format", name).output) for name in ("json", "sarif"))
    (engine,) = report["vitals"]

    assert report["time"] == pytest.approx(time.time(), abs=600)
    assert engine["hit_rate"] == pytest.approx(1536 / 2400) == sum(engine["tier_shares"].values())
    assert (engine["period"], engine["requests_per_second"]) == ("since start", None)
    assert sarif["runs"][0]["properties"]["vitals"] == report["vitals"]


def test_saved_pages_give_the_figures_between_them():
    report = report_of({name: ROUND_TRIP / name for name in ("vllm-metrics-4.prom", "vllm-metrics-5.prom")})
    (engine,) = report.vitals

    assert (engine.period, engine.requests) == ("between the samples", 1)
    assert engine.tier_shares == {"gpu": 0, "external": pytest.approx(512 / 600)}


@pytest.mark.parametrize(("counter", "check"), [(ERRORS, "requests-failing"), (PREEMPTIONS, "requests-preempted")])
def test_an_engines_counter_that_stands_still_is_history(counter, check):
    first, still, moved = (
        page({REQUESTS: 1000 + step, counter: count}) for step, count in ((0, 200), (5, 200), (5, 203))
    )

    assert alarms(report_of({"m-1.prom": first, "m-2.prom": still})) == []
    assert alarms(report_of({"m-1.prom": first, "m-2.prom": moved})) == [check]


def test_an_l1_that_was_exhausted_long_ago_is_history():
    first, second = (
        text({"lmcache_mp_l1_write_chunks_total": written, "lmcache_mp_l1_allocation_failure_chunks_total": 700})
        for written in (5000, 5004)
    )

    assert alarms(report_of({"m-1.prom": first})) == ["l1-pool-exhausted"]
    assert alarms(report_of({"m-1.prom": first, "m-2.prom": second})) == []
