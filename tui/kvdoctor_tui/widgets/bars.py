"""The single lines above and below a screen: the verdict, the tabs and the keys."""

from collections.abc import Iterable
from typing import NamedTuple

from rich.style import Style
from rich.text import Text
from textual import events
from textual.strip import Strip
from textual.widget import Widget

from kvdoctor_tui.theme import ACCENT, MUTED
from kvdoctor_tui.widgets.lines import to_lines


class Hint(NamedTuple):
    key: str
    label: str


class Bar(Widget):
    """Text at the left and at the right. The left gives way when both do not fit."""

    def __init__(self, *, id: str) -> None:
        super().__init__(id=id)
        self._left, self._right = Text(), Text()

    def show(self, left: Text, right: Text | None = None) -> None:
        right = right or Text()
        if (left, right) != (self._left, self._right):
            self._left, self._right = left, right
            self.refresh()

    def render_line(self, y: int) -> Strip:
        left = self._left.copy()
        left.truncate(max(self.size.width - self._right.cell_len - 1, 1), overflow="ellipsis", pad=True)
        line = Text.assemble(left, " ", self._right, no_wrap=True)
        return Strip(to_lines(line, self.size.width)[0]).apply_style(self.rich_style)

    def on_click(self, event: events.Click) -> None:
        if key := event.style.meta.get("key"):
            self.app.simulate_key(key)


def clickable(text: Text, key: str) -> Text:
    """In a bar, a click on it presses the key."""
    text.stylize(Style(meta={"key": key}))
    return text


def key_hints(hints: Iterable[Hint]) -> Text:
    names = {"esc": "escape", "/": "slash", "?": "question_mark", "^p": "ctrl+p"}
    return Text("  ").join(
        clickable(Text.assemble((key, f"bold {ACCENT}"), (f" {label}", MUTED)), names.get(key, key))
        for key, label in hints
    )
