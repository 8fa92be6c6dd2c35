"""Fleet: every engine, cache server and store, one to a line."""

from collections.abc import Callable, Iterator

from rich.console import RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Horizontal

from kvdoctor.model import Role
from kvdoctor.model.units import format_bytes, format_duration
from kvdoctor_tui.cache_path import cache_path
from kvdoctor_tui.charts import sparkline
from kvdoctor_tui.drawing import address, badge, missing, muted, percent
from kvdoctor_tui.members import Member
from kvdoctor_tui.screens.base import Page
from kvdoctor_tui.screens.memory import draw_memory
from kvdoctor_tui.screens.path import draw_path
from kvdoctor_tui.theme import WARN
from kvdoctor_tui.view import View
from kvdoctor_tui.widgets.bars import Hint
from kvdoctor_tui.widgets.pane import Pane
from kvdoctor_tui.widgets.table import Column, Table

_SHORT_ROLES = {Role.MP_SERVER: "mp", Role.LEGACY_SERVER: "lm://", Role.COORDINATOR: "coord", Role.UNKNOWN: "?"}


def _highest_first(value: Callable[[Member], float | None]) -> Callable[[Member], float | None]:
    return lambda member: None if (number := value(member)) is None else -number


def _share(title: str, *tiers: str, needs: int) -> Column[Member]:
    def share(member: Member) -> float | None:
        found = [member.traffic.tier_shares[tier] for tier in tiers if tier in member.traffic.tier_shares]
        return sum(found) if found else None

    return Column(title, 4, lambda member: percent(share(member)), share, right=True, needs=needs)


def _figure(
    title: str, value: Callable[[Member], float | None], shown: Callable[[float], str], needs: int = 0
) -> Column[Member]:
    def cell(member: Member) -> Text:
        return missing() if (number := value(member)) is None else Text(shown(number))

    return Column(title, max(len(title), 5), cell, _highest_first(value), right=True, needs=needs)


def _rate(rate: float) -> str:
    return f"{rate:.0f}" if rate >= 10 else f"{rate:.1f}"


def _latency(seconds: float) -> str:
    return f"{1000 * seconds:.0f}ms" if seconds < 0.9995 else f"{_rate(seconds)}s"


def _role(member: Member) -> Text:
    return muted(_SHORT_ROLES.get(member.component.role, member.component.role))


def _queue(member: Member) -> Text:
    return missing() if member.vitals.waiting is None else Text(f"{member.vitals.waiting:,.0f}")


def _memory(member: Member) -> Text:
    """A share of the limit, or the size where no limit is known."""
    fill = member.vitals.memory
    return Text(format_bytes(fill.used)) if fill and fill.share is None else percent(_memory_share(member))


def _memory_share(member: Member) -> float | None:
    return member.vitals.memory.share if member.vitals.memory else None


def _time_left(member: Member) -> Text:
    return missing() if member.seconds_left is None else Text(format_duration(member.seconds_left), f"bold {WARN}")


_COLUMNS: list[Column[Member]] = [
    Column("HEALTH", 10, lambda member: badge(member.health)),
    Column("NAME", 15, lambda member: address(member.name), lambda member: member.name, grow=1),
    Column("ROLE", 6, _role, lambda member: member.component.role),
    _figure("REQ/S", lambda member: member.traffic.requests_per_second, _rate),
    _figure("TTFT", lambda member: member.traffic.first_token_seconds, _latency),
    Column("HITS", 4, lambda member: percent(member.hit_rate), lambda member: member.hit_rate, right=True),
    _share("GPU", "gpu", needs=104),
    _share("EXT", "external", "l1", "l2", needs=104),
    _share("L1", "l1", needs=180),
    _share("L2", "l2", needs=180),
    _figure("EVICT/S", lambda member: member.traffic.evictions_per_second, _rate, needs=92),
    Column(" HIT TREND", 17, lambda member: sparkline(member.hit_trend, 16), right=True, needs=160),
    Column(
        "KV",
        4,
        lambda member: percent(member.vitals.kv_usage),
        _highest_first(lambda member: member.vitals.kv_usage),
        right=True,
        needs=84,
    ),
    Column("QUEUE", 5, _queue, _highest_first(lambda member: member.vitals.waiting), right=True),
    Column("MEMORY", 10, _memory, _highest_first(_memory_share), right=True),
    Column("TREND", 17, lambda member: sparkline(member.memory_trend, 16), right=True, needs=130),
    Column("OOM IN", 7, _time_left, lambda member: member.seconds_left, right=True),
    Column(" WHY", 18, lambda member: muted(f" {member.reason}"), grow=1, needs=180),
]


class FleetPage(Page):
    title = "Fleet"
    hints = (Hint("enter", "open"),)
    actions = ("fix", "probe", "filter", "sort")

    def compose(self) -> ComposeResult:
        self._list = Table("Components", _COLUMNS, id="members", empty="No engine, cache server or store was found.")
        self._preview = Pane(id="preview", focusable=False)
        self._memory = Pane("Memory", id="preview-memory", focusable=False)
        yield self._list
        yield Horizontal(self._preview, self._memory, id="previews")

    @property
    def member(self) -> Member | None:
        return self._list.current

    def draw(self, view: View) -> None:
        self._list.show(list(view.members.values()))
        self.on_table_moved()

    def on_table_moved(self) -> None:
        view, member = self.view, self.member
        self._preview.show(lambda width: _preview(member, view, width) if member and view else ())
        self._memory.show(lambda width: draw_memory(member, view, width, plot_height=6) if member and view else ())


def _preview(member: Member, view: View, width: int) -> Iterator[RenderableType]:
    line = Text.assemble((member.name, "bold"), muted(f"  {member.component.role}"), no_wrap=True, overflow="ellipsis")
    for title, trend in (("hits", member.hit_trend), ("memory", member.memory_trend)):
        if len(trend) > 1 and any(share is not None for share in trend):
            line += Text.assemble(muted(f"  {title} "), sparkline(trend, min(len(trend), width // 8)))
    yield line.append_text(muted(f"  {member.reason}"))
    yield from draw_path(cache_path(member, view), width)
