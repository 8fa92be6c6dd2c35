"""Incidents: is anything wrong, what is the cause, and what to do."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby

from msgspec import Struct
from rich.console import Group, RenderableType
from rich.text import Text
from rich.tree import Tree
from textual.app import ComposeResult
from textual.containers import Vertical

from kvdoctor.model import Finding, Severity
from kvdoctor.model.units import format_duration, listing, plural
from kvdoctor.output.stories import Story, place, subject
from kvdoctor_tui.cache_path import cache_path
from kvdoctor_tui.drawing import address, badge, columns, hanging, heading, marked, missing, muted
from kvdoctor_tui.members import Member
from kvdoctor_tui.screens.base import Page
from kvdoctor_tui.screens.path import draw_path
from kvdoctor_tui.screens.timeline import EVENT_COLUMNS
from kvdoctor_tui.status import summary, verdict
from kvdoctor_tui.theme import ACCENT, FAINT, MUTED, PLACE
from kvdoctor_tui.view import View, findings_of
from kvdoctor_tui.widgets.bars import Hint
from kvdoctor_tui.widgets.pane import Pane
from kvdoctor_tui.widgets.table import Column, Table

_MOST_LISTED = 30


class Incident(Struct, frozen=True):
    """A root cause, or with no story the row that says what was and was not examined."""

    key: str
    state: Text
    title: Text
    where: str = ""
    age: str = ""
    story: Story | None = None

    @property
    def words(self) -> str:
        findings = findings_of(self.story) if self.story else []
        return " ".join([self.state.plain, *(f"{each.check} {each.subject} {each.summary}" for each in findings)])


_COLUMNS: list[Column[Incident]] = [
    Column("SEVERITY", 10, lambda row: row.state),
    Column("ROOT CAUSE", 30, lambda row: row.title, lambda row: row.story and row.story.root.check, grow=1),
    Column("WHERE", 16, lambda row: address(row.where), lambda row: row.where or None, grow=1),
    Column("AGE", 7, lambda row: row.age or (missing() if row.story else ""), right=True),
    Column(
        "REPLICAS",
        8,
        lambda row: f"{row.story.root.replicas:,}" if row.story else "",
        lambda row: row.story and -row.story.root.replicas,
        right=True,
    ),
]


class IncidentsPage(Page):
    title = "Incidents"
    hints = (Hint("enter", "open"), Hint("tab", "pane"))
    actions = ("fix", "undo", "probe", "copy")

    def compose(self) -> ComposeResult:
        self._list = Table("Root causes", _COLUMNS, id="causes", empty="Reading the sources…")
        self._path = Pane("Cache path", id="incident-path", focusable=False)
        self._recent = Table("Recent", EVENT_COLUMNS, id="recent", empty="Nothing has happened yet.")
        self._recent.can_focus = False
        self._detail = Pane(id="story")
        yield Vertical(self._list, self._path, self._recent, id="overview")
        yield self._detail

    @property
    def story(self) -> Story | None:
        return self._list.current.story if self._list.current else None

    @property
    def member(self) -> Member | None:
        if not self.view:
            return None
        return next(iter(self.view.affected(self.story) if self.story else self.view.members.values()), None)

    def draw(self, view: View) -> None:
        rows = [_incident(story, view) for story in view.stories]
        faults = sum(story.root.severity is not Severity.INFO for story in view.stories)
        rows.insert(faults, _coverage_row(view, leads=not faults))
        self._list.show(rows)
        self._recent.show(view.timeline.newest_first())
        self.on_table_moved()

    def on_table_moved(self) -> None:
        if not (view := self.view):
            return
        row, member = self._list.current, self.member
        if row and row.story:
            self._detail.show(partial(_draw_story, row.story, view), row.key)
        else:
            self._detail.show(lambda _: _draw_coverage(view) if row else ())
        self._path.show(lambda width: draw_path(cache_path(member, view) if member else [], width))


def _incident(story: Story, view: View) -> Incident:
    root = story.root
    following = muted(f" +{len(story.consequences)}" if story.consequences else "")
    age = "stale" if root.id in view.stale_findings else _age(root, view)
    return Incident(root.id, badge(root.severity), Text.assemble(root.check, following), root.subject, age, story)


def _age(finding: Finding, view: View) -> str:
    """A finding of the first reading is older than it has been watched."""
    seconds = view.time - view.opened[finding.id]
    if not view.live:
        return ""
    if view.opened[finding.id] <= view.began:
        return f">{format_duration(seconds)}" if seconds >= 1 else ""
    return format_duration(seconds) if seconds >= 1 else "new"


def _coverage_row(view: View, leads: bool) -> Incident:
    report = view.report
    counts = f"{len(report.examined):,} examined, {len(report.not_checked):,} not checked"
    return Incident("coverage", verdict(view) if leads else Text(), muted(counts))


def _draw_story(story: Story, view: View, width: int) -> Iterator[RenderableType]:
    root = story.root
    yield Text.assemble(
        badge(root.severity), "  ", (root.check, "bold"), muted(f"  {root.certainty} in {subject(root)}")
    )
    if root.id in view.stale_findings:
        yield marked("stale", "What showed this cannot be read now, so it stays open.")
    yield root.summary
    yield ""
    yield hanging(Text("Fix  ", f"bold {ACCENT}"), root.fix)
    if story.consequences:
        yield from ("", heading("What follows from it"), _causal_tree(story))
    yield from ("", heading("Evidence"))
    evidence = dict.fromkeys(each for finding in findings_of(story)[:_MOST_LISTED] for each in finding.evidence)
    for source, quotes in groupby(evidence, place):
        yield Text(source, PLACE)
        yield from (hanging("  ", Text(quote.text, MUTED)) for quote in quotes)
    if len(root.components) > 1:
        yield from ("", heading(plural(root.replicas, "replica")), listing(root.components, _MOST_LISTED))


def _causal_tree(story: Story) -> Tree:
    def title(finding: Finding) -> Text:
        return Text.assemble(marked(finding.severity, finding.check), muted(f"  {subject(finding)}"))

    branches = [Tree(title(story.root), guide_style=FAINT)]
    for depth, finding in story.consequences[:_MOST_LISTED]:
        branches[depth:] = [branches[depth - 1].add(Group(title(finding), hanging("  ", finding.summary)))]
    if len(story.consequences) > _MOST_LISTED:
        branches[0].add(muted(f"and {len(story.consequences) - _MOST_LISTED:,} more"))
    return branches[0]


def _draw_coverage(view: View) -> Iterator[RenderableType]:
    report = view.report
    yield Text.assemble(verdict(view), "  ", summary(view))
    if report.not_checked:
        yield from ("", heading("Not checked"))
        for gap in report.not_checked[:_MOST_LISTED]:
            yield hanging(marked("unknown", ""), Text.assemble(gap.what, muted(f": {gap.why}")))
        yield from _more(len(report.not_checked))
    if report.examined:
        examined = columns("", "", "")
        for each in report.examined[:_MOST_LISTED]:
            examined.add_row(each.subject, muted(each.role), muted(", ".join(each.seen)))
        yield from ("", heading("Examined"), examined)
        yield from _more(len(report.examined))


def _more(count: int) -> list[Text]:
    rest = count - _MOST_LISTED
    return [muted(f"and {rest:,} more; `kvdoctor check --format json` lists all")] if rest > 0 else []
