"""The feed waits for keys, but not for ever."""

from types import SimpleNamespace

import pytest

from kvdoctor_tui import input_priority
from kvdoctor_tui.input_priority import InputPriority


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0, while_sleeping=lambda: None)

    def sleep(seconds):
        clock.now += seconds + 1e-6
        clock.while_sleeping()

    monkeypatch.setattr(input_priority, "time", SimpleNamespace(monotonic=lambda: clock.now, sleep=sleep))
    return clock


def test_the_feed_waits_only_after_a_key(clock):
    way = InputPriority(2)
    way.wait_for_keys()
    assert clock.now == 100

    way.claim()
    way.wait_for_keys()
    assert 100 < clock.now < 101


def test_a_key_held_down_delays_each_reading_by_a_bounded_time(clock):
    way = InputPriority(2)
    clock.while_sleeping = way.claim
    way.claim()

    for readings in (1, 2):
        way.begin_reading()
        way.wait_for_keys()
        way.wait_for_keys()
        assert clock.now == pytest.approx(100 + 2 * readings, abs=0.01)
