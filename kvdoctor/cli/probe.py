"""`kvdoctor probe`."""

import json
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import click
import msgspec

from kvdoctor.app.options import Options
from kvdoctor.app.probing import report_of
from kvdoctor.cli.options import CONNECTION_OPTIONS, Duration, exit_status, fail_on_option, with_options
from kvdoctor.model import Status
from kvdoctor.model.units import format_bytes, parse_binary_size
from kvdoctor.output import json_report, terminal
from kvdoctor.probes import Leg, ProbeResult, Verdict, probe_cache, probe_gpu, probe_store
from kvdoctor.probes.cache import TIME_LIMIT as CACHE_TIME_LIMIT
from kvdoctor.probes.gpu import DEFAULT_SIZE, LAYOUTS
from kvdoctor.probes.gpu import TIME_LIMIT as GPU_TIME_LIMIT

_COLOURS = {Verdict.PASSED: "green", Verdict.FAILED: "red", Verdict.UNPROVEN: "yellow"}
_VERDICT_WIDTH = max(map(len, Verdict)) + 1


class Size(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if not (size := parse_binary_size(str(value))):
            self.fail(f"{value!r} is not a size such as 64KiB, 32MiB or 1GiB", param, ctx)
        return size


def _probe_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """A probe writes, so what it writes to is named on the command line, never in a variable or a settings file."""
    formats = click.option(
        "--format", "format_name", type=click.Choice(["text", "json"]), default="text", show_default=True
    )
    return with_options(CONNECTION_OPTIONS)(formats(fail_on_option(command)))


_allow_data_loss_option = click.option(
    "--allow-data-loss", is_flag=True, help="Write the full size even if the store has to evict cached data for it."
)


@click.group("probe")
def command() -> None:
    """Prove with a round trip that a GPU, a store or the whole cache works.

    The exit status is 0 when it passed, 1 when it failed, and 2 when nothing could be proven.
    """


@command.command("store")
@click.argument("target", required=False, metavar="URL|DIRECTORY")
@click.option("--url", metavar="URL", help="The same as the argument.")
@click.option("--size", type=Size(), help="Bytes to write.  [default: one chunk; 1 KiB on lm://]")
@_allow_data_loss_option
@_probe_options
def store(
    options: Options, target: str | None, url: str | None, size: int | None, allow_data_loss: bool, **output: str
) -> None:
    """Write a value to Redis, Valkey, an lm:// server or a directory, read it back, compare it and delete it."""
    target = _one_target(target, url, "a store: redis://HOST:PORT, lm://HOST:PORT or a directory")
    _run(
        partial(probe_store, target, options.access, size=size, allow_data_loss=allow_data_loss),
        options,
        _servers(target),
        **output,
    )


@command.command("cache")
@click.argument("target", required=False, metavar="URL")
@click.option("--url", metavar="URL", help="The same as the argument.")
@click.option("--replica", default="", metavar="URL", help="A second engine on the same cache, to get the repeat.")
@click.option("--mp-server", default="", metavar="URL", help="The MP server's HTTP address, to watch the store.")
@click.option("--coordinator", default="", metavar="URL", help="With --mp-server: look this very prompt up there.")
@click.option(
    "--reset-local-cache",
    is_flag=True,
    help="With no replica: empty the engine's own prefix cache, for all its users, before the repeat.",
)
@click.option("--model", default="", metavar="NAME", help="The served model.  [default: the base model]")
@click.option(
    "--chunk-size",
    type=click.IntRange(1, 2**16),
    metavar="TOKENS",
    help="LMCache's chunk size.  [default: the MP server's, else 256]",
)
@click.option(
    "--time-limit", type=Duration(), default=f"{CACHE_TIME_LIMIT:g}s", show_default=True, help="For each prompt."
)
@_probe_options
def cache(options: Options, target: str | None, url: str | None, format_name: str, fail_on: str, **how: Any) -> None:
    """Send a fresh prompt to vLLM or SGLang, and prove that it is stored and then served by the external cache."""
    target = _one_target(target, url, "an engine: http://HOST:PORT")
    urls = tuple(filter(None, (target, how["replica"], how["mp_server"], how["coordinator"])))
    _run(partial(probe_cache, target, options.access, **how), options, urls, format_name, fail_on)


@command.command("gpu")
@click.option(
    "--device",
    default="all",
    show_default=True,
    help="all, indexes or UUIDs as nvidia-smi lists them (0,2), or cpu to run the same code with no GPU.",
)
@click.option("--size", type=Size(), default=format_bytes(DEFAULT_SIZE), show_default=True, help="Of the KV tensor.")
@click.option(
    "--dtype",
    "layouts",
    type=click.Choice(LAYOUTS),
    multiple=True,
    default=LAYOUTS,
    help="Repeatable.  [default: both]",
)
@click.option("--store", default="", metavar="URL|DIRECTORY", help="Also send the tensor through this store.")
@_allow_data_loss_option
@click.option(
    "--allocator",
    metavar="SETTINGS",
    help="The engine's PYTORCH_CUDA_ALLOC_CONF.  [default: this environment's]",
)
@click.option("--time-limit", type=Duration(), default=f"{GPU_TIME_LIMIT:g}s", show_default=True, help="For each GPU.")
@_probe_options
def gpu(options: Options, format_name: str, fail_on: str, **how: Any) -> None:
    """Copy a KV tensor from each GPU to the host and back, compare it, and share one over CUDA IPC. Needs torch."""
    _run(
        partial(probe_gpu, options.access, options.host_roots, **how),
        options,
        _servers(how["store"]),
        format_name,
        fail_on,
    )


def _one_target(argument: str | None, url: str | None, what: str) -> str:
    if bool(argument) == bool(url):
        raise click.UsageError(f"name {what}" + (", once" if url else ""))
    return argument or url or ""


def _servers(store_target: str) -> tuple[str, ...]:
    is_server = "://" in store_target and not store_target.startswith(("file:", "fs:"))
    return (store_target,) if is_server else ()


def _run(
    probe: Callable[..., ProbeResult], options: Options, urls: tuple[str, ...], format_name: str, fail_on: str
) -> None:
    result = probe(on_leg=_show_leg if format_name == "text" else None)
    report = report_of(result, options, urls)
    if format_name == "text":
        click.echo(f"\n{terminal.render(report)}")
    else:
        legs = {"probe": result.probe, "passed": result.passed, "legs": msgspec.to_builtins(result.legs)}
        click.echo(json.dumps(json_report.as_data(report) | legs, indent=2))
    if report.status is Status.UNKNOWN and result.gaps:
        click.echo(f"Nothing was proven. {result.gaps[0].what}: {result.gaps[0].why}", err=True)
    sys.exit(exit_status(report, fail_on))


def _show_leg(leg: Leg) -> None:
    # An unproven leg's reason follows in the report.
    facts = "; ".join(filter(None, (leg.figures, leg.detail if leg.verdict is not Verdict.UNPROVEN else "")))
    verdict = leg.verdict.ljust(_VERDICT_WIDTH)
    first, *rest = terminal.wrapped(f"{leg.name}: {facts}" if facts else leg.name, verdict)
    click.echo("\n".join([click.style(verdict, fg=_COLOURS[leg.verdict], bold=True) + first[len(verdict) :], *rest]))
