"""The cache path, drawn from left to right. Three screens show it."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from kvdoctor_tui.cache_path import UNSEEN, Tier
from kvdoctor_tui.charts import bar
from kvdoctor_tui.drawing import address, marked, muted, shortened
from kvdoctor_tui.theme import BAD, FAINT, MUTED

_WIDEST_TIER = 32


def draw_path(tiers: list[Tier], width: int) -> Iterator[RenderableType]:
    if not tiers:
        yield muted("No KV blocks pass through it.")
        return
    cell = min(width // len(tiers), _WIDEST_TIER)
    grid = Table.grid()
    for _ in tiers:
        grid.add_column(width=cell, no_wrap=True, overflow="ellipsis")
    grid.add_row(*(_title(tier, following, cell) for tier, following in zip(tiers, [*tiers[1:], None], strict=True)))
    if any(tier.share is not None for tier in tiers):
        grid.add_row(*(_fill(tier, cell) for tier in tiers))
    grid.add_row(*(muted(tier.amount) if tier.amount == UNSEEN else tier.amount for tier in tiers))
    if any(tier.hits is not None for tier in tiers):
        grid.add_row(*("" if tier.hits is None else f"{tier.hits:.0%} hits" for tier in tiers))
    grid.add_row(*(shortened(muted(address(tier.place)), cell - 1) for tier in tiers))
    yield grid
    for tier in tiers:
        if tier.fault:
            yield marked("critical", f"broken at {tier.title}: {tier.fault}")


def _title(tier: Tier, following: Tier | None, width: int) -> Text:
    style = f"bold {BAD}" if tier.fault else MUTED if tier.amount == UNSEEN else "bold"
    title = Text.assemble((tier.title, style))
    length = width - len(tier.title) - 3
    if following and following.fault:
        title.append(f" {' ✗ '.center(length, '╌')}▸", BAD)
    elif following:
        title.append(f" {'─' * length}▸", FAINT)
    return title


def _fill(tier: Tier, width: int) -> Text:
    return Text() if tier.share is None else bar(tier.share, width - 8).append(f" {tier.share:.0%}")
