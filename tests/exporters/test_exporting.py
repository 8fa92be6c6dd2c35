"""What a cycle publishes."""

import json
import threading

import pytest

from kvdoctor.app.options import Options
from kvdoctor.app.sources import open_sources
from kvdoctor.model import Origin, Reading, Resource, Setting, Snapshot, Usage
from kvdoctor.probes import Leg, ProbeResult, Verdict
from kvdoctor_exporters.agent import Agent, AgentSettings
from tests.exporters.stand_ins import Scripted, component, finding, log_entries, samples, value, wait_for
from tests.support import CAPTURES

FULL_STORE = "redis_version:7.0.0\nused_memory:1000\nmaxmemory:1000\nmaxmemory_policy:{}\n"


def agent_on(*sources, listeners=(), options=None, **settings):
    return Agent(sources, options or Options(), AgentSettings(**settings), listeners)


def agent_on_files(*paths):
    return agent_on(*open_sources(Options(paths=tuple(map(str, paths)))))


def metrics_after(agent, cycles=1):
    for _ in range(cycles):
        agent.cycle()
    return agent.published.metrics


def saying(findings):
    return Scripted(lambda: Snapshot(components=[component()], findings=list(findings)))


def test_a_finding_is_exported_logged_and_then_gone(capsys):
    findings = [finding(), finding("symptom", severity="warning", caused_by="fault:engine")]
    agent = agent_on(saying(findings))
    labels = {"subject": "engine", "workload": "engine"}
    assert samples(metrics_after(agent), "kvdoctor_finding") == [
        ({"check": "fault", "severity": "critical", "root": "true", **labels}, 1),
        ({"check": "symptom", "severity": "warning", "root": "false", **labels}, 1),
    ]
    assert value(agent.published.metrics, "kvdoctor_finding_symptom", check="fault", symptom="symptom") == 1
    report = json.loads(agent.published.report)
    assert (report["schema"], report["status"], report["findings"][0]["stale"]) == (1, "critical", False)

    findings.clear()
    page = metrics_after(agent, 3)
    assert b"kvdoctor_finding" not in page
    assert value(page, "kvdoctor_status", status="ok") == 1
    log = capsys.readouterr().err
    for event in ("finding_opened", "finding_cleared"):
        assert [(entry["check"], entry["fix"]) for entry in log_entries(log, event)] == [
            ("fault", "Mend it."),
            ("symptom", "Mend it."),
        ]


def test_text_that_changes_every_cycle_makes_no_new_series():
    findings = [finding(summary="10 lost.")]
    agent = agent_on(saying(findings))
    before = samples(metrics_after(agent), "kvdoctor_finding_info")
    findings[0] = finding(summary="20 lost.")
    assert samples(metrics_after(agent), "kvdoctor_finding_info") == before
    assert before[0][0]["summary"] == "10 lost."


def test_sidecars_share_a_workload():
    page = metrics_after(agent_on(saying([finding()]), workload="llm/chat"))
    assert value(page, "kvdoctor_finding", workload="llm/chat", subject="engine") == 1


def test_the_cap_drops_what_does_not_page_and_counts_it():
    findings = [finding("advice", f"pod-{number}", "info") for number in range(30)] + [finding()]
    page = metrics_after(agent_on(saying(findings), max_series=10))
    assert len(samples(page, "kvdoctor_finding")) == 10
    assert value(page, "kvdoctor_finding", check="fault") == 1
    assert value(page, "kvdoctor_dropped_series") == 2 * 21  # With each finding's opening time.


def test_secrets_and_markup_reach_no_output(capsys):
    name = 'pod"} 1\nevil{a="\x1b[31m s3cr3t-value redis://:hunter22@store'
    usage = Usage(Resource.DISK, Origin(name), 10, [Reading(1, 5)], name=name)

    def read():
        leaky = component(name, env=[Setting("HF_TOKEN", "s3cr3t-value", Origin(name))], usage=[usage])
        return Snapshot(components=[leaky], findings=[finding(subject=name, fix=name)])

    agent = agent_on(Scripted(read, name))
    page = metrics_after(agent)
    assert value(page, "kvdoctor_memory_used_bytes") == 5
    assert samples(page, "evil") == []
    everything = page.decode() + agent.published.report.decode() + capsys.readouterr().err + str(agent.published.page)
    assert [text for text in ("s3cr3t-value", "hunter22", "\x1b") if text in everything] == []


def test_hit_ratios_tiers_and_tenants_of_recorded_servers():
    page = metrics_after(agent_on_files(CAPTURES / "lmcache-coordinator-0.5.7.post1/tenant-over-quota"))
    assert value(page, "kvdoctor_cache_hit_ratio", tier="l2") == 0.2
    assert value(page, "kvdoctor_tier_used_bytes", tier="l1") == 23_592_960
    assert value(page, "kvdoctor_tenant_used_bytes", tenant="tenant-a") == 5_898_240
    assert value(page, "kvdoctor_tenant_quota_bytes", tenant="tenant-a") == 8_589_934


def test_recomputed_tokens_of_a_recorded_outage():
    page = metrics_after(agent_on_files(*sorted(CAPTURES.glob("lmcache-engine-0.5.7.post1/redis-killed/*.prom"))))
    assert value(page, "kvdoctor_recomputed_tokens_total") == 9216


@pytest.mark.parametrize(("slope", "left"), [(1, pytest.approx(40, abs=3)), (0, None)])
def test_time_to_exhaustion_is_exported_only_for_growth(slope, left):
    readings = [Reading(second, 100 + slope * second) for second in range(121)]
    usage = Usage(Resource.CONTAINER_MEMORY, Origin("cgroup"), 260, readings)
    agent = agent_on(Scripted(lambda: Snapshot(components=[component(usage=[usage])])), options=Options(horizon=60))
    assert value(metrics_after(agent), "kvdoctor_memory_exhaustion_seconds", resource="container_memory") == left


def test_round_trips_are_exported_unless_they_prove_nothing():
    source = Scripted()
    source.see = lambda snapshot: None
    source.results = [
        ProbeResult(probe="store", subject="a", legs=[Leg("write", Verdict.PASSED, seconds=0.5)], proven=["writes"]),
        ProbeResult(probe="store", subject="b", legs=[Leg("write", Verdict.FAILED)]),
        ProbeResult(probe="cache", subject="c", legs=[Leg("hit", Verdict.UNPROVEN)]),
    ]
    page = metrics_after(agent_on(source))
    assert [value(page, "kvdoctor_probe_success", subject=name) for name in "abc"] == [1, 0, None]
    assert value(page, "kvdoctor_probe_leg_duration_seconds", leg="write") == 0.5


def test_a_listener_that_hangs_or_raises_stops_nothing():
    heard, released = [], threading.Event()

    def raising(transition):
        heard.append(transition.turn)
        raise OSError("the API server is down")

    findings = [finding()]
    agent = agent_on(saying(findings), listeners=[lambda _: released.wait(), raising])
    agent.cycle()
    findings.clear()
    metrics_after(agent, 3)
    wait_for(lambda: heard == ["opened", "cleared"], "both transitions")
    released.set()


def test_files_are_read_again_when_they_change(tmp_path):
    def full():
        return value(metrics_after(agent), "kvdoctor_finding", check="redis-full-noeviction")

    info = tmp_path / "info.txt"
    info.write_text(FULL_STORE.format("noeviction"))
    agent = agent_on_files(info)
    assert full()

    info.unlink()
    wait_for(lambda: full() and value(agent.published.metrics, "kvdoctor_finding_stale"), "the finding to go stale")
    assert all(full() for _ in range(6))
    assert value(agent.published.metrics, "kvdoctor_source_up") == 0

    info.write_text(FULL_STORE.format("allkeys-lru"))
    wait_for(lambda: not full(), "the finding to clear")


def test_a_folder_has_changed_only_when_its_files_have(tmp_path):
    (tmp_path / "info.txt").write_text(FULL_STORE.format("noeviction"))
    (source,) = open_sources(Options(paths=(str(tmp_path),)))
    source.collect()
    assert not source.changed()
    (tmp_path / "new.txt").write_text("text")
    assert source.changed()
