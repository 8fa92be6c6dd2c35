"""A page for each check, made from its declaration: `explain`, docs/checks.md and the alerts' runbook."""

import difflib
from collections.abc import Mapping
from itertools import groupby

from click import style

from kvdoctor.checks.base import Check, possible_causes
from kvdoctor.errors import KvdoctorError
from kvdoctor.output.terminal import badge, wrapped

_SUBJECTS = {
    "lifecycle": "Crashes, starts and reachability",
    "memory": "Memory, GPUs and disks",
    "routing": "Routers and autoscalers",
    "settings": "Settings and versions",
    "sharing": "Sharing between processes",
    "stores": "Stores and cache servers",
    "traffic": "Traffic, load and hit rate",
}


def _sections(check: Check, checks: Mapping[str, Check]) -> tuple[dict[str, str], dict[str, list[str]]]:
    links = possible_causes(checks.values())
    causes, effects = links[check.id], [other for other, its_causes in links.items() if check.id in its_causes]
    related = {"Can follow from": sorted(set(causes)), "Can lead to": sorted(set(effects))}
    return {"Why it matters": check.why, "Needs": check.needs, "Remedy": check.remedy}, {
        k: v for k, v in related.items() if v
    }


def explain(topic: str, checks: Mapping[str, Check]) -> str:
    """The page of one check, or a list of those that have every word of the topic. Raises KvdoctorError."""
    if check := checks.get(topic.partition(":")[0]):
        return _page(check, checks)
    words = topic.lower().split()
    found = [
        each
        for each in checks.values()
        if all(word in f"{each.id} {each.title} {each.why} {each.remedy} {_subject(each)}".lower() for word in words)
    ]
    if not found:
        close = difflib.get_close_matches(topic, checks, 3, 0.5)
        hint = f"did you mean {', '.join(close)}?" if close else "`kvdoctor explain` lists them"
        raise KvdoctorError(f"no check is called {topic} or mentions it; {hint}")
    lines = []
    for subject, group in groupby(sorted(found, key=lambda each: (_subject(each), each.id)), key=_subject):
        lines += ["", style(subject, bold=True, underline=True)]
        for each in group:
            lines += [f"{style(each.id, bold=True)} ({each.severity})", *wrapped(each.title, "    ")]
    return "\n".join(lines[1:])


def _subject(check: Check) -> str:
    """The folder of its judge."""
    if not check.judge:
        return "Seen in logs, probes and records of requests"
    folder = check.judge.__module__.removeprefix("kvdoctor.checks.").partition(".")[0]
    return _SUBJECTS.get(folder, "Others")


def _page(check: Check, checks: Mapping[str, Check]) -> str:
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
