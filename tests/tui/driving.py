"""Running the screen on readings that a test supplies, and reading back what it shows."""

import asyncio
import time
from contextlib import asynccontextmanager

from kvdoctor.app.options import Options
from kvdoctor.app.sources import open_sources
from kvdoctor.model.source import Source
from kvdoctor_tui.app import KvdoctorApp
from kvdoctor_tui.feed import Feed
from kvdoctor_tui.widgets.bars import Bar
from kvdoctor_tui.widgets.lines import Lines

SMALL, LARGE = (80, 24), (200, 50)
NEVER = 3600


class LiveSource(Source):
    name = "scripted"

    def collect(self):
        raise AssertionError("a scripted feed reads no source")


class ScriptedFeed(Feed):
    """Gives `reading`, a snapshot and a report, each time that it is asked. The earlier ones are its history."""

    def __init__(self, *readings):
        super().__init__([LiveSource()], Options(), NEVER)
        *earlier, self.reading = readings
        for reading in earlier:
            self.viewer.view(*reading)

    def read(self):
        return self.reading


def feed_of(*paths, urls=(), interval=NEVER, **more):
    options = Options(paths=tuple(map(str, paths)), urls=tuple(urls), **more)
    return Feed(open_sources(options), options, interval)


class Terminal:
    def __init__(self, pilot):
        self.pilot = pilot
        self.app = pilot.app
        self.press = pilot.press

    def text(self, without=()):
        """What the topmost screen shows, in place. Borders and scrollbars, which are Textual's, are left out."""
        rows = [" " * self.app.size.width] * self.app.size.height
        for widget in self.app.screen.query("*"):
            if isinstance(widget, Bar | Lines) and widget.region.area and widget.id not in without:
                x, y, _, height = widget.content_region
                widget.render_lines(widget.region.reset_offset)
                for offset in range(height):
                    line = widget.render_line(offset).text
                    rows[y + offset] = rows[y + offset][:x] + line + rows[y + offset][x + len(line) :]
        return "\n".join(row.rstrip() for row in rows) + "\n"

    def words(self):
        return " ".join(self.text().split())

    def cursor_line(self):
        return next(line for line in self.text().splitlines() if "▌" in line)

    def notices(self):
        return " ".join(notice.message for notice in self.app._notifications)

    async def until(self, condition, description):
        deadline = time.monotonic() + 90
        while not condition():
            assert not self.app.return_code, "the screen crashed"
            assert time.monotonic() < deadline, f"timed out waiting for {description}\n{self.text()}{self.notices()}"
            await asyncio.sleep(0.02)

    async def shows(self, words):
        await self.until(lambda: words in self.words(), repr(words))

    async def read_again(self, reading=None):
        before = self.app.frame.view
        if reading:
            self.app.feed.reading = reading
        self.app.feed.read_now()
        await self.until(lambda: self.app.frame.view is not before, "a new reading")
        await self.pilot.pause()


@asynccontextmanager
async def opened(feed, size=SMALL, **options):
    async with KvdoctorApp(feed, **options).run_test(size=size) as pilot:
        terminal = Terminal(pilot)
        await terminal.until(lambda: terminal.app.frame.view, "the first reading")
        await pilot.pause()
        yield terminal
