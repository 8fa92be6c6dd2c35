"""`kvdoctor explain`."""

import difflib

import click

from kvdoctor.checks.registry import all_checks
from kvdoctor.cli.options import signatures_option
from kvdoctor.errors import KvdoctorError
from kvdoctor.reports.check_pages import index_text, manual, page_text


def _complete(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    return sorted(check_id for check_id in all_checks() if check_id.startswith(start))


@click.command("explain")
@click.argument("check_id", metavar="[CHECK]", required=False, shell_complete=_complete)
@click.option("--markdown", is_flag=True, help="Print every check's page as Markdown.")
@signatures_option
def command(check_id: str | None, markdown: bool, signatures: tuple[str, ...]) -> None:
    """List the checks, or describe one. A finding's id is taken too."""
    checks = all_checks(signatures)
    if not check_id:
        click.echo(manual(checks) if markdown else index_text(checks))
    elif check := checks.get(check_id.partition(":")[0]):
        click.echo(page_text(check, checks))
    else:
        close = difflib.get_close_matches(check_id, checks, 3, 0.5)
        raise KvdoctorError(
            f"no check is called {check_id}; "
            + (f"did you mean {', '.join(close)}?" if close else "`kvdoctor explain` lists them")
        )
