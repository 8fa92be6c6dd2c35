"""The top line: the verdict, and how fresh it is."""

from rich.text import Text

from kvdoctor.model import Status
from kvdoctor.model.units import format_duration, plural
from kvdoctor.output.stories import headline
from kvdoctor_tui.drawing import badge, clock, colour, marked, muted
from kvdoctor_tui.view import View


def verdict(view: View) -> Text:
    return badge(_state(view))


def summary(view: View) -> str:
    """What follows the verdict."""
    if view.report.status is Status.UNKNOWN and view.report.examined:
        return "the last reading is too old to vouch for" if view.stale else "a fault was seen once; confirming"
    return headline(view.report)


def status_line(view: View | None) -> Text:
    if not view:
        return Text.assemble(" ", marked("unknown", "UNKNOWN"), muted("   reading the sources…"))
    banner = Text(f" {verdict(view).plain.upper()} ", f"bold reverse {colour(_state(view))}")
    return Text.assemble(banner, "  ", summary(view))


def freshness(view: View, age: float) -> Text:
    if view.stale:
        return marked("stale", f"STALE, {format_duration(age)} old")
    sources = view.scene.snapshot.sources
    if lost := sum(not source.up for source in sources):
        return Text.assemble(marked("unknown", f"{plural(lost, 'source')} lost"), muted(f"  {clock(view.time)}"))
    return muted(f"read {clock(view.time)}" if view.live else "from files")


def _state(view: View) -> str:
    return "stale" if view.stale and view.report.status is Status.UNKNOWN else view.report.status
