"""The keys, and what the marks and columns mean."""

from collections.abc import Iterable
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from kvdoctor_tui.dialogs.base import CLOSE, Dialog
from kvdoctor_tui.drawing import badge, columns, heading
from kvdoctor_tui.keys import MOVING, Key
from kvdoctor_tui.theme import ACCENT

_STATES = {
    "critical": "Down, going down, or giving wrong answers",
    "warning": "Losing value, or a failure is predictable",
    "info": "Advice, or only a possibility",
    "ok": "Its behaviour was seen, and no fault was found",
    "unseen": "No log or metrics show how it behaves",
    "no data": "It does not answer, or its source is lost",
    "stale": "The last reading is too old",
}
_COLUMNS = {
    "GPU": "Hit rate of the engine's own prefix cache",
    "EXT": "Hit rate of everything behind the connector",
    "L1, L2": "Hit rates of the MP server's memory and of the store",
    "KV": "The engine's KV blocks in use",
    "OOM IN": "Time until a limit is reached, if within the horizon",
}


class HelpDialog(Dialog):
    heading = "Help"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("question_mark", "close")]

    def __init__(self, keys: Iterable[Key]) -> None:
        super().__init__()
        self._meanings = MOVING | {key.key: key.help for key in keys}

    def on_mount(self) -> None:
        sections = {
            "Keys": [(Text(key, f"bold {ACCENT}"), meaning) for key, meaning in self._meanings.items()],
            "States": [(badge(state), meaning) for state, meaning in _STATES.items()],
            "Fleet columns": [(Text(title, "bold"), meaning) for title, meaning in _COLUMNS.items()],
        }
        for title, rows in sections.items():
            table = columns("", "")
            table.columns[0].width = 11
            for row in rows:
                table.add_row(*row)
            self.write(heading(title), table, "")
        self.offer([CLOSE])
