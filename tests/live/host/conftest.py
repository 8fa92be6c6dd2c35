import contextlib
import time

import pytest

from kvdoctor.live.host.gpus import Gpus, Nvml
from tests.live.host.machine import FakeMachine, Watch


@pytest.fixture(autouse=True)
def no_real_gpus(monkeypatch):
    """The tests of NVML run kvdoctor in a process of its own."""
    monkeypatch.setattr(Nvml, "read", lambda self: Gpus())


@pytest.fixture
def machine(tmp_path):
    return FakeMachine(tmp_path)


@pytest.fixture
def start():
    with contextlib.ExitStack() as started:
        yield started.enter_context


@pytest.fixture
def watch(machine, start):
    """`watch(**options)` observes the machine once, and can go on."""

    def begin(**options):
        watching = Watch(machine.options(**options))
        start(watching.observer)
        watching.cycle()
        return watching

    return begin


@pytest.fixture
def advance(monkeypatch):
    """`advance(seconds)` moves both clocks on."""
    skipped, wall, steady = [0.0], time.time, time.monotonic
    monkeypatch.setattr(time, "time", lambda: wall() + skipped[0])
    monkeypatch.setattr(time, "monotonic", lambda: steady() + skipped[0])

    def skip(seconds):
        skipped[0] += seconds

    return skip
