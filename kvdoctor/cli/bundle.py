"""`kvdoctor bundle`."""

import gzip
import zlib
from pathlib import Path

import click

from kvdoctor.app.bundle import write_bundle
from kvdoctor.app.options import Options
from kvdoctor.app.pipeline import take_snapshot
from kvdoctor.cli.options import window_option, with_sources
from kvdoctor.diagnosis import diagnose
from kvdoctor.errors import KvdoctorError
from kvdoctor.inputs.bundles import is_bundle
from kvdoctor.model import Status
from kvdoctor.output.stories import headline
from kvdoctor.redaction import printable


def _holds_something_else(path: Path) -> bool:
    if not path.is_file() or not path.stat().st_size:
        return False
    try:
        with gzip.open(path) as file:
            return not is_bundle(file.read(64).decode(errors="replace"))
    except (OSError, EOFError, zlib.error):
        return True


@click.command("bundle")
@with_sources
@window_option
@click.option("-o", "--output", required=True, type=click.Path(dir_okay=False), help="Such as incident.json.gz.")
def command(options: Options, window: float, output: str) -> None:
    """Save a redacted snapshot for a bug report. `kvdoctor check FILE` replays it, and zcat shows all of it."""
    if _holds_something_else(Path(output)):
        raise KvdoctorError(f"{output} exists and is not a bundle; choose another name")
    snapshot = take_snapshot(options, window)
    report = diagnose(snapshot, options.rules)
    if report.status is Status.UNKNOWN:
        reasons = "; ".join(f"{gap.what}: {gap.why}" for gap in report.not_checked[:3])
        raise KvdoctorError(f"nothing could be examined, so no bundle was written. {reasons}")
    write_bundle(snapshot, output, options)
    click.echo(
        f"Wrote {printable(output)} ({report.status}: {headline(report)}). Read it with zcat before you share it.",
        err=True,
    )
