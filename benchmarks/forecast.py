"""The forecaster's lead and false alarms at a horizon of 60 s, on recorded traces and on synthetic shapes."""

import statistics
import sys
import time

from benchmarks.harness import Scoreboard
from kvdoctor.inputs.histories import read_history
from tests.analysis.forecast import shapes
from tests.analysis.forecast.test_forecaster import TRACES

SEEDS = range(100, 130)
"""Not those of the tests."""
LEAST_LEAD, LEAST_MEDIAN_LEAD = 20, 45


def show(board: Scoreboard, leads: list[tuple[float, str]], alarmed: list[tuple[bool, str]]) -> None:
    """Each result comes with the name of its trace or shape."""
    late = [name for lead, name in leads if lead < LEAST_LEAD]
    false = [name for alarm, name in alarmed if alarm]
    board.show("median lead", statistics.median(lead for lead, _ in leads), "s", least=LEAST_MEDIAN_LEAD)
    board.show("shortest lead", min(leads)[0], "s", least=LEAST_LEAD)
    board.show(f"of {len(leads)} kills, foreseen under {LEAST_LEAD} s ahead", len(late), most=0)
    board.show(f"of {len(alarmed)} survivors, with a false alarm", len(false), most=0)
    for name in dict.fromkeys(late + false):
        board.show(f"  misses in {name}", (late + false).count(name))


def recorded(board: Scoreboard) -> None:
    print("Recorded traces")
    leads, alarmed = [], []
    for path, entry in TRACES:
        rows, cap = read_history(path.read_text()), float(entry["declared_cap_bytes"] or 0) or None
        if entry["killed"] == "yes":
            leads.append((shapes.lead(rows, float(entry["t_kill_s"]), cap), path.stem))
        else:
            alarmed.append((any(shapes.alarms(rows, cap=cap)), path.stem))
    show(board, leads, alarmed)


def synthetic(board: Scoreboard) -> None:
    print(f"Synthetic shapes, {len(SEEDS)} seeds of each")
    leads, alarmed, readings, began = [], [], 0, time.process_time()
    for shape in (*shapes.KILLS, *shapes.SURVIVORS):
        for seed in SEEDS:
            rows, end = shapes.sample(shape, seed, irregular=seed % 2 == 1)
            readings += len(rows)
            if shape in shapes.KILLS:
                leads.append((shapes.lead(rows, end), shape.__name__))
            else:
                alarmed.append((any(shapes.alarms(rows)), shape.__name__))
    show(board, leads, alarmed)
    board.show("CPU for one forecast", (time.process_time() - began) / readings * 1000, "ms")


def main() -> int:
    board = Scoreboard()
    recorded(board)
    synthetic(board)
    return board.exit_status


if __name__ == "__main__":
    sys.exit(main())
