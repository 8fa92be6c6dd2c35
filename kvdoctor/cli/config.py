"""`kvdoctor config`."""

import sys

import click

from kvdoctor.cli.options import with_sources
from kvdoctor.effective.scene import Scene
from kvdoctor.options import Options
from kvdoctor.pipeline import take_snapshot
from kvdoctor.redaction import Redactor
from kvdoctor.reports import configuration


@click.command("config")
@with_sources
@click.option("--format", "format_name", type=click.Choice(["text", "json"]), default="text", show_default=True)
def command(options: Options, format_name: str) -> None:
    """Show each setting as declared and as in effect, with the layer that won, and the memory budget."""
    snapshot = take_snapshot(options)
    found = configuration.configurations(Scene(snapshot, options))
    gaps = Redactor(snapshot).shown([*snapshot.gaps, *configuration.unreached(snapshot)])
    click.echo((configuration.as_json if format_name == "json" else configuration.as_text)(found, gaps))
    if not found:
        click.echo("No settings were found in these sources.", err=True)
        sys.exit(2)
