"""`kvdoctor config`."""

import sys

import click

from kvdoctor.analysis.scene import Scene
from kvdoctor.app.options import Options
from kvdoctor.app.pipeline import take_snapshot
from kvdoctor.cli.options import with_sources
from kvdoctor.output import configuration


@click.command("config")
@with_sources
@click.option("--format", "format_name", type=click.Choice(["text", "json"]), default="text", show_default=True)
def command(options: Options, format_name: str) -> None:
    """Show each setting as declared and as in effect, with the layer that won, and the memory budget."""
    snapshot = take_snapshot(options)
    found = configuration.configurations(Scene(snapshot, options.rules))
    gaps = configuration.unread(snapshot)
    click.echo((configuration.as_json if format_name == "json" else configuration.as_text)(found, gaps))
    if not found:
        click.echo("No settings were found in these sources.", err=True)
        sys.exit(2)
