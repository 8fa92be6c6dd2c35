"""`kvdoctor timeline` on a real Prometheus that is backfilled with a made-up night, a namespace for each fault."""

from datetime import datetime

import pytest

from tests.real import lab
from tests.real.nights import BEGIN, END, NEW, SCRAPE, Night

FAULT, CURE = BEGIN + 5407, BEGIN + 6607


def during(then, otherwise):
    return lambda moment: then if FAULT <= moment < CURE else otherwise


def a_night():
    night = Night()
    night.engine("well")
    night.engine("well", "chat-7d9c6b5f48-b7rrs", load=lambda moment: 1 if moment > FAULT else 30)
    night.cache_server("well")
    night.container("well")

    night.engine("store", hits=during(0.05, 0.7))
    night.cache_server("store", fails=during(True, False))
    agent = {"namespace": "store", "pod": "agent-0", "instance": "agent:9400"}
    for moment in night.scrapes():
        night.put("kvdoctor_last_cycle_timestamp_seconds", moment, moment, **agent)
        if FAULT + 45 <= moment < CURE + 45:
            finding = {"check": "l2-stores-failing", "severity": "critical", "subject": "store/cache-0", "root": "true"}
            night.put("kvdoctor_finding", moment, 1, **agent, **finding, workload="store/cache-0")

    for namespace in ("oom", "cadvisor"):
        killed = [FAULT, FAULT + 1200, FAULT + 2400]
        night.engine(namespace, down=lambda moment, killed=killed: any(0 <= moment - each < 180 for each in killed))
        night.container(namespace, killed=killed, state=namespace == "oom")

    night.engine("rollout", span=(BEGIN, FAULT + 330), down=lambda moment: moment > FAULT + 300)
    night.container("rollout", span=(BEGIN, FAULT + 330))
    night.engine("rollout", NEW, hits=lambda _: 0.02, span=(FAULT, END), down=lambda moment: moment < FAULT + 280)
    night.container("rollout", NEW, "vllm/vllm-openai:v2", span=(FAULT, END))

    night.engine("sglang", hits=during(0.1, 0.7), kind="sglang")
    queue = during({"vllm:num_requests_waiting": 80}, {"vllm:num_requests_waiting": 0})
    night.engine("busy", load=during(60, 20), delay=during(12, 0.3), gauges=queue)

    night.engine("redis", hits=during(0.05, 0.7))
    night.process("redis", "redis-0", lambda _: {}, gauges=during({"redis_up": 0}, {"redis_up": 1}))
    night.process("well", "redis-0", lambda _: {}, gauges=during({"redis_up": 0}, {"redis_up": 1}))
    return night


@pytest.fixture(scope="module")
def prometheus():
    with lab.Prometheus({}, past=a_night().text()) as server:
        yield server


@pytest.fixture(scope="module")
def timeline(prometheus, kvdoctor):
    def run(*arguments, since=BEGIN + 1800, until=END):
        return kvdoctor("timeline", "--prometheus", prometheus.url, "--since", since, "--until", until, *arguments)

    return run


@pytest.fixture(scope="module")
def night(timeline):
    return timeline("--format", "json").json


def seconds(stamp):
    return datetime.fromisoformat(stamp).timestamp()


def incident_in(namespace, night):
    events = [each for each in night["events"] if each["subject"].startswith(f"{namespace}/") and each["incident"]]
    (number,) = {each["incident"] for each in events}
    return night["incidents"][number - 1], events


@pytest.mark.parametrize(
    ("namespace", "cause", "effect"),
    [
        ("store", "store-failing", "hits-fell"),
        ("oom", "oom-killed", "down"),
        ("cadvisor", "oom-killed", "down"),
        ("rollout", "rollout", "hits-fell"),
        ("busy", "traffic-rose", "slow"),
        ("redis", "down", "hits-fell"),
    ],
)
def test_each_fault_is_one_incident_that_begins_with_its_cause(night, namespace, cause, effect):
    incident, events = incident_in(namespace, night)
    assert events[0] == incident["first_cause"]
    assert events[0]["kind"] == cause
    assert 0 <= seconds(events[0]["time"]) - FAULT <= 2 * SCRAPE
    assert effect in {each["kind"] for each in events}
    assert {each["workload"] for each in incident["impacts"]} == {f"{namespace}/chat"}


def test_an_incident_has_its_end_its_cost_and_the_agents_finding(night):
    incident, events = incident_in("store", night)
    assert 0 <= seconds(incident["end"]) - CURE <= 6 * SCRAPE
    before, during = (incident["impacts"][0][each] for each in ("before", "during"))
    assert before["hit_rate"] == pytest.approx(0.7, abs=0.05)
    assert during["hit_rate"] == pytest.approx(0.07, abs=0.05)
    assert during["first_token_seconds"] > 2.5 * before["first_token_seconds"]
    assert [each["recovery"] for each in events if each["check"] == "l2-stores-failing"] == [False, True]


def test_a_fall_with_no_cause_in_sight_is_given_none(night):
    incident, events = incident_in("sglang", night)
    assert incident["first_cause"] is None
    assert [seconds(each["time"]) for each in events] == pytest.approx([FAULT, CURE], abs=3 * SCRAPE)


def test_noise_a_quiet_night_and_an_unrelated_redis_are_no_incident(night, timeline):
    assert len(night["incidents"]) == 7
    assert timeline("--until", FAULT - 60).status == 0


def test_a_fault_from_before_the_span_is_not_missed(timeline):
    result = timeline("-n", "store", "--format", "json", since=FAULT + 600, until=FAULT + 900)
    ((cause, end),) = [(each["first_cause"]["kind"], each["end"]) for each in result.json["incidents"]]
    assert (result.status, cause, end) == (1, "store-failing", None)


def test_a_span_without_samples_is_unknown(timeline):
    result = timeline(since=BEGIN - 86400, until=BEGIN - 80000)
    assert result.status == 2
    assert "no series" in result.stdout
