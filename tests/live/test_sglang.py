"""SGLang's recorded pages, saved and served. tests/real/test_sglang.py runs the server itself."""

import json
import time

import pytest

from kvdoctor.app.options import Options
from kvdoctor.app.pipeline import check
from tests.checks.cases import mp_server, page, script, verify
from tests.exporters.stand_ins import Target
from tests.support import CAPTURES, alarms, checked, found, gaps, report_of, snapshot_of

HEALTHY = CAPTURES / "sglang-1.0.1/radix-cache-healthy"
METRICS = (HEALTHY / "metrics.prom").read_text()
INFO = json.loads((HEALTHY / "server-info.json").read_text())
LAUNCH = "python -m sglang.launch_server --model-path org/m --enable-lmcache"


def live(pages, **options):
    with Target({"/health": "", **pages}) as target:
        return checked(check(Options(urls=(target.url,), **{"timeout": 30} | options), window=0.01))


@pytest.mark.parametrize("route", ["/server_info", "/get_server_info"])
def test_without_metrics_it_is_known_by_its_settings(route):
    report = live({route: json.dumps(INFO | {"enable_metrics": False})})
    assert report.examined[0].role == "engine"
    assert "started without --enable-metrics" in gaps(report)


def test_its_keys_are_not_kept():
    (engine,) = snapshot_of({"info.json": json.dumps(INFO | {"api_key": "hunter22", "tp_size": 4})}).components
    assert (engine.integer_flag("tensor-parallel-size"), engine.version("sglang")) == (4, (1, 0, 1))
    assert not engine.flag("api-key") and not engine.flag("disaggregation-mode")


@pytest.mark.parametrize(("computes", "expected"), [(False, ["engine-not-responding"]), (True, [])])
def test_a_silent_health_check_is_a_hang_unless_tokens_are_computed(monkeypatch, computes, expected):
    monkeypatch.setattr("kvdoctor.live.http_server._SHORTEST_HEALTH_WAIT", 0)
    counts = iter(range(0, 10**6, 4096 if computes else 1))
    pages = {
        "/metrics": lambda: page(sglang__realtime_tokens_total=next(counts)),
        "/health": lambda: time.sleep(2) or "",
    }
    report = live(pages, timeout=1)
    assert alarms(report) == expected
    assert report.status == "critical" if expected else "long prompt" in gaps(report)


def test_hits_are_split_by_tier():
    cached = {'cache_source="device"': 200, 'cache_source="host"': 300, 'cache_source="storage_File"': 100}
    text = page(sglang__prompt_tokens_total=1000, sglang__cached_tokens_total=cached, sglang__num_requests_total=50)
    (vitals,) = report_of({"m.prom": text}).vitals
    assert vitals.tier_shares == pytest.approx({"gpu": 0.2, "external": 0.4})


def test_hicache_cannot_write_to_its_backend():
    def served(failed):
        counts = {"sglang__backuped_tokens_total": 90_000, "sglang__hicache_storage_backup_failed_tokens_total": failed}
        return METRICS + page(**counts)

    verify("connector-store-failing", firing=served(40_000), quiet=served(64), missing=METRICS, says=["40,000 tokens"])


def test_only_drops_for_lack_of_host_memory_count():
    def dropped(reason):
        counts = {"sglang__evicted_tokens_total": 9000, "sglang__hicache_dropped_tokens_total": {reason: 8000}}
        return METRICS + page(**counts)

    firing, quiet = dropped('reason="host_pressure"'), dropped('reason="write_through_unbacked_eviction"')
    verify("connector-store-failing", firing=firing, quiet=quiet, missing=METRICS, says=["--hicache-ratio"])


def with_lmcache(*lines, version="1.0.1"):
    return {"run.sh": script(f"pip install sglang=={version}", mp_server("--port 5556"), *lines)}


def test_as_a_client_of_the_mp_server():
    assert alarms(report_of(with_lmcache(f"LMCACHE_MP_HOST=127.0.0.1 LMCACHE_MP_PORT=5556 {LAUNCH}"))) == []
    assert alarms(report_of(with_lmcache(f"LMCACHE_MP_HOST=127.0.0.1 {LAUNCH}"))) == ["link-has-no-listener"]
    assert "mp_host" in found(report_of(with_lmcache(LAUNCH)), "required-setting-missing").summary
    assert not found(report_of(with_lmcache(LAUNCH, version="0.5.5")), "required-setting-missing")
