"""Faults that leave every health check green, injected into a real stack under steady load."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.real import lab
from tests.real.lab.load import REDIS_DOCUMENTS
from tests.real.lab.slow_link import SlowLink

PATIENCE = 300


def sources(urls):
    return [word for url in urls for word in ("--url", url)]


def roots(report):
    return [each["check"] for each in report["findings"] if each["severity"] != "info" and not each["caused_by"]]


@pytest.fixture(scope="module")
def loaded():
    with lab.LoadedStack() as running:
        yield running


@pytest.fixture(scope="module")
def agent(loaded, kvdoctor):
    """At a fifth of its usual interval, to keep the tests short."""
    loaded.load.wait_for_answers(150)
    with kvdoctor.agent("--interval=3s", "--timeout=5s", *sources(loaded.urls)) as running:
        yield running


@pytest.fixture(autouse=True)
def well_before_and_after(loaded, agent):
    def is_well():
        report = agent.get("/report")
        return report["status"] == "ok" and (report["vitals"][0]["hit_rate"] or 0) > 0.8

    lab.wait_for(is_well, "the agent to find the stack well", PATIENCE, interval=1)
    yield
    lab.wait_for(is_well, "the finding to clear", PATIENCE, interval=1)


def named_first(agent, cause):
    report = lab.wait_for(
        lambda: roots(report := agent.get("/report"))[:1] == [cause] and report, f"the agent to name {cause}", PATIENCE
    )
    return report["findings"][0]


def checked(kvdoctor, loaded):
    """With default settings. A machine so busy that a sample times out, or holds too few requests, is tried again."""
    for _ in range(3):
        report = kvdoctor.check(*sources(loaded.urls)).json
        starved = any("a longer --window" in gap["why"] for gap in report["not_checked"]) and not roots(report)
        if not starved and not {"server-stalled", "target-unreachable"} & set(roots(report)):
            break
    return report


def diagnosed(cause, agent, kvdoctor, loaded):
    """Both name it first, and the agent's finding has stayed open all the while."""
    opened = named_first(agent, cause)["opened"]
    report = checked(kvdoctor, loaded)
    assert roots(report)[:1] == [cause], report
    assert named_first(agent, cause)["opened"] == opened
    return report


@contextlib.contextmanager
def changed(subject, **attributes):
    earlier = {name: getattr(subject, name) for name in attributes}
    vars(subject).update(attributes)
    try:
        yield
    finally:
        vars(subject).update(earlier)


def test_a_well_stack_is_ok_and_shows_its_vitals(kvdoctor, loaded):
    report = checked(kvdoctor, loaded)

    engine = report["vitals"][0]
    assert report["status"] == "ok", report
    assert engine["versions"]["vllm"] and engine["requests_per_second"] > 1 and engine["first_token_seconds"] > 0
    assert engine["hit_rate"] > 0.9 and engine["tier_shares"]["l2"] > 0
    assert sum(engine["tier_shares"].values()) == pytest.approx(engine["hit_rate"])


def test_redis_answers_a_second_late(agent, kvdoctor, loaded):
    with changed(loaded.link, delay=1):
        diagnosed("store-slow", agent, kvdoctor, loaded)
        lab.wait_for(
            lambda: any("slower than with no external" in each["summary"] for each in agent.get("/report")["findings"]),
            "the agent to weigh the lookups against recomputing",
        )


def test_redis_is_frozen_for_the_first_sample(agent, kvdoctor, loaded, start):
    own_link = start(SlowLink(loaded.redis))
    with ThreadPoolExecutor() as pool:
        with loaded.redis.frozen():
            stall = named_first(agent, "remote-store-unreachable")
            running = pool.submit(kvdoctor.check, *sources([*loaded.urls[:2], own_link.url]))
            assert own_link.hung_up.wait(PATIENCE)
        report = running.result().json

    assert "stalled" in stall["summary"] and "restart" not in stall["fix"].lower()
    assert roots(report)[0] == "server-stalled" and report["findings"][0]["subject"] == own_link.url


def test_redis_is_flushed(agent, kvdoctor, loaded):
    def flush():
        loaded.mp_server.clear_l1()
        loaded.redis.client.flushall()

    def keep_flushing():
        # So few documents are back within seconds, which is less than `check` may need to start.
        while not over.wait(4):
            flush()

    flush()
    assert "flushed" in named_first(agent, "store-emptied")["summary"]
    over = threading.Event()
    threading.Thread(target=keep_flushing, daemon=True).start()
    try:
        diagnosed("store-emptied", agent, kvdoctor, loaded)
    finally:
        over.set()


def test_each_prompt_opens_with_a_timestamp(agent, kvdoctor, loaded):
    with changed(loaded.load, timestamps=True):
        report = diagnosed("prompts-share-no-prefix", agent, kvdoctor, loaded)

    assert report["vitals"][0]["hit_rate"] == 0


def test_each_request_has_its_own_salt(agent, kvdoctor, loaded):
    with changed(loaded.load, salts=True):
        diagnosed("cache-salts-never-repeat", agent, kvdoctor, loaded)


def test_the_working_set_is_six_times_redis(agent, kvdoctor, loaded):
    with changed(loaded.load, documents=6 * REDIS_DOCUMENTS):
        report = diagnosed("working-set-exceeds-cache", agent, kvdoctor, loaded)

    assert "Raise maxmemory from 48 MiB to about" in report["findings"][0]["fix"]
