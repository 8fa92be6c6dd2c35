"""Reading logs as they are really saved: in blocks, with prefixes, tracebacks, restarts and floods."""

import pytest

from kvdoctor.inputs.logs.scanning import scan
from kvdoctor.model import UNEXPLAINED
from tests.support import alarms, found, report_of

START = "INFO 03-02 10:00:00 [api_server.py:1] vLLM API server version 0.23.0\n"
READY = "INFO:     Application startup complete.\n"
ANSWERED = 'INFO:     10.0.0.1:4000 - "POST /v1/completions HTTP/1.1" 200 OK\n'
SITE = "/opt/venv/lib/python3.12/site-packages"
OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.\n"
NO_EXTENSION = "LMCache WARNING: lmcache.cuda_ops compiled extension not found; CudaDeviceOps stays on the baseline\n"


def crash(exception, *files, prefix="ERROR 03-02 10:00:09 [core.py:708] "):
    frames = [line for file in files for line in (f'  File "{SITE}/{file}", line 7, in run', "    work()")]
    lines = ["EngineCore failed to start.", "Traceback (most recent call last):", *frames, exception]
    return "".join(f"{prefix}{line}\n" for line in lines)


def report_on_log(text):
    return report_of({"engine.log": text})


def events_of(*blocks):
    return [event for component in scan(blocks, "a.log", ".") for event in component.events]


@pytest.mark.parametrize(
    "prefix",
    ["", "chat-1  | ", "2026-03-02T10:00:00.123456789Z stderr F ", "Mar 02 10:00:00 gpu1 vllm[81]: ", "\x1b[1;36m"],
)
def test_collectors_prefixes_change_nothing(prefix):
    log = START + crash("ModuleNotFoundError: No module named 'vllm.attention'", "vllm/a.py", "lmcache/b.py")
    report = report_on_log("".join(prefix + line for line in log.splitlines(keepends=True)))
    assert alarms(report) == ["packages-mismatched", "engine-crashed"]
    assert "LMCache imports vllm.attention, which vLLM 0.23.0 does not have" in report.findings[0].summary


@pytest.mark.parametrize("size", [1, 7, 64, 300])
def test_block_boundaries_change_nothing(size):
    data = (START + crash(OUT_OF_MEMORY.strip(), "vllm/a.py", "lmcache/v1/pool.py")).encode()
    whole = events_of(data)
    assert "connector-out-of-memory" in [event.signature for event in whole]
    assert events_of(*(data[start : start + size] for start in range(0, len(data), size))) == whole


def test_the_frames_decide_between_host_and_gpu_memory():
    error = "RuntimeError: CUDA error: out of memory"
    pinning = crash(error, "lmcache/pool.py").replace("work()", "torch.empty(size, pin_memory=True)")
    assert alarms(report_on_log(START + pinning))[0] == "host-allocation-failed"
    assert alarms(report_on_log(START + crash(error, "vllm/runner.py")))[0] == "gpu-out-of-memory"


def test_an_old_traceback_says_nothing_of_a_later_line():
    routine = "INFO 03-02 10:01:00 [a.py:1] working\n" * 20
    log = START + crash("KeyError: 1", "lmcache/pool.py") + routine + OUT_OF_MEMORY
    assert "cuda-out-of-memory" in [event.signature for event in events_of(log.encode())]


@pytest.mark.parametrize(
    ("exception", "file", "mismatch"),
    [
        ("AttributeError: 'Request' object has no attribute 'mm_hashes'", "lmcache/integration/vllm/utils.py", True),
        ("TypeError: f() got an unexpected keyword argument 'blocks'", "vllm/kv_connector/v1/multi.py", True),
        ("ImportError: cannot import name 'cdiv' from 'vllm.utils'", "lmcache/integration/vllm/utils.py", True),
        ("AttributeError: 'NoneType' object has no attribute 'lookup'", "lmcache/integration/vllm/utils.py", False),
        ("AttributeError: 'Request' object has no attribute 'mm_hashes'", "vllm/entrypoints/chat.py", False),
    ],
)
def test_only_errors_at_the_connectors_boundary_are_a_version_mismatch(exception, file, mismatch):
    report = report_on_log(START + crash(exception, "vllm/core.py", file))
    assert bool(found(report, "packages-mismatched")) == mismatch
    assert mismatch or exception in found(report, "engine-crashed").summary


@pytest.mark.parametrize("module", ["deep_ep", "triton.language.extra"])
def test_a_failed_import_that_the_engine_survives_is_no_alarm(module):
    line = f"ERROR 03-02 10:00:01 [config.py:9] ModuleNotFoundError: No module named '{module}'\n"
    assert alarms(report_on_log(START + line))
    assert report_on_log(START + line + READY).findings == []


def test_a_fault_ends_when_the_next_run_is_ready():
    assert alarms(report_on_log(START + OUT_OF_MEMORY + START)) == ["gpu-out-of-memory"]
    assert alarms(report_on_log(START + OUT_OF_MEMORY + START + READY)) == []


def test_a_clean_restart_is_no_finding():
    assert report_on_log(START + READY + START + READY).findings == []


def test_a_warning_on_import_belongs_to_the_run_that_follows():
    assert alarms(report_on_log(NO_EXTENSION + START + READY)) == ["binary-mismatch"]
    assert alarms(report_on_log(NO_EXTENSION + START + READY + START + READY)) == []


def test_an_unknown_message_of_many_lines_is_one_error_with_its_place():
    log = crash("KeyError: 'layer'\nERROR 03-02 10:00:09 [core.py:708] See the manual.", "vllm/worker.py")
    (event,) = [event for event in events_of(log.encode()) if event.signature == UNEXPLAINED]
    assert event.fields == {"message": "KeyError: 'layer'", "exception": "yes", "place": "vllm/worker.py in run"}


def test_a_rare_fault_is_found_on_its_line_in_a_flood_of_errors():
    flood = b"ERROR 03-02 10:00:00 [serving.py:7] Request failed\n" * 10_000
    events = events_of(*[flood] * 6, flood + OUT_OF_MEMORY.encode() + flood)
    assert [event.origin.line for event in events if event.signature == "cuda-out-of-memory"] == [70_001]
    assert len(events) == 2


def test_a_fragment_that_has_stopped_flooding_is_read_in_full_again():
    flood = b"ERROR 03-02 10:00:00 [serving.py:7] Request failed\n" * 20_000
    calm = b"INFO 03-02 10:00:01 [serving.py:9] Request done\n" * 1000
    errors = [f"ERROR 03-02 10:00:02 [serving.py:7] {'x' * length} broke\n".encode() for length in range(1, 21)]
    events = events_of(flood, flood, calm + calm.join(errors))
    assert [event.origin.line for event in events[1:]] == [40_000 + 1001 * number for number in range(1, 21)]


def test_memory_does_not_grow_with_the_kinds_of_error():
    words = [f"ERROR: {'x' * (n % 40)} {'y' * (n // 40)} went wrong\n".encode() for n in range(800)]
    assert len(events_of(b"".join(words))) == 50


def test_a_program_that_holds_a_message_is_not_a_log():
    program = 'import sys\n\nKNOWN = ["Too many open files", "No available memory for the cache blocks"]\n'
    assert report_of({"triage.py": program}).findings == []
    assert alarms(report_of({"paste.txt": program + START + OUT_OF_MEMORY}))


def test_sigterm_is_a_fault_only_before_the_server_is_ready():
    stopped = "KeyboardInterrupt: terminated\n"
    assert alarms(report_on_log(START + READY + stopped)) == []
    assert alarms(report_on_log(START + READY + START + stopped)) == ["start-interrupted"]


def test_an_unknown_exception_is_an_alarm_unless_the_server_went_on():
    traceback = f'Traceback (most recent call last):\n  File "{SITE}/vllm/config.py", line 7, in load\nKeyError: 7\n'
    assert "vllm/config.py in load" in found(report_on_log(START + traceback), "log-ends-in-exception").fix
    assert alarms(report_on_log(START + READY + traceback)) == ["unexplained-error"]
    assert alarms(report_on_log(START + READY + traceback + ANSWERED * 5)) == []
    assert alarms(report_on_log(START + traceback + READY)) == []
