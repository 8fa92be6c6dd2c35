"""A table that draws only the rows in sight. Textual's own measures every cell, which is too slow for a fleet."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from rich.segment import Segment
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.message import Message
from textual.strip import Strip

from kvdoctor_tui.drawing import shortened
from kvdoctor_tui.theme import ACCENT, MUTED
from kvdoctor_tui.widgets.lines import Lines, to_segments

_GAP = 1
_NARROWEST = 4


class Row(Protocol):
    @property
    def key(self) -> str:
        """Stays the same from one refresh to the next."""

    @property
    def words(self) -> str:
        """What a filter looks in."""


R = TypeVar("R", bound=Row)


@dataclass(frozen=True)
class Column(Generic[R]):
    title: str
    width: int
    cell: Callable[[R], Text | str]
    order: Callable[[R], Any] | None = None
    """The sort key, worst first. Rows for which it gives None come last."""
    grow: int = 0
    """Its share of the spare width."""
    right: bool = False
    needs: int = 0
    """It is left out of a table narrower than this."""
    keeps_end: bool = True
    """Whether what does not fit is cut from the middle, as suits a name."""


class Table(Lines, Generic[R]):
    """The cursor stays on the first row until it is moved, and from then on with the row that it was moved to."""

    COMPONENT_CLASSES: ClassVar[set[str]] = {"table--cursor"}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)"),
        Binding("down,j", "move(1)"),
        Binding("pageup", "turn(-1)"),
        Binding("pagedown", "turn(1)"),
        Binding("home,g", "jump(0)"),
        Binding("end,G", "jump(-1)"),
        Binding("enter", "choose"),
    ]

    class Moved(Message):
        """The cursor is on another row."""

    @dataclass
    class Chosen(Message):
        row: Row

    def __init__(self, title: str, columns: Sequence[Column[R]], *, id: str, empty: str = "") -> None:
        super().__init__(id=id)
        self.border_title = title
        self.rows: list[R] = []
        self.filter_text = ""
        self._columns = columns
        self._empty = empty
        self._all_rows: Sequence[R] = []
        self._cursor = 0
        self._held: str | None = None
        self._sorted_by: Column[R] | None = None

    @property
    def current(self) -> R | None:
        return self.rows[self._cursor] if self.rows else None

    def show(self, rows: Sequence[R]) -> None:
        self._all_rows = rows
        before = self._cursor
        self._order_rows()
        if self.scroll_offset.y:
            self.scroll_to(y=self.scroll_offset.y + self._cursor - before, animate=False)

    def filter(self, text: str) -> None:
        self.filter_text = text
        self._start_over()

    def sort_by_next(self) -> None:
        """Each sortable column in turn, and then the order in which the rows came."""
        orders = [None, *(column for column, _ in self._layout() if column.order)]
        position = orders.index(self._sorted_by) if self._sorted_by in orders else 0
        self._sorted_by = orders[(position + 1) % len(orders)]
        self._start_over()

    def action_move(self, step: int) -> None:
        if not self.rows:
            return
        self._cursor = min(max(self._cursor + step, 0), len(self.rows) - 1)
        self._held = self.rows[self._cursor].key
        top = min(max(self.scroll_offset.y, self._cursor - self._rows_in_sight + 1), self._cursor)
        self.scroll_to(y=top, animate=False)
        self.refresh()
        self.post_message(self.Moved())

    def action_turn(self, pages: int) -> None:
        self.action_move(pages * self._rows_in_sight)

    def action_jump(self, index: int) -> None:
        self.action_move(index % max(len(self.rows), 1) - self._cursor)

    def action_choose(self) -> None:
        if self.current:
            self.action_move(0)
            self.post_message(self.Chosen(self.current))

    def on_click(self, event: events.Click) -> None:
        if not (spot := event.get_content_offset(self)):
            return
        index = spot.y - 1 + self.scroll_offset.y
        if spot.y == 0:
            self._sort_by_column_at(spot.x)
        elif index < len(self.rows):
            self.action_jump(index)
            if event.chain > 1:
                self.action_choose()

    def render_line(self, y: int) -> Strip:
        index = y - 1 + self.scroll_offset.y
        if y == 0:
            return self.strip("header", lambda: self._line(" ", self._title))
        if index >= len(self.rows):
            note = "" if y > 1 else "Nothing matches the filter." if self._all_rows else self._empty
            return self.strip(note, lambda: to_segments(Text(f" {note}", MUTED)))
        row = self.rows[index]
        if index == self._cursor and self.can_focus:
            highlight = self.get_component_rich_style("table--cursor")
            return self.strip(("cursor", index), lambda: self._line("▌", lambda column: column.cell(row)), highlight)
        return self.strip(index, lambda: self._line(" ", lambda column: column.cell(row)))

    @property
    def _rows_in_sight(self) -> int:
        return max(self.size.height - 1, 1)

    def _start_over(self) -> None:
        self._held, self._cursor = None, 0
        self._order_rows()
        self.scroll_to(y=0, animate=False)
        self.post_message(self.Moved())

    def _order_rows(self) -> None:
        rows = list(self._all_rows)
        for word in self.filter_text.casefold().split():
            rows = [row for row in rows if word in row.words.casefold()]
        if self._sorted_by and (order := self._sorted_by.order):
            rows.sort(key=lambda row: ((value := order(row)) is None, value))
        self.rows = rows
        nearest = min(self._cursor, max(len(rows) - 1, 0))
        self._cursor = next((index for index, row in enumerate(rows) if row.key == self._held), nearest)
        self._held = rows[self._cursor].key if self._held and rows else None
        self.virtual_size = Size(0, max(len(rows), 1) + 1)
        notes = [f"{len(rows):,} of {len(self._all_rows):,}"] if self.filter_text else []
        notes += [f"by {self._sorted_by.title.strip()}"] if self._sorted_by else []
        if ", ".join(notes) != (self.border_subtitle or ""):
            self.border_subtitle = ", ".join(notes)
        self.redraw()

    def _sort_by_column_at(self, x: int) -> None:
        for column, width in self._layout():
            x -= width + _GAP
            if x <= 0:
                self._sorted_by = column if column.order and column is not self._sorted_by else None
                self._start_over()
                return

    def _layout(self) -> list[tuple[Column[R], int]]:
        width = self.width - self.styles.scrollbar_size_vertical
        shown = [column for column in self._columns if column.needs <= width]
        spare = width - sum(column.width + _GAP for column in shown)
        shares = sum(column.grow for column in shown) or 1
        return [(column, max(column.width + spare * column.grow // shares, _NARROWEST)) for column in shown]

    def _title(self, column: Column[R]) -> Text:
        return Text(column.title, f"bold underline {ACCENT}" if column is self._sorted_by else MUTED)

    def _line(self, gutter: str, cell: Callable[[Column[R]], Text | str]) -> Iterator[Segment]:
        yield from to_segments(Text(gutter, ACCENT))
        for column, width in self._layout():
            content = cell(column)
            text = Text(content) if isinstance(content, str) else content
            if text.cell_len > width:
                text = shortened(text, width).copy() if column.keeps_end else text.copy()
                text.truncate(width, overflow="ellipsis")
            spare = width - text.cell_len
            yield Segment(" " * (spare if column.right else 0))
            yield from to_segments(text)
            yield Segment(" " * (_GAP if column.right else spare + _GAP))
