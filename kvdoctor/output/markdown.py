"""The report as Markdown, for a ticket or a pull request."""

import re
from collections.abc import Iterator

from kvdoctor.model import Finding, Report
from kvdoctor.output import vitals
from kvdoctor.output.stories import headline, place, stories, subject

# A colon or an at sign is escaped too, so that a URL or a name in a log does not become a link or a mention.
_MARKUP = re.compile(r"[\\`*_\[\]<>|~#&!$@]|:(?=//)")


def text(plain: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", plain)


def code(plain: str) -> str:
    fence = "`" * (max(map(len, re.findall(r"`+", plain)), default=0) + 1)
    return f"{fence} {plain} {fence}" if "`" in plain else f"`{plain}`"


def render_finding(finding: Finding) -> str:
    return "\n".join(_finding(finding, []))


def render(report: Report) -> str:
    lines = [f"## kvdoctor: {report.status.upper()}, {headline(report)}"]
    for story in stories(report):
        lines += ["", *_finding(story.root, story.consequences)]
    if report.vitals:
        lines += ["", "### Vitals", ""]
        lines += [f"- {code(vitals.title(each))} {text(vitals.figures(each))}".rstrip() for each in report.vitals]
    if report.not_checked:
        lines += ["", "### Not checked", "", *(f"- {code(gap.what)}: {text(gap.why)}" for gap in report.not_checked)]
    lines += ["", text(vitals.stamp(report))] if report.time else []
    return "\n".join(lines)


def _finding(finding: Finding, consequences: list[tuple[int, Finding]]) -> Iterator[str]:
    yield f"### {finding.severity.upper()}: {code(finding.check)} in {code(subject(finding))}"
    yield from ("", f"**{finding.certainty.capitalize()}:** {text(finding.summary)}", "")
    yield from (f"- {code(place(evidence))} {code(evidence.text)}" for evidence in finding.evidence)
    if consequences:
        yield from ("", "**Leads to:**", "")
    for depth, consequence in consequences:
        yield f"{'  ' * (depth - 1)}- {code(consequence.check)}: {text(consequence.summary)}"
    yield from ("", f"**Fix:** {text(finding.fix)}")
