"""`kvdoctor mcp`."""

from importlib.util import find_spec

import click

from kvdoctor.app.options import Options
from kvdoctor.cli.options import window_option, with_sources
from kvdoctor.errors import KvdoctorError


@click.command("mcp")
@with_sources
@window_option
def command(options: Options, window: float) -> None:
    """Serve the read-only commands to an assistant, as MCP tools over standard input and output.

    The tools change nothing, probe nothing, and reach only these sources: no address in a setting is followed.
    """
    if "-" in options.paths:
        raise click.UsageError("Standard input carries the protocol, so it cannot be a source.")
    if not find_spec("mcp"):
        raise KvdoctorError("this needs the MCP SDK: install kvdoctor with its mcp extra, as in pip install '.[mcp]'")
    from kvdoctor.mcp.server import build_server

    build_server(options, window).run()
