"""Checks from other packages, found through the entry-point group `kvdoctor.checks`."""

import os
import sys
from collections.abc import Collection
from contextlib import suppress

from kvdoctor.checks.base import Check
from kvdoctor.model import Gap

GROUP = "kvdoctor.checks"


def load_plugins(taken: Collection[str]) -> tuple[dict[str, Check], list[Gap]]:
    """An entry point names a check, or a module of them. One that fails is a gap, and stops nothing else."""
    checks: dict[str, Check] = {}
    gaps: list[Gap] = []
    if not _any_declared():
        return checks, gaps
    from importlib.metadata import entry_points

    for entry in entry_points(group=GROUP):
        what = f"plug-in {entry.name}"
        try:
            loaded = entry.load()
            found = [
                each
                for each in ([loaded] if isinstance(loaded, Check) else vars(loaded).values())
                if isinstance(each, Check)
            ]
        except (Exception, SystemExit) as error:
            gaps.append(Gap(what, f"loading it raised {type(error).__name__}: {error}"))
            continue
        if not found:
            gaps.append(Gap(what, f"{entry.value} holds no check"))
        for check in found:
            if check.id in taken or check.id in checks:
                gaps.append(Gap(what, f"there is already a check called {check.id}"))
            else:
                checks[check.id] = check
    return checks, gaps


def _any_declared() -> bool:
    """Importing and running importlib.metadata would add a fifth to a diagnosis that has no use for it."""
    for folder in sys.path:
        with suppress(OSError):
            for name in os.listdir(folder or "."):  # noqa: PTH208
                if name.endswith((".dist-info", ".egg-info")):
                    with suppress(OSError), open(f"{folder or '.'}/{name}/entry_points.txt", "rb") as file:  # noqa: PTH123
                        if f"[{GROUP}]".encode() in file.read():
                            return True
    return False
