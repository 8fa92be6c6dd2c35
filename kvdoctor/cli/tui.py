"""`kvdoctor tui`."""

import gc
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from kvdoctor.app.options import Options
from kvdoctor.app.sources import open_sources
from kvdoctor.cli.options import Duration, option, with_sources
from kvdoctor.errors import KvdoctorError
from kvdoctor.model.source import Source

theme_option = option("--theme", type=click.Choice(["dark", "light"]), default="dark", show_default=True)


@click.command("tui")
@with_sources
@option("--refresh", type=Duration(), default="5s", show_default=True, help="Time between two live readings.")
@option("--readonly", is_flag=True, help="Offer no round trips, fixes or undo.")
@theme_option
def command(options: Options, refresh: float, readonly: bool, theme: str) -> None:
    """Open the on-call screen on files, a bundle or live servers. Press ? there for the keys."""
    open_screen(open_sources(options), options, refresh, readonly=readonly, theme=theme)


def open_screen(
    sources: Sequence[Source], options: Options, refresh: float, *, readonly: bool, theme: str, note: str = ""
) -> NoReturn:
    if not sys.stdout.isatty():
        raise KvdoctorError("the screen needs a terminal; `kvdoctor check` prints the same diagnosis")
    if not sys.stdin.isatty():
        _take_keys_from_the_terminal()
    gc.set_threshold(50_000)  # Importing makes little garbage.

    from kvdoctor_tui.app import KvdoctorApp
    from kvdoctor_tui.feed import Feed

    # A fleet is diagnosed in another thread. Neither that nor collecting its garbage may hold up a key.
    sys.setswitchinterval(0.0005)
    gc.freeze()
    gc.set_threshold(10_000, 1, 25)
    app = KvdoctorApp(Feed(sources, options, refresh), readonly=readonly, light=theme == "light", note=note)
    app.run()
    sys.exit(app.return_code)


def _take_keys_from_the_terminal() -> None:
    """The screen reads keys from descriptor 0, so what was piped in moves to another, where `-` finds it."""
    sys.stdin = os.fdopen(os.dup(0))
    try:
        os.dup2(os.open(os.ttyname(sys.stdout.fileno()), os.O_RDONLY | os.O_NOCTTY), 0)
    except OSError as error:
        raise KvdoctorError(f"the terminal cannot be read: {error.strerror}") from None
