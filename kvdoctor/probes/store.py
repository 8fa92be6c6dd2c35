"""`probe store`: write a value, read it back, compare it and delete it."""

import time
from contextlib import closing

from kvdoctor.errors import KvdoctorError
from kvdoctor.options import Options
from kvdoctor.probes.payload import describe_difference, fresh_payload, is_intact_payload
from kvdoctor.probes.recorder import Recorder
from kvdoctor.probes.result import OnLeg, ProbeResult
from kvdoctor.probes.stores import open_slot
from kvdoctor.probes.stores.slot import LARGEST_VALUE, Slot
from kvdoctor.units import KIB, format_bytes

_TRIES_ON_A_SHARED_KEY = 3


def probe_store(target: str, options: Options, *, size: int | None = None, on_leg: OnLeg | None = None) -> ProbeResult:
    """`target` is a redis://, rediss://, valkey:// or lm:// address, or a directory."""
    if size is not None and not KIB <= size <= LARGEST_VALUE:
        raise KvdoctorError(f"the size must be between {format_bytes(KIB)} and {format_bytes(LARGEST_VALUE)}")
    with closing(open_slot(target, options)) as slot:
        recorder = Recorder("store", slot.name, on_leg)
        with recorder.trip():
            recorder.begin("connect")
            began = time.perf_counter()
            slot.connect()
            recorder.passed(seconds=time.perf_counter() - began)
            _round_trip(slot, fresh_payload(size or slot.usual_size()), recorder)
    return recorder.result


def _round_trip(slot: Slot, sent: bytes, recorder: Recorder) -> None:
    recorder.begin("write")
    began = time.perf_counter()
    slot.write(sent)
    recorder.transferred(len(sent), time.perf_counter() - began)

    recorder.begin("read")
    began = time.perf_counter()
    received = slot.read()
    recorder.transferred(len(received), time.perf_counter() - began)

    with recorder.trip():
        recorder.begin("compare")
        _compare(slot, sent, received)
        recorder.passed("every bit is the same", proves=f"round trip of {format_bytes(len(sent))}")

    recorder.begin("delete")
    recorder.passed(slot.delete())


def _compare(slot: Slot, sent: bytes, received: bytes) -> None:
    for _ in range(_TRIES_ON_A_SHARED_KEY):
        if received == sent:
            return
        if not (slot.shared and is_intact_payload(received)):
            raise slot.corrupted(describe_difference(sent, received))
        # Another probe's value: either it wrote in between, or this write was dropped.
        slot.write(sent)
        received = slot.read()
    if received != sent:
        raise slot.fault("The store drops new values.", "it keeps returning the value of an earlier probe")
