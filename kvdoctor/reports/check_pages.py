"""A page for each check, made from its declaration: `explain`, docs/checks.md and the alerts' runbook."""

from collections.abc import Mapping

from click import style

from kvdoctor.checks.base import Check
from kvdoctor.reports.terminal import badge, wrapped


def _sections(check: Check, checks: Mapping[str, Check]) -> tuple[dict[str, str], dict[str, list[str]]]:
    causes = [*check.caused_by, *(other.id for other in checks.values() if check.id in other.explains)]
    effects = [*check.explains, *(other.id for other in checks.values() if check.id in other.caused_by)]
    related = {"Can follow from": sorted(set(causes)), "Can lead to": sorted(set(effects))}
    return {"Why it matters": check.why, "Needs": check.needs, "Remedy": check.remedy}, {
        k: v for k, v in related.items() if v
    }


def index_text(checks: Mapping[str, Check]) -> str:
    lines = []
    for check_id, check in sorted(checks.items()):
        lines += [f"{style(check_id, bold=True)} ({check.severity})", *wrapped(check.title, "    ")]
    return "\n".join(lines)


def page_text(check: Check, checks: Mapping[str, Check]) -> str:
    texts, related = _sections(check, checks)
    lines = [f"{style(check.id, bold=True)} {badge(check.severity)}", *wrapped(check.title)]
    for heading, text in (texts | {heading: ", ".join(ids) for heading, ids in related.items()}).items():
        lines += ["", style(heading, bold=True), *wrapped(text, "  ")]
    return "\n".join(lines)


def manual(checks: Mapping[str, Check]) -> str:
    lines = [
        "# Checks",
        "",
        "`make docs` writes this page from the checks' declarations. The severity shown is the usual one: a "
        "finding that is",
        "only possible is info, and a root cause is as severe as its worst consequence.",
    ]
    for check_id, check in sorted(checks.items()):
        texts, related = _sections(check, checks)
        links = {heading: ", ".join(f"[{each}](#{each})" for each in ids) for heading, ids in related.items()}
        lines += ["", f"## {check_id}", "", f"{check.title} ({check.severity}).", ""]
        lines += [f"- **{heading}:** {text}" for heading, text in (texts | links).items()]
    return "\n".join(lines)
