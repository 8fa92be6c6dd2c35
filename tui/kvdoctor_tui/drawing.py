"""Small pieces of text that every screen shares. A state always has a mark and a word as well as a colour."""

import re
import time

from rich.console import RenderableType
from rich.rule import Rule
from rich.table import Table
from rich.text import Text

from kvdoctor_tui.theme import ACCENT, BAD, FAINT, GOOD, MUTED, UNSURE, WARN

_STATES = {
    "critical": ("✗", BAD),
    "warning": ("▲", WARN),
    "info": ("○", ACCENT),
    "ok": ("✓", GOOD),
}
_UNSURE_STATE = ("?", UNSURE)


def colour(state: str) -> str:
    return _STATES.get(state, _UNSURE_STATE)[1]


def marked(state: str, words: str) -> Text:
    """These words in the colour of a state, after its mark. Any state that is not known counts as unsure."""
    mark, style = _STATES.get(state, _UNSURE_STATE)
    return Text.assemble((f"{mark} {words}", style))


def badge(state: str) -> Text:
    return marked(state, state.upper() if state in ("critical", "warning") else state)


def address(name: str) -> str:
    """A name for a narrow column, without the one scheme that says nothing about the kind of server."""
    return name.removeprefix("http://")


def shortened(text: Text, width: int) -> Text:
    """A scheme goes first, and then the middle, since replicas and addresses differ at the end."""
    if len(text) > width and (scheme := re.match(r"\w+://", text.plain)):
        text = text[scheme.end() :]
    if len(text) <= width:
        return text
    tail = max(width // 3, 1)
    return Text.assemble(text[: width - tail - 1], "…", text[len(text) - tail :])


def muted(words: str) -> Text:
    return Text.assemble((words, MUTED))


def missing() -> Text:
    return muted("-")


def heading(title: str, style: str = MUTED) -> Rule:
    return Rule(Text(title, f"bold {style}"), align="left", style=FAINT)


def percent(share: float | None) -> Text:
    return missing() if share is None else Text(f"{share:.0%}")


def clock(moment: float) -> str:
    return time.strftime("%H:%M:%S", time.localtime(moment))


def hanging(lead: Text | str, body: RenderableType) -> Table:
    """`body` wraps beside `lead`, and long names fold instead of being cut."""
    grid = Table.grid()
    grid.add_column(no_wrap=True, width=len(lead))
    grid.add_column(overflow="fold")
    grid.add_row(lead, body)
    return grid


def columns(*titles: str) -> Table:
    """A plain table for a pane. Without titles it has no header."""
    table = Table(box=None, padding=(0, 2, 0, 0), pad_edge=False, show_header=any(titles), header_style=MUTED)
    for title in titles:
        table.add_column(title, overflow="fold")
    return table
