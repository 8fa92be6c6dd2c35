"""The command line. Each command is a module with a `command`, imported only when it is run."""

import importlib
import os
import sys

import click

from kvdoctor import __version__
from kvdoctor.errors import KvdoctorError

COMMANDS = {
    "check": "Diagnose once and name the root cause.",
    "serve": "Run as an agent: export findings and metrics.",
    "forecast": "Replay a memory history through the forecaster.",
    "traffic": "Replay requests: why they miss, and what more cache would give.",
    "diff": "Show what changed between two bundles or folders.",
    "timeline": "Tell what happened, in order, and the likely first cause.",
    "config": "Show each setting as declared and as in effect.",
    "bundle": "Save a redacted snapshot that check replays.",
    "explain": "List the checks, search them, or describe one.",
    "probe": "Prove with a round trip that a GPU, a store or the cache works.",
    "fix": "Show the remedies, and apply, verify or undo them.",
    "tui": "Open the on-call screen.",
    "upgrade": "Say what other versions would break or change.",
    "mcp": "Serve the read-only commands to an assistant.",
    "demo": "Diagnose a bundled, recorded incident.",
}


class UserError(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"kvdoctor.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            from difflib import get_close_matches

            close = get_close_matches(args[0].lower(), COMMANDS, 1)
            hint = f" Did you mean {close[0]}?" if close else " To diagnose files, run `kvdoctor check PATH`."
            ctx.fail(f"No such command.{hint}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KvdoctorError as error:
            from kvdoctor.redaction import Redactor

            raise UserError(Redactor().text(str(error))) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="kvdoctor")
@click.option("--config", metavar="FILE", envvar="KVDOCTOR_CONFIG", help="Settings file.  [default: ./kvdoctor.toml]")
@click.pass_context
def main(context: click.Context, config: str | None) -> None:
    """Find out why an LLM KV cache (vLLM, SGLang, LMCache and their stores) is failing silently."""
    if os.environ.get("NO_COLOR"):
        context.color = False
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    if config or os.path.exists("kvdoctor.toml"):  # noqa: PTH110 - pathlib is slow to import
        from kvdoctor.cli.settings_file import apply_settings_file

        apply_settings_file(context, config or "kvdoctor.toml", chosen=bool(config))
