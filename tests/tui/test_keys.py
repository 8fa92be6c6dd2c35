"""Moving about with real keys and the mouse."""

import pytest
from textual.drivers import linux_driver

from kvdoctor.model import Severity
from tests.tui.driving import LARGE, ScriptedFeed, opened
from tests.tui.readings import engine, finding, fleet, incident, reading


async def test_the_first_screen_gives_the_verdict_the_cause_and_the_fix():
    async with opened(ScriptedFeed(*incident())) as terminal:
        await terminal.shows("Fix Set maxmemory-policy to allkeys-lru.")
        assert "✗ CRITICAL" in terminal.text().splitlines()[0]
        assert "redis-full-noeviction" in terminal.cursor_line()

        await terminal.press("j")
        await terminal.shows("The fix for tenant-over-quota.")
        await terminal.press("down")
        await terminal.shows("GPUs: no driver")


async def test_enter_opens_the_component_and_escape_goes_back():
    async with opened(ScriptedFeed(*incident())) as terminal:
        await terminal.press("enter")
        await terminal.shows("CRITICAL redis-0 store")
        await terminal.press("escape")
        await terminal.shows("ROOT CAUSE")

        await terminal.press("right", "G", "enter")
        await terminal.shows("WARNING mp-server mp-server")
        await terminal.press("escape")
        await terminal.shows("HEALTH")
        assert "mp-server" in terminal.cursor_line()

        await terminal.press("h", "left")
        await terminal.shows("EVENT")


async def test_a_filter_narrows_the_list_and_its_letters_are_no_commands():
    async with opened(ScriptedFeed(fleet(30))) as terminal:
        await terminal.press("2", "/", *"0027", "enter")
        await terminal.shows("filter: 0027")
        assert "engine-0027" in terminal.cursor_line()
        assert "engine-0026" not in terminal.text()

        await terminal.press("/", "q")
        await terminal.shows("Nothing matches the filter.")
        await terminal.press("escape")
        await terminal.shows("engine-0001")


async def test_sorting_by_key_and_by_mouse():
    async with opened(ScriptedFeed(reading([engine("a", queue=1), engine("b", queue=9), engine("c")]))) as terminal:
        await terminal.press("2")
        await terminal.shows("QUEUE")
        row, header = next((y, line) for y, line in enumerate(terminal.text().splitlines()) if "QUEUE" in line)

        await terminal.pilot.click(offset=(header.index("QUEUE"), row))
        await terminal.until(lambda: terminal.cursor_line().split()[2] == "b", "the longest queue first")
        await terminal.press(*"ssss")
        await terminal.until(lambda: terminal.cursor_line().split()[2] == "a", "the order by name")


async def test_the_mouse_chooses_tabs_and_rows():
    async with opened(ScriptedFeed(fleet(5))) as terminal:
        await terminal.pilot.click(offset=(terminal.text().splitlines()[1].index("Fleet"), 1))
        await terminal.shows("engine-0003")
        row = next(y for y, line in enumerate(terminal.text().splitlines()) if "engine-0003" in line)
        await terminal.pilot.click(offset=(20, row))
        await terminal.until(lambda: "engine-0003" in terminal.cursor_line(), "the cursor on the clicked row")


async def test_a_refresh_keeps_the_cursor_on_its_row_and_its_line():
    feed = ScriptedFeed(fleet(60))
    async with opened(feed) as terminal:
        await terminal.press("2")
        await terminal.shows("engine-0000")
        await terminal.press("pagedown", "pagedown", "k", "k")
        before = terminal.text().splitlines()
        line = before.index(terminal.cursor_line())
        assert "engine-0000" not in terminal.text()

        moves_to_the_top = fleet(60, [finding("engine-crashed", "engine-0059")])
        await terminal.read_again(moves_to_the_top)
        await terminal.read_again()

        assert "CRITICAL" in terminal.text().splitlines()[0]
        assert terminal.text().splitlines()[line] == before[line]


async def test_a_refresh_keeps_the_place_in_a_long_story():
    long_story = fleet(1, [finding("engine-crashed", "engine-0000", summary="word " * 400, fix="The very end.")])
    async with opened(ScriptedFeed(long_story)) as terminal:
        await terminal.press("tab", "G")
        await terminal.shows("The very end.")
        await terminal.read_again()
        assert "The very end." in terminal.words()


async def test_a_new_fault_comes_to_the_front_with_no_key_pressed():
    async with opened(ScriptedFeed(fleet(1, [finding("advice", "engine-0000", Severity.INFO)]))) as terminal:
        assert "✓ ok" in terminal.cursor_line()
        await terminal.read_again(fleet(1, [finding("engine-crashed", "engine-0000")]))
        assert "OK" not in terminal.text().splitlines()[0]
        await terminal.read_again()
        await terminal.shows("The fix for engine-crashed.")


async def test_help_the_palette_the_theme_and_quitting():
    async with opened(ScriptedFeed(*incident()), LARGE) as terminal:
        app = terminal.app
        await terminal.press("?")
        await terminal.shows("Undo the last remedy")
        await terminal.press("escape", "t")
        assert not app.current_theme.dark

        await terminal.press("ctrl+p", *"tenants")
        options = app.screen.query_one("CommandList")
        await terminal.until(lambda: options.option_count == 1 and options.highlighted == 0, "the one command")
        await terminal.press("enter")
        await terminal.shows("OF QUOTA")

        await terminal.press("q")
    assert app.return_code == 0


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("2/0027\r\r", "ok engine-0027 engine"),
        ("2jj\r\x1bj\r", "ok engine-0003 engine"),
        ("?\x1b2/engine-0011\r", "filter: engine-0011"),
    ],
)
async def test_keys_that_arrive_in_one_burst_are_not_lost(typed, shown):
    async with opened(ScriptedFeed(fleet(30))) as terminal:
        for key in linux_driver.XTermParser().feed(typed):
            terminal.app.post_message(key)
        await terminal.shows(shown)
