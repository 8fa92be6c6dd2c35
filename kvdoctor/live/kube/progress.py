"""A progress bar on standard error, for the first reading of a cluster at a terminal."""

from types import TracebackType

from kvdoctor.inputs.progress import may_show_progress


class Progress:
    def __init__(self, wanted: bool) -> None:
        self._bar = None
        if wanted and may_show_progress():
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
