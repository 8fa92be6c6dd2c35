"""A real SGLang, healthy and broken. It takes a minute or two to start, so the tests share one."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from tests.real import lab
from tests.real.dashboards import NEED_A_CACHE_SERVER, NEED_A_FAULT, NEED_A_QUOTA, empty_panels_under_traffic
from tests.real.lab.sglang import SGLang

PATIENT = ("--timeout", "60s")


@pytest.fixture(scope="module")
def sglang():
    with SGLang() as running:
        yield running


@pytest.fixture
def check(sglang, kvdoctor):
    def run(*arguments):
        result = kvdoctor.check("--url", sglang.url, "--token", sglang.api_key, *arguments)
        assert " raised " not in result.stdout
        assert sglang.api_key not in result.stdout
        return result

    return run


@contextlib.contextmanager
def scheduler_stopped(sglang):
    children = [
        pid for task in Path(f"/proc/{sglang.pid}/task").iterdir() for pid in (task / "children").read_text().split()
    ]
    (pid,) = [int(pid) for pid in children if b"scheduler" in Path(f"/proc/{pid}/cmdline").read_bytes()]
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_healthy(sglang, check, kvdoctor):
    prompt = lab.fresh_prompt(50)
    sglang.complete(prompt)
    sglang.complete(prompt)
    sound = check(*PATIENT)
    assert (sound.json["status"], sound.checks("warning", "critical")) == ("ok", [])
    assert {"metrics", "settings"} <= set(sound.json["examined"][0]["seen"])
    for source in ((sglang.log_path,), ("--host", *PATIENT)):
        result = kvdoctor.check(*source)
        assert result.json["status"] == "ok", result.findings


def test_the_agent_exports_its_hit_rate_and_queue(sglang, start, kvdoctor):
    agent = start(kvdoctor.agent("--url", sglang.url, "--token", sglang.api_key, "--interval", "2s", *PATIENT))
    prompt = lab.fresh_prompt(20)
    lab.wait_for(lambda: sglang.complete(prompt) and agent.metric("kvdoctor_cache_hit_ratio") > 0.3, "a hit rate")


def test_the_dashboards_show_it(sglang, start, kvdoctor):
    agent = start(kvdoctor.agent("--url", sglang.url, "--token", sglang.api_key, "--interval", "2s", *PATIENT))
    assert empty_panels_under_traffic(sglang, agent) <= NEED_A_FAULT | NEED_A_QUOTA | NEED_A_CACHE_SERVER


def test_probe_cache(sglang, kvdoctor):
    probe = kvdoctor(
        *("probe", "cache", sglang.url, "--token", sglang.api_key, "--chunk-size", 64, "--format", "json", *PATIENT)
    )
    assert probe.status == 0, probe
    assert {leg["name"]: leg["verdict"] for leg in probe.json["legs"]}["local hit"] == "passed"


def test_a_hung_scheduler_is_critical_while_the_metrics_answer(sglang, check):
    with scheduler_stopped(sglang):
        (hung,) = [each for each in check("--timeout", "8s").findings if each["severity"] == "critical"]
    assert hung["check"] == "engine-not-responding"
    lab.wait_for(lambda: check(*PATIENT).json["status"] == "ok", "the engine to recover")


def test_killed(sglang, check):
    sglang.kill()
    assert check().checks("critical") == ["target-unreachable"]
