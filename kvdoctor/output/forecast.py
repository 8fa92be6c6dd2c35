"""A replayed history as text: its curve, its alarms and its last verdict."""

from collections.abc import Iterator
from itertools import groupby

from kvdoctor.analysis.forecast.outlook import WINDOWS, Forecast, Outlook
from kvdoctor.model.units import format_bytes, format_duration
from kvdoctor.model.usage import HistoryRow

_HEIGHT = 12
_MARGIN = 11
_EIGHTHS = " ▁▂▃▄▅▆▇█"
_MOST_ALARMS = 10


def draw(rows: list[HistoryRow], verdicts: list[Forecast], horizon: float, width: int) -> str:
    chart = _chart(rows, verdicts, max(10, width - _MARGIN - 2))
    return "\n".join([*chart, "", *_alarms(rows, verdicts), _conclusion(rows, verdicts[-1], horizon)])


def _chart(rows: list[HistoryRow], verdicts: list[Forecast], width: int) -> Iterator[str]:
    start, span = rows[0].time, rows[-1].time - rows[0].time
    width = min(width, len(rows))
    peaks, alarms = [0.0] * width, [False] * width
    for row, verdict in zip(rows, verdicts, strict=True):
        column = round((row.time - start) / span * (width - 1)) if span else 0
        peaks[column] = max(peaks[column], row.used or 0)
        alarms[column] |= verdict.alarm
    limit = rows[-1].limit
    top = max(limit, *peaks)
    limit_level = min(_HEIGHT, round(limit / top * _HEIGHT))
    for level in range(_HEIGHT, -1, -1):
        eighths = (max(0, min(8, round((peak / top * _HEIGHT - level) * 8))) for peak in peaks)
        curve = "".join(_EIGHTHS[each] for each in eighths)
        if level == limit_level:
            yield f"{format_bytes(limit):>{_MARGIN}} ┤{curve.replace(' ', '╌')}"
        else:
            yield f"{'' if level else '0':>{_MARGIN}} │{curve}".rstrip()
    yield f"{'alarm':>{_MARGIN}} └{''.join('!' if alarm else '─' for alarm in alarms)}"
    yield f"{'':>{_MARGIN}}  0{format_duration(span):>{max(0, width - 1)}}"


def _alarms(rows: list[HistoryRow], verdicts: list[Forecast]) -> list[str]:
    lines = []
    for alarm, group in groupby(zip(rows, verdicts, strict=True), key=lambda pair: pair[1].alarm):
        if alarm:
            stretch = [row for row, _ in group]
            first, last = (f"{row.time - rows[0].time:,.0f} s" for row in (stretch[0], stretch[-1]))
            lines.append(f"Alarm from {first} to {'the end' if stretch[-1] is rows[-1] else last}.")
    earlier = [f"{len(lines) - _MOST_ALARMS} earlier alarms are not listed."] if len(lines) > _MOST_ALARMS else []
    return [*earlier, *lines[-_MOST_ALARMS:]] or ["No alarm."]


def _conclusion(rows: list[HistoryRow], verdict: Forecast, horizon: float) -> str:
    used = next(row.used for row in reversed(rows) if row.used is not None)
    state = f"It ends at {format_bytes(used)} of {format_bytes(rows[-1].limit)}"
    if verdict.trend and verdict.seconds_left is not None:
        left = format_duration(verdict.seconds_left)
        return f"{state}, growing by {format_bytes(verdict.trend.rate * 60)} a minute, with about {left} left."
    if verdict.outlook is Outlook.LEARNING:
        needed = format_duration(horizon * WINDOWS[0])
        return f"{state}. Not judged: this horizon takes {needed} of readings; pass a shorter --horizon."
    if verdict.outlook is Outlook.BOUNDED:
        return f"{state}, {'and its keys expire in time' if rows[-1].expiry else 'within its cap'}."
    return f"{state}, with no lasting growth towards the limit."
