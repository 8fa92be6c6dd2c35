"""`kvdoctor traffic` on Mooncake's conversation trace, beside kvcache-simulator.

The trace is FAST25-release/traces/conversation_trace.jsonl in github.com/kvcache-ai/Mooncake (Qin et al., FAST 2025;
Apache-2.0). MOONCAKE_TRACE names a copy of it, plain or gzipped.
"""

import gzip
import json
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import Scoreboard, install, installed_kvdoctor, run, side_by_side

SIMULATOR = "kvcache-simulator==0.1.3"
BLOCK_TOKENS = 512
KNOWN_PERCENTAGES = {1_000: 4.5, 10_000: 21.6, 50_000: 36.2}
"""By blocks of cache, from independent simulators, which also keep partial blocks."""
KNOWN_CEILING = 37.4
COPIES = 10
MOST_CPU_SHARE = 0.25
MOST_MIB = 150


def write_copies(trace: Path, path: Path) -> int:
    """Each copy has ids of its own. Returns the number of requests."""
    data = trace.read_bytes()
    rows = [json.loads(line) for line in (gzip.decompress(data) if trace.suffix == ".gz" else data).splitlines()]
    ids, span = 1 + max(max(row["hash_ids"]) for row in rows), 1 + rows[-1]["timestamp"]
    with path.open("w") as file:
        for copy in range(COPIES):
            for row in rows:
                moved = {
                    "timestamp": row["timestamp"] + copy * span,
                    "hash_ids": [i + copy * ids for i in row["hash_ids"]],
                }
                print(json.dumps(row | moved), file=file)
    return COPIES * len(rows)


def main() -> int:
    if not os.environ.get("MOONCAKE_TRACE"):
        sys.exit(__doc__)
    board, trace = Scoreboard(), Path(os.environ["MOONCAKE_TRACE"]).absolute()
    traffic = [installed_kvdoctor(), "traffic", "--format=json"]
    capacities = [f"--capacity={blocks * BLOCK_TOKENS}" for blocks in KNOWN_PERCENTAGES]

    print("Hit rates, each within a point of other simulators'")
    result = json.loads(run([*traffic, trace, *capacities]).output)
    rates = {
        f"{blocks:,} blocks": (known, point["hit_rate"])
        for (blocks, known), point in zip(KNOWN_PERCENTAGES.items(), result["curve"], strict=True)
    }
    for size, (known, rate) in (rates | {"unbounded": (KNOWN_CEILING, result["ceiling"])}).items():
        board.require(f"{size}: {rate:.1%} against {known}%", abs(100 * rate - known) <= 1)

    print(f"The trace {COPIES} times over, median of 3")
    simulator = install("kvcache-simulator", SIMULATOR) / "kvcache-simulator"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.jsonl")
        requests = write_copies(trace, path)
        theirs = [
            simulator,
            "run",
            "--trace",
            path,
            "--model=deepseek-v3",
            f"--block-size={BLOCK_TOKENS}",
            "--no-progress",
        ]
        ours, peer = side_by_side([*traffic, path], theirs, repeats=3)
        named = run([*traffic, path, *capacities])
    board.require("every request is replayed", json.loads(ours.output)["requests"] == requests)
    board.show("kvcache-simulator, CPU", peer.cpu_seconds, "s")
    board.show("kvcache-simulator, peak memory", peer.peak_mib, "MiB")
    board.show("kvdoctor, CPU", ours.cpu_seconds, "s")
    board.show("against kvcache-simulator", ours.cpu_seconds / peer.cpu_seconds, "x", most=MOST_CPU_SHARE)
    board.show("kvdoctor, peak memory", ours.peak_mib, "MiB", most=MOST_MIB)
    board.show("kvdoctor with three named capacities, CPU of one run", named.cpu_seconds, "s")
    return board.exit_status


if __name__ == "__main__":
    sys.exit(main())
