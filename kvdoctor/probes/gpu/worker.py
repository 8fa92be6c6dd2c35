"""The child process of `probe gpu`. It reads a job on standard input, and writes its progress to standard output."""

import os
import signal
import sys
import threading
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

import msgspec

from kvdoctor.model.options import Access
from kvdoctor.probes.gpu.child import Progress
from kvdoctor.probes.gpu.explaining import explain_error, explain_unshared, first_line, sharing_caveat
from kvdoctor.probes.gpu.job import ALLOCATOR_VARIABLES, SHARING, START, Job
from kvdoctor.probes.recorder import Fault, Recorder, Unproven
from kvdoctor.probes.stores import open_slot

if TYPE_CHECKING:
    from kvdoctor.probes.gpu.devices import Device


class _Reporter(Recorder):
    """Tells the parent of each leg as it begins and as it ends, so that a hang or a crash can be placed."""

    def __init__(self, job: Job, output: IO[bytes]) -> None:
        super().__init__("cpu" if job.device == "cpu" else "gpu", job.subject, lambda _: self.send())
        self._output = output

    def begin(self, name: str) -> None:
        super().begin(name)
        self.send(running=name)

    def send(self, running: str = "", done: bool = False) -> None:
        self._output.write(msgspec.json.encode(Progress(self.result, running, done)) + b"\n")
        self._output.flush()


def run(job: Job, recorder: Recorder) -> None:
    with recorder.trip(), _explained(job, recorder):
        device = _start(job, recorder)
        with recorder.trip():
            _copy_layouts(device, job, recorder)
        device.release()
        _share(device, job, recorder)


def _start(job: Job, recorder: Recorder) -> "Device":
    recorder.begin(f"{job.label} {START}")
    try:
        from kvdoctor.probes.gpu.devices import open_device
    except (ImportError, OSError, AttributeError) as error:
        raise Unproven(f"torch 2.4 or newer cannot be imported: {first_line(error)}") from None
    device = open_device(job.device)
    recorder.passed(device.describe())
    return device


def _copy_layouts(device: "Device", job: Job, recorder: Recorder) -> None:
    from kvdoctor.probes.gpu.copies import LayoutTrip

    access = Access(timeout=job.timeout, ca_file=job.ca_file)
    # On a server with no delete, each GPU of each machine keeps to a key of its own.
    purpose = f"gpu-{zlib.crc32(job.subject.encode()):x}"
    with closing(open_slot(job.store, access, purpose)) if job.store else nullcontext() as slot:
        if slot:
            recorder.begin(f"{job.label} connect to the store")
            slot.connect()
        try:
            recorder.begin(f"{job.label} allocate")
            host = device.host_buffer(job.size)
            for layout in job.layouts:
                recorder.begin(f"{job.label} {layout} allocate")
                LayoutTrip(device, host, layout, job, recorder).run(slot)
        finally:
            if slot:
                with suppress(Fault, Unproven):  # The failure that led here is the one to report.
                    slot.delete()


def _share(device: "Device", job: Job, recorder: Recorder) -> None:
    from kvdoctor.probes.gpu.sharing import NotShared, share

    name = f"{job.label} {SHARING[job.device]}"
    recorder.begin(name)
    if job.why_no_sharing:
        raise Unproven(job.why_no_sharing)
    settings = [os.environ.get(variable, "") for variable in ALLOCATOR_VARIABLES if job.device == "cuda"]
    allocator = next(filter(None, settings), "")
    try:
        seconds = share(device)
    except NotShared as failure:
        raise explain_unshared(str(failure), allocator, job.label, job.subject) from None
    if caveat := sharing_caveat(allocator):
        recorder.not_checked(f"{name} with an MP server", caveat)
    detail = "a second process opened, read and wrote a tensor" + (f" under {allocator}" if allocator else "")
    recorder.passed(detail, proves=name, seconds=seconds)


@contextmanager
def _explained(job: Job, recorder: Recorder) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError, MemoryError) as error:
        raise explain_error(error, job.label, started=bool(recorder.result.legs)) from None


def _end_with_parent() -> None:
    """The parent holds standard input open for as long as it lives."""
    while os.read(0, 1):  # Not through sys.stdin, whose lock would be held at exit.
        pass
    os.killpg(os.getpid(), signal.SIGKILL)


def main() -> None:
    job = msgspec.json.decode(sys.stdin.buffer.readline(), type=Job)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(OSError):  # If memory runs out after all, the kernel should choose this process and not the engine.
        Path("/proc/self/oom_score_adj").write_text("1000")
    with os.fdopen(os.dup(1), "wb") as output:
        os.dup2(2, 1)  # Whatever torch or the driver prints must not land among the results.
        reporter = _Reporter(job, output)
        run(job, reporter)
        reporter.send(done=True)


if __name__ == "__main__":
    main()
