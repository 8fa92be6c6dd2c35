"""A component's log, as it grows."""

from rich.text import Text

from kvdoctor.app.log_tail import log_tail
from kvdoctor.errors import KvdoctorError
from kvdoctor.syntax.logs.lines import complaint_in
from kvdoctor_tui.dialogs.base import CLOSE, Dialog
from kvdoctor_tui.drawing import muted
from kvdoctor_tui.feed import Feed
from kvdoctor_tui.members import Member
from kvdoctor_tui.theme import WARN
from kvdoctor_tui.view import View
from kvdoctor_tui.widgets.bars import Hint

_SECONDS_BETWEEN_READINGS = 2
_HINTS = (CLOSE, Hint("j/k", "scroll"), Hint("G", "follow"))


class LogDialog(Dialog):
    heading = "Log"

    def __init__(self, member: Member, view: View, feed: Feed) -> None:
        super().__init__()
        self._member = member
        self._view = view
        self._feed = feed

    def on_mount(self) -> None:
        self.offer(_HINTS, self._member.name)
        self._read()

    def _read(self) -> None:
        self.in_background(self._lines, self._show)

    def _lines(self) -> list[Text]:
        observer = self._feed.observer
        try:
            lines = log_tail(self._member.component, self._view.scene.snapshot, observer, self._feed.options)
        except KvdoctorError as error:
            return [muted(observer.redactor.text(str(error)))]
        return [Text(line, WARN if complaint_in(line) else "") for line in lines] or [muted("It has logged nothing.")]

    def _show(self, lines: list[Text]) -> None:
        # The text stands still for a reader who has scrolled up.
        is_following = self._pane.is_vertical_scroll_end
        if is_following and lines != self._content:
            self._content = []
            self.write(*lines, follow=True)
        self.offer(_HINTS, f"{self._member.name}{'' if is_following else ', paused'}")
        self.set_timer(_SECONDS_BETWEEN_READINGS, self._read)
