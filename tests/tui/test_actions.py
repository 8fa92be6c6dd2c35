"""Fixes, round trips, copies and bundles, on the real pipeline where it needs no server."""

import shutil
import threading
from pathlib import Path

import pytest

from kvdoctor import remedies
from kvdoctor.app.fixing import fix_options
from kvdoctor.errors import KvdoctorError
from kvdoctor.probes import Leg, ProbeResult, RoundTrip, Verdict
from kvdoctor.remedies import Outcome, Remedy, Result
from kvdoctor_tui.dialogs import probe
from tests.support import INCIDENTS, alarms, report_on
from tests.tui.driving import LARGE, ScriptedFeed, feed_of, opened
from tests.tui.readings import finding, incident


@pytest.fixture
def manifest():
    """A Deployment that LMCache's controller cannot start with."""
    return Path(shutil.copy(INCIDENTS / "core/controller-blank-error-a/broken/deployment.yaml", "deployment.yaml"))


async def test_a_whole_fix_and_its_undo(manifest):
    original, fault = manifest.read_bytes(), alarms(report_on(manifest))[0]
    async with opened(feed_of(manifest), LARGE) as terminal:
        assert fault in terminal.cursor_line()
        await terminal.press("f")
        await terminal.shows("y apply")
        assert "+++" in terminal.text()
        await terminal.press("escape")
        assert manifest.read_bytes() == original

        await terminal.press("f")
        await terminal.shows("y apply")
        await terminal.press("y")
        await terminal.shows("Applied; it takes effect at the next restart")
        assert fault not in alarms(report_on(manifest))
        await terminal.press("escape", "5")
        await terminal.shows("cleared")
        assert "remedy" in terminal.text()

        await terminal.press("u")
        await terminal.shows("y undo")
        await terminal.press("y")
        await terminal.shows("Undone")
        assert manifest.read_bytes() == original
        await terminal.press("escape", "1")
        await terminal.until(lambda: fault in terminal.cursor_line(), "the fault to be back")


async def test_undo_with_nothing_applied_says_so(manifest):
    with pytest.raises(KvdoctorError) as refusal:
        remedies.plan_undo(fix_options(feed_of(manifest).options))
    async with opened(feed_of(manifest), LARGE) as terminal:
        await terminal.press("u")
        await terminal.shows(" ".join(str(refusal.value).split()[:4]))
        assert "y undo" not in terminal.words()


async def test_losing_data_takes_its_own_key_and_a_change_is_seen_through(monkeypatch):
    remedy = Remedy(finding="f", check="c", subject="s", title="Evict", loses_data=True, work=object())
    consents, may_finish = [], threading.Event()

    def apply(chosen, options, *, allow_data_loss, progress):
        consents.append(allow_data_loss)
        progress("checking again")
        may_finish.wait(90)
        return [Result(remedy, Outcome.ROLLED_BACK, ["still full"])]

    monkeypatch.setattr(remedies, "plan", lambda *_: [remedy])
    monkeypatch.setattr(remedies, "apply", apply)
    async with opened(ScriptedFeed(*incident())) as terminal:
        await terminal.press("f")
        await terminal.shows("can delete cached data")
        await terminal.press("y")
        assert "can delete cached data" in terminal.words()

        await terminal.press("D", "D", "escape")
        await terminal.shows("checking again")
        may_finish.set()
        await terminal.shows("rolled back still full")
    assert consents == [True]


async def test_legs_appear_as_they_finish_and_a_failure_stays_until_it_is_disproved(monkeypatch, manifest):
    may_finish, fault = threading.Event(), finding("store-corrupts-data", "serving/drafting")
    results = [
        ProbeResult(probe="store", subject="store", legs=[Leg("compare", Verdict.FAILED, "1 bit")], findings=[fault]),
        ProbeResult(probe="store", subject="store", legs=[Leg("compare", Verdict.PASSED)], proven=["a copy"]),
    ]

    def run(on_leg):
        on_leg(Leg("write", Verdict.PASSED))
        may_finish.wait(90)
        on_leg(results[0].legs[0])
        return results.pop(0)

    monkeypatch.setattr(probe, "round_trips_for", lambda *_: [RoundTrip("store", "store", "Write and read.", run)])
    async with opened(feed_of(manifest)) as terminal:
        await terminal.press("p")
        await terminal.shows("y run")
        await terminal.press("y")
        await terminal.shows("✓ passed write")
        assert "compare" not in terminal.text()
        may_finish.set()
        await terminal.shows("✗ failed compare 1 bit")
        await terminal.shows("The round trip failed.")
        await terminal.press("escape")
        await terminal.shows(fault.check)

        await terminal.press("p")
        await terminal.shows("y run")
        await terminal.press("y")
        await terminal.shows("The round trip passed.")
        await terminal.press("escape")
        await terminal.until(lambda: fault.check not in terminal.text(), "the finding to clear")


async def test_no_round_trip_runs_before_the_user_agrees(monkeypatch, manifest):
    runs = []

    def run(on_leg):
        runs.append(on_leg)
        return ProbeResult(probe="store", subject="store", proven=["a copy"])

    monkeypatch.setattr(probe, "round_trips_for", lambda *_: [RoundTrip("store", "store", "Write and read.", run)])
    async with opened(feed_of(manifest)) as terminal:
        for answer in ("escape", "n", "y"):
            await terminal.press("p")
            await terminal.shows("y run")
            assert "Write and read." in terminal.text() and not runs
            await terminal.press(answer)
        await terminal.press("y")
        await terminal.shows("The round trip passed.")
    assert len(runs) == 1


async def test_files_allow_no_round_trip(manifest):
    async with opened(feed_of(manifest)) as terminal:
        await terminal.press("p")
        await terminal.shows("No round trip can be run")


async def test_readonly_offers_nothing_that_changes_anything(manifest):
    async with opened(feed_of(manifest), readonly=True) as terminal:
        app = terminal.app
        await terminal.press("f", "u", "p")
        assert app.screen is app.frame
        assert "f fix" not in terminal.words()
        commands = {command.title for command in app.get_system_commands(app.screen)}
        assert "Copy" in commands
        assert not commands & {"Fix", "Undo", "Probe"}
        await terminal.press("?")
        await terminal.shows("Copy the finding")
        assert "remedy" not in terminal.text()


async def test_a_copy_is_markdown_and_a_bundle_replays(manifest):
    faults = alarms(report_on(manifest))
    async with opened(feed_of(manifest)) as terminal:
        await terminal.press("c", "b")
        await terminal.until(lambda: "Saved" in terminal.notices(), "the bundle")
        assert terminal.app.clipboard.startswith("#")
        assert faults[0] in terminal.app.clipboard

    [bundle] = Path().glob("kvdoctor-*.gz")
    async with opened(feed_of(bundle), LARGE) as terminal:
        assert faults[0] in terminal.cursor_line()
