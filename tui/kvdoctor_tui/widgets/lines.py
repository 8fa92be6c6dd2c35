"""The one way in which text reaches the screen."""

import io
from typing import ClassVar

from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.style import Style
from textual.binding import Binding, BindingType
from textual.scroll_view import ScrollView
from textual.strip import Strip

from kvdoctor_tui.theme import MUTED

# Nothing drawn here is parsed, so a name or a log line can never act as markup.
_CONSOLE = Console(file=io.StringIO(), markup=False, emoji=False, highlight=False, legacy_windows=False)
_STALE = Style(color=MUTED)


def to_lines(content: RenderableType, width: int) -> list[list[Segment]]:
    return _CONSOLE.render_lines(content, _CONSOLE.options.update_width(max(width, 1)), pad=False)


class Lines(ScrollView, can_focus=True):
    """Draws only the lines in sight, and greys them while the data is stale."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("k", "scroll_up"),
        Binding("j", "scroll_down"),
        Binding("g", "scroll_home"),
        Binding("G", "scroll_end"),
    ]
    stale = False

    def finished(self, segments: list[Segment], style: Style) -> Strip:
        styled = Segment.apply_style(segments, style, _STALE if self.stale else None)
        return Strip(styled).adjust_cell_length(self.size.width, style)
