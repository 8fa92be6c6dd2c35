"""The lower half of the Component screen: the log lines that matter, and the settings."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from kvdoctor.analysis.budget import tiers
from kvdoctor.analysis.settings_table import Row
from kvdoctor.model import Component, Setting
from kvdoctor.output.configuration import listed_settings
from kvdoctor_tui.drawing import clock, columns, hanging, heading, marked, muted
from kvdoctor_tui.theme import PLACE, WARN
from kvdoctor_tui.view import View

_MOST_LOG_LINES = 20


def draw_log(component: Component, view: View) -> Iterator[RenderableType]:
    """The lines that kvdoctor knows, or that are errors: those quoted as evidence first."""
    quoted = {(each.source, each.line) for finding in view.report.findings for each in finding.evidence}
    events = sorted(component.events, key=lambda event: (event.origin.source, event.origin.line) not in quoted)
    yield heading("Log lines that matter")
    for event in view.redactor.redact(events[:_MOST_LOG_LINES]):
        times = f"  {event.count:,} times or more" if event.count > 1 else ""
        yield Text.assemble((str(event.origin), PLACE), muted(times), muted("  recovered" if event.cleared_by else ""))
        yield hanging("  ", event.text)
    if len(events) > _MOST_LOG_LINES:
        yield muted(f"and {len(events) - _MOST_LOG_LINES:,} more")
    if not events:
        yield muted("None was read. Add its log as a file, or with --follow-log.")
    yield ""


def draw_settings(component: Component, view: View, as_of: float | None = None) -> Iterator[RenderableType]:
    rows = view.redactor.redact(listed_settings(component, view.scene))
    yield heading(f"Settings, as last known at {clock(as_of)}" if as_of else "Settings")
    yield _settings(rows) if rows else muted("None was read. Add its manifest or launch script as a file.")
    if budget := tiers(component, view.scene):
        yield from ("", heading("Budget"))
        for tier in budget:
            yield Text.assemble(view.redactor.text(tier.title), muted(f"  {tier.medium}  "), tier.arithmetic)


def _settings(rows: list[Row]) -> Table:
    """Those with a declaration that does not hold come first."""
    table = columns("SETTING", "IN EFFECT", "SET BY")
    for row in sorted(rows, key=lambda row: not row.overridden):
        source = f"{row.layer} {_place(row.winner)}" if row.winner else row.layer
        value = muted("nothing") if row.value is None else Text(row.value)
        table.add_row(row.name, value + muted(f" ({row.note})" if row.note else ""), muted(source))
        for loser in row.overridden:
            declared = Text(f"{loser.setting.title}={loser.setting.value}", WARN)
            table.add_row(marked("warning", "not in effect"), declared, muted(f"{loser.layer} {_place(loser.setting)}"))
    return table


def _place(setting: Setting) -> str:
    """Without the folders, which would crowd out the values."""
    return str(setting.origin).rpartition("/")[2] if setting.origin.line else str(setting.origin)
