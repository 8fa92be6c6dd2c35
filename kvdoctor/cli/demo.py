"""`kvdoctor demo`."""

import click

from kvdoctor.demo import INCIDENTS, diagnose_incident
from kvdoctor.reports import render
from kvdoctor.reports.terminal import wrapped


@click.command("demo")
@click.argument("name", required=False, type=click.Choice(list(INCIDENTS)), metavar="[NAME]")
@click.option("--list", "list_only", is_flag=True, help="List the incidents.")
def command(name: str | None, list_only: bool) -> None:
    """Diagnose a bundled, recorded incident, or all of them, with the same pipeline as `check`."""
    for each in [name] if name else INCIDENTS:
        click.secho(each if list_only else f"=== {each} ===", bold=True)
        click.echo("\n".join(wrapped(INCIDENTS[each], "    " if list_only else "")))
        if not list_only:
            click.echo(f"\n{render(diagnose_incident(each), 'text')}\n")
