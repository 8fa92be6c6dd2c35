"""The page of `timeline`."""

from collections.abc import Callable, Iterator

from kvdoctor.model.timeline import Curve, Timeline
from kvdoctor.model.units import format_bytes, format_duration
from kvdoctor.output import timeline as wording
from kvdoctor.output.html import page
from kvdoctor.output.html.charts import LineChart, clock, line_chart, percent

_MOST_OF_A_KIND = 4


def render(timeline: Timeline) -> str:
    marks = [(each.start, f"#{each.number}") for each in timeline.incidents]

    def charts(curves: list[Curve], what: str, label: Callable[[float], str], top: float = 0) -> Iterator[LineChart]:
        for curve in [each for each in curves if sum(value is not None for _, value in each.points) > 1][
            :_MOST_OF_A_KIND
        ]:
            title, points = f"{curve.name}: {what}", curve.points
            yield line_chart(title, points, clock(points), label, limit=curve.limit, top=top, marks=marks)

    return page(
        "timeline.html",
        timeline=timeline,
        wording=wording,
        charts=[
            *charts(timeline.hit_rates, "hit rate", percent, top=1),
            *charts(timeline.first_token_seconds, "time to first token", format_duration),
            *charts(timeline.memory, "memory against its limit", format_bytes),
        ],
    )
