"""Sharing a tensor with a second process, as a worker does with the MP server. Run as a module, it is that process."""

import pickle
import subprocess
import sys
import time

import torch

from kvdoctor.probes.gpu.child import last_line, python_command
from kvdoctor.probes.gpu.devices import Device, Tensor, open_device
from kvdoctor.probes.gpu.explaining import first_line

_WORDS = 2**20


class NotShared(Exception):
    pass


def share(device: Device) -> float:
    """The second process must see this one's data, and this one its answer. Returns the seconds to open it."""
    tensor = _pattern(device)
    device.synchronize()
    try:
        handle, descriptors = device.export(tensor)
    except RuntimeError as error:
        raise NotShared(f"export: {first_line(error)}") from None
    peer = subprocess.run(
        python_command(__name__),
        input=pickle.dumps((device.kind, handle)),
        capture_output=True,
        pass_fds=descriptors,
        check=False,
    )
    said = last_line(peer.stdout.decode(errors="replace"))
    if peer.returncode:
        reason = said or last_line(peer.stderr.decode(errors="replace")) or f"it exited with {peer.returncode}"
        raise NotShared(f"second process: {reason}")
    if not torch.equal(tensor, ~_pattern(device)):
        raise NotShared("what the second process wrote did not reach the first")
    return float(said)


def _pattern(device: Device) -> Tensor:
    return torch.arange(_WORDS, dtype=torch.int32, device=device.kind)


def _answer() -> float:
    kind, handle = pickle.load(sys.stdin.buffer)  # From the worker, which started this process.
    device = open_device(kind)
    began = time.perf_counter()
    tensor = torch.empty(0, dtype=torch.int32, device=kind).set_(device.open(handle), 0, (_WORDS,), (1,))
    seconds = time.perf_counter() - began
    if not torch.equal(tensor, _pattern(device)):
        raise RuntimeError("it sees other data than the first wrote")
    tensor.bitwise_not_()
    device.synchronize()
    return seconds


if __name__ == "__main__":
    try:
        print(_answer())
    except RuntimeError as failure:
        print(first_line(failure))
        sys.exit(1)
