"""`kvdoctor forecast`."""

import shutil
import sys
from typing import Any

import click
import msgspec

from kvdoctor.analysis.forecast import Forecast, Outlook
from kvdoctor.analysis.forecast.replay import replay
from kvdoctor.cli.options import horizon_option, option
from kvdoctor.errors import InputError, KvdoctorError
from kvdoctor.inputs.histories import read_history
from kvdoctor.model import limits
from kvdoctor.model.units import format_bytes, parse_binary_size
from kvdoctor.model.usage import HistoryRow
from kvdoctor.output.forecast import draw
from kvdoctor.syntax.decoding import decode


def _size(context: click.Context, parameter: click.Parameter, text: str | None) -> int | None:
    size = parse_binary_size(text) if text else None
    if text and size is None:
        raise click.BadParameter(f"{text!r} is not a size such as 1073741824, 512Mi or 40GiB")
    # Zero is how Redis and cAdvisor say that there is none.
    return size or None


@click.command("forecast")
@click.argument("file", metavar="FILE|-")
@horizon_option
@option("--cap", metavar="BYTES", callback=_size, help="The process's own bound, such as maxmemory.")
@option("--limit", metavar="BYTES", callback=_size, help="The memory limit, in place of the file's.")
@click.option("--format", "format_name", type=click.Choice(["text", "json"]), default="text", show_default=True)
def command(file: str, horizon: float, cap: int | None, limit: int | None, format_name: str) -> None:
    """Replay a memory history through the forecaster, and draw it.

    FILE is a CSV, or the reply to a Prometheus range query. The exit status is 1 if it ends in an alarm.
    """
    try:
        rows = read_history(_read(file), limit)
    except InputError as error:
        raise KvdoctorError(f"{file}: {error}") from None
    verdicts = list(replay(rows, horizon, cap))
    if format_name == "json":
        samples = [_sample(row, verdict) for row, verdict in zip(rows, verdicts, strict=True)]
        click.echo(msgspec.json.encode({"schema": 1, "samples": samples}))
        if all(verdict.outlook is Outlook.LEARNING for verdict in verdicts):
            click.echo("The history is too short to be judged at this --horizon.", err=True)
    else:
        click.echo(draw(rows, verdicts, horizon, min(120, shutil.get_terminal_size().columns)))
    sys.exit(int(verdicts[-1].alarm))


def _read(file: str) -> str:
    try:
        with click.open_file(file, "rb") as stream:
            data: bytes = stream.read(limits.DOCUMENT_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    if len(data) > limits.DOCUMENT_BYTES:
        raise InputError(f"it is larger than {format_bytes(limits.DOCUMENT_BYTES)}")
    return decode(data)


def _sample(row: HistoryRow, verdict: Forecast) -> dict[str, Any]:
    left = None if verdict.seconds_left is None else round(verdict.seconds_left, 1)
    return {"t_s": row.time, "alarm": verdict.alarm, "seconds_left": left, "outlook": verdict.outlook}
