"""A progress bar on standard error, for the first reading of a cluster at a terminal."""

import sys
from types import TracebackType


class Progress:
    def __init__(self, wanted: bool) -> None:
        self._bar = None
        # A full-screen application replaces `sys.stderr`, and must not be drawn over.
        if wanted and sys.stderr is sys.__stderr__ and sys.stderr and sys.stderr.isatty():
            from rich import console, progress

            columns = (progress.TextColumn("{task.description}"), progress.BarColumn(), progress.MofNCompleteColumn())
            self._bar = progress.Progress(
                *columns, console=console.Console(stderr=True), transient=True, redirect_stdout=False
            )
            self._task = self._bar.add_task("Connecting", total=None)

    def begin(self, description: str, total: int) -> None:
        if self._bar:
            self._bar.reset(self._task, description=description, total=total)

    def advance(self) -> None:
        if self._bar:
            self._bar.advance(self._task)

    def __enter__(self) -> "Progress":
        if self._bar:
            self._bar.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._bar:
            self._bar.stop()
