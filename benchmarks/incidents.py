"""How many of the incidents in tests/data/incidents are named, how many first, and how many fixed sides alarm."""

import sys
from pathlib import Path

import yaml

from benchmarks.harness import Scoreboard
from tests.support import alarms
from tests.test_incidents import CASES, diagnose, says


def score(path: Path) -> tuple[bool, bool, bool]:
    """Whether it is named among the first three findings, whether as the first, and whether its fixed side alarms."""
    case = yaml.safe_load(path.read_text())
    broken, fixed = diagnose(path.parent / "broken"), diagnose(path.parent / "fixed")
    still_there = {finding.check for finding in fixed.findings if says(finding, case["mentions"])}
    right = [says(each, case["mentions"]) and each.check not in still_there for each in broken.findings[:3]]
    return any(right), any(right[:1]), "residual" not in case and bool(alarms(fixed))


def main() -> int:
    board = Scoreboard()
    print(f"{len(CASES)} incidents")
    named, first, noisy = map(sum, zip(*map(score, CASES), strict=True))
    board.show("named among the first three findings", named, least=len(CASES))
    board.show("named by the first finding", first)
    board.show("with a false alarm on the fixed side", noisy, most=0)
    return board.exit_status


if __name__ == "__main__":
    sys.exit(main())
