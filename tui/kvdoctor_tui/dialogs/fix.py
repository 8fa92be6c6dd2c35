"""A remedy from its diff to its verification, and the way back."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import ClassVar

from msgspec.structs import replace
from rich.console import RenderableType
from rich.text import Text
from textual.binding import Binding, BindingType

from kvdoctor import remedies
from kvdoctor.app.fixing import fix_options
from kvdoctor.output.stories import Story
from kvdoctor.remedies import Outcome, Remedy, Result, Reversal, Undone
from kvdoctor_tui.dialogs.base import CLOSE, Dialog
from kvdoctor_tui.drawing import hanging, heading, marked, muted
from kvdoctor_tui.feed import Feed
from kvdoctor_tui.theme import BAD, GOOD, MUTED, PLACE
from kvdoctor_tui.view import View, findings_of
from kvdoctor_tui.widgets.bars import Hint

_DIFF_STYLES = {"+++": "bold", "---": "bold", "@@": PLACE, "+": GOOD, "-": BAD}
_OUTCOMES = {
    Outcome.VERIFIED: ("ok", "Applied and verified"),
    Outcome.NEEDS_RESTART: ("warning", "Applied; it takes effect at the next restart"),
    Outcome.SKIPPED: ("unknown", "Skipped; nothing was changed"),
    Outcome.ROLLED_BACK: ("critical", "Verification failed, and the change was rolled back"),
    Outcome.REVERTED_WITH_LOSS: ("critical", "Verification failed; the setting is restored, but cached data was lost"),
    Outcome.FAILED: ("critical", "Verification failed, and the change could not be rolled back"),
}


class _Consent(Dialog):
    """Nothing changes before `y`. A change that can delete cached data takes `D` instead."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "agree(False)"),
        Binding("D", "agree(True)"),
        Binding("n", "close"),
    ]

    def __init__(self, feed: Feed) -> None:
        super().__init__()
        self.feed = feed
        self.working = False
        self._proceed: Callable[[], None] | None = None
        self._loses_data = False

    def ask(self, verb: str, loses_data: bool, proceed: Callable[[], None]) -> None:
        self._proceed, self._loses_data = proceed, loses_data
        agree = Hint("D", f"{verb}, accepting the loss") if loses_data else Hint("y", verb)
        self.offer([agree, Hint("esc", "cancel")], marked("warning", "can delete cached data") if loses_data else "")

    def action_agree(self, accepts_loss: bool) -> None:
        if self._proceed and accepts_loss == self._loses_data:
            proceed, self._proceed, self.working = self._proceed, None, True
            self.offer([], "working…")
            proceed()

    def action_close(self) -> None:
        # A change that fails its verification is rolled back, so it has to be seen through.
        if not self.working:
            self.dismiss()

    def fail(self, message: str) -> None:
        super().fail(message)
        self.finish()

    def finish(self) -> None:
        if self.working:
            self.feed.read_now()
        self.working = False
        self.offer([CLOSE])

    def record(self, state: str, what: str, subject: str, detail: str) -> None:
        self.feed.viewer.timeline.add(time.time(), state, what, subject, detail)


class FixDialog(_Consent):
    heading = "Fix"

    def __init__(self, story: Story, view: View, feed: Feed) -> None:
        super().__init__(feed)
        self._snapshot = view.scene.snapshot
        self._report = replace(view.report, findings=findings_of(story))

    def on_mount(self) -> None:
        self.offer([CLOSE], "planning…")
        self.in_background(
            partial(remedies.plan, self._snapshot, self._report, fix_options(self.feed.options)), self._propose
        )

    def _propose(self, planned: list[Remedy]) -> None:
        self.write(*(part for remedy in planned for part in _draw_remedy(remedy)))
        if not planned:
            self.write(self._report.findings[0].fix)
        if automatic := [remedy for remedy in planned if remedy.automatic]:
            loses_data = any(remedy.loses_data for remedy in automatic)
            self.ask("apply", loses_data, partial(self._apply, automatic, loses_data))
        else:
            self.offer([CLOSE], "this one has to be done by hand")

    def _apply(self, automatic: list[Remedy], loses_data: bool) -> None:
        self.write(heading("Verification"), follow=True)
        progress = self.soon(lambda step: self.write(muted(str(step)), follow=True))
        work = partial(
            remedies.apply, automatic, fix_options(self.feed.options), allow_data_loss=loses_data, progress=progress
        )
        self.in_background(work, self._conclude)

    def _conclude(self, results: list[Result]) -> None:
        for result in results:
            state, words = _OUTCOMES[result.outcome]
            self.write(marked(state, words), *(hanging("  ", detail) for detail in result.details), follow=True)
            self.record(state, "remedy", result.remedy.subject, f"{result.remedy.title} ({result.outcome})")
        self.finish()


class UndoDialog(_Consent):
    heading = "Undo"

    def on_mount(self) -> None:
        self.offer([CLOSE], "reading the journal…")
        self.in_background(
            partial(remedies.plan_undo, fix_options(self.feed.options), pass_blocked=True), self._propose
        )

    def _propose(self, reversal: Reversal) -> None:
        self.write(Text(f"Undo the remedy applied at {reversal.applied}, on:", "bold"))
        self.write(*(hanging("  ", name) for name in reversal.targets))
        self.write(*(f"Cannot be restored now: {why}." for why in reversal.blocked), *reversal.notes, "")
        self.write(*_draw_diff(reversal.diff), "")
        work = partial(remedies.undo, reversal, allow_data_loss=reversal.loses_data)
        self.ask("undo", reversal.loses_data, partial(self.in_background, work, self._conclude))

    def _conclude(self, undone: Undone) -> None:
        verdict = marked("warning", "Not everything was undone") if undone.left else marked("ok", "Undone")
        self.write(verdict, *(hanging("  ", line) for line in undone.lines), follow=True)
        self.record("info", "undone", "", " ".join(undone.lines))
        self.finish()


def _draw_remedy(remedy: Remedy) -> Iterator[RenderableType]:
    yield Text(remedy.title, "bold")
    yield muted(f"{remedy.check} in {remedy.subject}")
    if remedy.cost:
        yield hanging(muted("Cost  "), remedy.cost)
    for number, step in enumerate(remedy.manual, 1):
        yield hanging(muted(f"{number}. "), step)
    if remedy.diff:
        yield ""
        yield from _draw_diff(remedy.diff)
    if remedy.manifests:
        yield from ("", Text(remedy.manifests, overflow="fold"))
    yield ""


def _draw_diff(diff: str) -> list[Text]:
    def style(line: str) -> str:
        return next((style for start, style in _DIFF_STYLES.items() if line.startswith(start)), MUTED)

    return [Text(line, style(line), overflow="fold") for line in diff.splitlines()]
