"""The agent with real stores, a real memory limit, Prometheus and Alertmanager."""

import os
import subprocess
import time
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
import redis
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from kvdoctor.model.units import MIB
from tests.exporters.stand_ins import Target, log_entries, value
from tests.real import lab
from tests.real.dashboards import DASHBOARDS, empty_panels
from tests.support import CAPTURES

ROOT = Path(__file__).parents[2]
RULES = sorted(ROOT.glob("rules/*.yaml"))
LIMIT = 256 * MIB
WRITE_BYTES, WRITE_SECONDS = 1_000_000, 0.25  # The limit is reached in about a minute.
RECORDED = (
    "lmcache-coordinator-0.5.7.post1/tenant-over-quota",
    "lmcache-coordinator-0.5.7.post1/tenant-no-quota",
    "vllm-0.32.0/lmcache-inprocess-0.5.6-redis-killed",
)


def promtool(*arguments, stdin=""):
    finished = subprocess.run(["promtool", *map(str, arguments)], input=stdin, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout + finished.stderr


def engine_page(requests):
    each = {"time_to_first_token_seconds_count": 1, "time_to_first_token_seconds_sum": 0.1}
    each |= {"prefix_cache_queries_total": 1000, "prefix_cache_hits_total": 800}
    return "".join(f"vllm:{name} {count * requests}\n" for name, count in each.items())


def page(agent):
    return agent.request("GET", "/metrics").text


def test_the_rules_pass_their_own_tests():
    promtool("check", "rules", *RULES)
    promtool("test", "rules", *ROOT.glob("rules/tests/*.yaml"))


@pytest.fixture(scope="module")
def incident(kvdoctor):
    """Two stores under the same limit take the same writes until the kernel kills the one without maxmemory."""
    with ExitStack() as stack:
        start = stack.enter_context
        leaking = start(lab.Redis(cgroup=start(lab.MemoryCgroup(LIMIT))))
        evicting = {"maxmemory": "160mb", "maxmemory-policy": "allkeys-lru"}
        bounded = start(lab.Redis(evicting, cgroup=start(lab.MemoryCgroup(LIMIT))))
        agent = start(kvdoctor.agent("--host", "--interval=1s", "--timeout=30s", "--horizon=25s"))
        engine = start(Target({"/metrics": engine_page(1)}))
        replay = start(
            kvdoctor.agent(
                "--interval=1s", "--timeout=30s", "--url", engine.url, *(CAPTURES / name for name in RECORDED)
            )
        )
        webhook = start(lab.Webhook())
        alertmanager = start(lab.Alertmanager(webhook))
        jobs = {"kvdoctor": [agent.address, replay.address]}
        prometheus = start(lab.Prometheus(jobs, rule_files=RULES, alertmanager=alertmanager))
        lab.wait_for(lambda: len(prometheus.query("kvdoctor_status == 1")) == 2, "both agents to be scraped")

        def alerts_on(store):
            names = {each["subject"] for each in agent_subjects if str(store.port) in each["subject"]}
            assert names, agent_subjects
            return [alert for alert in webhook.alerts if alert["labels"].get("workload") in names]

        agent_subjects = agent.get("/report")["examined"]
        before_the_kill, alerted_at = [], None
        for key in count():
            assert key * WRITE_BYTES < 2 * LIMIT, "the kernel did not kill the store"
            engine.pages["/metrics"] = engine_page(key + 1)
            bounded.client.set(key, os.urandom(WRITE_BYTES))
            try:
                leaking.client.set(key, os.urandom(WRITE_BYTES))
                delivered = alerts_on(leaking)
                leaking.client.ping()
            except redis.ConnectionError:
                break
            before_the_kill = delivered
            alerted_at = alerted_at or (time.time() if delivered else None)
            time.sleep(WRITE_SECONDS)
        print(f"The first alert came {time.time() - (alerted_at or time.time()):.0f} s before the kill")
        yield SimpleNamespace(
            leaking=leaking,
            bounded=bounded,
            agents=(agent, replay),
            prometheus=prometheus,
            before_the_kill=before_the_kill,
            alerted_at=alerted_at,
            on_bounded=alerts_on(bounded),
        )


def test_one_page_arrives_before_the_kernel_kills_the_store(incident):
    lab.wait_for(incident.leaking.cgroup.oom_kills, "the kill to be counted")
    pages = [alert for alert in incident.before_the_kill if alert["labels"]["severity"] == "critical"]
    assert {(alert["labels"]["alertname"], alert["status"]) for alert in pages} == {("KvdoctorOOMSoon", "firing")}
    assert "maxmemory" in pages[0]["annotations"]["fix"]
    assert "container_memory" in pages[0]["annotations"]["description"]


def test_a_store_that_evicts_raises_no_alert(incident):
    assert incident.bounded.client.info()["evicted_keys"] > 0
    assert incident.on_bounded == []
    subject = f'subject=~".*{incident.bounded.port}.*"'
    assert incident.prometheus.query(f'kvdoctor_memory_limit_bytes{{{subject}, resource="container_memory"}}')
    assert incident.prometheus.query(f"min_over_time(kvdoctor_memory_exhaustion_seconds{{{subject}}}[1h])") == []


def test_promtool_has_nothing_to_say_about_the_metrics(incident):
    for agent in incident.agents:
        assert promtool("check", "metrics", stdin=page(agent)) == ""


def test_no_rule_fails_to_evaluate(incident):
    groups = incident.prometheus.get("/api/v1/rules")["data"]["groups"]
    assert {rule["health"] for group in groups for rule in group["rules"]} == {"ok"}


@pytest.mark.parametrize("name", sorted(DASHBOARDS))
def test_every_query_of_a_dashboard_finds_data(incident, name):
    empty = empty_panels(name, incident.prometheus, incident.agents, time=incident.alerted_at)
    assert empty == (["Time to quota"] if name == "tenants" else [])  # Recorded tenants do not grow.


def test_a_redis_killed_under_the_mp_server_is_a_finding_within_three_cycles(start, kvdoctor):
    store = start(lab.Redis({"maxmemory": "256mb", "maxmemory-policy": "allkeys-lru"}))
    server = start(lab.MPServer(redis=store))
    collector = start(Target({"/v1/metrics": ""}))
    otlp = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_METRIC_EXPORT_INTERVAL": 500}
    agent = start(kvdoctor.agent("--url", server.url, "--url", store.url, "--interval=2s", "--timeout=30s", env=otlp))
    lab.wait_for(lambda: agent.get("/report")["status"] == "ok", "a clean report")

    def cycles_until(is_open):
        def reached():
            text = page(agent)
            return bool(value(text, "kvdoctor_finding", check="remote-store-unreachable")) is is_open and text

        before = value(page(agent), "kvdoctor_cycles_total")
        return value(lab.wait_for(reached, f"open to be {is_open}", interval=0.1), "kvdoctor_cycles_total") - before

    def exported_checks():
        (exported,) = ExportMetricsServiceRequest.FromString(collector.bodies[-1]).resource_metrics
        findings = [metric for metric in exported.scope_metrics[0].metrics if metric.name == "kvdoctor_finding"]
        points = [point for metric in findings for point in metric.gauge.data_points]
        return [each.value.string_value for point in points for each in point.attributes if each.key == "check"]

    store.kill()
    assert cycles_until(is_open=True) <= 3
    assert server.is_ready(), "LMCache still reports itself healthy"
    lab.wait_for(lambda: collector.bodies and "remote-store-unreachable" in exported_checks(), "the finding over OTLP")

    store.start()
    assert cycles_until(is_open=False) <= 5
    assert "remote-store-unreachable" in [entry["check"] for entry in log_entries(agent.log(), "finding_cleared")]
    assert agent.stop() == 0
