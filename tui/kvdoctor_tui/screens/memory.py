"""What a component can run out of, with the limit and the forecast."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from kvdoctor.analysis.forecast import Outlook
from kvdoctor.model.units import format_bytes, format_duration
from kvdoctor_tui.charts import memory_plot
from kvdoctor_tui.drawing import marked, muted
from kvdoctor_tui.members import Gauge, Member
from kvdoctor_tui.view import View

_MOST_LISTED = 12
_OUTLOOKS = {Outlook.LEARNING: "too little history for a forecast", Outlook.BOUNDED: "bounded by its own cap"}


def draw_memory(member: Member, view: View, width: int, plot_height: int) -> Iterator[RenderableType]:
    """A plot of what runs out first, and a line for each of the others."""
    for number, gauge in enumerate(member.gauges[:_MOST_LISTED]):
        yield _caption(gauge, view)
        if number == 0 and len(gauge.usage.readings) > 1:
            yield memory_plot(gauge.usage.readings, gauge.usage.limit, gauge.forecast.seconds_left, width, plot_height)
    if len(member.gauges) > _MOST_LISTED:
        yield muted(f"and {len(member.gauges) - _MOST_LISTED:,} more")
    if not member.gauges:
        yield _without_history(member)


def _caption(gauge: Gauge, view: View) -> Text:
    usage, forecast = gauge.usage, gauge.forecast
    title = view.redactor.text(f"{usage.resource.replace('_', ' ')} {usage.name}".strip())
    amount = f"  {format_bytes(usage.readings[-1].used)} of {format_bytes(usage.limit)}  "
    if forecast.seconds_left is None:
        outlook = muted(_OUTLOOKS.get(forecast.outlook, forecast.outlook))
    else:
        outlook = marked("warning" if forecast.alarm else "info", f"full in {format_duration(forecast.seconds_left)}")
    return Text.assemble(title, (amount, "bold"), outlook)


def _without_history(member: Member) -> Text:
    if not (fill := member.vitals.memory):
        return muted("Not seen. --host and --kube read it live.")
    if fill.limit:
        return Text(f"{format_bytes(fill.used)} of {format_bytes(fill.limit)}")
    return Text.assemble(format_bytes(fill.used), muted("  no limit is known, so there is no forecast"))
