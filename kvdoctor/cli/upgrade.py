"""`kvdoctor upgrade`."""

import sys

import click

from kvdoctor.app.options import Options
from kvdoctor.cli.options import exit_status, fail_on_option, option, with_sources
from kvdoctor.errors import KvdoctorError
from kvdoctor.model import Status
from kvdoctor.model.versions import Version
from kvdoctor.output import FORMATS, render


def _targets(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, Version]:
    from kvdoctor.products.catalogue.targets import parse_targets

    try:
        return parse_targets(values)
    except KvdoctorError as error:
        raise click.BadParameter(str(error)) from None


@click.command("upgrade")
@click.option(
    "--to",
    "targets",
    multiple=True,
    required=True,
    metavar="PACKAGE=VERSION",
    callback=_targets,
    help="The planned vllm, sglang or lmcache, such as vllm=0.36.0 or lmcache=latest. Repeatable.",
)
@with_sources
@option("--format", "format_name", type=click.Choice(list(FORMATS)), default="text", show_default=True)
@fail_on_option
def command(options: Options, targets: dict[str, Version], format_name: str, fail_on: str) -> None:
    """Say what would stop starting, be ignored or change its default under other versions.

    The exit status is 0 with nothing at or above --fail-on, 1 with findings, and 2 when nothing could be examined.
    """
    from kvdoctor.app.pipeline import upgrade

    report = upgrade(options, targets)
    click.echo(render(report, format_name))
    if report.status is Status.UNKNOWN and format_name != "text":
        reasons = "; ".join(f"{gap.what}: {gap.why}" for gap in report.not_checked[:3])
        click.echo(f"Nothing could be examined. {reasons}", err=True)
    sys.exit(exit_status(report, fail_on))
