"""What reading a large log costs, against `grep -cE` on the same file, with the fault on its last lines.

The target is held against a grep for five words. A grep for all the fragments that kvdoctor knows is shown beside it.
The logs repeat the serving lines, or the start-up, of a recorded vLLM with LMCache.
CPU is user plus system time of the whole command.
"""

import json
import random
import re
import string
import sys
import tempfile
from collections.abc import Callable
from itertools import chain, cycle, islice
from pathlib import Path

from benchmarks.harness import ROOT, Scoreboard, installed_kvdoctor, run, side_by_side
from kvdoctor.products.signatures import built_in_signatures

RECORDED = ROOT / "tests/data/captures/vllm-0.32.0/lmcache-inprocess-0.5.6-redis-healthy/vllm.log"
READY = b"Application startup complete"
FAULT = b"[2026-03-02 10:00:00,000] LMCache WARNING: HealthMonitor: System unhealthy, entering degraded mode\n"
FAULT_CHECK = "cache-degraded"
ERROR = b"(EngineCore pid=7) ERROR 03-02 10:00:00 [serving.py:77] Request cmpl-%08x failed after %d ms\n"
FIVE_WORDS = "ERROR|CRITICAL|Traceback|unhealthy|[Ff]ailed"
MEGABYTE = 10**6
MOST_TIMES_GREP, MOST_TIMES_GREP_IN_A_LOOP, MOST_MIB = 4, 8, 100


def write_log(path: Path, megabytes: int, with_errors: bool) -> None:
    start, _, rest = RECORDED.read_bytes().partition(READY)
    lines = list(islice(cycle(rest.splitlines(keepends=True)[1:]), 4000))
    if with_errors:
        lines[::4] = [ERROR % (number * 7919, number) for number in range(len(lines) // 4)]
    block = b"".join(lines)
    with path.open("wb") as file:
        file.write(start + READY + b".\n")
        while file.tell() < megabytes * MEGABYTE:
            file.write(block)
        file.write(FAULT)


def write_crash_loop(path: Path, megabytes: int) -> None:
    start_up = RECORDED.read_bytes().partition(READY)[0] + READY + b".\n"
    path.write_bytes(start_up * (megabytes * MEGABYTE // len(start_up)) + FAULT)


def with_prefix(number: int, line: bytes) -> bytes:
    return b"[pod/vllm-%d/engine] 2026-03-02T10:00:00.%09dZ %s" % (number % 3, number, line)


def as_json(number: int, line: bytes) -> bytes:
    record = {"log": line.decode(), "stream": "stdout", "time": f"2026-03-02T10:00:00.{number:09}Z"}
    return json.dumps(record).encode() + b"\n"


def with_other_ids(_: int, line: bytes) -> bytes:
    return re.sub(rb"cmpl-[0-9a-f-]+", lambda _: bytes(random.choices(string.ascii_letters.encode(), k=20)), line)


def write_export(path: Path, megabytes: int, form: Callable[[int, bytes], bytes]) -> None:
    start, _, rest = RECORDED.read_bytes().partition(READY)
    lines = chain((start + READY + b".\n").splitlines(keepends=True), cycle(rest.splitlines(keepends=True)[1:]))
    with path.open("wb") as file:
        for number, line in enumerate(lines):
            if file.tell() >= megabytes * MEGABYTE:
                file.write(form(number, FAULT))
                return
            file.write(form(number, line))


def all_fragments() -> str:
    fragments = {fragment for signature in built_in_signatures().lines for fragment in signature.find}
    return "|".join(re.sub(r"[][(){}.*+?|^$\\]", r"\\\g<0>", fragment) for fragment in sorted(fragments))


def measure(board: Scoreboard, path: Path, repeats: int, most_times: int | None) -> None:
    ours, grep = side_by_side(
        [installed_kvdoctor(), "check", path, "--format=json"], ["grep", "-cE", FIVE_WORDS, path], repeats=repeats
    )
    checks = [finding["check"] for finding in json.loads(ours.output)["findings"]]
    board.require("the fault is named", FAULT_CHECK in checks)
    board.show("grep for five words, CPU", grep.cpu_seconds, "s")
    board.show("grep for all fragments, CPU of one run", run(["grep", "-cE", all_fragments(), path]).cpu_seconds, "s")
    board.show("kvdoctor, CPU", ours.cpu_seconds, "s")
    board.show("against grep for five words", ours.cpu_seconds / grep.cpu_seconds, "x", most=most_times)
    board.show("kvdoctor, peak memory", ours.peak_mib, "MiB", most=MOST_MIB)


def main() -> int:
    board = Scoreboard()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "vllm.log")
        for megabytes, with_errors, repeats in ((100, False, 9), (100, True, 9), (1000, False, 3)):
            print(f"A log of {megabytes:,} MB{', a quarter of it errors' if with_errors else ''}, median of {repeats}")
            write_log(path, megabytes, with_errors)
            measure(board, path, repeats, None if with_errors else MOST_TIMES_GREP)
        print("A log of 100 MB that repeats one start-up, median of 9")
        write_crash_loop(path, 100)
        measure(board, path, 9, MOST_TIMES_GREP_IN_A_LOOP)
        for name, form in (("three pods' prefixes", with_prefix), ("JSON", as_json), ("other ids", with_other_ids)):
            print(f"A log of 100 MB with {name}, median of 3")
            write_export(path, 100, form)
            measure(board, path, 3, None)
    return board.exit_status


if __name__ == "__main__":
    sys.exit(main())
