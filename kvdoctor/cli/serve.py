"""`kvdoctor serve`."""

import click
from click.core import ParameterSource
from msgspec.structs import replace

from kvdoctor.app.options import Options
from kvdoctor.cli.options import Duration, option, with_sources

DEFAULT_LISTEN = "127.0.0.1:9817"
_SHORTEST_TIMEOUT = 1.5


def _host_and_port(context: click.Context, parameter: click.Parameter, value: str) -> tuple[str, int]:
    host, colon, port = value.rpartition(":")
    if not (port.isascii() and port.isdecimal() and len(port) <= 5 and int(port) <= 65535):
        raise click.BadParameter(f"{value!r} is not HOST:PORT, such as {DEFAULT_LISTEN} or 0.0.0.0:9817")
    # As with Prometheus's own exporters, `:9817` is every interface.
    return host.strip("[]") if colon else "127.0.0.1", int(port)


def _paced(options: Options, interval: float) -> Options:
    """Unless the user has set a time-out, it ends before the third cycle, so that a hang is a finding by then."""
    if click.get_current_context().get_parameter_source("timeout") is not ParameterSource.DEFAULT:
        return options
    return replace(options, timeout=min(options.timeout, max(_SHORTEST_TIMEOUT, 1.5 * interval)))


@click.command("serve")
@with_sources
@option(
    "--listen",
    default=DEFAULT_LISTEN,
    show_default=True,
    metavar="HOST:PORT",
    callback=_host_and_port,
    help="Where to serve /metrics, /report, /healthz and /readyz.",
)
@option("--interval", type=Duration(), default="15s", show_default=True, help="Time between cycles.")
@option("--workload", default="", metavar="NAME", help="The workload label, so that a deployment's sidecars page once.")
@option("--max-series", type=click.IntRange(min=10), default=1000, show_default=True, help="The cap for each metric.")
@option(
    "--startup-grace",
    type=Duration(allow_zero=True),
    default="0",
    show_default=True,
    help="How long after the agent's start a target may take to answer for the first time.",
)
@option("--kube-events", is_flag=True, help="With --kube, write an Event on a workload when a finding opens.")
@click.option(
    "--probe",
    "probes",
    type=click.Choice(["store", "cache"]),
    multiple=True,
    help="Also run this round trip on the live servers. It writes to them. Repeatable.",
)
@option("--probe-interval", type=Duration(), default="5m", show_default=True, help="Time between round trips.")
def command(
    options: Options,
    listen: tuple[str, int],
    interval: float,
    workload: str,
    max_series: int,
    startup_grace: float,
    kube_events: bool,
    probes: tuple[str, ...],
    probe_interval: float,
) -> None:
    """Keep diagnosing, and export findings and cache metrics to Prometheus and OpenTelemetry.

    Files are read again when they change. The standard OTEL_* variables turn on OTLP. SIGTERM ends the agent.
    """
    from kvdoctor.app.sources import open_sources
    from kvdoctor_exporters.agent import Agent, AgentSettings
    from kvdoctor_exporters.listening import Listener
    from kvdoctor_exporters.service import serve

    sources = open_sources(replace(_paced(options, interval), relay=False))
    listeners: list[Listener] = []
    if kube_events:
        from kvdoctor_exporters.kube_events import KubeEvents

        listeners.append(KubeEvents(sources))
    if probes:
        from kvdoctor.probes.schedule import ScheduledProbes

        sources.append(ScheduledProbes(probes, probe_interval, options.urls, options.access, options.rules))
    settings = AgentSettings(interval=interval, workload=workload, max_series=max_series, startup_grace=startup_grace)
    serve(Agent(sources, options, settings, listeners), *listen)
