"""A timeline for a terminal, for a script and for a postmortem. Text and Markdown are in local time."""

import json
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

import msgspec
from click import style

from kvdoctor.model import Status
from kvdoctor.model.timeline import Event, Impact, Incident, Performance, Timeline
from kvdoctor.model.units import format_duration, plural
from kvdoctor.output.markdown import code, text
from kvdoctor.output.stories import place
from kvdoctor.output.terminal import COLOURS, badge, wrapped

SCHEMA = 1
_TIMES = ("time", "earliest", "since", "until", "start", "end")
_CURVES = ("hit_rates", "first_token_seconds", "memory")
_MOST_IMPACTS = 8


def render(timeline: Timeline, format_name: str) -> str:
    if format_name == "json":
        return json.dumps(as_data(timeline), indent=2)
    return "\n".join(_markdown(timeline) if format_name == "markdown" else _terminal(timeline))


def as_data(timeline: Timeline) -> dict[str, Any]:
    """Without the curves, and with times in RFC 3339."""
    fields = {name: value for name, value in msgspec.to_builtins(timeline).items() if name not in _CURVES}
    return {"schema": SCHEMA, **_with_stamps(fields)}


def _with_stamps(value: Any, name: str = "") -> Any:
    if isinstance(value, dict):
        return {key: _with_stamps(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_stamps(item) for item in value]
    if name in _TIMES and value is not None:
        return datetime.fromtimestamp(value, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return value


def local_time(unix_time: float, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return time.strftime(form, time.localtime(unix_time))


def headline(timeline: Timeline) -> str:
    span = f"from {local_time(timeline.since, '%Y-%m-%d %H:%M')} to {local_time(timeline.until, '%Y-%m-%d %H:%M %Z')}"
    if timeline.status is Status.UNKNOWN:
        return f"nothing is known of the time {span}"
    return f"{plural(len(timeline.incidents), 'incident') if timeline.incidents else 'no incident'} {span}"


def duration(incident: Incident) -> str:
    if incident.end is None:
        return f"from {local_time(incident.start)}, and not seen to end"
    if incident.end - incident.start < 1:
        return f"at {local_time(incident.start)}"
    return f"from {local_time(incident.start)} for {format_duration(incident.end - incident.start)}"


def figures(performance: Performance | None) -> tuple[str, str, str]:
    if not performance:
        return "-", "-", "-"
    rate, seconds = performance.hit_rate, performance.first_token_seconds
    delay = "-" if seconds is None else f"{seconds:.1f} s" if seconds >= 1 else format_duration(seconds)
    return "-" if rate is None else f"{rate:.0%}", delay, f"{performance.requests:,}"


def worst_impacts(impacts: list[Impact]) -> list[Impact]:
    def loss(impact: Impact) -> float:
        before, during = ((each.hit_rate or 0) if each else 0 for each in (impact.before, impact.during))
        return during - before

    return sorted(impacts, key=loss)[:_MOST_IMPACTS]


def event_summary(event: Event, timeline: Timeline) -> str:
    return (
        f"{event.summary}{' It began before this span.' if event.time < timeline.since and not event.recovery else ''}"
    )


def _terminal(timeline: Timeline) -> Iterator[str]:
    yield f"{badge(timeline.status)}: {headline(timeline)}"
    for incident in timeline.incidents:
        yield from ("", f"{incident.number}. {badge(incident.severity)} {duration(incident)}")
        yield from wrapped(f"{'Likely first cause: ' if incident.first_cause else ''}{incident.summary}", "   ")
        for evidence in incident.first_cause.evidence[:2] if incident.first_cause else ():
            yield from wrapped(f"{place(evidence)}: {evidence.text}", "   | ", "   |   ", 3)
        for impact in worst_impacts(incident.impacts):
            (rate, delay, count), (new_rate, new_delay, new_count) = figures(impact.before), figures(impact.during)
            change = f"hit rate {rate} -> {new_rate}, first token {delay} -> {new_delay}"
            yield from wrapped(f"{impact.workload}: {change} ({count} requests before, {new_count} during)", "   - ")
    for day, events in groupby(timeline.events, lambda event: local_time(event.time, "%A %Y-%m-%d")):
        yield from ("", style(day, bold=True))
        for event in events:
            mark = "+" if event.recovery else {"critical": "!!", "warning": "!", "info": ""}[event.severity]
            clock, number = local_time(event.time, "%H:%M:%S"), f"#{event.incident}" if event.incident else ""
            lead = f"  {clock} {number:<3} {mark:<2} "
            first, *rest = wrapped(f"{event.subject}: {event_summary(event, timeline)}", lead)
            yield style(lead, fg=COLOURS["ok" if event.recovery else event.severity]) + first[len(lead) :]
            yield from rest
    for title, lines in (
        ("Examined", timeline.examined),
        ("Not checked", [f"{gap.what}: {gap.why}" for gap in timeline.not_checked]),
    ):
        yield from ("", style(title, bold=True)) if lines else ()
        yield from (part for line in lines for part in wrapped(line, "  - "))


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _markdown(timeline: Timeline) -> Iterator[str]:
    yield f"## kvdoctor: {timeline.status.upper()}, {headline(timeline)}"
    for incident in timeline.incidents:
        yield from ("", f"### Incident {incident.number}: {incident.severity}, {duration(incident)}", "")
        yield f"{'**Likely first cause:** ' if incident.first_cause else '**Seen:** '}{text(incident.summary)}"
        if incident.first_cause and incident.first_cause.evidence:
            yield from ("", *(f"- {code(place(each))} {code(each.text)}" for each in incident.first_cause.evidence))
        if incident.impacts:
            yield from ("", _row("Workload", "When", "Hit rate", "Time to first token", "Requests"))
            yield "|---|---|--:|--:|--:|"
        for impact in worst_impacts(incident.impacts):
            yield _row(text(impact.workload), "Before", *figures(impact.before))
            yield _row(text(impact.workload), "During", *figures(impact.during))
    if timeline.events:
        yield from (
            "",
            "### Timeline",
            "",
            _row(f"Time ({local_time(timeline.until, '%Z')})", "Incident", "Where", "What"),
        )
        yield "|---|---|---|---|"
    causes = [each.first_cause for each in timeline.incidents]
    for event in timeline.events:
        what = text(event_summary(event, timeline))
        yield _row(
            local_time(event.time),
            str(event.incident or ""),
            text(event.subject),
            f"**{what}**" if event in causes else what,
        )
    if timeline.examined:
        yield from ("", "### Examined", "", *(f"- {text(each)}" for each in timeline.examined))
    if timeline.not_checked:
        yield from (
            "",
            "### Not checked",
            "",
            *(f"- {code(gap.what)}: {text(gap.why)}" for gap in timeline.not_checked),
        )
