"""All that differs between a GPU and `--device cpu`. Imported only in the child processes."""

import time
from collections.abc import Callable
from typing import Any

import torch

from kvdoctor.probes.recorder import Unproven

Tensor = Any
Copies = list[tuple[Tensor, Tensor]]
"""Each a destination and its source."""

_STREAMS = 2


class Cpu:
    kind = "cpu"

    def describe(self) -> str:
        return f"torch {torch.__version__} on the CPU; no GPU result"

    def host_buffer(self, size: int) -> Tensor:
        return torch.empty(size, dtype=torch.uint8)

    def pipeline(self, copies: Copies) -> None:
        for destination, source in copies:
            destination.copy_(source)

    def time(self, work: Callable[[], object]) -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    def synchronize(self) -> None:
        """On the CPU, work is done when its call returns."""

    def release(self) -> None:
        """The CPU allocator keeps nothing."""

    def export(self, tensor: Tensor) -> tuple[tuple[Any, ...], list[int]]:
        """A handle for `open`, and the file descriptors that the second process needs with it."""
        descriptor, size = tensor.untyped_storage()._share_fd_cpu_()
        return (descriptor, size), [descriptor]

    def open(self, handle: tuple[Any, ...]) -> Any:
        return torch.UntypedStorage._new_shared_fd_cpu(*handle)


class Cuda:
    kind = "cuda"

    def __init__(self) -> None:
        if not torch.version.cuda:
            raise Unproven(f"torch {torch.__version__} is built without CUDA; install a CUDA build")
        torch.cuda.init()
        self._streams = [torch.cuda.Stream() for _ in range(_STREAMS)]
        self._start, self._end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.ones(1, device=self.kind).item()  # Fails now if this build has no kernels for the card.

    def describe(self) -> str:
        return f"torch {torch.__version__}, CUDA {torch.version.cuda}"

    def host_buffer(self, size: int) -> Tensor:
        return torch.empty(size, dtype=torch.uint8, pin_memory=True)

    def pipeline(self, copies: Copies) -> None:
        """The streams take the chunks in turn, so the copy engine always has the next one queued.

        They start after the current stream's work and it goes on after theirs, so events on it time them all.
        """
        current = torch.cuda.current_stream()
        for number, (destination, source) in enumerate(copies):
            stream = self._streams[number % _STREAMS]
            if number < _STREAMS:
                stream.wait_stream(current)
            with torch.cuda.stream(stream):
                destination.copy_(source, non_blocking=True)
        for stream in self._streams:
            current.wait_stream(stream)

    def time(self, work: Callable[[], object]) -> float:
        self.synchronize()
        self._start.record()
        work()
        self._end.record()
        self._end.synchronize()
        return float(self._start.elapsed_time(self._end)) / 1000

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def release(self) -> None:
        """Give back to the driver what torch has cached."""
        torch.cuda.synchronize()
        torch.cuda.empty_cache()

    def export(self, tensor: Tensor) -> tuple[tuple[Any, ...], list[int]]:
        # These private calls are the ones that LMCache's MP connector and server make.
        return tuple(tensor.untyped_storage()._share_cuda_()), []

    def open(self, handle: tuple[Any, ...]) -> Any:
        return torch.UntypedStorage._new_shared_cuda(*handle)


Device = Cpu | Cuda


def open_device(kind: str) -> Device:
    return Cuda() if kind == "cuda" else Cpu()
