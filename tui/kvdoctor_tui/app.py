"""The application: it hands each new view to the screen in sight, and turns keys into actions."""

import time
import traceback
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import App, SystemCommand
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.screen import Screen

from kvdoctor.redaction import Redactor
from kvdoctor_tui.feed import Feed
from kvdoctor_tui.frame import Frame
from kvdoctor_tui.key_queue import KeyQueue, keep_escapes_apart
from kvdoctor_tui.keys import KEYS
from kvdoctor_tui.theme import DARK, LIGHT, ansi_colours
from kvdoctor_tui.view import View


class KvdoctorApp(App[None]):
    TITLE = "kvdoctor"
    CSS_PATH = "app.tcss"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "quit")]

    @dataclass
    class Viewed(Message):
        view: View

    class Recalled(Message):
        """The Timeline has been filled with earlier events."""

    @dataclass
    class Failed(Message):
        reason: str

    def __init__(self, feed: Feed, *, readonly: bool = False, light: bool = False, note: str = "") -> None:
        super().__init__()
        self.feed = feed
        keys = [key for key in KEYS if not (readonly and key.changes_things)]
        self.frame = Frame(feed, keys, note or ("read-only" if readonly else ""))
        self._received = time.monotonic()
        self._typed = KeyQueue(self, super().on_event)
        keep_escapes_apart()
        self.animation_level = "none"
        self.ansi_theme_dark, self.ansi_theme_light = ansi_colours(DARK), ansi_colours(LIGHT)
        self.register_theme(DARK)
        self.register_theme(LIGHT)
        self.theme = (LIGHT if light else DARK).name

    def get_default_screen(self) -> Screen[None]:
        return self.frame

    def get_system_commands(self, screen: Screen[object]) -> Iterable[SystemCommand]:
        if screen is self.frame:
            for number, page in enumerate(self.frame.pages):
                yield SystemCommand(
                    page.title, f"Go to this screen ({number + 1})", partial(self.frame.action_go, number)
                )
            for key in self.frame.keys:
                yield SystemCommand(
                    key.label.capitalize(), f"{key.help} ({key.key})", partial(self.frame.run_action, key.action)
                )

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.InputEvent) and not isinstance(event, events.MouseMove):
            self.feed.input_priority.claim()
        if isinstance(event, events.Key) and not self.screen_stack:
            return  # It was still on its way when the app closed.
        if isinstance(event, events.Key) and not event.is_forwarded:
            await self._typed.take(event)
        else:
            await super().on_event(event)

    def on_ready(self) -> None:
        self.feed.on_recalled = lambda: self._send(self.Recalled())
        self.feed.start(lambda view: self._send(self.Viewed(view)), lambda reason: self._send(self.Failed(reason)))
        if self.feed.observer.live:
            self.set_interval(1, self._watch_the_clock)

    def on_unmount(self) -> None:
        self.feed.stop()

    def on_kvdoctor_app_viewed(self, message: Viewed) -> None:
        self._received = time.monotonic()
        self.frame.show(message.view)

    def on_kvdoctor_app_recalled(self) -> None:
        if self.frame.view:
            self.frame.page.draw(self.frame.view)

    def on_kvdoctor_app_failed(self, message: Failed) -> None:
        self.clear_notifications()
        self.notify(message.reason, title="This reading failed", severity="error", timeout=30, markup=False)

    def _fatal_error(self) -> None:
        """Textual's own crash report prints local variables, and a snapshot holds secrets."""
        redactor = self.frame.view.redactor if self.frame.view else Redactor()
        self.panic(Text("\n".join(map(redactor.text, traceback.format_exc().splitlines()))))

    def _send(self, message: Message) -> None:
        with suppress(RuntimeError):  # The program is ending.
            self.post_message(message)

    def _watch_the_clock(self) -> None:
        age, view = time.monotonic() - self._received, self.frame.view
        if view and age > self.feed.patience:
            self.frame.show(view if view.stale else view.gone_stale(), age)
