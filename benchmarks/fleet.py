"""`check --prometheus` on the series of 2,000 engines in a real Prometheus, one of which is overloaded."""

import json
import re
import sys
import time

from benchmarks.harness import Scoreboard, in_lab, installed_kvdoctor, rerun_in_lab, run
from tests.real import lab
from tests.real.clusters import HEALTHY_PAGE, serving

ENGINES, PER_PAGE, OVERLOADED = 2000, 100, 1234
GAUGES = {"kv_cache_usage_perc": 0.99, "num_requests_running": 8, "num_requests_waiting": 40}
ONE_ENGINE = "".join(re.findall(r"^(?:vllm|lmcache):.*\n", HEALTHY_PAGE.read_text(), re.MULTILINE))
TARGETS = {100: (3, 100), ENGINES: (40, 250)}
"""CPU seconds and MiB, by --max-pods."""


def engine_series(number: int) -> str:
    """With the labels that Prometheus would give a pod."""
    page = ONE_ENGINE
    for name, value in GAUGES.items() if number == OVERLOADED else ():
        page = re.sub(rf"^(vllm:{name}\{{.*\}}) .*", rf"\1 {value}", page, flags=re.MULTILINE)
    pod = f"chat{number // 50}-{number % 50}"
    return page.replace("{", f'{{instance="{pod}:8000",namespace="llm",pod="{pod}",')


def measure(board: Scoreboard, prometheus: lab.Prometheus, most: int) -> None:
    print(f"{ENGINES:,} engines, of which {most:,} are read")
    options = ["--format=json", "--window=0", "--timeout=30s", f"--max-pods={most}"]
    cost = run([installed_kvdoctor(), "check", "--prometheus", prometheus.url, *options])
    alarmed = {each["subject"] for each in json.loads(cost.output)["findings"] if each["severity"] != "info"}
    board.require("only the overloaded engine is found", alarmed == {"llm/chat24-34 (chat24-34:8000)"})
    board.show("CPU", cost.cpu_seconds, "s", most=TARGETS[most][0])
    board.show("peak memory", cost.peak_mib, "MiB", most=TARGETS[most][1])
    board.show("time, with that of Prometheus", cost.wall_seconds, "s")


def main() -> int:
    if not in_lab():
        installed_kvdoctor()
        return rerun_in_lab("benchmarks.fleet")
    board, port = Scoreboard(), lab.free_port()
    pages = {
        f"/{start}": lambda start=start: "".join(map(engine_series, range(start, start + PER_PAGE)))
        for start in range(0, ENGINES, PER_PAGE)
    }
    jobs = {path: [f"127.0.0.1:{port}"] for path in pages}
    options = {path: {"metrics_path": path, "honor_labels": True, "scrape_timeout": "60s"} for path in pages}
    with serving("127.0.0.1", port, pages), lab.Prometheus(jobs, interval="60s", job_options=options) as prometheus:
        deadline = time.monotonic() + 600
        while len(prometheus.query("up == 1")) < len(pages) and time.monotonic() < deadline:
            time.sleep(2)
        board.show("series", sum(int(each["value"][1]) for each in prometheus.query("scrape_samples_scraped")))
        for most in TARGETS:
            measure(board, prometheus, most)
    return board.exit_status


if __name__ == "__main__":
    sys.exit(main())
