"""`kvdoctor check`."""

import atexit
import gc
import sys

import click

from kvdoctor.app.options import Options
from kvdoctor.cli.options import exit_status, fail_on_option, option, window_option, with_sources
from kvdoctor.model import Status
from kvdoctor.output import FORMATS, render


@click.command("check")
@with_sources
@window_option
@option("--format", "format_name", type=click.Choice([*FORMATS, "html"]), default="text", show_default=True)
@fail_on_option
@option("--allow-empty", is_flag=True, help="Exit 0 when the files hold nothing to examine, as a commit hook needs.")
def command(options: Options, window: float, format_name: str, fail_on: str, allow_empty: bool) -> None:
    """Diagnose files, folders, standard input and live servers, and name the root cause.

    The exit status is 0 with nothing at or above --fail-on, 1 with findings, and 2 when nothing could be examined.
    """
    # Nearly all that one diagnosis allocates lives to its end, so looking for garbage is wasted, most of all on exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)

    from kvdoctor.app.pipeline import report_on, take_snapshot

    snapshot = take_snapshot(options, window)
    report = report_on(snapshot, options.rules)
    if format_name == "html":
        from kvdoctor.analysis.scene import Scene
        from kvdoctor.output.html import report as html

        click.echo(html.render(report, Scene(snapshot, options.rules)))
    else:
        click.echo(render(report, format_name))
    if allow_empty and report.status is Status.UNKNOWN:
        return
    if report.status is Status.UNKNOWN and format_name != "text":
        reasons = "; ".join(f"{gap.what}: {gap.why}" for gap in report.not_checked[:3])
        click.echo(f"Nothing could be examined. {reasons}", err=True)
    sys.exit(exit_status(report, fail_on))
