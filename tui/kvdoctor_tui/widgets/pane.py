"""A scrolling pane of wrapped text."""

from collections.abc import Callable, Iterable

from rich.console import Group, RenderableType
from rich.segment import Segment
from textual.geometry import Region, Size
from textual.strip import Strip

from kvdoctor_tui.widgets.lines import Lines, to_lines

Drawing = Callable[[int], Iterable[RenderableType]]
"""Gives the content for a width."""


class Pane(Lines):
    def __init__(self, title: str = "", *, id: str, focusable: bool = True) -> None:
        super().__init__(id=id)
        self.border_title = title
        self.can_focus = focusable
        self._drawing: Drawing = lambda _: ()
        self._subject: object = None
        self._lines: list[list[Segment]] = []
        self._width = 0

    def show(self, drawing: Drawing, subject: object = None) -> None:
        """The scroll position is kept for as long as the subject stays the same."""
        self._drawing = drawing
        if subject != self._subject:
            self._subject = subject
            self.scroll_to(y=0, animate=False)
        self._draw()

    def on_resize(self) -> None:
        if self.scrollable_content_region.width != self._width:
            self._draw()

    def render_lines(self, crop: Region) -> list[Strip]:
        # Textual paints a pane before it tells it its size, and a blank first paint only delays the real one.
        self.on_resize()
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        index = y + self.scroll_offset.y
        return self.strip(index, lambda: self._lines[index]) if index < len(self._lines) else self.strip("blank", list)

    def _draw(self) -> None:
        # A pane that is about to be shown again has no size yet. Its old one saves drawing the screen twice.
        self._width = self.scrollable_content_region.width or self._width
        lines = to_lines(Group(*self._drawing(self._width)), self._width) if self._width else []
        if lines != self._lines:
            self._lines = lines
            self.virtual_size = Size(0, len(lines))
            self.redraw()
