"""`kvdoctor fix`."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase

import click
from click.core import ParameterSource
from msgspec.structs import replace

from kvdoctor import remedies
from kvdoctor.app.fixing import fix_options
from kvdoctor.app.options import Options
from kvdoctor.app.pipeline import take_snapshot
from kvdoctor.cli.options import Duration, option, window_option, with_sources
from kvdoctor.diagnosis import diagnose
from kvdoctor.errors import KvdoctorError
from kvdoctor.model import Finding, Severity, Status
from kvdoctor.model.options import ClusterSelection
from kvdoctor.model.units import plural
from kvdoctor.remedies.options import FixOptions
from kvdoctor.remedies.showing import remedy_text, result_text, reversal_text, run_text


@click.command("fix")
@with_sources
@window_option
@click.option("--apply", is_flag=True, help="Make the changes. Without it nothing changes.")
@click.option("--undo", is_flag=True, help="Reverse the last --apply on the sources, or with none, on anything.")
@click.option("--run", type=click.IntRange(min=1), metavar="N", help="With --undo: reverse this run of the journal.")
@click.option("--list-runs", is_flag=True, help="List the runs that can be undone, and what each changed.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first. Needed where there is no terminal.")
@click.option("--allow-data-loss", is_flag=True, help="Also make changes that can delete cached data.")
@click.option("--only", multiple=True, metavar="CHECK", help="Only this check or finding id, even if it is advice.")
@option("--verify", type=click.Choice(["gpu"]), help="Also verify by this machine's GPU round trip.")
@option(
    "--wait",
    type=Duration(),
    default=f"{remedies.DEFAULT_WAIT / 60:g}m",
    show_default=True,
    help="Time allowed for a patched workload's new pods to become ready.",
)
def command(
    options: Options,
    window: float,
    apply: bool,
    undo: bool,
    run: int | None,
    list_runs: bool,
    yes: bool,
    allow_data_loss: bool,
    only: tuple[str, ...],
    verify: str | None,
    wait: float,
) -> None:
    """Show the remedy for each fault. With --apply, make the changes, verify them, and roll back what fails.

    The exit status is 0 when nothing is left to do, 1 when something is, and 2 when kvdoctor refused to go on.
    """
    if apply + undo + list_runs > 1:
        raise click.UsageError("pass only one of --apply, --undo and --list-runs")
    if run and not undo:
        raise click.UsageError("--run needs --undo")
    if list_runs:
        click.echo("\n".join(map(run_text, remedies.runs(_typed_sources(options)))) or "No such run is recorded.")
        return
    if undo:
        sys.exit(_undo(_typed_sources(options) if run else fix_options(options), run, yes, allow_data_loss))
    planned = _plan(options, window, only)
    for number, remedy in enumerate(planned, 1):
        click.echo(remedy_text(number, remedy) + "\n")
    automatic = [remedy for remedy in planned if remedy.automatic]
    by_hand = len(planned) - len(automatic)
    if not apply or not automatic:
        click.echo(_next_step(automatic, by_hand))
        sys.exit(int(bool(planned)))
    permitted = [remedy for remedy in automatic if allow_data_loss or not remedy.loses_data]
    if not permitted:
        raise KvdoctorError("nothing was changed: this can delete cached data, so it also needs --allow-data-loss")
    _ask(f"Apply {plural(len(permitted), 'change')}?", yes)
    with _signals_as_interrupts():
        results = remedies.apply(
            automatic,
            fix_options(options),
            allow_data_loss=allow_data_loss,
            verify_gpu=bool(verify),
            wait=wait,
            progress=_progress,
        )
    click.echo("\n".join(map(result_text, results)))
    if by_hand:
        click.echo(f"\nLeft to do by hand: {by_hand}.")
    if cured := next((result for result in results if result.cured), None):
        click.echo(f"\nTo reverse this run: kvdoctor fix --undo --run {cured.run}")
        if any("@" in url for url in options.urls):
            click.echo("The journal keeps no password, so give --url again.")
    sys.exit(int(bool(by_hand) or not all(result.cured for result in results)))


def _plan(options: Options, window: float, only: tuple[str, ...]) -> list[remedies.Remedy]:
    snapshot = take_snapshot(options, window)
    report = diagnose(snapshot, options.rules)
    if report.status is Status.UNKNOWN:
        reasons = "; ".join(f"{gap.what}: {gap.why}" for gap in report.not_checked[:3])
        raise KvdoctorError(f"nothing could be examined. {reasons}")
    chosen = [finding for finding in report.findings if _is_chosen(finding, only)]
    if only and not chosen:
        present = ", ".join(dict.fromkeys(finding.check for finding in report.findings)) or "none"
        raise KvdoctorError(f"--only matches no finding. The checks that found something: {present}")
    advice = dict.fromkeys(each.check for each in report.findings if each.changes and each not in chosen)
    if advice and not only:
        click.echo(f"Advice is applied only when --only names it: {', '.join(advice)}.\n")
    return remedies.plan(snapshot, replace(report, findings=chosen), fix_options(options))


def _is_chosen(finding: Finding, only: tuple[str, ...]) -> bool:
    if not only:
        return finding.severity is not Severity.INFO
    return any(pattern == finding.id or fnmatchcase(finding.check, pattern) for pattern in only)


def _next_step(automatic: list[remedies.Remedy], by_hand: int) -> str:
    if not automatic:
        return "Nothing was changed: these steps have to be taken by hand." if by_hand else "Nothing to fix."
    flags = "--apply --allow-data-loss" if any(remedy.loses_data for remedy in automatic) else "--apply"
    return f"Nothing was changed. Add {flags} to make {plural(len(automatic), 'change')}."


def _undo(options: FixOptions, run: int | None, yes: bool, allow_data_loss: bool) -> int:
    reversal = remedies.plan_undo(options, run=run, pass_blocked=not yes)
    click.echo(reversal_text(reversal))
    if reversal.loses_data and not allow_data_loss:
        raise KvdoctorError("nothing was undone: this can delete cached data, so it also needs --allow-data-loss")
    _ask("Undo it?", yes)
    undone = remedies.undo(reversal, allow_data_loss=allow_data_loss)
    click.echo("\n".join(undone.lines))
    return int(bool(undone.left))


def _typed_sources(options: Options) -> FixOptions:
    """Sources that come only from the environment or kvdoctor.toml must not hide a run from someone who asks for it."""
    given_by = click.get_current_context().get_parameter_source
    names = ("urls", "host", "follow_logs", "agents", "prometheus", "kube", *ClusterSelection.__struct_fields__)
    typed = options.paths or any(given_by(name) is ParameterSource.COMMANDLINE for name in names)
    return fix_options(options) if typed else replace(fix_options(options), names_sources=False)


@contextmanager
def _signals_as_interrupts() -> Iterator[None]:
    """So that a run which is ended by a time limit or a closed terminal says what state it leaves."""
    numbers = [each for each in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) is signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _ask(question: str, yes: bool) -> None:
    if yes:
        return
    if not (sys.stdin and sys.stdin.isatty()):
        raise KvdoctorError("nothing was changed: there is no terminal to ask on, so it needs --yes")
    click.confirm(question, abort=True)


def _progress(text: str) -> None:
    click.echo(click.style(text, dim=True), err=True)
