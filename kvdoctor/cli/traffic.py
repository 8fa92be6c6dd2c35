"""`kvdoctor traffic`."""

import gc
import re
import sys

import click

from kvdoctor.app.options import Options
from kvdoctor.app.traffic import Capacity, TrafficOptions, analyse_traffic
from kvdoctor.cli.options import exit_status, fail_on_option, with_sources
from kvdoctor.model.traffic import Routing
from kvdoctor.model.units import parse_binary_size, parse_number
from kvdoctor.output.traffic import FORMATS

_TOKENS = re.compile(r"(\d{1,3}(?:,\d{3})+|\d[\d_]*(?:\.\d+)?(?:e\d\d?)?) ?([km]?)(?: ?tokens)?", re.IGNORECASE)
_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6}


def _capacity(text: str) -> Capacity:
    if match := _TOKENS.fullmatch(text.strip()):
        tokens = (parse_number(match[1].replace(",", "")) or 0) * _MULTIPLES[match[2].lower()]
        if tokens >= 1 and (match[2] or "." not in match[1] or "e" in match[1].lower()):
            return Capacity(round(tokens))
    elif size := parse_binary_size(text):
        return Capacity(size, in_bytes=True)
    raise click.BadParameter(f"{text!r} is neither tokens, such as 500000 or 2M, nor a size such as 200GiB")


def _rate(context: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    number = parse_number(text.removesuffix("%")) or 0
    rate = number / 100 if text.endswith("%") or number > 1 else number
    if not 0 < rate <= 1:
        raise click.BadParameter(f"{text!r} is not a hit rate such as 0.6 or 60%")
    return rate


@click.command("traffic")
@click.option(
    "--capacity",
    "capacities",
    multiple=True,
    metavar="TOKENS|SIZE",
    callback=lambda context, parameter, texts: tuple(map(_capacity, texts)),
    help="Each replica's cache, in tokens as the engine logs it, or as a size such as 200GiB. Repeatable.",
)
@click.option("--block-size", type=click.IntRange(min=1), metavar="TOKENS", help="[default: the engine's, or 16]")
@click.option("--replicas", type=click.IntRange(1, 1024), metavar="N", help="Compare the ways of routing over N.")
@click.option(
    "--routing",
    type=click.Choice([each.value for each in Routing if each is not Routing.RECORDED]),
    help="For the curve and the misses.  [default: as recorded, or round-robin]",
)
@click.option("--target", metavar="RATE", callback=_rate, help="Also give the size that this hit rate needs.")
@click.option(
    "--tokenizer", default="", metavar="FOLDER|NAME", help="Count real tokens, with a local model's template."
)
@click.option("--model", default="", metavar="FILE|FOLDER|NAME", help="The model's config.json, for sizes in bytes.")
@click.option("--format", "format_name", type=click.Choice([*FORMATS, "html"]), default="text", show_default=True)
@fail_on_option
@with_sources
def command(
    options: Options,
    capacities: tuple[Capacity, ...],
    block_size: int | None,
    replicas: int | None,
    routing: str | None,
    target: float | None,
    tokenizer: str,
    model: str,
    format_name: str,
    fail_on: str,
) -> None:
    """Replay recorded requests: why they miss, how large the cache should be, and what routing would give.

    The deployment's files or --url, given too, supply the block size, the capacity, the replicas and the real hits.
    The exit status is that of check.
    """
    if not options.paths:
        raise click.UsageError("Name a file of requests, or - for standard input.")
    # A replay makes no cycles, and holds many objects that each collection would visit.
    gc.set_threshold(200_000)
    asked = TrafficOptions(
        capacities=capacities,
        block_size=block_size,
        replicas=replicas,
        routing=Routing(routing) if routing else None,
        target=target,
        tokenizer=tokenizer,
        model=model,
    )
    result = analyse_traffic(options, asked)
    if format_name == "html":
        from kvdoctor.output.html import traffic as html

        click.echo(html.render(result))
    else:
        click.echo(FORMATS[format_name](result))
    sys.exit(exit_status(result.report, fail_on))
