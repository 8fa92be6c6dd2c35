"""Record memory histories of a real Redis under several loads and of a shared-memory pool, each in its own cgroup.

Needs root, cgroup v1 and about four minutes:

    scripts/in-lab .venv/bin/python -m scripts.record_traces FOLDER [NAME...]
"""

import csv
import math
import os
import random
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import redis

from tests.real import lab

LIMIT = 128 * 2**20
VALUE_BYTES = 60_000
SECONDS = 230
COLUMNS = ("t_s", "usage_bytes", "working_set_bytes", "anon_bytes", "shmem_bytes", "file_bytes", "limit_bytes")
EXPIRY_COLUMNS = ("ttl_s", "expired_keys")
POOL_BYTES = 88 * 2**20
# It holds other memory too, and touches its pool a little at a time.
POOL = f"""
import mmap, os, time
beside, pool = os.urandom(20 * 2**20), mmap.mmap(-1, {POOL_BYTES})
for page in range(0, {POOL_BYTES}, 2**20):
    pool[page : page + 2**20] = os.urandom(2**20)
    time.sleep(1.3)
time.sleep({SECONDS})
"""


class Load(NamedTuple):
    description: str
    rate: Callable[[int], float]
    """The share of the limit that is written in each second."""
    expiry: int | None = None
    flush_every: int | None = None
    maxmemory: int = 0


LOADS = {
    "redis_accelerating": Load("writes that keep getting faster", lambda t: t / 16_000),
    "redis_late_leak": Load(
        "a quick fill, 80 s idle, then steady writes", lambda t: 0.04 * (t < 10) + 0.005 * (t > 90)
    ),
    "redis_daily_wave": Load("writes whose rate swings widely", lambda t: 0.005 * (1 + math.sin(t / 7))),
    "redis_rare_bursts": Load("bursts at random times", lambda t: 0.04 * (random.Random(t).random() < 0.15)),
    "redis_expiring": Load("steady writes of keys that expire after 25 s", lambda t: 0.024, expiry=25),
    "redis_long_ttl": Load("steady writes of keys that expire after 110 s", lambda t: 0.0062, expiry=110),
    "redis_ttl_too_long": Load("steady writes of keys that expire after 600 s", lambda t: 0.0062, expiry=600),
    "redis_flushed": Load("steady writes, all flushed every 30 s", lambda t: 0.022, flush_every=30),
    "redis_working_set": Load("writes that die away as a working set fills", lambda t: 0.016 * math.exp(-t / 45)),
    "redis_noeviction": Load(
        "maxmemory at 85% of the limit, and no eviction", lambda t: 0.006, maxmemory=LIMIT * 85 // 100
    ),
}


def read_cgroup(folder: Path) -> list[int]:
    stat = {name: int(value) for name, value in map(str.split, (folder / "memory.stat").read_text().splitlines())}
    usage, shared = int((folder / "memory.usage_in_bytes").read_text()), stat["total_shmem"]
    return [usage, usage - stat["total_inactive_file"], stat["total_rss"], shared, stat["total_cache"] - shared, LIMIT]


def write_for_a_second(client: redis.Redis, load: Load, second: int) -> None:
    if load.flush_every and second % load.flush_every == 0:
        client.flushall()
        client.memory_purge()
    for index in range(round(load.rate(second) * LIMIT / VALUE_BYTES)):
        client.set(f"{second}:{index}", os.urandom(VALUE_BYTES), ex=load.expiry)


def record(name: str, load: Load, folder: Path) -> list[Any]:
    """Write one trace, and return its row of the index."""
    with (
        lab.MemoryCgroup(LIMIT) as cgroup,
        lab.Redis({"maxmemory": load.maxmemory}, cgroup=cgroup) as server,
        (folder / f"{name}.csv").open("w", newline="") as file,
    ):
        writer, began = csv.writer(file, lineterminator="\n"), time.monotonic()
        writer.writerow(COLUMNS + EXPIRY_COLUMNS)
        for second in range(1, SECONDS):
            try:
                write_for_a_second(server.client, load, second)
                info = server.client.info()
            except redis.OutOfMemoryError:
                pass
            except redis.ConnectionError:
                break
            time.sleep(max(0, began + second - time.monotonic()))
            figures = read_cgroup(cgroup.path)
            if cgroup.oom_kills():
                break
            ttl = info.get("db0", {}).get("avg_ttl", 0) / 1000
            writer.writerow([f"{time.monotonic() - began:.2f}", *figures, ttl or "", info["expired_keys"]])
        killed_at = f"{time.monotonic() - began:.1f}" if cgroup.oom_kills() else ""
    return [name, "yes" if killed_at else "no", killed_at, load.maxmemory or "", f"Redis: {load.description}"]


def record_pool(name: str, folder: Path) -> list[Any]:
    with (
        lab.MemoryCgroup(LIMIT) as cgroup,
        subprocess.Popen(cgroup.wrap([sys.executable, "-S", "-c", POOL])) as process,
        (folder / f"{name}.csv").open("w", newline="") as file,
    ):
        writer, began = csv.writer(file, lineterminator="\n"), time.monotonic()
        writer.writerow(COLUMNS)
        for second in range(1, SECONDS):
            time.sleep(max(0, began + second - time.monotonic()))
            writer.writerow([f"{time.monotonic() - began:.2f}", *read_cgroup(cgroup.path)])
        process.kill()
        killed = cgroup.oom_kills()
    return [name, "yes" if killed else "no", "", POOL_BYTES, "A shared-memory pool of a declared size, filled slowly"]


def main() -> None:
    folder, names = Path(sys.argv[1]), sys.argv[2:] or [*LOADS, "shm_pool"]
    folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(names)) as pool, (folder / "index.csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(("name", "killed", "t_kill_s", "declared_cap_bytes", "description"))
        writer.writerows(
            pool.map(
                lambda name: record(name, LOADS[name], folder) if name in LOADS else record_pool(name, folder), names
            )
        )


if __name__ == "__main__":
    main()
