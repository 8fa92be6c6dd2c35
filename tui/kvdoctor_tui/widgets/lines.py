"""The one way in which text reaches the screen."""

import io
from collections.abc import Callable, Hashable, Iterable
from typing import ClassVar

from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.binding import Binding, BindingType
from textual.geometry import Region
from textual.scroll_view import ScrollView
from textual.strip import Strip

from kvdoctor_tui.theme import MUTED

# Nothing drawn here is parsed, so a name or a log line can never act as markup.
_CONSOLE = Console(file=io.StringIO(), markup=False, emoji=False, highlight=False, legacy_windows=False)
_STALE = Style(color=MUTED)
_STRIPS_KEPT = 500


def to_lines(content: RenderableType, width: int) -> list[list[Segment]]:
    return _CONSOLE.render_lines(content, _CONSOLE.options.update_width(max(width, 1)), pad=False)


def to_segments(line: Text) -> Iterable[Segment]:
    """Without wrapping, which is most of the cost."""
    if line.spans:
        return line.render(_CONSOLE)
    return [Segment(line.plain, _CONSOLE.get_style(line.style) if line.style else None)]


class Lines(ScrollView, can_focus=True):
    """Draws only the lines in sight, and greys them while the data is stale."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("k", "scroll_up"),
        Binding("j", "scroll_down"),
        Binding("g", "scroll_home"),
        Binding("G", "scroll_end"),
    ]

    def __init__(self, *, id: str) -> None:
        super().__init__(id=id)
        self._stale = False
        self._strips: dict[Hashable, Strip] = {}
        self._style = Style()
        self.width = 0
        """As of the last drawing. Textual works out `size` afresh each time, which is too slow for every line."""

    def mark_stale(self, stale: bool) -> None:
        if stale != self._stale:
            self._stale = stale
            self.redraw()

    def redraw(self) -> None:
        self._strips.clear()
        self.refresh()

    def render_lines(self, crop: Region) -> list[Strip]:
        looks = (self.size.width, self.rich_style)
        if looks != (self.width, self._style) or len(self._strips) > _STRIPS_KEPT:
            self.width, self._style = looks
            self._strips.clear()
        return super().render_lines(crop)

    def strip(self, key: Hashable, segments: Callable[[], Iterable[Segment]], highlight: Style | None = None) -> Strip:
        """A whole line, made only if there is none under this key since the last `redraw`."""
        if key not in self._strips:
            style = self._style + highlight
            styled = Segment.apply_style(segments(), style, _STALE if self._stale else None)
            self._strips[key] = Strip(Segment.simplify(styled)).adjust_cell_length(self.width, style)
        return self._strips[key]
