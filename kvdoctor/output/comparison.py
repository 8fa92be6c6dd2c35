"""What `kvdoctor diff` prints."""

import json
from collections.abc import Callable, Iterator
from itertools import groupby

import msgspec
from click import style

from kvdoctor.model import Finding
from kvdoctor.model.differences import Comparison, Difference
from kvdoctor.model.units import plural
from kvdoctor.output import markdown
from kvdoctor.output.stories import place
from kvdoctor.output.terminal import badge, wrapped

SCHEMA = 1


def as_json(comparison: Comparison) -> str:
    data = msgspec.to_builtins(comparison)
    for finding in (*data["new_findings"], *data["resolved_findings"]):
        del finding["changes"]
    return json.dumps({"schema": SCHEMA, **data}, indent=2)


def as_text(comparison: Comparison) -> str:
    sections = [
        wrapped(_headline(comparison)),
        _section("New", [line for each in comparison.new_findings for line in _new_finding(each)]),
        _section("Resolved", [line for each in comparison.resolved_findings for line in _finding(each)]),
        *(_section(title, list(_changes(changes))) for title, changes in _by_importance(comparison)),
        _section(
            "Not checked", [x for gap in comparison.not_checked for x in wrapped(f"{gap.what}: {gap.why}", "  - ")]
        ),
    ]
    return "\n\n".join(filter(None, map("\n".join, sections)))


def as_markdown(comparison: Comparison) -> str:
    code = markdown.code
    lines = [f"## kvdoctor: {_headline(comparison)}"]
    for finding in comparison.new_findings:
        lines += ["", markdown.render_finding(finding)]
    if comparison.resolved_findings:
        lines += ["", "### Resolved", ""]
        lines += [f"- {code(each.check)}: {markdown.text(each.summary)}" for each in comparison.resolved_findings]
    for title, changes in _by_importance(comparison):
        lines += ["", f"### {title}", "", *(f"- {code(each.subject)}: {code(_change(each))}" for each in changes)]
    if comparison.not_checked:
        lines += ["", "### Not checked", ""]
        lines += [f"- {code(gap.what)}: {markdown.text(gap.why)}" for gap in comparison.not_checked]
    return "\n".join(lines)


def _headline(comparison: Comparison) -> str:
    return (
        f"{comparison.before.upper()} -> {comparison.after.upper()}: "
        f"{plural(len(comparison.new_findings), 'new finding')}, {len(comparison.resolved_findings)} resolved, "
        f"{comparison.unchanged_findings} as before, {plural(len(comparison.differences), 'change')}"
    )


def _by_importance(comparison: Comparison) -> Iterator[tuple[str, list[Difference]]]:
    def title(difference: Difference) -> str:
        if difference.checks:
            return "Changes behind those findings"
        return "Changes to the cache" if difference.affects_cache else "Other changes"

    return ((name, list(changes)) for name, changes in groupby(comparison.differences, key=title))


def _section(title: str, lines: list[str]) -> list[str]:
    return [style(title, bold=True), *lines] if lines else []


def _finding(finding: Finding) -> Iterator[str]:
    yield f"  {badge(finding.severity)} {style(finding.check, bold=True)}"
    yield from wrapped(f"in {finding.subject}: {finding.summary}", "    ")


def _new_finding(finding: Finding) -> Iterator[str]:
    yield from _finding(finding)
    for evidence in finding.evidence[:2]:
        yield from (style(line, dim=True) for line in wrapped(f"{place(evidence)}  {evidence.text}", "      "))
    yield from wrapped(finding.fix, "    Fix: ")


def _changes(differences: list[Difference]) -> Iterator[str]:
    for subject, changes in groupby(differences, key=lambda each: each.subject):
        yield from wrapped(subject, "  ")
        for each in changes:
            yield from wrapped(
                _change(each) + (f"  ({', '.join(each.checks)})" if each.checks else ""), "    ", "      "
            )


def _change(difference: Difference) -> str:
    if difference.kind == "component":
        return f"{'added' if difference.after else 'removed'}: {difference.name}"
    name = difference.name if difference.kind in ("setting", "vital") else f"{difference.kind} of {difference.name}"
    before, after = ("(absent)" if value is None else value for value in (difference.before, difference.after))
    return f"{name}: {before} -> {after}"


FORMATS: dict[str, Callable[[Comparison], str]] = {"text": as_text, "json": as_json, "markdown": as_markdown}
