"""What the agent costs: memory, CPU a cycle, scrape time beside a hung target, and growth over many cycles.

The targets replay pages recorded from vLLM, the MP server and Redis, so the agent does its real work.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

import httpx

from benchmarks.harness import Scoreboard, installed_kvdoctor
from kvdoctor.app.options import Options
from kvdoctor.inputs.intake import Document
from kvdoctor.inputs.readings.redis_info import read_info
from kvdoctor.model import Origin, Reading, Resource, Snapshot, Usage
from kvdoctor.model.units import MIB
from kvdoctor_exporters.agent import Agent, AgentSettings
from tests.exporters.stand_ins import Scripted, Target, log_entries, value, wait_for
from tests.support import CAPTURES

ROUND_TRIP = CAPTURES / "vllm-0.32.0/lmcache-mp-round-trip"
MP_SERVER = CAPTURES / "lmcache-mp-server-0.5.7.post1/healthy-endpoints"
WARM_CYCLES, TIMED_CYCLES, SCRAPES = 10, 50, 200
MANY_TARGETS, MANY_WARM_CYCLES, MANY_TIMED_CYCLES = 100, 18, 24
"""A cycle costs most once each engine's trend has all of its intervals."""
SOAK_WARM_CYCLES, SOAK_CYCLES, CYCLES_PER_LIFE = 1000, 10_000, 4


def recorded_targets() -> tuple[Target, Target, Target]:
    routes = {f"/{name}": (MP_SERVER / f"{name}.json").read_text() for name in ("status", "config", "quota", "env")}
    return (
        Target({"/metrics": (ROUND_TRIP / "vllm-metrics-5.prom").read_text(), "/health": ""}),
        Target({"/metrics": (ROUND_TRIP / "metrics-5.prom").read_text(), **routes}),
        Target({"INFO": (ROUND_TRIP / "redis-info.txt").read_text()}),
    )


@contextlib.contextmanager
def serving(
    urls: list[str], variables: dict[str, str], interval: str = "0.2s", more: Sequence[str] = ()
) -> Iterator[tuple[subprocess.Popen[bytes], httpx.Client]]:
    command = [installed_kvdoctor(), "serve", "--listen=127.0.0.1:0", f"--interval={interval}", "--no-follow", *more]
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        process = subprocess.Popen([*command, *(f"--url={url}" for url in urls)], cwd=folder, stderr=log, env=variables)
        try:
            lines = wait_for(lambda: Path(log.name).read_text().rpartition("\n")[0], "the agent to start")
            with httpx.Client(base_url=log_entries(lines, "started")[0]["url"], trust_env=False) as client:
                yield process, client
        finally:
            process.kill()
            process.wait()


def page_after(client: httpx.Client, cycles: float) -> str:
    while value(page := client.get("/metrics").text, "kvdoctor_cycles_total") < cycles:
        time.sleep(1)
    return page


def live_agent(board: Scoreboard, with_otlp: bool) -> None:
    engine, server, store = recorded_targets()
    with engine, server, store, Target({"/v1/metrics": ""}) as collector:
        variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_METRIC_EXPORT_INTERVAL": "800"}
        urls = [engine.url, server.url, f"redis://{store.address}"]
        with serving(urls, variables if with_otlp else {}) as (process, client):
            first = page_after(client, WARM_CYCLES)
            last = page_after(client, WARM_CYCLES + TIMED_CYCLES)
            assert len(json.loads(client.get("/report").text)["examined"]) == len(urls)
            server.fault = "hang"
            wait_for(lambda: server.connections, "the target to hang")
            slowest = 0.0
            for _ in range(SCRAPES):
                slowest = max(slowest, client.get("/metrics").elapsed.total_seconds())
                time.sleep(0.01)
            began = time.monotonic()
            process.terminate()
            process.wait()
            ending = time.monotonic() - began
    print("Three targets" + (", with OTLP" if with_otlp else ""))
    board.show("resident memory", value(last, "process_resident_memory_bytes") / MIB, "MiB", most=64)
    board.show("CPU a cycle", milliseconds_a_cycle(first, last), "ms", most=50)
    board.show(f"slowest of {SCRAPES} scrapes beside a hung target", slowest * 1000, "ms", most=100)
    board.show("SIGTERM to exit", ending, "s", most=2)


def many_targets(board: Scoreboard) -> None:
    page = (ROUND_TRIP / "vllm-metrics-5.prom").read_text()
    with contextlib.ExitStack() as stack:
        engines = [stack.enter_context(Target({"/metrics": page, "/health": ""})) for _ in range(MANY_TARGETS)]
        _, client = stack.enter_context(serving([each.url for each in engines], {}, interval="2s"))
        first = page_after(client, MANY_WARM_CYCLES)
        last = page_after(client, MANY_WARM_CYCLES + MANY_TIMED_CYCLES)
        examined = len(json.loads(client.get("/report").text)["examined"])
    print(f"{MANY_TARGETS} engines")
    board.require("all are examined", examined == MANY_TARGETS)
    board.show("resident memory", value(last, "process_resident_memory_bytes") / MIB, "MiB")
    board.show("CPU a cycle", milliseconds_a_cycle(first, last), "ms", most=300)


def sidecar(board: Scoreboard) -> None:
    page = (ROUND_TRIP / "vllm-metrics-5.prom").read_text()
    with (
        Target({"/metrics": page, "/health": ""}) as engine,
        serving([engine.url], {}, interval="1ms", more=["--timeout=5s"]) as (_, client),
    ):
        first = page_after(client, SOAK_WARM_CYCLES)
        last = page_after(client, SOAK_WARM_CYCLES + SOAK_CYCLES)
    before, after = (value(each, "process_resident_memory_bytes") / MIB for each in (first, last))
    print(f"The sidecar of one engine, over {SOAK_CYCLES:,} cycles")
    board.require("it reads the engine", len(engine.requests) > SOAK_CYCLES / 2)
    board.show("resident memory", after, "MiB", most=48)
    board.show("growth of resident memory", after - before, "MiB", most=1)


def milliseconds_a_cycle(first: str, last: str) -> float:
    cpu, cycles = (
        value(last, name) - value(first, name) for name in ("process_cpu_seconds_total", "kvdoctor_cycles_total")
    )
    return cpu / cycles * 1000


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def soak(board: Scoreboard) -> None:
    """Three full stores at a time, each replaced every few cycles, so that findings keep opening and clearing."""
    info = "redis_version:7.0.0\nused_memory:1000\nmaxmemory:1000\nmaxmemory_policy:noeviction\n"
    cycles = count()

    def read() -> Snapshot:
        snapshot, cycle = Snapshot(), next(cycles)
        for slot in range(3):
            name = f"store-{slot}-{(cycle + slot) // CYCLES_PER_LIFE}"
            store = read_info(Document(name, "live", info), time.time())
            store.name = store.workload = name
            store.usage = [Usage(Resource.CONTAINER_MEMORY, Origin(name), 1e9, [Reading(time.time(), cycle)])]
            snapshot.components.append(store)
        return snapshot

    agent = Agent([Scripted(read)], Options(), AgentSettings(), [lambda transition: None])
    with Path(os.devnull).open("w") as nowhere, contextlib.redirect_stderr(nowhere):
        for _ in range(SOAK_WARM_CYCLES):
            agent.cycle()
        before = resident_bytes()
        transitions = sum(len(agent.cycle().transitions) for _ in range(SOAK_CYCLES))
    print(f"{SOAK_CYCLES:,} cycles with {transitions:,} transitions")
    board.show("growth of resident memory", (resident_bytes() - before) / MIB, "MiB", most=1)


def main() -> int:
    board = Scoreboard()
    live_agent(board, with_otlp=False)
    live_agent(board, with_otlp=True)
    many_targets(board)
    sidecar(board)
    soak(board)
    return board.exit_status


if __name__ == "__main__":
    sys.exit(main())
