"""What the five screens have in common."""

from typing import Any, ClassVar

from textual.containers import Container

from kvdoctor.output.stories import Story
from kvdoctor_tui.members import Member
from kvdoctor_tui.view import View, findings_of
from kvdoctor_tui.widgets.bars import Hint
from kvdoctor_tui.widgets.lines import Lines
from kvdoctor_tui.widgets.table import Table


class Page(Container):
    """Only the page in sight is drawn. The others catch up when they are opened."""

    title: ClassVar[str]
    hints: ClassVar[tuple[Hint, ...]] = ()
    actions: ClassVar[tuple[str, ...]] = ("filter", "sort", "bundle")
    """The keys worth naming at the bottom, by their actions."""
    view: View | None = None

    def show(self, view: View) -> None:
        self.view = view
        for part in self.query(Lines):
            part.mark_stale(view.stale)
        self.draw(view)

    def draw(self, view: View) -> None:
        raise NotImplementedError

    @property
    def table(self) -> Table[Any] | None:
        """What the filter and the sort key act on."""
        return next(iter(self.query(Table)), None)

    @property
    def member(self) -> Member | None:
        """What a round trip is run on."""
        return None

    @property
    def story(self) -> Story | None:
        """What is fixed or copied: by default, the worst story in which the member has a part."""
        if not (self.view and self.member):
            return None
        ids = {finding.id for finding in self.member.findings}
        return next((story for story in self.view.stories if any(each.id in ids for each in findings_of(story))), None)
