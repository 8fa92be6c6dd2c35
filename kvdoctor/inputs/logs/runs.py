"""The runs of one process: when each started, became ready and ended, and how it answered."""

from collections import deque

from msgspec.structs import replace

from kvdoctor.inputs.logs.records import Record
from kvdoctor.model import LogLine, Run, RunState
from kvdoctor.products.signatures import Signature
from kvdoctor.syntax.logs.lines import Answer

_MOST_RUNS = 50
_LATEST_ANSWERS = 50
_FAILED_PROBES = 5
_STOPPING_SECONDS = 60
_STOPPING_LINES = 200
_SERVED_AFTER_AN_END = 50
"""Requests in flight are still logged. More than so many show that what ended was another process."""


class Runs:
    def __init__(self) -> None:
        self.present = Run(RunState.UNKNOWN)
        self.served = 0
        """Requests and batches, over all runs."""
        self.began_at = 0
        self.began_before_at = 0
        """The positions of the last two starts."""
        self._earlier: deque[Run] = deque(maxlen=_MOST_RUNS - 1)
        self._failures: deque[bool] = deque(maxlen=_LATEST_ANSWERS)
        self._failed_probes = 0
        self._served_since_end = 0
        self._stop: LogLine | None = None

    def all(self) -> list[Run]:
        """Copies, so that a followed log can go on. None of an excerpt that shows nothing."""
        present = self._with_answers()
        return [*self._earlier, present] if self._earlier or present.state is not RunState.UNKNOWN else []

    def is_stopping(self, record: Record) -> bool:
        """Whether the process has just been asked to stop. Its parts then report one another's exits as errors."""
        if not self._stop:
            return False
        if self._stop.time and record.time and record.time - self._stop.time > _STOPPING_SECONDS:
            return False
        return record.position - self._stop.position <= _STOPPING_LINES

    def mark(self, signature: Signature, record: Record) -> None:
        run = self.present
        match signature.marks:
            case "start":
                self._begin(record, RunState.NEVER_READY)
            case "starting" if run.ready or run.end:
                self._begin(record, RunState.UNKNOWN)
            case "ready":
                if run.end:
                    self._next_run()
                # A process with several servers is ready when the last one is.
                self.present.state, self.present.ready = RunState.SERVING, record.line
            case "serving":
                self.serve(record)
            case "crash" | "kill" if run.state is not RunState.CRASHED:
                self._end(record, RunState.CRASHED)
            case "stop" | "exit" if not run.end:
                self._end(record, RunState.STOPPED if run.ready or not run.start else run.state)
            # A script that is no server ends so too.
            case "gone" if not run.end and (run.start or self._failures):
                self._end(record, RunState.CRASHED if run.ready else run.state)
        if signature.marks == "stop" and run.state is RunState.STOPPED:
            self._stop = self._stop or record.line

    def answer(self, answer: Answer, record: Record) -> None:
        failed, run = answer.status >= 500, self.present
        if answer.is_probe:
            # A server that is starting says so with 503.
            self._failed_probes = self._failed_probes + 1 if failed and run.state is not RunState.NEVER_READY else 0
        elif not run.end and (failed or answer.status < 400):
            self._failures.append(failed)
        if failed and not run.end and (self._failed_probes or not answer.is_probe):
            run.last_failure = record.line
            run.state = RunState.SERVING if run.state is RunState.UNKNOWN else run.state
        if answer.status < 300 and not answer.is_probe:
            self.serve(record)
        elif answer.status < 300 and not run.end:
            self._ready(record)

    def serve(self, record: Record) -> None:
        self.served += record.weight
        if self.present.end:
            self._served_since_end += record.weight
            if self._served_since_end < _SERVED_AFTER_AN_END:
                return
            self._next_run()
        self._ready(record)

    def _begin(self, record: Record, state: RunState) -> None:
        self._next_run()
        self.present.number += record.weight - 1
        self.present.state, self.present.start = state, record.line
        self.began_before_at, self.began_at = self.began_at, record.position

    def _ready(self, record: Record) -> None:
        self.present.state = RunState.SERVING
        self.present.ready = self.present.ready or record.line

    def _end(self, record: Record, state: RunState) -> None:
        self.present.state, self.present.end = state, record.line

    def _next_run(self) -> None:
        over = self._with_answers()
        if over.state is not RunState.UNKNOWN or over.start:
            # It ended without a word, which a kill does and so does the end of an excerpt.
            self._earlier.append(replace(over, state=RunState.UNKNOWN) if over.state is RunState.SERVING else over)
            self.present = Run(RunState.UNKNOWN, over.number + 1)
        self._failures.clear()
        self._failed_probes, self._served_since_end, self._stop = 0, 0, None

    def _with_answers(self) -> Run:
        if self._failed_probes >= _FAILED_PROBES and 2 * sum(self._failures) <= len(self._failures):
            return replace(self.present, answered=self._failed_probes, failed=self._failed_probes)
        return replace(self.present, answered=len(self._failures), failed=sum(self._failures))
