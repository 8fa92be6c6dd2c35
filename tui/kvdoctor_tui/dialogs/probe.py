"""Round trips on one component, shown leg by leg."""

import time
from collections.abc import Iterator
from functools import partial
from typing import ClassVar

from rich.console import RenderableType
from rich.text import Text
from textual.binding import Binding, BindingType

from kvdoctor.probes import Leg, ProbeResult, RoundTrip, Verdict, round_trips_for
from kvdoctor_tui.dialogs.base import CLOSE, Dialog
from kvdoctor_tui.drawing import hanging, heading, marked, muted
from kvdoctor_tui.feed import Feed
from kvdoctor_tui.members import Member
from kvdoctor_tui.theme import ACCENT
from kvdoctor_tui.view import View
from kvdoctor_tui.widgets.bars import Hint

_STATES = {Verdict.PASSED: "ok", Verdict.FAILED: "critical", Verdict.UNPROVEN: "unknown"}


class ProbeDialog(Dialog):
    """Nothing is sent before `y`."""

    heading = "Round trip"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("y", "agree"), Binding("n", "close")]

    def __init__(self, member: Member, view: View, feed: Feed) -> None:
        super().__init__()
        self._member = member
        self._view = view
        self._feed = feed
        self._proposed: list[RoundTrip] = []
        self._waiting: list[RoundTrip] = []

    def on_mount(self) -> None:
        self.offer([CLOSE], "choosing…")
        options = self._feed.options
        choose = partial(round_trips_for, self._member.component, self._view.scene, options.urls, options.access)
        self.in_background(choose, self._propose)

    def _propose(self, trips: list[RoundTrip]) -> None:
        if not trips:
            self.write(
                f"No round trip can be run on {self._member.name}.",
                "",
                muted("It takes a live engine, MP server or store. Choose one in Fleet, or name it with --url."),
            )
            self.offer([CLOSE])
            return
        self._proposed = trips
        self.write(*(hanging(muted(f"{number}. "), trip.description) for number, trip in enumerate(trips, 1)), "")
        self.offer([Hint("y", "run"), Hint("esc", "cancel")])

    def action_agree(self) -> None:
        if self._proposed:
            self._waiting, self._proposed = self._proposed, []
            self.offer([CLOSE], "running…")
            self._run_next()

    def _run_next(self) -> None:
        if not self._waiting:
            self.offer([CLOSE])
            return
        trip = self._waiting.pop(0)
        self.write(heading(f"probe {trip.probe}"), muted(trip.subject), "", follow=True)
        self.in_background(partial(self._run, trip), self._finish)

    def _run(self, trip: RoundTrip) -> ProbeResult:
        """The result is kept even if the dialog has been closed by then."""
        result = trip.run(on_leg=self.soon(self._show_leg))
        state, words = _conclusion(result)
        self._feed.viewer.timeline.add(time.time(), state, "round trip", trip.subject, f"probe {trip.probe}: {words}")
        if result.passed or result.failed:
            self._feed.keep_proof(trip.probe, trip.subject, result.findings)
        return result

    def _show_leg(self, leg: Leg) -> None:
        words = Text("  ").join(part for part in (Text(leg.name, "bold"), Text(leg.detail), muted(leg.figures)) if part)
        self.write(hanging(marked(_STATES[leg.verdict], f"{leg.verdict:<10}"), words), follow=True)

    def _finish(self, result: ProbeResult) -> None:
        self.write("", *_draw_result(result), "", follow=True)
        self._run_next()


def _conclusion(result: ProbeResult) -> tuple[str, str]:
    if result.failed:
        return "critical", "failed"
    if not result.passed:
        return "unknown", "proved nothing"
    return "ok", "passed as far as it could be proven" if result.gaps else "passed"


def _draw_result(result: ProbeResult) -> Iterator[RenderableType]:
    state, words = _conclusion(result)
    yield marked(state, f"The round trip {words}.")
    for proof in result.proven:
        yield hanging(muted("Proven  "), proof)
    for finding in result.findings:
        yield finding.summary
        yield hanging(Text("Fix  ", f"bold {ACCENT}"), finding.fix)
