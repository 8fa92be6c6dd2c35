"""Every screen at both sizes, as text. After a deliberate change, run these with UPDATE_SCREENS=1."""

import os
from pathlib import Path

import pytest

from kvdoctor.analysis.forecast import Forecast, Outlook
from kvdoctor_tui import members
from tests.tui.driving import LARGE, SMALL, ScriptedFeed, opened
from tests.tui.readings import incident

STORED = Path(__file__).parent / "snapshots"
# The wording of these comes from the core, and has tests of its own.
WORDED_ELSEWHERE = ("status", "configuration")


@pytest.mark.parametrize("size", [SMALL, LARGE], ids=["80x24", "200x50"])
async def test_each_screen_looks_as_stored(size, monkeypatch):
    monkeypatch.setattr(members, "forecast_usage", lambda *_: Forecast(Outlook.GROWING, True, 480))
    async with opened(ScriptedFeed(*incident()), size) as terminal:
        for key, name in enumerate(["incidents", "fleet", "component", "tenants", "timeline"], 1):
            await terminal.press(str(key))
            await terminal.pilot.pause()
            stored = STORED / f"{name}-{size[0]}x{size[1]}.txt"
            if os.environ.get("UPDATE_SCREENS"):
                stored.write_text(terminal.text(WORDED_ELSEWHERE), encoding="utf-8")
            expected = stored.read_text(encoding="utf-8")
            await terminal.until(lambda: terminal.text(WORDED_ELSEWHERE) == expected, stored.name)  # noqa: B023
