"""The events of a bundle of format 1, which had no runs and ordered events by their lines."""

from kvdoctor.model import Component, LogLine, Run, RunState
from kvdoctor.products.signatures import signatures_by_id


def add_runs(component: Component) -> None:
    """Only as much as tells whether the process had started."""
    signatures, marks = signatures_by_id(), {}
    for event in sorted(component.events, key=lambda event: event.last_line):
        event.first_line = event.origin.line or event.last_line
        if signature := signatures.get(event.signature):
            marks[signature.marks] = LogLine(event.origin, event.text, position=event.last_line)
    start, ready = marks.get("start"), marks.get("ready") or marks.get("serving")
    if ready and (not start or start.position < ready.position):
        component.runs = [Run(RunState.SERVING, start=start, ready=ready)]
