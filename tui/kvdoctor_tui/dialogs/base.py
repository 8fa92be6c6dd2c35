"""A box over the screen, with text that grows as work in the background reports back."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, TypeVar

from rich.console import RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.message import Message
from textual.screen import ModalScreen

from kvdoctor_tui.drawing import hanging, marked, muted
from kvdoctor_tui.errors import describe
from kvdoctor_tui.widgets.bars import Bar, Hint, key_hints
from kvdoctor_tui.widgets.pane import Pane

T = TypeVar("T")
CLOSE = Hint("esc", "close")


class Dialog(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q", "close")]
    heading: ClassVar[str]

    @dataclass
    class Call(Message):
        function: Callable[[], object]

    def __init__(self) -> None:
        super().__init__()
        self._pane = Pane(id="dialog-text")
        self._keys = Bar(id="dialog-keys")
        self._content: list[RenderableType] = []

    def compose(self) -> ComposeResult:
        with Vertical(id="dialog") as box:
            box.border_title = self.heading
            yield self._pane
            yield self._keys

    def action_close(self) -> None:
        self.dismiss()

    def write(self, *content: RenderableType, follow: bool = False) -> None:
        self._content += content
        self._pane.show(lambda _: self._content)
        if follow:
            self._pane.scroll_end(animate=False)

    def offer(self, hints: Iterable[Hint], status: Text | str = "") -> None:
        self._keys.show(key_hints(hints), muted(status) if isinstance(status, str) else status)

    def fail(self, message: str) -> None:
        self.write(hanging(marked("critical", ""), message), follow=True)
        self.offer([CLOSE])

    def soon(self, function: Callable[[T], object]) -> Callable[[T], None]:
        """A callback for another thread, which runs `function` in the screen's own."""

        def hand_over(value: T) -> None:
            with suppress(RuntimeError):  # The program is ending.
                self.post_message(self.Call(partial(function, value)))

        return hand_over

    def in_background(self, work: Callable[[], T], then: Callable[[T], object]) -> None:
        """The thread is a daemon, so that a target that hangs cannot keep the program from ending."""

        def run() -> None:
            try:
                result = work()
            except Exception as error:
                self.soon(self.fail)(describe(error))
            else:
                self.soon(then)(result)

        threading.Thread(target=run, name=self.heading, daemon=True).start()

    def on_dialog_call(self, call: Call) -> None:
        call.function()
