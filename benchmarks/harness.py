"""What the benchmarks share: an installed kvdoctor, the cost of a command, and a figure beside its target."""

import filecmp
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kvdoctor/bench")

Command = Sequence[str | Path]

# Linux counts a parent's memory in its child's peak, so commands are started from an interpreter that holds nothing.
_LAUNCHER = """
import os, sys, time
began = time.monotonic()
usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)[2]
with open(sys.argv[1], "w") as figures:
    print(usage.ru_utime + usage.ru_stime, time.monotonic() - began, usage.ru_maxrss / 1024, file=figures)
"""


class Cost(NamedTuple):
    cpu_seconds: float
    """User plus system time."""
    wall_seconds: float
    peak_mib: float
    output: str
    errors: str


class Scoreboard:
    """Prints each figure beside its target, and remembers a miss."""

    def __init__(self) -> None:
        self.exit_status = 0

    def show(
        self, what: str, figure: float, unit: str = "", most: float | None = None, least: float | None = None
    ) -> None:
        decimals = 0 if isinstance(figure, int) else 3 if figure < 1 else 2 if figure < 10 else 1
        line = f"  {what:<56}{figure:9,.{decimals}f} {unit:<4}"
        if most is not None:
            self._judge(f"{line} at most {most:.3g}", figure <= most)
        elif least is not None:
            self._judge(f"{line} at least {least:.3g}", figure >= least)
        else:
            print(line.rstrip(), flush=True)

    def require(self, what: str, holds: bool) -> None:
        """That the work was done: a quick wrong answer is a miss."""
        self._judge(f"  {what}", holds)

    def _judge(self, line: str, met: bool) -> None:
        print(f"{line:<89}{'ok' if met else 'MISSED'}", flush=True)
        self.exit_status |= not met


def run(command: Command, variables: Mapping[str, str] | None = None) -> Cost:
    """In an empty folder that is also its home, so that it finds no settings and leaves nothing."""
    with tempfile.TemporaryDirectory() as home, tempfile.NamedTemporaryFile("r") as figures:
        done = subprocess.run(
            [sys.executable, "-I", "-S", "-c", _LAUNCHER, figures.name, *command],
            cwd=home,
            env={"PATH": os.environ["PATH"], "HOME": home, "LANG": "C.UTF-8", **(variables or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            check=True,
        )
        return Cost(*map(float, figures.read().split()), done.stdout, done.stderr)


def side_by_side(*commands: Command, repeats: int) -> list[Cost]:
    """The median cost of each. They take turns, so that a busy spell slows them alike."""
    rounds = [[run(command) for command in commands] for _ in range(repeats)]
    return [_median(costs) for costs in zip(*rounds, strict=True)]


def _median(costs: Sequence[Cost]) -> Cost:
    return costs[-1]._replace(
        cpu_seconds=statistics.median(cost.cpu_seconds for cost in costs),
        wall_seconds=statistics.median(cost.wall_seconds for cost in costs),
        peak_mib=statistics.median(cost.peak_mib for cost in costs),
    )


def install(environment: str, *pip_arguments: str | Path) -> Path:
    """Into a virtual environment in the user's cache folder. Returns the folder of its programs."""
    programs = CACHE / environment / "bin"
    if not (programs / "pip").exists():
        subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
    done = subprocess.run([programs / "pip", "install", *pip_arguments], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"pip could not install into {programs.parent}:\n{done.stderr}")
    return programs


@cache
def installed_kvdoctor() -> Path:
    """The checkout as users have it: from a wheel, byte-compiled, with no development packages beside it."""
    with tempfile.TemporaryDirectory() as folder:
        build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}"]
        subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
        (wheel,) = Path(folder).iterdir()
        last_installed = CACHE / "kvdoctor/installed.whl"
        if not last_installed.exists() or not filecmp.cmp(wheel, last_installed, shallow=False):
            install("kvdoctor", "--force-reinstall", "--no-deps", wheel)
            install("kvdoctor", wheel)
            shutil.copy(wheel, last_installed)
    return CACHE / "kvdoctor/bin/kvdoctor"


def in_lab() -> bool:
    return "KVDOCTOR_LAB_SCRATCH" in os.environ


def rerun_in_lab(benchmark: str) -> int:
    """With only a loopback network. Whatever it needs must be installed first."""
    return subprocess.call([ROOT / "scripts/in-lab", sys.executable, "-m", benchmark], cwd=ROOT)
