"""What reading a large log costs, against `grep -cE` on the same file, with the fault on its last lines.

The target is held against a grep for five words. A grep for all the fragments that kvdoctor knows is shown beside it.
The logs repeat the serving lines of a recorded vLLM with LMCache. CPU is user plus system time of the whole command.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from kvdoctor.upstream.signatures import built_in_signatures

ROOT = Path(__file__).parents[1]
RECORDED = ROOT / "tests/data/captures/vllm-0.32.0/lmcache-inprocess-0.5.6-redis-healthy/vllm.log"
READY = b"Application startup complete"
FAULT = b"[2026-03-02 10:00:00,000] LMCache WARNING: HealthMonitor: System unhealthy, entering degraded mode\n"
FAULT_CHECK = "cache-degraded"
ERROR = b"(EngineCore pid=7) ERROR 03-02 10:00:00 [serving.py:77] Request cmpl-%08x failed after %d ms\n"
FIVE_WORDS = "ERROR|CRITICAL|Traceback|unhealthy|[Ff]ailed"
MEGABYTE, MIB = 10**6, 2**20
MOST_TIMES_GREP, MOST_MIB = 8, 100


class Cost(NamedTuple):
    cpu_seconds: float
    peak_mib: float
    output: bytes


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


def run(command: list[str]) -> Cost:
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    assert process.stdout
    with process.stdout:
        output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / MIB, output)


def measure(path: Path, repeats: int) -> tuple[Cost, Cost]:
    """The cheapest of several runs of kvdoctor, and of grep."""
    command = [sys.executable, "-m", "kvdoctor", "check", str(path), "--format", "json"]
    pairs = [(run(command), run(["grep", "-cE", FIVE_WORDS, str(path)])) for _ in range(repeats)]
    return min(ours for ours, _ in pairs), min(grep for _, grep in pairs)


def grep_all_fragments(path: Path) -> Cost:
    fragments = {fragment for signature in built_in_signatures().lines for fragment in signature.find}
    pattern = "|".join(re.sub(r"[][(){}.*+?|^$\\]", r"\\\g<0>", fragment) for fragment in sorted(fragments))
    return run(["grep", "-cE", pattern, str(path)])


def main() -> int:
    print(
        f"{'log':<28}{'kvdoctor':>10}{'grep':>9}{'ratio':>7}{'memory':>11}  at most {MOST_TIMES_GREP}x, {MOST_MIB} MiB"
    )
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        # An installed kvdoctor has its bytecode, which the first run writes here.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = folder
        path = Path(folder, "vllm.log")
        for megabytes, with_errors, repeats in ((100, False, 5), (100, True, 3), (1000, False, 1)):
            write_log(path, megabytes, with_errors)
            ours, grep = measure(path, repeats)
            ratio = ours.cpu_seconds / grep.cpu_seconds
            named = FAULT_CHECK in [finding["check"] for finding in json.loads(ours.output)["findings"]]
            met = named and ratio <= MOST_TIMES_GREP and ours.peak_mib <= MOST_MIB
            missed |= not met
            name = f"{megabytes} MB" + (", a quarter errors" if with_errors else "")
            verdict = "ok" if met else "MISSED" if named else "FAULT NOT FOUND"
            cpu = f"{ours.cpu_seconds:8.2f} s{grep.cpu_seconds:7.2f} s{ratio:6.1f}x"
            print(f"{name:<28}{cpu}{ours.peak_mib:7.0f} MiB  {verdict}")
            same_job = grep_all_fragments(path).cpu_seconds
            print(f"{'  grep for all fragments':<38}{same_job:7.2f} s{ours.cpu_seconds / same_job:6.1f}x")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
