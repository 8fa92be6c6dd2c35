"""`probe store`: write a value, read it back, compare it and delete it."""

import time
from contextlib import closing

from kvdoctor.errors import KvdoctorError
from kvdoctor.model.options import Access
from kvdoctor.model.units import KIB, format_bytes
from kvdoctor.probes.payload import describe_difference, fresh_payload, is_intact_payload
from kvdoctor.probes.recorder import Recorder, Unproven
from kvdoctor.probes.result import OnLeg, ProbeResult
from kvdoctor.probes.stores import open_slot
from kvdoctor.probes.stores.slot import LARGEST_VALUE, Slot

_TRIES_ON_A_SHARED_KEY = 3
_TO_EVICT = "`kvdoctor probe store --allow-data-loss` lets it evict"


def probe_store(
    target: str, access: Access, *, size: int | None = None, allow_data_loss: bool = False, on_leg: OnLeg | None = None
) -> ProbeResult:
    """`target` is a redis://, rediss://, valkey:// or lm:// address, or a directory.

    Without `allow_data_loss`, the value is made smaller until the store need evict nothing for it.
    """
    if size is not None and not KIB <= size <= LARGEST_VALUE:
        raise KvdoctorError(f"the size must be between {format_bytes(KIB)} and {format_bytes(LARGEST_VALUE)}")
    with closing(open_slot(target, access)) as slot:
        recorder = Recorder("store", slot.name, on_leg)
        with recorder.trip():
            recorder.begin("connect")
            began = time.perf_counter()
            slot.connect()
            recorder.passed(seconds=time.perf_counter() - began)
            recorder.begin("write")
            wanted = size or slot.usual_size()
            room = None if allow_data_loss else slot.room()
            if room == 0:
                raise Unproven(f"the store is full, and any value would evict cached data; {_TO_EVICT}")
            fitting = min(wanted, room or wanted)
            _round_trip(slot, fresh_payload(fitting), recorder)
            if fitting < wanted:
                why = f"only {format_bytes(fitting)} is known to fit without evicting cached data; {_TO_EVICT}"
                recorder.not_checked(f"a value of {format_bytes(wanted)} ({slot.name})", why)
    return recorder.result


def _round_trip(slot: Slot, sent: bytes, recorder: Recorder) -> None:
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
