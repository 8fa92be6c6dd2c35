"""Bars, sparklines and the memory plot, as text."""

from bisect import bisect_right
from collections.abc import Sequence

from rich.text import Text

from kvdoctor.model import Reading
from kvdoctor.model.units import format_bytes, format_duration
from kvdoctor_tui.theme import ACCENT, BAD, FAINT, MUTED, WARN

_LEVELS = "▁▂▃▄▅▆▇█"
_AXIS_WIDTH = 11


def bar(share: float, width: int, style: str = ACCENT) -> Text:
    filled = round(min(max(share, 0), 1) * width)
    return Text.assemble(("━" * filled, style), ("─" * (width - filled), FAINT))


def sparkline(shares: Sequence[float | None], width: int) -> Text:
    """The latest shares on a fixed scale from 0 to 1. A reading that is missing leaves a dot."""
    if all(share is None for share in shares):
        return Text()
    line = Text()
    for share in shares[-width:]:
        if share is None:
            line.append("·", FAINT)
        else:
            line.append(_LEVELS[round(min(max(share, 0), 1) * (len(_LEVELS) - 1))], ACCENT)
    return line


def memory_plot(readings: Sequence[Reading], limit: float, seconds_left: float | None, width: int, height: int) -> Text:
    """Use over time under the limit, and a dotted line to where the forecast says that they meet."""
    first, last = readings[0], readings[-1]
    past, ahead = last.time - first.time, seconds_left or 0
    cells = max(width - _AXIS_WIDTH - 1, 10)
    # A distant forecast is drawn closer than to scale, so that the history stays readable.
    future_cells = max(1, round(cells * min(ahead / (past + ahead), 0.5))) if ahead else 0
    used = _resampled(readings, cells - future_cells)
    forecast = [last.used + (limit - last.used) * (step + 1) / future_cells for step in range(future_cells)]

    lines = [Text.assemble(_axis(format_bytes(limit), "┐"), ("╌" * (cells - 6) + " limit", BAD))]
    for row in reversed(range(height)):
        line = _axis("0" if row == 0 else "", "│")
        line.append("".join(_column_cell(value / limit * height - row) for value in used), ACCENT)
        line.append("".join("•" if row < value / limit * height <= row + 1 else " " for value in forecast), WARN)
        lines.append(line)
    since = f"{format_duration(past)} ago".ljust(len(used) - 3) + "now"
    until = f"in {format_duration(ahead)}".rjust(future_cells) if future_cells > 10 else ""
    lines.append(Text.assemble(" " * (_AXIS_WIDTH + 1), (since, MUTED), (until, WARN)))
    return Text("\n", no_wrap=True, overflow="crop").join(lines)


def _resampled(readings: Sequence[Reading], count: int) -> list[float]:
    times = [reading.time for reading in readings]
    step = (times[-1] - times[0]) / count
    earlier = [readings[max(bisect_right(times, times[0] + step * (cell + 1)) - 1, 0)] for cell in range(count - 1)]
    return [reading.used for reading in (*earlier, readings[-1])]


def _column_cell(filled: float) -> str:
    return " " if filled <= 0 else _LEVELS[min(int(filled * len(_LEVELS)), len(_LEVELS) - 1)]


def _axis(label: str, corner: str) -> Text:
    return Text.assemble((f"{label} ".rjust(_AXIS_WIDTH), MUTED), (corner, FAINT))
