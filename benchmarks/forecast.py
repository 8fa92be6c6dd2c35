"""The forecaster's lead and false alarms on synthetic shapes, and its cost."""

import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.forecast import shapes

SEEDS = range(100, 130)
"""Not those of the tests."""


def main() -> None:
    readings, began = 0, time.process_time()
    for shape in (*shapes.KILLS, *shapes.SURVIVORS):
        runs = [shapes.sample(shape, seed, irregular=seed % 2 == 1) for seed in SEEDS]
        readings += sum(len(rows) for rows, _ in runs)
        if shape in shapes.KILLS:
            leads = [shapes.lead(rows, end) for rows, end in runs]
            late = sum(lead < 20 for lead in leads)
            result = f"lead median {statistics.median(leads):.0f} s, least {min(leads):.0f} s; under 20 s in {late}"
        else:
            result = f"false alarm in {sum(any(shapes.alarms(rows)) for rows, _ in runs)}"
        print(f"{shape.__name__:22} {result} of {len(runs)}")
    print("Targets at a horizon of 60 s: every lead 20 s, the median 45 s, no false alarm")
    print(f"CPU for one forecast: {(time.process_time() - began) / readings * 1000:.2f} ms")


if __name__ == "__main__":
    main()
