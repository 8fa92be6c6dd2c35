"""The form in which a real log was exported does not change the verdict."""

import json
from functools import cache
from itertools import chain, zip_longest

import pytest

from kvdoctor.inputs.logs.scanning import looks_like_log, scan
from tests.inputs.logs.exports import EXPORTS, WITH_STREAMS, stamped
from tests.support import CAPTURES, alarms, report_of

HEALTHY = "vllm-0.32.0/lmcache-inprocess-0.5.6-redis-healthy/vllm.log"
STORE_DOWN = "vllm-0.32.0/lmcache-inprocess-0.5.6-redis-killed/vllm.log"
IMPORT_ERROR = "vllm-0.32.0/lmcache-inprocess-0.5.7.post1-import-error/vllm.log"
BEGAN = 1798177200


def lines_of(capture):
    return (CAPTURES / capture).read_bytes().decode().replace("\r", "").rstrip("\n").split("\n")


def timed(lines):
    return [(BEGAN + number / 4, *line) for number, line in enumerate(lines)]


def of_pod(pod, *captures):
    return [(pod, line) for capture in captures for line in lines_of(capture)]


@cache
def plain_verdict(*captures):
    return alarms(report_of({"a.log": "".join(f"{line}\n" for _, line in of_pod("", *captures))}))


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize(
    ("captures", "is_faulty"),
    [((HEALTHY,), False), ((HEALTHY, IMPORT_ERROR), True)],
)
def test_the_verdict_is_that_of_the_plain_log(export, captures, is_faulty):
    text = EXPORTS[export](timed(of_pod("chat-a", *captures)))
    assert looks_like_log(text)
    assert alarms(report_of({"export.log": text})) == plain_verdict(*captures)
    assert bool(plain_verdict(*captures)) is is_faulty


@pytest.mark.parametrize("export", WITH_STREAMS)
def test_one_pods_start_cures_nothing_in_another(export):
    pods = of_pod("chat-a", STORE_DOWN), of_pod("chat-b", HEALTHY), of_pod("chat-c", IMPORT_ERROR)
    mixed = filter(None, chain.from_iterable(zip_longest(*pods)))
    report = report_of({"export.log": EXPORTS[export](timed(mixed))})
    assert sorted(alarms(report)) == sorted(plain_verdict(STORE_DOWN) + plain_verdict(IMPORT_ERROR))
    assert len({finding.subject for finding in report.findings if finding.severity != "info"}) == 2


def test_a_long_log_that_is_newest_first_keeps_the_files_line_numbers():
    routine = [("chat-a", "INFO 12-25 05:44:00 [a.py:1] " + "working " * 20)] * 12_000
    lines = timed([*of_pod("chat-a", HEALTHY), *routine, *of_pod("chat-a", STORE_DOWN)])[::-1]
    data = stamped(lines).encode()
    (engine,) = scan((data[at : at + 2**19] for at in range(0, len(data), 2**19)), "a.log", ".")
    (fault,) = engine.logged("remote-store-down")
    assert "Error 111" in lines[fault.origin.line - 1][2] and fault.time == lines[fault.origin.line - 1][0]


def test_a_loggers_own_json_keeps_its_level_and_traceback():
    traceback = 'Traceback (most recent call last):\n  File "/site-packages/kv/pool.py", line 1, in take\nqueue.Empty'
    line = json.dumps(
        {"asctime": "2026-03-02 10:00:00", "levelname": "ERROR", "message": "Lost", "exc_info": traceback}
    )
    (process,) = scan([line.encode()], "a.log", ".")
    assert [event.fields["message"] for event in process.events] == ["Lost", "queue.Empty"]
    assert process.events[1].traceback.modules == ("kv.pool",)


@pytest.mark.parametrize(
    "text",
    [
        '{"apiVersion": "v1", "kind": "List", "items": [{"message": "Back-off", "time": "2026-03-02T10:00:00Z"}]}',
        '{"timestamp": 1772445600000, "prompt": "Hello", "input_length": 12}\n' * 3,
        '{"time": "2026-03-02T10:00:00Z", "message": "Why is CUDA out of memory?"}\n' * 3,
        "time,used\n2026-03-02,12\n",
        "1: first\n2: second\n3: third\n",
    ],
)
def test_other_data_is_no_log(text):
    assert not looks_like_log(text)


@pytest.mark.parametrize("export", EXPORTS)
def test_lines_may_end_in_a_carriage_return_alone(export):
    text = EXPORTS[export](timed(of_pod("chat-a", IMPORT_ERROR))).replace("\r\n", "\n").replace("\n", "\r")
    assert alarms(report_of({"export.log": text})) == plain_verdict(IMPORT_ERROR)
