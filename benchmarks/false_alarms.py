"""The agent's false alarms in simulated weeks of healthy, bursty traffic, and how soon it then sees a real fall."""

import sys
from concurrent.futures import ProcessPoolExecutor

from benchmarks.harness import Scoreboard
from tests.simulation import DAY, HealthyTraffic, Watch

WEEK = 7 * DAY
SEED = 100
"""Not that of the tests."""
TRAFFIC = ((0.1, 0.9), (1, 0.3), (6, 0.6), (200, 0.5))
"""Requests a second, and the mean chance of a hit."""
LONGEST_WAIT = DAY


def week(rate: float, hit_chance: float) -> tuple[list[str], int]:
    """The alarms, and the seconds until one opens once nothing hits any more."""
    watch = Watch(stack := HealthyTraffic(SEED, rate, hit_chance))
    watch.run(WEEK)
    false = [each.finding.summary for each in watch.opened]
    stack.hit_chance, began = 1e-9, stack.time
    while len(watch.opened) == len(false) and stack.time - began < LONGEST_WAIT:
        watch.run(watch.interval)
    return false, int(stack.time - began)


def main() -> int:
    board = Scoreboard()
    with ProcessPoolExecutor(2) as pool:
        results = pool.map(week, *zip(*TRAFFIC, strict=True))
        for (rate, hit_chance), (false, delay) in zip(TRAFFIC, results, strict=True):
            print(f"{rate:g} requests a second, of which about {hit_chance:.0%} hit")
            board.show("false alarms in a week", len(false), most=0)
            board.show("from the end of all hits to the finding", delay, "s", most=max(120, 150 / rate))
            for summary in false:
                print(f"    {summary}")
    return board.exit_status


if __name__ == "__main__":
    sys.exit(main())
