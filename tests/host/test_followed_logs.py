import os

import pytest

from tests.host.test_processes import vllm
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


def sightings(watching, cycles, check="site-fault"):
    return [bool(found(watching.cycle(), check)) for _ in range(cycles)]


def test_a_fault_clears_by_itself_and_one_that_came_back_is_given_longer(log, follow):
    watching = follow()
    append(log, "site fault\n")
    assert sightings(watching, 3) == [True, True, False]
    append(log, "site fault\n")
    assert sightings(watching, 7) == [True] * 6 + [False]
    assert watching.servers[0].versions["vllm"].value == "0.11.0"


def test_an_unknown_error_clears_too(log, follow):
    watching = follow()
    append(log, ODD.format("cold"))
    assert sightings(watching, 3, "unexplained-error") == [True, True, False]


def test_a_critical_fault_lasts_a_quarter_of_an_hour_and_is_then_counted_afresh(log, follow, advance):
    watching = follow("critical")
    append(log, "site fault\n" * 5)
    assert all(sightings(watching, 5))
    advance(901)
    assert sightings(watching, 1) == [False]
    append(log, "site fault\n" * 2)
    assert found(watching.cycle(), "site-fault").summary == "Seen 2 times."


def test_the_error_before_a_lasting_fault_stays_with_it(log, follow):
    watching = follow("critical")
    append(log, ODD.format("cold") + "site fault\n")
    sightings(watching, 4)
    assert watching.servers[0].logged("unexplained")


def test_a_fault_of_the_start_up_lasts_until_the_next_start(log, follow, advance):
    log.write_text(START + "site fault\n" + READY)
    watching = follow()
    advance(3600)
    assert all(sightings(watching, 4))
    append(log, START + READY)
    assert sightings(watching, 1) == [False]


def test_a_fault_far_back_in_the_log_is_not_current(log, follow):
    append(log, "site fault\n" + "INFO all is well\n" * 1500)
    assert not found(follow().report, "site-fault")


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
