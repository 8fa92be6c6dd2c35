"""Runs, outages and unknown errors, from the lines of a log to the findings."""

import pytest

from kvdoctor.inputs.logs.scanning import scan
from kvdoctor.model import UNEXPLAINED, RunState, Traceback
from tests.inputs.logs.exports import at
from tests.support import DATA, alarms, found, report_of

TEN_O_CLOCK = 1772445600
READY = "INFO:     Application startup complete.\n"
OK = 'INFO:     10.0.0.1:4000 - "POST /v1/completions HTTP/1.1" 200 OK\n'
FAILED = OK.replace("200 OK", "502 Bad Gateway")
FRAMES = """Traceback (most recent call last):
  File "/usr/lib/python3.12/threading.py", line 7, in run
    self.work()
  File "/opt/site-packages/lmcache/v1/disk/__init__.py", line 9, in write
    file.write(data)
"""


def vllm(minute, message, level="INFO"):
    return f"{level} {at(TEN_O_CLOCK + 60 * minute, '%m-%d %T')} [a.py:1] {message}\n"


def lmcache(minute, message, level="WARNING"):
    return f"[{at(TEN_O_CLOCK + 60 * minute, '%F %T')},000] LMCache {level}: {message}\n"


def start(minute=0):
    return vllm(minute, "vLLM API server version 0.23.0")


def serving(minute=0):
    return start(minute) + READY + OK


def work(minute, requests=200):
    return (lmcache(minute, "Reqid: a, Total tokens 9, LMCache hit tokens: 0, need to load: 0", "INFO") + OK) * requests


def died(minute):
    return vllm(minute, "EngineCore encountered a fatal error.", "ERROR")


def report_on(*parts):
    return report_of({"engine.log": "".join(parts)})


def process_of(*parts):
    (process,) = scan((part.encode() for part in parts), "a.log", ".")
    return process


STOP = vllm(5, "[shutdown] API server: shutdown triggered")


def test_each_run_has_its_state_and_times():
    log = lmcache(0, "Hello", "INFO"), serving(0), died(1), start(2), serving(3), STOP, serving(6)
    runs = process_of(*log).runs
    assert [run.state for run in runs] == [RunState.CRASHED, RunState.NEVER_READY, RunState.STOPPED, RunState.SERVING]
    assert (runs[0].start.time, runs[0].end.time) == (TEN_O_CLOCK, TEN_O_CLOCK + 60)


@pytest.mark.parametrize(
    ("ending", "check"),
    [
        ("Segmentation fault (core dumped)", "engine-crashed"),
        ("run.sh: line 3:    71 Aborted                 vllm serve m", "engine-crashed"),
        ("terminate called after throwing an instance of 'c10::Error'", "engine-crashed"),
        ("[gpu1:71   :0:71] Caught signal 11 (Segmentation fault: address not mapped)", "engine-crashed"),
        ("*** SIGSEGV received at time=1772445600 on cpu 3 ***", "engine-crashed"),
        ("srun: error: gpu1: task 0: Exited with exit code 1", "engine-crashed"),
        ("run.sh: line 3:    71 Terminated              vllm serve m", "engine-crashed"),
        ("srun: error: gpu1: task 0: Killed", "process-killed"),
        ("srun: error: gpu1: task 0: Out Of Memory", "process-killed"),
        ("*** JOB 7 ON gpu1 CANCELLED AT 2026-03-02T11:00:00 DUE TO PREEMPTION ***", "ended-by-scheduler"),
        ("TERM_RUNLIMIT: job killed after reaching LSF run time limit.", "ended-by-scheduler"),
    ],
)
def test_a_run_that_ends_in_a_signal_or_a_kill_is_an_alarm_until_the_next_is_ready(ending, check):
    assert alarms(report_on(serving(), ending, "\n")) == [check]
    assert alarms(report_on(serving(), ending, "\n", serving(9))) == []


@pytest.mark.parametrize("line", ["Aborted request cmpl-1.", "Aborted 3 requests", "worker_1 exited with code 0"])
def test_words_of_death_in_other_lines_are_no_crash(line):
    assert alarms(report_on(serving(), vllm(1, line), line, "\n")) == []


def test_what_systemd_says_belongs_to_its_unit():
    journal = "".join(f"Mar 02 10:00:00 gpu1 python3[81]: {line}\n" for line in serving().splitlines())
    killed = "Mar 02 10:09:00 gpu1 systemd[1]: chat.service: Main process exited, code=dumped, status=11/SEGV\n"
    assert "11/SEGV" in found(report_on(journal, killed), "engine-crashed").summary
    assert alarms(report_on(journal, "Mar 02 10:08:00 gpu1 CRON[7]: (root) CMD (backup)\n", killed)) == []


def test_errors_after_a_request_to_stop_are_part_of_the_shutdown():
    assert report_on(serving(), STOP, died(5), FRAMES, "KeyError: 1\n", "Killed\n").findings == []


def test_a_shutdown_excuses_neither_the_crash_before_it_nor_the_next_run():
    assert alarms(report_on(serving(), died(4), STOP)) == ["engine-crashed"]
    assert alarms(report_on(serving(), "INFO:     Shutting down\n", died(4))) == ["engine-crashed"]
    assert alarms(report_on(serving(), STOP, died(9))) == ["engine-crashed"]
    assert alarms(report_on(serving(), STOP, FRAMES.replace("in run", "in <module>"), "KeyError: 1\n"))


def test_a_start_that_never_finishes_is_an_alarm():
    assert alarms(report_on(start(), vllm(9, "Waiting for 1 local core engine"))) == ["never-ready"]
    assert "while it was starting" in found(report_on(start(), STOP), "never-ready").summary
    assert alarms(report_on(start(), vllm(0, "non-default args: {'headless': True}"))) == []
    assert alarms(report_on(start(), vllm(9, "Received request cmpl-1: params: SamplingParams(n=1)"))) == []


@pytest.mark.parametrize("ending", [died, lambda minute: ""])
def test_a_crash_loop_is_an_alarm_until_a_run_outlasts_it(ending):
    loop = [serving(minute) + ending(minute + 1) for minute in (0, 2, 4)]
    assert "4 runs, and 3 of them crashed" in found(report_on(*loop, serving(6)), "crash-loop").summary
    assert alarms(report_on(*loop, serving(6), work(60, 1))) == []
    assert alarms(report_on(loop[0], serving(6))) == []


def test_orderly_restarts_and_replicas_in_one_file_are_no_crash_loop():
    assert alarms(report_on(*[serving(minute) + STOP for minute in range(5)], serving(6))) == []
    assert alarms(report_on(*[serving(minute) + work(9, 1) for minute in range(5)])) == []


def test_only_the_latest_answers_count():
    assert "40 of the last 50" in found(report_on(serving(), OK * 900, FAILED * 40), "answers-mostly-5xx").summary
    assert alarms(report_on(serving(), FAILED * 900, OK * 40)) == []
    assert alarms(report_on(serving(), (OK * 4 + FAILED) * 20)) == []


def test_a_passing_health_check_does_not_hide_failing_requests_and_a_failing_one_counts():
    probe = 'INFO:     10.0.0.1:4000 - "GET /health HTTP/1.1" {}\n'
    assert alarms(report_on(serving(), (probe.format("200 OK") * 5 + FAILED) * 9)) == ["answers-mostly-5xx"]
    assert alarms(report_on(serving(), probe.format("503 Service Unavailable") * 9)) == ["answers-mostly-5xx"]
    assert alarms(report_on(start(), probe.format("503 Service Unavailable") * 9, READY)) == []


def test_each_outage_is_listed_with_its_name_start_and_length():
    down, up = "HealthMonitor: System unhealthy", "HealthMonitor: System recovered"
    refused = "batched put error: Error 111 connecting to redis:6379."
    log = lmcache(1, down), lmcache(4, up), lmcache(10, down), lmcache(30, up), lmcache(40, refused)
    report = report_on(serving(), *log, lmcache(47, refused), work(60))
    assert sorted(finding.summary for finding in report.findings if finding.check == "fault-recovered") == [
        "An outage is over: degraded-mode. It began at 2026-03-02 10:01:00 and lasted 3 min.",
        "An outage is over: degraded-mode. It began at 2026-03-02 10:10:00 and lasted 20 min.",
        "An outage is over: remote-store-unreachable. It began at 2026-03-02 10:40:00 and lasted 7 min.",
    ]


def test_neither_time_nor_a_burst_of_work_alone_ends_a_repeating_fault():
    refused = lmcache(1, "batched put error: Error 111 connecting to redis:6379.")
    assert found(report_on(serving(), refused, work(600, 2)), "remote-store-unreachable")
    assert found(report_on(serving(), refused, work(2)), "remote-store-unreachable")


def test_an_unknown_traceback_keeps_its_exception_errno_and_modules():
    (event,) = process_of(serving(), FRAMES, "OSError: [Errno 14] Bad address\n").logged(UNEXPLAINED)
    assert event.traceback == Traceback("OSError", 14, ("threading", "lmcache.v1.disk"))


@pytest.mark.parametrize("exception", ["queue.Empty", "zmq.error.Again: Resource temporarily unavailable"])
def test_the_tail_of_a_traceback_is_an_alarm(exception):
    assert exception in found(report_on(FRAMES.partition("\n")[2], exception, "\n"), "log-ends-in-exception").summary


def test_a_recurring_traceback_is_an_alarm_unless_it_is_the_clients():
    error = FRAMES + "KeyError: 1\n"
    assert alarms(report_on(serving(), (error + OK * 9) * 5)) == ["unexplained-error"]
    assert alarms(report_on(serving(), (error + OK.replace("200 OK", "400 Bad Request")) * 5)) == []


def test_a_flood_of_one_warning_is_a_finding():
    flood = [vllm(1, f"Slot {n} of 'pool-{n:x}' went stale after {n}.5 ms", "WARNING") for n in range(80)]
    assert "80 times" in found(report_on(serving(), *flood), "log-flooded").summary
    assert alarms(report_on(serving(), *flood)) == ["log-flooded"]
    assert alarms(report_on(serving(), *flood, work(9))) == []
    assert report_on(start(), *flood, READY).findings == []


def test_a_flood_is_counted_as_sampled_and_hides_no_other_error():
    flood = "".join(vllm(1, f"Request cmpl-{n * 7919:x} failed", "ERROR") for n in range(15_000))
    report = report_on(serving(), *[flood] * 4, vllm(2, "The pool is torn", "ERROR"), *[flood] * 4)
    finding = found(report, "unexplained-error")
    assert "about 120,000 times (sampled)" in finding.summary
    assert [each.line for each in finding.evidence] == [4, 60_004]


def test_a_table_in_a_log_is_no_other_stream():
    assert report_on(start(), "Backend | Size\n", READY, OK).findings == []


def test_servers_that_a_script_starts_one_after_another_are_no_crash_loop():
    servers = [start(n) + vllm(n, f"non-default args: {{'port': {8000 + n}}}") + READY for n in range(4)]
    assert alarms(report_on(*servers)) == []


def test_a_warning_that_is_rare_in_a_long_log_is_no_flood():
    calm = vllm(1, "Nothing to do") * 100
    assert alarms(report_on(serving(), (calm + vllm(1, "The clock is off", "WARNING")) * 60)) == []


def test_a_bundle_of_the_first_format_still_shows_that_its_engine_had_started():
    assert report_of({"old.json": (DATA / "formats/bundle-1-started-engine.json").read_text()}).status == "ok"


def test_a_cache_server_that_dies_is_no_engine():
    started = lmcache(0, "Starting LMCache HTTP server on http://127.0.0.1:8080", "INFO")
    assert alarms(report_on(started, READY, "Fatal Python error: Aborted\n")) == ["server-crashed"]
