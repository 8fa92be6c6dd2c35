"""Tenants: each cache salt's use of the shared tier, against its quota."""

from rich.text import Text
from textual.app import ComposeResult

from kvdoctor.model.units import format_bytes
from kvdoctor.output.stories import place
from kvdoctor_tui.charts import bar, sparkline
from kvdoctor_tui.drawing import marked, missing, muted
from kvdoctor_tui.members import Member
from kvdoctor_tui.screens.base import Page
from kvdoctor_tui.theme import ACCENT, WARN
from kvdoctor_tui.view import Tenancy, View
from kvdoctor_tui.widgets.table import Column, Table

_EMPTY = "No quotas were read, and no lookups by salt. Name the coordinator or the MP server with --url."


def _standing(row: Tenancy) -> Text:
    if row.share is None:
        return marked("info", "no quota")
    return marked("warning", "OVER") if row.share > 1 else marked("ok", "within")


def _used(row: Tenancy) -> Text:
    return Text(format_bytes(row.tenant.used)) if row.looked_up is None else missing()


def _quota(row: Tenancy) -> Text:
    return missing() if row.tenant.quota is None else Text(format_bytes(row.tenant.quota))


def _fill(row: Tenancy) -> Text:
    if row.hit_rate is not None:
        return muted(f" {row.hit_rate:.0%} hits since start")
    if row.share is None:
        return Text()
    figure = f"{row.share:.0%}" if row.share < 10 else ">999%"
    return Text.assemble(" ", bar(row.share, 16, WARN if row.share > 1 else ACCENT), f"{figure:>6}")


_COLUMNS: list[Column[Tenancy]] = [
    Column("STANDING", 10, _standing),
    Column("TENANT", 16, lambda row: row.title, lambda row: row.title, grow=1),
    Column("USED", 9, _used, lambda row: -row.tenant.used, right=True),
    Column("QUOTA", 10, _quota, lambda row: row.tenant.quota, right=True),
    Column(" OF QUOTA", 23, _fill),
    Column("TREND", 21, lambda row: sparkline(row.trend, 20), right=True, needs=110),
    Column(" READ FROM", 24, lambda row: muted(f" {place(row.tenant.evidence)}"), grow=3, needs=130),
]


class TenantsPage(Page):
    title = "Tenants"

    def compose(self) -> ComposeResult:
        self._list = Table("Use of the shared tier", _COLUMNS, id="tenancies", empty=_EMPTY)
        yield self._list

    @property
    def member(self) -> Member | None:
        row, members = self._list.current, self.view.members.values() if self.view else ()
        return next((member for member in members if row and member.name == row.server), None)

    def draw(self, view: View) -> None:
        self._list.show(view.tenancies)
