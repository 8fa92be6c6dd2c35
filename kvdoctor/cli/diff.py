"""`kvdoctor diff`."""

import sys

import click

from kvdoctor.app.comparing import compare
from kvdoctor.app.options import Options
from kvdoctor.cli.options import READING_OPTIONS, exit_status, fail_on_option, with_options
from kvdoctor.model import Report
from kvdoctor.output.comparison import FORMATS


@click.command("diff")
@click.argument("paths", nargs=2, metavar="BEFORE AFTER", type=click.Path(readable=False))
@with_options(READING_OPTIONS)
@click.option("--format", "format_name", type=click.Choice(list(FORMATS)), default="text", show_default=True)
@fail_on_option
def command(options: Options, format_name: str, fail_on: str) -> None:
    """Show what changed between two bundles, folders or files, what matters to the cache first.

    The exit status is 1 if AFTER has a new finding at or above --fail-on, and 2 if nothing in it could be examined.
    """
    before, after = options.paths
    comparison = compare(before, after, options)
    click.echo(FORMATS[format_name](comparison))
    sys.exit(exit_status(Report(status=comparison.after, findings=comparison.new_findings), fail_on))
