"""`kvdoctor demo`."""

from typing import NoReturn

import click

from kvdoctor.app.options import Options
from kvdoctor.cli.tui import open_screen, theme_option
from kvdoctor.demo import INCIDENTS, REPLAYED, diagnose_incident, replay_incident
from kvdoctor.output import render
from kvdoctor.output.terminal import wrapped
from kvdoctor.output.traffic import as_text


@click.command("demo")
@click.argument("name", required=False, type=click.Choice(list(INCIDENTS)), metavar="[NAME]")
@click.option("--list", "list_only", is_flag=True, help="List the incidents.")
@click.option("--tui", is_flag=True, help="Open it on the on-call screen. With no NAME, watch a live stack fail.")
@theme_option
def command(name: str | None, list_only: bool, tui: bool, theme: str) -> None:
    """Diagnose a bundled, recorded incident, or all of them, with the same pipeline as `check`."""
    if tui and not list_only:
        _on_screen(name, theme)
    for each in [name] if name else INCIDENTS:
        click.secho(each if list_only else f"=== {each} ===", bold=True)
        click.echo("\n".join(wrapped(INCIDENTS[each], "    " if list_only else "")))
        if not list_only:
            shown = as_text(replay_incident()) if each == REPLAYED else render(diagnose_incident(each), "text")
            click.echo(f"\n{shown}\n")


def _on_screen(name: str | None, theme: str) -> NoReturn:
    from kvdoctor.demo.recording import OPTIONS, SECONDS_PER_FRAME, BundledIncident, recorded_servers

    if not name:
        open_screen(recorded_servers(), OPTIONS, SECONDS_PER_FRAME, readonly=True, theme=theme, note="recording")
    open_screen([BundledIncident(name)], Options(), SECONDS_PER_FRAME, readonly=True, theme=theme, note="demo")
