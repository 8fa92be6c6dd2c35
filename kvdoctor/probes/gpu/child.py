"""Running the worker in a child process: a hung driver cannot hang kvdoctor, and its exit frees everything."""

import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import IO

import msgspec

from kvdoctor.model.units import format_duration
from kvdoctor.probes.gpu.job import Job
from kvdoctor.probes.result import ProbeResult

WORKER = "kvdoctor.probes.gpu.worker"
_EXIT_SECONDS = 10
_ERROR_TAIL_BYTES = 4096


class Progress(msgspec.Struct):
    """A line of the worker's output: all that it has found so far."""

    result: ProbeResult
    running: str = ""
    """The leg that it is about to run."""
    done: bool = False


class Aborted(Exception):
    """The worker ended, or was ended, before it was done."""

    def __init__(self, detail: str, *, timed_out: bool = False, killed: bool = False) -> None:
        super().__init__(detail)
        self.timed_out = timed_out
        self.killed = killed


def python_command(module: str) -> list[str]:
    # -P keeps the working directory, and any torch.py in it, off the import path.
    return [sys.executable, "-P", "-m", module]


def last_line(text: str) -> str:
    return next((line.strip() for line in reversed(text.splitlines()) if line.strip()), "")


def run_worker(job: Job, variables: dict[str, str], time_limit: float) -> Generator[Progress, None, None]:
    """Raises Aborted. Closing the iterator ends the worker and its peer."""
    environment = variables | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    with tempfile.TemporaryFile() as errors:
        worker = subprocess.Popen(
            python_command(WORKER),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=environment,
            start_new_session=True,
        )
        assert worker.stdin and worker.stdout
        try:
            # The job may hold a password, so it is no argument. The pipe stays open: its end tells the worker to stop.
            with suppress(BrokenPipeError):
                worker.stdin.write(msgspec.json.encode(job) + b"\n")
                worker.stdin.flush()
            done = False
            for progress in _progress(worker.stdout, time_limit):
                done = progress.done
                yield progress
                if done:
                    break
            with suppress(subprocess.TimeoutExpired):
                worker.wait(_EXIT_SECONDS)
            if not done:
                raise _died(worker.returncode, errors)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(worker.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):  # A process stuck in the driver cannot be reaped.
                worker.wait(_EXIT_SECONDS)
            with suppress(BrokenPipeError):
                worker.stdin.close()


def _progress(output: IO[bytes], time_limit: float) -> Iterator[Progress]:
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def read() -> None:
        with output:
            for line in output:
                lines.put(line)
        lines.put(b"")

    threading.Thread(target=read, name="probe gpu", daemon=True).start()
    deadline = time.monotonic() + time_limit
    try:
        while line := lines.get(timeout=max(0, deadline - time.monotonic())):
            with suppress(msgspec.DecodeError):  # What a site hook printed before the worker took over its output.
                yield msgspec.json.decode(line, type=Progress)
    except queue.Empty:
        raise Aborted(f"not done after {format_duration(time_limit)}", timed_out=True) from None


def _died(status: int | None, errors: IO[bytes]) -> Aborted:
    errors.seek(max(0, errors.seek(0, os.SEEK_END) - _ERROR_TAIL_BYTES))
    message = last_line(errors.read().decode(errors="replace"))
    how = f"was ended by a signal ({signal.strsignal(-status)})" if status and status < 0 else f"exited with {status}"
    return Aborted(f"the probe's process {how}" + (f": {message}" if message else ""), killed=status == -signal.SIGKILL)
