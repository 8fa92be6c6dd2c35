"""Component: one engine, server or store, from its cache path to its log lines."""

from collections.abc import Iterator
from itertools import chain

from rich.console import RenderableType
from rich.text import Text
from textual.app import ComposeResult

from kvdoctor.model import Component, Gpu
from kvdoctor.model.units import format_bytes
from kvdoctor.output.vitals import figures
from kvdoctor_tui.cache_path import cache_path
from kvdoctor_tui.charts import bar
from kvdoctor_tui.drawing import badge, columns, hanging, heading, marked, muted
from kvdoctor_tui.members import KnownSettings, Member
from kvdoctor_tui.screens.base import Page
from kvdoctor_tui.screens.configuration import draw_log, draw_settings
from kvdoctor_tui.screens.memory import draw_memory
from kvdoctor_tui.screens.path import draw_path
from kvdoctor_tui.view import View
from kvdoctor_tui.widgets.bars import Hint
from kvdoctor_tui.widgets.pane import Pane


class ComponentPage(Page):
    title = "Component"
    hints = (Hint("esc", "back"), Hint("j/k", "scroll"))
    actions = ("log", "fix", "probe", "copy")

    def __init__(self) -> None:
        super().__init__()
        self._chosen = ""
        self._last_seen: dict[str, KnownSettings] = {}
        self._condition = Pane(id="condition")
        self._configuration = Pane(id="configuration")

    def compose(self) -> ComposeResult:
        yield self._condition
        yield self._configuration

    @property
    def member(self) -> Member | None:
        return self.view.members.get(self._chosen) if self.view else None

    def choose(self, member: Member | None) -> None:
        if member:
            self._chosen = member.key

    def draw(self, view: View) -> None:
        self._chosen = self._chosen or next(iter(view.members), "")
        member = self.member
        if not member:
            gone = f"{view.redactor.text(self._chosen)} is no longer there. " if self._chosen else ""
            known = self._last_seen.get(self._chosen)
            settings = ("", *draw_settings(known.component, view, known.time)) if known else ()
            self._condition.show(lambda _: [muted(f"{gone}Choose a component in Fleet."), *settings])
            self._configuration.show(lambda _: ())
            return
        known = member.last_settings
        self._last_seen = {member.key: known or KnownSettings(member.component, view.time)}

        def configuration(_: int) -> Iterator[RenderableType]:
            settings = (
                draw_settings(known.component, view, known.time) if known else draw_settings(member.component, view)
            )
            return chain(draw_log(member.component, view), settings)

        def condition(width: int) -> Iterator[RenderableType]:
            wide = self.screen.has_class("wide")
            yield from _draw_condition(member, view, width, plot_height=10 if wide else 5)
            yield from () if wide else configuration(width)

        self._condition.show(condition, member.key)
        self._configuration.show(configuration, member.key)


def _draw_condition(member: Member, view: View, width: int, plot_height: int) -> Iterator[RenderableType]:
    component = member.component
    versions = ", ".join(f"{package} {version.value}" for package, version in component.versions.items())
    about = view.redactor.text(f"  {component.role}  {versions}".rstrip())
    yield Text.assemble(badge(member.health), "  ", (member.name, "bold"), muted(about))
    if member.reason and not any(finding.check == member.reason for finding in member.findings):
        yield muted(member.reason)
    if measured := figures(member.traffic):
        yield Text(measured)
    if tiers := cache_path(member, view):
        yield from (heading("Cache path"), *draw_path(tiers, width), "")
    yield heading("Memory")
    yield from draw_memory(member, view, width, plot_height)
    yield ""
    if member.findings:
        yield heading("Findings")
        for finding in member.findings:
            yield from (marked(finding.severity, finding.check), hanging("  ", finding.summary))
        yield ""
    if gpus := _gpus(component, view):
        yield heading("GPUs")
        for gpu in gpus:
            yield from _draw_gpu(view.redactor.redact(gpu))
        yield ""


def _gpus(component: Component, view: View) -> list[Gpu]:
    machine = component.machine or view.scene.machine(component)
    return machine.gpus if machine else []


def _draw_gpu(gpu: Gpu) -> Iterator[RenderableType]:
    line = Text.assemble((f"GPU {gpu.index}", "bold"), f"  {gpu.name}  ")
    if gpu.total and gpu.used is not None:
        line += bar(gpu.used / gpu.total, 12).append(f" {format_bytes(gpu.used)} of {format_bytes(gpu.total)}")
    else:
        line += muted("memory not seen")
    yield line
    if gpu.processes:
        processes = columns("", "", "")
        for process in gpu.processes:
            used = "" if process.used is None else format_bytes(process.used)
            processes.add_row(muted(f"pid {process.pid}"), process.name, used)
        yield hanging("  ", processes)
