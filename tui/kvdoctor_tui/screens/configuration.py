"""The lower half of the Component screen: the log lines that matter, and the settings."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from kvdoctor.model import Component
from kvdoctor_tui.drawing import hanging, heading, muted
from kvdoctor_tui.theme import PLACE
from kvdoctor_tui.view import View

_MOST_LOG_LINES = 20


def draw_log(component: Component, view: View) -> Iterator[RenderableType]:
    """The lines that kvdoctor knows, or that are errors: those quoted as evidence first."""
    quoted = {(each.source, each.line) for finding in view.report.findings for each in finding.evidence}
    events = sorted(component.events, key=lambda event: (event.origin.source, event.origin.line) not in quoted)
    yield heading("Log lines that matter")
    for event in view.redactor.shown(events[:_MOST_LOG_LINES]):
        times = f"  {event.count:,} times or more" if event.count > 1 else ""
        yield Text.assemble((str(event.origin), PLACE), muted(times), muted("  recovered" if event.cleared_by else ""))
        yield hanging("  ", event.text)
    if len(events) > _MOST_LOG_LINES:
        yield muted(f"and {len(events) - _MOST_LOG_LINES:,} more")
    if not events:
        yield muted("None was read. Add its log as a file, or with --follow-log.")
    yield ""


def draw_settings(component: Component, view: View) -> Iterator[RenderableType]:
    yield heading("Settings")
