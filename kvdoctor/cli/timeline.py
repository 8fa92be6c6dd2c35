"""`kvdoctor timeline`."""

import sys
import time

import click

from kvdoctor.app.options import Options
from kvdoctor.cli.options import fail_on_option, with_sources
from kvdoctor.model import Severity, Status

_FORMATS = ("text", "json", "markdown", "html")


@click.command("timeline")
@click.option(
    "--since", required=True, metavar="TIME", help="Such as 12h, 02:30, 'yesterday 22:00' or 2026-03-14T02:30Z."
)
@click.option("--until", default="", metavar="TIME", help="The same.  [default: now]")
@with_sources
@click.option("--format", "format_name", type=click.Choice(_FORMATS), default="text", show_default=True)
@fail_on_option
def command(options: Options, since: str, until: str, format_name: str, fail_on: str) -> None:
    """Tell what happened, in order, from Prometheus, logs and Kubernetes Events.

    The exit status is 0 with no incident at or above --fail-on, 1 with one, and 2 when no source covers the time.
    """
    from kvdoctor.app.timeline import timeline
    from kvdoctor.output.timeline import render
    from kvdoctor.syntax.spoken_times import parse_span

    found = timeline(options, *parse_span(since, until, time.time()))
    if format_name == "html":
        from kvdoctor.output.html import timeline as html

        click.echo(html.render(found))
    else:
        click.echo(render(found, format_name))
    if found.status is Status.UNKNOWN:
        sys.exit(2)
    sys.exit(int(fail_on != "never" and any(each.severity.rank >= Severity(fail_on).rank for each in found.incidents)))
