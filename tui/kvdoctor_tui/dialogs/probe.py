"""Round trips on one component, shown leg by leg."""

import time
from collections.abc import Iterator
from functools import partial

from rich.console import RenderableType
from rich.text import Text

from kvdoctor.probes import Leg, ProbeResult, RoundTrip, Verdict, round_trips_for
from kvdoctor_tui.dialogs.base import CLOSE, Dialog
from kvdoctor_tui.drawing import hanging, heading, marked, muted
from kvdoctor_tui.feed import Feed
from kvdoctor_tui.members import Member
from kvdoctor_tui.theme import ACCENT
from kvdoctor_tui.view import View

_STATES = {Verdict.PASSED: "ok", Verdict.FAILED: "critical", Verdict.UNPROVEN: "unknown"}


class ProbeDialog(Dialog):
    heading = "Round trip"

    def __init__(self, member: Member, view: View, feed: Feed) -> None:
        super().__init__()
        self._member = member
        self._view = view
        self._feed = feed
        self._waiting: list[RoundTrip] = []

    def on_mount(self) -> None:
        self.offer([CLOSE], "running…")
        snapshot = self._view.scene.snapshot
        self.in_background(partial(round_trips_for, self._member.component, snapshot, self._feed.options), self._begin)

    def _begin(self, trips: list[RoundTrip]) -> None:
        if not trips:
            self.write(
                f"No round trip can be run on {self._member.name}.",
                "",
                muted(
                    "It takes a live vLLM, MP server or store that answers. Choose one in Fleet, or name it with --url."
                ),
            )
        self._waiting = trips
        self._run_next()

    def _run_next(self) -> None:
        if not self._waiting:
            self.offer([CLOSE])
            return
        trip = self._waiting.pop(0)
        self.write(heading(f"probe {trip.probe}"), muted(trip.description), "", follow=True)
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
