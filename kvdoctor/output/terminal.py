"""The report for a terminal. `click.echo` drops the colours where they are not wanted."""

import os
import re
import shutil
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from typing import cast

from click import style

from kvdoctor.model import Evidence, Finding, Report, Severity
from kvdoctor.model.units import listing
from kvdoctor.output import vitals
from kvdoctor.output.stories import Story, headline, place, stories, subject
from kvdoctor.redaction.rewriting import rewritten

COLOURS = {"critical": "red", "warning": "yellow", "info": "blue", "ok": "green", "unknown": "magenta"}
_WIDEST = 110
_MOST_LISTED = 8


def width() -> int:
    return max(40, min(shutil.get_terminal_size().columns, _WIDEST))


def wrapped(text: str, first: str = "", rest: str | None = None, most_lines: int | None = None) -> list[str]:
    """Names of settings and flags are never broken at a hyphen, so that they can be copied."""
    rest = " " * len(first) if rest is None else rest
    return textwrap.wrap(
        text,
        width(),
        initial_indent=first,
        subsequent_indent=rest,
        break_on_hyphens=False,
        max_lines=most_lines,
        placeholder=" ...",
    )


def badge(word: str) -> str:
    return style(word.upper(), fg=COLOURS[word], bold=True)


def render(report: Report) -> str:
    root = _common_folder(report)
    report = _relative_to(root, report) if root else report
    told = stories(report)
    faults = [story for story in told if story.root.severity is not Severity.INFO]
    advice = [finding for finding in report.findings if finding.severity is Severity.INFO and not finding.caused_by]
    lines = [f"{badge(report.status)}: {headline(report)}"]
    lines += wrapped(f"Paths are relative to {root}") if root else []
    by_deployment: dict[str, list[Story]] = defaultdict(list)
    for story in faults:
        by_deployment[story.root.deployment].append(story)
    numbers = count(1)
    for deployment, own in by_deployment.items():
        if len(by_deployment) > 1:
            lines += ["", *(style(line, bold=True, underline=True) for line in wrapped(deployment or "Running"))]
        lines += [line for story in own for line in ("", *_story(next(numbers), story))]
    alike: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    for finding in advice:
        alike[finding.check, finding.summary].append(finding)
    lines += _section("Advice and possibilities", [list(_advice(*findings)) for findings in alike.values()])
    lines += _section("Vitals", [wrapped(vitals.line(each), "  - ") for each in report.vitals])
    lines += _section("Not checked", [wrapped(f"{gap.what}: {gap.why}", "  - ") for gap in report.not_checked])
    if not faults:
        lines += _section(
            "Examined",
            [wrapped(f"{each.subject} ({each.role}): {listing(each.seen, 6)}", "  - ") for each in report.examined],
        )
    lines += ["", style(vitals.stamp(report), dim=True)] if report.time else []
    return "\n".join(lines)


def _common_folder(report: Report) -> str:
    """The root of a repository that was named by its full path."""
    names = [*(each.deployment for each in report.findings), *(each.subject for each in report.examined)]
    folders = {os.path.dirname(name.partition(":")[0]) for name in names if name.startswith("/")}  # noqa: PTH120
    return os.path.commonpath(folders).rstrip("/") if len(folders) > 1 else ""


def _relative_to(root: str, report: Report) -> Report:
    def short(text: str) -> str:
        return re.sub(rf"(?<![\w/=]){re.escape(root)}/", "", text) if root in text else text

    return cast(Report, rewritten(report, short, {}))


def _story(number: int, story: Story) -> Iterator[str]:
    root = story.root
    yield f"{number}. {badge(root.severity)} {style(root.check, bold=True)} ({root.certainty})"
    yield from wrapped(subject(root), "   in ")
    yield from wrapped(root.summary, "   ")
    yield from _evidence(root.evidence, "     ")
    for depth, consequence in story.consequences:
        indent = "   " + "  " * (min(depth, 4) - 1)
        where = f" in {subject(consequence)}" if consequence.workload != root.workload else ""
        yield from wrapped(f"{consequence.check}{where}: {consequence.summary}", f"{indent}-> ")
        yield from _evidence(consequence.evidence[-1:], f"{indent}     ")
    first, *rest = wrapped(root.fix, "   Fix: ") or [""]
    yield first.replace("Fix:", style("Fix:", fg="green", bold=True), 1)
    yield from rest


def _evidence(evidence: list[Evidence], indent: str) -> Iterator[str]:
    for each in evidence:
        yield from (
            style(line, dim=True)
            for line in wrapped(f"{place(each)}  {each.text}", indent, f"{indent}  ", most_lines=3)
        )


def _advice(finding: Finding, *alike: Finding) -> Iterator[str]:
    where = place(finding.evidence[0]) if finding.evidence else finding.subject
    where += f" and {len(alike)} more" if alike else ""
    yield from wrapped(f"{finding.check} ({where}): {finding.summary} {finding.fix}", "  - ")


def _section(title: str, entries: list[list[str]]) -> list[str]:
    if not entries:
        return []
    more = (
        [f"  ... and {len(entries) - _MOST_LISTED} more; --format json lists all"]
        if len(entries) > _MOST_LISTED + 1
        else []
    )
    shown = entries[:_MOST_LISTED] if more else entries
    return ["", style(title, bold=True), *(line for entry in shown for line in entry), *more]
