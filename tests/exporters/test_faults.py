"""The agent survives, and tells the truth about, targets, clocks and checks that misbehave."""

import json
import threading
import time
from contextlib import ExitStack, closing
from itertools import count, pairwise
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

import kvdoctor.diagnosis
from kvdoctor.app.observer import Observer
from kvdoctor.app.options import Options
from kvdoctor.app.sources import open_sources
from kvdoctor.checks.registry import all_checks
from kvdoctor.model import Origin, Reading, Resource, Role, Scrape, Snapshot, Usage
from kvdoctor_exporters import agent as agent_module
from kvdoctor_exporters.agent import Agent, AgentSettings
from kvdoctor_exporters.endpoints import answer
from tests.exporters.stand_ins import Scripted, Target, component, finding, log_entries, samples, value, wait_for
from tests.support import CAPTURES

VLLM_PAGE = (CAPTURES / "vllm-0.32.0/prefix-cache-only/metrics-2.prom").read_text()
SLOW_FAULTS = ("hang", "drip_body", "drip_head")


@pytest.fixture
def enter():
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def watch(enter):
    def agent_on(*urls, timeout=30, interval=0.1, **settings):
        options = Options(urls=urls, timeout=timeout)
        return enter(closing(Agent(open_sources(options), options, AgentSettings(interval=interval, **settings))))

    return agent_on


def vllm(fault=None):
    return Target({"/metrics": VLLM_PAGE, "/health": ""}, fault)


def report_when(agent, condition, description):
    def check():
        agent.cycle()
        report = json.loads(agent.published.report)
        return condition(report) and report

    return wait_for(check, description)


def reasons(report):
    return str([each["summary"] for each in report["findings"]] + [gap["why"] for gap in report["not_checked"]])


@pytest.mark.parametrize(
    ("scheme", "fault", "status", "words"),
    [
        ("http", "hang", "critical", "timed out"),
        ("http", "drip_body", "critical", "too slowly"),
        ("http", "drip_head", "critical", "no whole answer"),
        ("http", "reset", "critical", "reset"),
        ("http", "garbage", "critical", "illegal"),
        ("http", "garbage_page", "unknown", "not as vLLM"),
        ("http", "flood", "unknown", "larger than"),
        ("redis", "hang", "critical", "timed out"),
        ("redis", "drip_body", "critical", "too slowly"),
        ("redis", "drip_head", "critical", "too slowly"),
        ("redis", "reset", "critical", "reset"),
        ("redis", "garbage", "critical", "Redis protocol"),
        ("redis", "garbage_page", "unknown", "another protocol, HTTP"),
        ("redis", "flood", "unknown", "larger than"),
    ],
)
def test_a_misbehaving_target_is_down_and_the_reason_is_given(enter, watch, scheme, fault, status, words):
    target = enter(Target(fault=fault))
    agent = watch(f"{scheme}://{target.address}", timeout=0.2 if fault in SLOW_FAULTS else 30)
    report = report_when(agent, lambda report: words in reasons(report) and report["status"] == status, words)
    assert " raised " not in reasons(report)
    assert value(agent.published.metrics, "kvdoctor_source_up") == 0
    wait_for(lambda: not target.connections, "the agent to hang up")
    assert target.bytes_sent < 100_000_000


@pytest.mark.parametrize("fault", [*SLOW_FAULTS, "reset", "garbage", "garbage_page", "flood", "redirect"])
def test_a_target_that_goes_bad_is_never_ok_and_recovers(enter, watch, fault):
    target = enter(vllm())
    agent = watch(target.url, timeout=0.5 if fault in SLOW_FAULTS else 30)
    report_when(agent, lambda report: report["status"] == "ok", "a sound target")
    target.fault = fault
    report = report_when(agent, lambda _: value(agent.published.metrics, "kvdoctor_source_up") == 0, "the fault")
    assert report["status"] != "ok"
    assert samples(agent.published.metrics, "kvdoctor_cache_hit_ratio") == []
    target.fault = None
    report_when(agent, lambda report: report["status"] == "ok", "recovery")


@pytest.mark.parametrize("scheme", ["http", "redis"])
def test_a_target_that_is_still_starting_is_not_checked_until_its_time_is_up(enter, watch, monkeypatch, scheme):
    agent = watch(f"{scheme}://{enter(Target(fault='reset')).address}", startup_grace=3600)
    report = report_when(agent, lambda report: "not up yet" in reasons(report), "the excuse")
    assert (report["status"], report["findings"]) == ("unknown", [])
    assert value(agent.published.metrics, "kvdoctor_starting_targets") == 1

    real_clock = time.monotonic
    monkeypatch.setattr("kvdoctor_exporters.start_up.time", SimpleNamespace(monotonic=lambda: real_clock() + 3600))

    report_when(agent, lambda report: report["status"] == "critical", "the finding")
    assert value(agent.published.metrics, "kvdoctor_starting_targets") == 0


def test_a_target_that_has_answered_gets_no_more_grace(enter, watch):
    target = enter(vllm())
    agent = watch(target.url, startup_grace=3600)
    report_when(agent, lambda report: report["status"] == "ok", "a sound target")
    target.fault = "reset"
    report_when(agent, lambda report: report["status"] == "critical", "the finding")


def test_a_redirect_is_not_followed(enter, watch):
    target, elsewhere = enter(vllm("redirect")), enter(vllm())
    target.location = f"{elsewhere.url}/metrics"
    report = report_when(watch(target.url), lambda report: "redirects are not followed" in reasons(report), "the gap")
    assert (report["status"], elsewhere.requests) == ("unknown", [])


def test_a_hung_target_delays_no_other_and_piles_nothing_up(enter, watch, monkeypatch):
    monkeypatch.setattr(agent_module, "LONGEST_PATIENCE", 0.01)
    sound, hung = enter(vllm()), enter(vllm("hang"))
    agent = watch(hung.url, sound.url, timeout=3600)
    report_when(agent, lambda _: sum(path == "/metrics" for path, _ in sound.requests) >= 20, "twenty readings")
    assert value(agent.published.metrics, "kvdoctor_source_up", source=sound.url) == 1
    assert value(agent.published.metrics, "kvdoctor_source_up", source=hung.url) == 0
    assert len(hung.requests) == 1
    assert sum(thread.name == f"collect {hung.url}" for thread in threading.enumerate()) == 1


def test_a_source_slower_than_the_cycle_is_still_heard():
    gate = threading.Semaphore(1)
    source = Scripted(lambda: gate.acquire() and Snapshot(components=[component(f"reading-{next(numbers)}")]))
    numbers, observer = count(1), Observer([source], Options())

    def seen():
        return observer.observe(patience=0.001).components[0].name

    assert [seen(), seen(), seen()] == ["reading-1"] * 3
    gate.release()
    wait_for(lambda: seen() == "reading-2", "the late reading")
    gate.release()


def test_a_reading_that_stands_in_is_not_a_second_sample():
    gate, page = threading.Semaphore(1), {"mp": [Scrape(Origin("page"), {}, time=1)]}
    source = Scripted(lambda: gate.acquire() and Snapshot(components=[component(pages=page)]))
    observer = Observer([source], Options())
    assert [len(observer.observe(patience=0.001).components[0].pages["mp"]) for _ in range(3)] == [1, 1, 1]
    gate.release()


def test_an_old_reading_does_not_stand_in_for_ever(monkeypatch):
    gate = threading.Semaphore(1)
    observer = Observer([Scripted(lambda: gate.acquire() and Snapshot(components=[component()]))], Options())
    assert [observer.observe(patience=0.001).sources[0].up for _ in range(2)] == [True, True]
    monkeypatch.setattr("kvdoctor.app.source_reading._UNBOUNDED_READING_SECONDS", 0)
    snapshot = observer.observe(patience=0.001)
    assert (snapshot.sources[0].up, snapshot.components) == (False, [])
    gate.release()


def test_a_restart_resets_counters_and_makes_no_finding(enter, watch, capsys):
    def page(started, requests):
        counts = {
            "lookup_requested_tokens": 512,
            "lookup_hit_tokens": 256,
            "l2_store_submitted_objects_chunks": 2,
            "l2_store_completed_objects_chunks": 2,
        }
        lines = [f"lmcache_mp_{name}_total {each * requests}" for name, each in counts.items()]
        return "\n".join([*lines, f"process_start_time_seconds {started}", ""])

    target = enter(Target())
    agent = watch(target.url, interval=3600)
    # The first restart is seen as one failed reading, and the second only in the counters.
    for started, requests in [(1, 900), (1, 1000), (None, 0), (50, 0), (50, 100), (50, 200), (50, 50), (50, 150)]:
        target.fault, target.pages["/metrics"] = None if started else "reset", page(started, requests)
        agent.cycle()
        assert value(agent.published.metrics, "kvdoctor_cache_hit_ratio") in (0.5, None)
    assert value(agent.published.metrics, "kvdoctor_cache_hit_ratio", period="recent") == 0.5
    assert [each for each in log_entries(capsys.readouterr().err, "finding_opened") if each["level"] != "info"] == []


@pytest.mark.parametrize("jump", [-86400, 86400])
def test_a_clock_jump_keeps_history_and_stalls_nothing(monkeypatch, jump):
    def read():
        usage = Usage(Resource.CONTAINER_MEMORY, Origin("cgroup"), 1000, [Reading(time.time(), 100)])
        components.append(component(usage=[usage]))
        return Snapshot(components=components[-1:], findings=[finding()])

    components, real_time = [], time.time
    agent = Agent([Scripted(read)], Options(horizon=3600), AgentSettings())
    opened = agent.cycle().opened
    monkeypatch.setattr(time, "time", lambda: real_time() + jump)
    assert not agent.stalled
    tracked = agent.cycle()
    assert (tracked.opened, tracked.transitions) == (opened, [])
    ((earlier, later),) = pairwise(components[-1].usage[0].readings)
    assert 0 <= later.time - earlier.time < 600


def test_a_check_or_source_that_raises_is_not_checked_and_stops_nothing(monkeypatch):
    def broken(*_):
        raise KeyError("oops")

    checks = all_checks()
    faulty = replace(next(iter(checks.values())), id="faulty", roles=(Role.DAEMON,), judge=broken)
    monkeypatch.setattr(kvdoctor.diagnosis, "all_checks", lambda *_: checks | {"faulty": faulty})
    sound = Scripted(lambda: Snapshot(components=[component()], findings=[finding()]))
    report = Agent([Scripted(broken, "bad"), sound], Options(), AgentSettings()).cycle().report
    assert [each.check for each in report.findings] == ["fault"]
    assert {gap.what for gap in report.not_checked if "KeyError" in gap.why} == {"bad", "check faulty of engine"}


def test_failing_cycles_are_logged_once_and_the_loop_goes_on(monkeypatch, capsys):
    outcomes = iter([ValueError("token=abcdef123"), ValueError("again"), None, SystemExit()])

    def cycle():
        if outcome := next(outcomes):
            raise outcome

    agent = Agent([], Options(), AgentSettings(interval=0.001))
    monkeypatch.setattr(agent, "cycle", cycle)
    with pytest.raises(SystemExit):
        agent.run()
    log = capsys.readouterr().err
    assert [entry["why"] for entry in log_entries(log, "cycle_failing")] == ["ValueError: token=[redacted]"]
    assert len(log_entries(log, "cycle_recovered")) == 1


def test_an_agent_that_is_starting_or_stalled_gives_no_verdict(monkeypatch):
    def statuses():
        return [answer(agent, path)[0] for path in ("/metrics", "/healthz", "/readyz", "/report")]

    agent = Agent([Scripted()], Options(), AgentSettings())
    assert statuses() == [200, 200, 503, 503]
    agent.cycle()
    assert statuses() == [200] * 4
    monkeypatch.setattr(agent_module, "STALL_SECONDS", -1000)
    assert statuses() == [200, 503, 503, 503]


def test_readings_share_threads_which_end_with_the_agent():
    threads = []

    def read():
        threads.append(threading.current_thread())
        return Snapshot()

    agent = Agent([Scripted(read)], Options(), AgentSettings())
    for _ in range(3):
        agent.cycle()
        wait_for(lambda: threads[-1].name == "idle", "the reading to end")
    agent.close()

    assert len(threads) == 3 and len(set(threads)) == 1
    wait_for(lambda: not threads[0].is_alive(), "the thread to end")
