"""The geometry of the page's charts. The templates draw it."""

import math
import time
from collections.abc import Callable, Sequence
from itertools import pairwise

from msgspec import Struct

WIDTH, HEIGHT = 720, 220
LEFT, RIGHT, TOP, BOTTOM = 72, WIDTH - 12, 14, HEIGHT - 26
_TICKS = 5
_MOST_POINTS = 600

Points = Sequence[tuple[float, float | None]]
"""A missing value breaks the line."""
Tick = tuple[float, str]


class LineChart(Struct, frozen=True):
    title: str
    line: str
    """The `d` of an SVG path."""
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    limit: float | None
    marks: list[Tick]
    """Labelled vertical lines."""


class Bar(Struct, frozen=True):
    label: str
    parts: list[tuple[str, float]]
    """Each with its share of the bar's width."""
    caption: str
    limit: float | None = None


def line_chart(
    title: str,
    points: Points,
    x_label: Callable[[float], str],
    y_label: Callable[[float], str],
    *,
    limit: float | None = None,
    top: float = 0,
    marks: Sequence[Tick] = (),
    logarithmic: bool = False,
) -> LineChart:
    """`points` are in order, and there are at least two."""
    scale, unscale = (math.log, math.exp) if logarithmic else (float, float)
    first, last = scale(points[0][0]), scale(points[-1][0])
    highest = max(top, limit or 0, *(value or 0 for _, value in points)) or 1

    def x(value: float) -> float:
        return round(LEFT + (scale(value) - first) / (last - first or 1) * (RIGHT - LEFT), 1)

    def y(value: float) -> float:
        return round(BOTTOM - value / highest * (BOTTOM - TOP), 1)

    step = math.ceil(len(points) / _MOST_POINTS)
    peaks = [
        max(points[start : start + step], key=lambda point: point[1] or 0) for start in range(0, len(points), step)
    ]
    shares = [index / (_TICKS - 1) for index in range(_TICKS)]
    places = [unscale(first + share * (last - first)) for share in shares]
    return LineChart(
        title,
        " ".join(
            f"{'M' if before is None else 'L'}{x(place)},{y(value)}"
            for (_, before), (place, value) in pairwise([(0, None), *peaks])
            if value is not None
        ),
        [(x(place), x_label(place)) for place in places],
        [(y(share * highest), y_label(share * highest)) for share in shares],
        y(limit) if limit else None,
        [(x(place), label) for place, label in marks if points[0][0] <= place <= points[-1][0]],
    )


def clock(points: Points) -> Callable[[float], str]:
    """Labels times as finely as these points' span needs."""
    span = points[-1][0] - points[0][0]
    spelling = "%H:%M:%S %Z" if span < 600 else "%H:%M %Z" if span < 86400 else "%m-%d %H:%M"
    return lambda moment: time.strftime(spelling, time.localtime(moment))


def percent(share: float) -> str:
    return f"{share:.0%}"
