import gzip
import os

import pytest

from tests.live.host.test_processes import vllm
from tests.support import found, gaps

START = "INFO 10-23 05:12:34 [api_server.py:1839] vLLM API server version 0.11.0\n"
READY = "INFO:     Application startup complete.\n"
ODD = "ERROR 10-23 05:13:00 [core.py:1] the flux capacitor is {}\n"
SIGNATURES = """
version = 1
[[check]]
id = "site-fault"
title = "A fault"
severity = "{severity}"
why = "It matters."
remedy = "Mend it."
[[line]]
id = "site-fault"
find = ["site fault"]
example = "site fault"
check = "site-fault"
summary = "Seen {{count}} times."
fix = "Mend it."
"""


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "vllm.log"
    path.write_text(START + READY)
    return path


@pytest.fixture
def follow(log, watch, tmp_path):
    def begin(severity="warning", host=False):
        (site := tmp_path / f"{severity}.toml").write_text(SIGNATURES.format(severity=severity))
        return watch(host=host, follow_logs=(str(log),), signatures=(str(site),))

    return begin


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def served(count):
    return '[2025-10-23 06:00:00] INFO:     10.0.0.1:4000 - "POST /v1/completions HTTP/1.1" 200 OK\n' * count


def sightings(watching, cycles, check="site-fault"):
    return [bool(found(watching.cycle(), check)) for _ in range(cycles)]


def test_a_fault_lasts_until_a_new_run_is_ready(log, follow, advance):
    watching = follow()
    append(log, "site fault\n" + served(1500))
    advance(86400)
    assert all(sightings(watching, 4))
    append(log, START)
    assert sightings(watching, 1) == [True]
    append(log, READY)
    assert sightings(watching, 1) == [False]


def test_a_degraded_mode_outlasts_the_agent_and_rotation_and_ends_with_its_cure(log, follow):
    append(log, "LMCache WARNING: HealthMonitor: System unhealthy, entering degraded mode\n" + served(1500))
    assert found(follow().report, "cache-degraded")
    log.with_name("vllm.log.2.gz").write_bytes(gzip.compress(log.read_bytes()))
    log.write_text(served(3))
    watching = follow()
    assert found(watching.report, "cache-degraded").evidence[-1].line is None
    append(log, "LMCache INFO: HealthMonitor: System recovered, restoring normal operations\n")
    assert sightings(watching, 1, "cache-degraded") == [False]


def test_a_fault_that_repeats_ends_once_the_engine_serves_without_it(log, follow, advance):
    watching = follow()
    append(log, "[2025-10-23 05:13:00,000] LMCache WARNING: batched put error: Error 111 connecting to redis:6379.\n")
    advance(3600)
    assert sightings(watching, 3, "remote-store-unreachable") == [True] * 3
    append(log, served(200))
    assert sightings(watching, 1, "remote-store-unreachable") == [False]


def test_half_a_line_waits_for_the_rest(log, follow):
    watching = follow()
    append(log, "site fa")
    assert sightings(watching, 1) == [False]
    append(log, "ult\n")
    assert sightings(watching, 1) == [True]


def test_rotation_loses_no_line_and_counts_none_twice(log, follow):
    watching, rotated = follow("critical"), log.with_suffix(".1")
    log.rename(rotated)
    append(rotated, "site fault\n")
    watching.cycle()
    log.touch()
    watching.cycle()
    append(rotated, "site fault")
    append(log, "site fault\n" + ODD.format("warm"))
    assert found(watching.cycle(), "site-fault").summary == "Seen 3 times."
    assert found(watching.report, "unexplained-error").evidence[0].line == 2


@pytest.mark.parametrize("padding", [0, 100])
def test_truncation_is_seen_even_when_the_file_has_grown_back(log, follow, padding):
    watching = follow()
    log.write_text("site fault\n" + "INFO all is well\n" * padding)
    assert found(watching.cycle(), "site-fault").evidence[0].line == 1


def test_a_missing_log_is_not_checked_until_it_appears(log, follow):
    watching = follow()
    log.unlink()
    assert "No such file" in gaps(watching.cycle()) and not watching.snapshot.sources[0].up
    log.write_text("site fault\n")
    assert sightings(watching, 1) == [True]


def test_a_pipe_is_refused(log, follow):
    log.unlink()
    os.mkfifo(log)
    assert "only a regular file" in gaps(follow().report)


def test_a_log_joins_the_process_that_writes_it(machine, log, follow):
    machine.process(10, vllm(1))
    (machine.process(11, vllm(2)) / "fd/1").symlink_to(log)
    append(log, "site fault\n")
    watching = follow(host=True)
    assert len(watching.servers) == 2 and found(watching.report, "site-fault").subject == "vllm/127.0.0.1:2"
