"""Remedies and their results as text for a terminal. click drops the colours where there is none."""

import textwrap

from click import style

from kvdoctor.remedies.remedy import Outcome, RecordedRun, Remedy, Result, Reversal

_INDENT = "   "
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_OUTCOMES = {
    Outcome.VERIFIED: ("Cured and verified", "green"),
    Outcome.NEEDS_RESTART: ("Changed, needs a restart", "green"),
    Outcome.SKIPPED: ("Not applied", "yellow"),
    Outcome.ROLLED_BACK: ("Verification failed, rolled back", "red"),
    Outcome.REVERTED_WITH_LOSS: ("Verification failed, setting restored, cached data lost", "red"),
    Outcome.FAILED: ("Failed, not rolled back", "red"),
}


def remedy_text(number: int, remedy: Remedy) -> str:
    body = [style(f"{remedy.check}  {remedy.subject}", dim=True)]
    body += filter(None, [remedy.reason])
    if remedy.manual:
        body += ["By hand:", *(f"- {step}" for step in remedy.manual)]
    body += filter(None, [diff_text(remedy.diff)])
    if remedy.cost:
        body.append(f"Cost: {remedy.cost}")
    if remedy.loses_data:
        body.append(style("It can delete cached data.", fg="yellow"))
    text = style(f"{number}. {remedy.title}", bold=True) + "\n" + textwrap.indent("\n".join(body), _INDENT)
    # Indented, manifests would no longer be valid when they are pasted.
    return f"{text}\n\n{remedy.manifests}" if remedy.manifests else text


def result_text(result: Result) -> str:
    words, colour = _OUTCOMES[result.outcome]
    heading = f"{style(words, fg=colour, bold=True)}: {result.remedy.title} ({result.remedy.subject})"
    return "\n".join([heading, *(f"{_INDENT}- {detail}" for detail in result.details)])


def reversal_text(reversal: Reversal) -> str:
    heading = style(f"Undoing run {reversal.run} of {reversal.applied}, on:", bold=True)
    lines = [heading, *(_INDENT + name for name in reversal.targets)]
    lines += [f"Cannot be restored now: {why}." for why in reversal.blocked]
    return "\n".join(filter(None, [*lines, diff_text(reversal.diff), *reversal.notes]))


def run_text(run: RecordedRun) -> str:
    heading = style(f"Run {run.number}  {run.applied}".rstrip(), bold=True)
    return "\n".join([heading, *(_INDENT + name for name in run.targets)])


def diff_text(diff: str) -> str:
    return "\n".join(style(line, fg=_DIFF_COLOURS.get(line[:1])) for line in diff.splitlines())
