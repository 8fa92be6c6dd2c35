"""The frame around the five screens: the verdict, the tabs, the filter and the keys."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.widgets import Input

from kvdoctor_tui.drawing import muted
from kvdoctor_tui.errors import describe
from kvdoctor_tui.feed import Feed
from kvdoctor_tui.keys import KEYS, Key
from kvdoctor_tui.screens.base import Page
from kvdoctor_tui.screens.component import ComponentPage
from kvdoctor_tui.screens.fleet import FleetPage
from kvdoctor_tui.screens.incidents import IncidentsPage
from kvdoctor_tui.screens.tenants import TenantsPage
from kvdoctor_tui.screens.timeline import TimelinePage
from kvdoctor_tui.status import freshness, status_line
from kvdoctor_tui.theme import ACCENT, DARK, LIGHT, MUTED
from kvdoctor_tui.view import View, findings_of
from kvdoctor_tui.widgets.bars import Bar, Hint, clickable, key_hints
from kvdoctor_tui.widgets.lines import Lines

_ALWAYS_HINTED = ("help", "quit")


class Frame(Screen[None]):
    AUTO_FOCUS = "#causes"
    HORIZONTAL_BREAKPOINTS = [(0, "narrow"), (150, "wide")]  # noqa: RUF012 - Textual declares it as it is
    BINDINGS: ClassVar[list[BindingType]] = [
        *(Binding(key.key, key.action) for key in KEYS),
        *(Binding(str(number + 1), f"go({number})") for number in range(5)),
        Binding("left,h", "step(-1)"),
        Binding("right,l", "step(1)"),
        Binding("escape", "back"),
    ]

    def __init__(self, feed: Feed, keys: Sequence[Key], note: str) -> None:
        super().__init__()
        self.feed = feed
        self.keys = keys
        self.view: View | None = None
        self._note = note
        self._component = ComponentPage()
        self.pages: list[Page] = [IncidentsPage(), FleetPage(), self._component, TenantsPage(), TimelinePage()]
        self.page = self._came_from = self.pages[0]
        self._status, self._tabs, self._hints = Bar(id="status"), Bar(id="tabs"), Bar(id="hints")
        self._filter = Input(id="filter", placeholder="Filter: enter keeps it, esc clears it", compact=True)
        self._filter.cursor_blink = False

    def compose(self) -> ComposeResult:
        for page in self.pages:
            page.display = page is self.page
        yield from (self._status, self._tabs, *self.pages, self._filter, self._hints)

    def on_mount(self) -> None:
        self._status.show(status_line(None))
        self._draw_bars()

    def show(self, view: View, age: float = 0) -> None:
        self.view = view
        self._status.show(status_line(view), freshness(view, age))
        if self.page.view is not view:
            self.page.show(view)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return not any(key.action == action and key not in self.keys for key in KEYS)

    def action_go(self, number: int) -> None:
        page = self.pages[number]
        if page is self.page:
            return
        if page is self._component:
            self._came_from = self.page
            self._component.choose(self.page.member)
        self._filter.display = self.page.display = False
        self.page, page.display = page, True
        if self.view:
            page.show(self.view)
        self._focus_page()

    def action_step(self, step: int) -> None:
        self.action_go((self.pages.index(self.page) + step) % len(self.pages))

    def action_back(self) -> None:
        table = self.page.table
        if table and (table.filter_text or self._filter.display):
            table.filter("")
            self._filter.display = False
            self._focus_page()
        else:
            self.action_go(self.pages.index(self._came_from) if self.page is self._component else 0)

    def on_table_chosen(self) -> None:
        if self.page.member:
            self.action_go(self.pages.index(self._component))

    def action_filter(self) -> None:
        if table := self.page.table:
            self._filter.value, self._filter.display = table.filter_text, True
            self.set_focus(self._filter)

    def on_input_changed(self, event: Input.Changed) -> None:
        if self._filter.display and (table := self.page.table):
            table.filter(event.value)

    def on_input_submitted(self) -> None:
        self._filter.display = False
        self._focus_page()

    def action_sort(self) -> None:
        if table := self.page.table:
            table.sort_by_next()

    def action_read(self) -> None:
        self.feed.read_now()

    def action_switch_theme(self) -> None:
        self.app.theme = (LIGHT if self.app.current_theme.dark else DARK).name

    def action_quit(self) -> None:
        self.app.exit()

    def action_help(self) -> None:
        from kvdoctor_tui.dialogs.help import HelpDialog

        self.app.push_screen(HelpDialog(self.keys))

    def action_probe(self) -> None:
        from kvdoctor_tui.dialogs.probe import ProbeDialog

        if self.view and (member := self.page.member):
            self.app.push_screen(ProbeDialog(member, self.view, self.feed))
        else:
            self._say("Choose a component first.")

    def action_log(self) -> None:
        from kvdoctor_tui.dialogs.log import LogDialog

        if self.view and (member := self.page.member):
            self.app.push_screen(LogDialog(member, self.view, self.feed))
        else:
            self._say("Choose a component first.")

    def action_fix(self) -> None:
        from kvdoctor_tui.dialogs.fix import FixDialog

        if self.view and (story := self.page.story):
            self.app.push_screen(FixDialog(story, self.view, self.feed))
        else:
            self._say("There is no finding here to fix.")

    def action_undo(self) -> None:
        from kvdoctor_tui.dialogs.fix import UndoDialog

        self.app.push_screen(UndoDialog(self.feed))

    def action_copy(self) -> None:
        from kvdoctor.output.markdown import render_finding

        if story := self.page.story:
            self.app.copy_to_clipboard("\n\n".join(map(render_finding, findings_of(story))))
            self._say(f"Sent {story.root.check} to the terminal's clipboard as Markdown.")
        else:
            self._say("There is no finding here to copy.")

    @work(thread=True)
    def action_bundle(self) -> None:
        from kvdoctor.app.bundle import write_bundle

        if not self.view:
            return
        path = Path(time.strftime("kvdoctor-%Y%m%d-%H%M%S.json.gz"))
        try:
            write_bundle(self.view.scene.snapshot, path, self.feed.options)
        except Exception as error:
            self._say(f"The bundle was not saved: {describe(error)}")
        else:
            self._say(f"Saved {path}")

    def _say(self, words: str) -> None:
        self.notify(words, markup=False)

    def _focus_page(self) -> None:
        self.set_focus(next(part for part in self.page.query(Lines) if part.can_focus))
        self._draw_bars()

    def _draw_bars(self) -> None:
        tabs = Text()
        for number, page in enumerate(self.pages, 1):
            style = f"bold underline {ACCENT}" if page is self.page else ""
            tabs += clickable(Text.assemble((f" {number} ", MUTED), (page.title, style), " "), str(number))
        self._tabs.show(tabs, muted(self._note))
        table = self.page.table
        hints = [Hint("/", f"filter: {table.filter_text}"), Hint("esc", "clear")] if table and table.filter_text else []
        hints += self.page.hints
        hints += [Hint(key.key, key.label) for key in self.keys if key.action in self.page.actions]
        always = [Hint(key.key, key.label) for key in self.keys if key.action in _ALWAYS_HINTED]
        self._hints.show(key_hints(hints), key_hints(always))
