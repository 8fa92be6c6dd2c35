"""A cache that stops helping, on a simulated stack. tests/real/test_cache_faults.py has the same on real servers."""

import pytest

from kvdoctor.app.history import History
from kvdoctor.diagnosis import diagnose
from kvdoctor.model import Contact, Outcome, Role, Snapshot
from kvdoctor.model.options import Rules, Thresholds
from kvdoctor.products.meanings import Meaning
from tests.simulation import CachingStack, Counters, HealthyTraffic, Watch, check
from tests.support import alarms, checked, found, gaps
from tests.tui.readings import component

FAULTS = {
    "prompts-share-no-prefix": {"timestamps": True},
    "cache-salts-never-repeat": {"salt_per_request": True},
    "working-set-exceeds-cache": {"documents": 1200},
    "store-slow": {"round_trip": 1.0},
}


def roots(report):
    return [each.check for each in checked(report).findings if each.severity != "info" and not each.caused_by]


def inject(stack, fault):
    well = {name: getattr(stack, name) for name in fault}
    vars(stack).update(fault)
    return well


@pytest.mark.parametrize("rate", [0.2, 6])
@pytest.mark.parametrize("cause", FAULTS)
def test_the_agent_names_the_cause_for_as_long_as_it_lasts(cause, rate):
    watch = Watch(stack := CachingStack(1, rate), interval=15 if rate > 1 else 60)
    assert watch.run(300).status == "ok"

    well = inject(stack, FAULTS[cause])
    assert roots(watch.run(max(60, 200 / rate))) == [cause]
    # Long enough for the fault to outweigh all the good traffic before it.
    assert roots(watch.run(min(1500, 4000 / rate))) == [cause]
    assert [each.finding.check for each in watch.opened].count(cause) == 1

    inject(stack, well)
    assert watch.run(max(180, 400 / rate)).status == "ok"
    assert not (set(FAULTS) | {"store-emptied"}) - {cause} & {each.finding.check for each in watch.opened}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("cause", FAULTS)
def test_check_names_the_cause(cause, seed):
    stack = CachingStack(seed, rate=6)
    assert check(stack).status == "ok"

    inject(stack, FAULTS[cause])
    stack.run(60)
    assert roots(check(stack)) == [cause]


@pytest.mark.parametrize("cause", FAULTS)
def test_check_names_a_cause_that_is_older_than_any_baseline(cause):
    stack = CachingStack(1, rate=6)
    inject(stack, FAULTS[cause])
    stack.run(3000)

    assert roots(check(stack))[:1] == [cause]


def test_the_advice_to_grow_a_tier_comes_near_the_working_set():
    watch = Watch(stack := CachingStack(1, rate=6))
    stack.documents = 800

    fix = found(watch.run(600), "working-set-exceeds-cache").fix
    assert "Raise maxmemory from 200 MiB to about" in fix
    assert 600 < float(fix.split("about ")[1].split(" MiB")[0]) < 1024


def test_a_scan_that_never_hits_is_a_matter_of_room_and_not_of_prefixes():
    watch = Watch(stack := CachingStack(1, rate=6))
    stack.store_documents = 0

    assert roots(watch.run(120)) == ["working-set-exceeds-cache"]


def test_a_flush_is_named_while_the_store_refills():
    watch = Watch(stack := CachingStack(1, rate=6, documents=500))
    stack.flush()

    assert roots(watch.run(30)) == ["store-emptied"]
    assert roots(check(stack)) == ["store-emptied"]
    assert roots(watch.run(60)) == ["store-emptied"]
    assert watch.run(600).status == "ok"


def test_a_restarted_store_is_told_from_a_flushed_one():
    watch = Watch(stack := CachingStack(1, rate=6))
    stack.flush()
    stack.store[Meaning.UPTIME] = 0

    assert "it restarted 30 s ago" in found(watch.run(30), "store-emptied").summary


def test_a_slow_tier_is_weighed_against_recomputing():
    watch = Watch(stack := CachingStack(1, rate=6))
    stack.round_trip = 1.0

    slow = found(watch.run(600), "cache-tier-slow")
    assert "against 0.011 s before" in slow.summary and "slower than with no external cache" in slow.summary


def test_a_timeout_in_the_first_sample_is_a_stall_and_needs_no_restart():
    stack = CachingStack(1, rate=6)
    stack.frozen = True
    report = check(stack, after_first=lambda: inject(stack, {"frozen": False}))

    assert roots(report) == ["server-stalled"]
    stack.frozen = True
    (still,) = check(stack).findings
    assert "stalled" in still.summary and "restart" not in still.fix.lower()


def test_a_store_that_was_only_found_in_a_setting_counts_once_it_has_answered():
    def last_of(*outcomes):
        history = History()
        for outcome in outcomes:
            store = component("redis", Role.STORE)
            store.contact = Contact("redis:1", outcome, "timed out", named_by="chat")
            history.extend([store])
        return alarms(diagnose(Snapshot(components=[store])))

    assert last_of(Outcome.TIMED_OUT, Outcome.TIMED_OUT) == []
    assert last_of(Outcome.ANSWERED, Outcome.TIMED_OUT) == ["remote-store-unreachable"]


def test_no_hit_in_thirty_requests_is_decisive():
    stack = Counters(1)
    stack.count(stack.engines[0], 300, 800_000, 0, 640_000, 0.01)
    watch = Watch(stack)
    stack.count(stack.engines[0], 30, 80_000, 0, 0, 0.01)
    stack.time += 5
    watch.cycle()

    assert "hit-rate-falling of chat-0: seen once" in gaps(watch.report)


def test_a_user_can_still_ask_for_more_requests():
    stack = CachingStack(1, rate=6)
    stack.timestamps = True

    assert not found(check(stack, rules=Rules(thresholds=Thresholds(min_trend_requests=500))), "hit-rate-falling")


def test_too_little_traffic_is_not_checked():
    stack = CachingStack(1, rate=0.5)
    stack.timestamps = True
    report = check(stack)

    assert not alarms(report) and "current hit rate of chat: fewer than 20 requests" in gaps(report)


def test_replicas_that_are_each_too_quiet_are_judged_together():
    stack = CachingStack(1, rate=6, replicas=12)
    stack.timestamps = True
    report = check(stack)

    assert roots(report) == ["prompts-share-no-prefix"] and report.findings[0].replicas == 12
    assert report.vitals[0].requests_per_second == pytest.approx(6, rel=0.3)


def test_one_replica_that_loses_its_cache_is_named():
    watch = Watch(stack := CachingStack(1, rate=20, replicas=5))
    stack.cut_off = {3}

    assert [(each.check, each.subject) for each in watch.run(60).findings] == [("hit-rate-falling", "chat-3")]


def test_a_restart_does_not_clear_a_fall():
    watch = Watch(stack := CachingStack(1, rate=6))
    stack.timestamps = True
    watch.run(60)
    stack.engines[0].clear()
    stack.engine_starts[0] = stack.time

    assert found(watch.run(120), "hit-rate-falling")


def test_health_checks_at_night_are_no_fall():
    watch = Watch(stack := CachingStack(1, rate=6))
    stack.rate = 1e-9
    for _ in range(100):
        stack.count(stack.engines[0], 2, 10, 0, 0, 0.001)
        watch.run(15)

    assert not watch.opened


@pytest.mark.parametrize(("rate", "hit_chance"), [(0.1, 0.9), (2, 0.3), (200, 0.6)])
def test_healthy_traffic_raises_no_alarm(rate, hit_chance):
    """benchmarks/false_alarms.py runs whole weeks."""
    watch = Watch(HealthyTraffic(1, rate, hit_chance))
    checked(watch.run(3600))

    assert not watch.opened
