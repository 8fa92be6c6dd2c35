"""The round trip of one KV layout: device, host, store, host, device. Imported only in the child process."""

import ctypes
import math
import statistics
import time

import torch

from kvdoctor.checks.lifecycle.round_trips import GPU_CORRUPTS
from kvdoctor.model.units import KIB
from kvdoctor.probes.gpu.devices import Device, Tensor
from kvdoctor.probes.gpu.job import BLOCK_SHAPE, BLOCKS_PER_CHUNK, COPY_TO_HOST, THROUGH_STORE, Job
from kvdoctor.probes.recorder import Fault, Recorder
from kvdoctor.probes.stores.slot import Slot

_DTYPES = {"bf16": torch.bfloat16, "fp8": torch.float8_e4m3fn}
_WARM_UPS, _REPEATS = 2, 9
_SMALLEST_COPY = 4 * KIB


class LayoutTrip:
    """`host` is the pinned buffer that all layouts reuse."""

    def __init__(self, device: Device, host: Tensor, layout: str, job: Job, recorder: Recorder) -> None:
        self._device = device
        self._recorder = recorder
        self._name = f"{job.label} {layout}"
        dtype = _DTYPES[layout]
        block_bytes = math.prod(BLOCK_SHAPE) * dtype.itemsize
        shape = (job.size // block_bytes, *BLOCK_SHAPE)
        self._size = shape[0] * block_bytes
        self._source = torch.empty(shape, dtype=dtype, device=device.kind)
        self._restored = torch.empty(shape, dtype=dtype, device=device.kind)
        self._host = host[: self._size].view(dtype).view(shape)
        self._changed_by_store = False
        self._may_evict = job.allow_data_loss
        # Random bytes reach every bit pattern, NaNs among them, which random numbers would not.
        _as_bytes(self._source).random_(0, 256)

    def run(self, slot: Slot | None) -> None:
        self._copy(COPY_TO_HOST, self._host, self._source)
        if slot:
            self._through(slot)
        self._copy("host to device", self._restored, self._host)
        self._compare(slot)

    def _copy(self, leg: str, destination: Tensor, source: Tensor) -> None:
        device = self._device
        self._recorder.begin(f"{self._name} {leg}")
        chunks = list(zip(destination.split(BLOCKS_PER_CHUNK), source.split(BLOCKS_PER_CHUNK), strict=True))
        small_destination, small_source = (_as_bytes(each)[:_SMALLEST_COPY] for each in (destination, source))
        ways = (
            lambda: small_destination.copy_(small_source, non_blocking=True),
            lambda: destination.copy_(source, non_blocking=True),
            lambda: device.pipeline(chunks),
        )
        # In turns, so that the engine's own traffic slows each way alike.
        rounds = [[device.time(way) for way in ways] for _ in range(_WARM_UPS + _REPEATS)][_WARM_UPS:]
        latency, plain, pipelined = map(statistics.median, zip(*rounds, strict=True))
        # What is compared later must have come through the pipeline, and not be left over from a plain copy.
        _as_bytes(destination).zero_()
        device.pipeline(chunks)
        device.synchronize()
        self._recorder.transferred(
            self._size, pipelined, latency_seconds=latency, plain_copy_bytes_per_second=self._size / plain
        )

    def _through(self, slot: Slot) -> None:
        """One chunk at a time under one key, so the store never holds more than a chunk of the probe's."""
        writes, reads = [], []
        self._recorder.begin(f"{self._name} {THROUGH_STORE}")
        chunks = [_memory_of(chunk) for chunk in self._host.split(BLOCKS_PER_CHUNK)]
        # Each chunk is written over the one before, so for a moment the store holds two.
        room = None if self._may_evict else slot.room()
        if room is not None and room < min(len(chunks), 2) * len(chunks[0]):
            self._recorder.unproven(f"{slot.name} has no free room for a chunk; pass --allow-data-loss to let it evict")
            return
        for memory in chunks:
            began = time.perf_counter()
            slot.write(memory)
            written = time.perf_counter()
            received = slot.read()
            reads.append(time.perf_counter() - written)
            writes.append(written - began)
            if len(received) != len(memory):
                raise slot.corrupted(f"{len(received):,} bytes came back for {len(memory):,}")
            self._changed_by_store |= received != memory.tobytes()
            memory[:] = received
        for leg, times in (("store write", writes), ("store read", reads)):
            self._recorder.begin(f"{self._name} {leg}")
            self._recorder.transferred(self._size, sum(times), slot.name)

    def _compare(self, slot: Slot | None) -> None:
        self._recorder.begin(f"{self._name} compare")
        # As integers, since a NaN equals nothing; chunk by chunk, which keeps the temporaries small.
        pairs = zip(self._source.split(BLOCKS_PER_CHUNK), self._restored.split(BLOCKS_PER_CHUNK), strict=True)
        changed = sum(int((_as_words(one) != _as_words(other)).sum()) for one, other in pairs)
        detail = f"{changed:,} of {self._size // 8:,} 64-bit words changed"
        if changed and slot and self._changed_by_store:
            raise slot.corrupted(detail)
        if changed:
            raise Fault(GPU_CORRUPTS, f"{self._name} data changed on its way to host memory and back.", detail)
        self._recorder.passed("every bit is the same", proves=f"{self._name} round trip")


def _as_bytes(tensor: Tensor) -> Tensor:
    return tensor.view(-1).view(torch.uint8)


def _as_words(tensor: Tensor) -> Tensor:
    return _as_bytes(tensor).view(torch.int64)


def _memory_of(host_tensor: Tensor) -> memoryview:
    """Its own bytes, writable, with no copy and no numpy."""
    size = host_tensor.numel() * host_tensor.element_size()
    return memoryview((ctypes.c_ubyte * size).from_address(host_tensor.data_ptr())).cast("B")
