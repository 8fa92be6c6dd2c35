"""What reading a large log costs, against `grep -cE` on the same file, with the fault on its last lines.

The target is held against a grep for five words. A grep for all the fragments that kvdoctor knows is shown beside it.
The logs repeat the serving lines of a recorded vLLM with LMCache. CPU is user plus system time of the whole command.
"""

import json
import re
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

from benchmarks.harness import ROOT, Scoreboard, installed_kvdoctor, run, side_by_side
from kvdoctor.upstream.signatures import built_in_signatures

RECORDED = ROOT / "tests/data/captures/vllm-0.32.0/lmcache-inprocess-0.5.6-redis-healthy/vllm.log"
READY = b"Application startup complete"
FAULT = b"[2026-03-02 10:00:00,000] LMCache WARNING: HealthMonitor: System unhealthy, entering degraded mode\n"
FAULT_CHECK = "cache-degraded"
ERROR = b"(EngineCore pid=7) ERROR 03-02 10:00:00 [serving.py:77] Request cmpl-%08x failed after %d ms\n"
FIVE_WORDS = "ERROR|CRITICAL|Traceback|unhealthy|[Ff]ailed"
MEGABYTE = 10**6
MOST_TIMES_GREP, MOST_MIB = 8, 100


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
    return board.exit_status


if __name__ == "__main__":
    sys.exit(main())
