"""Timeline: findings opening and clearing, restarts, round trips and remedies."""

import time
from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text
from textual.app import ComposeResult

from kvdoctor_tui.drawing import address, clock, marked, muted
from kvdoctor_tui.screens.base import Page
from kvdoctor_tui.timeline import Event
from kvdoctor_tui.view import View
from kvdoctor_tui.widgets.pane import Pane
from kvdoctor_tui.widgets.table import Column, Table

EVENT_COLUMNS: list[Column[Event]] = [
    Column("TIME", 8, lambda event: muted(clock(event.time))),
    Column("EVENT", 13, lambda event: marked(event.state, event.what)),
    Column("WHERE", 20, lambda event: address(event.subject), lambda event: event.subject, grow=1),
    Column("WHAT", 20, lambda event: event.detail, grow=5, keeps_end=False),
]


class TimelinePage(Page):
    title = "Timeline"

    def compose(self) -> ComposeResult:
        self._list = Table("Newest first", EVENT_COLUMNS, id="events", empty="Nothing has happened yet.")
        self._detail = Pane(id="event")
        yield self._list
        yield self._detail

    def draw(self, view: View) -> None:
        self._list.show(view.timeline.newest_first())
        self.on_table_moved()

    def on_table_moved(self) -> None:
        event = self._list.current
        self._detail.show(lambda _: _draw_event(event) if event else (), event)


def _draw_event(event: Event) -> Iterator[RenderableType]:
    when = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(event.time))
    yield Text.assemble(marked(event.state, event.what), "  ", (event.subject, "bold"), muted(f"  {when}"))
    yield event.detail
