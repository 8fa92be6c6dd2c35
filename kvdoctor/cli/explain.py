"""`kvdoctor explain`."""

import click

from kvdoctor.checks.registry import all_checks
from kvdoctor.cli.options import signatures_option
from kvdoctor.output.check_pages import explain, manual


def _complete(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    return sorted(check_id for check_id in all_checks() if check_id.startswith(start))


@click.command("explain")
@click.argument("words", metavar="[CHECK|WORDS]...", nargs=-1, shell_complete=_complete)
@click.option("--markdown", is_flag=True, help="Print every check's page as Markdown.")
@signatures_option
def command(words: tuple[str, ...], markdown: bool, signatures: tuple[str, ...]) -> None:
    """List the checks by subject, search them, or describe one. A finding's id is taken too."""
    checks = all_checks(signatures)
    click.echo(manual(checks) if markdown and not words else explain(" ".join(words), checks))
