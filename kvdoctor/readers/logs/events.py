"""Turning the matched lines of one process's log into a component."""

from msgspec.structs import replace

from kvdoctor.effective.json_values import as_text
from kvdoctor.launch.flags import flag_name
from kvdoctor.launch.programs import SGLANG, VLLM
from kvdoctor.model import UNEXPLAINED, Component, LogEvent, Origin, Setting
from kvdoctor.readers.logs.literals import parse_settings
from kvdoctor.units import parse_number
from kvdoctor.upstream.signatures import Signature, fill

MOST_VARIANTS = 50
"""Of one signature, or of unexplained errors, so that memory does not grow with the log."""
LONGEST_TEXT = 400
MOST_TRACKED = 30
"""Five minutes of vLLM's status lines."""


class ProcessLog:
    def __init__(self, component: Component) -> None:
        self._component = component
        self._events: dict[str, dict[str, LogEvent]] = {}
        self._seen: dict[str, Signature] = {}
        self._ends: dict[str, list[str]] = {}
        """For each line of recovery, the faults seen so far that it ends."""
        self._started_at = 0
        self._started_before_at = 0

    @property
    def component(self) -> Component:
        """A copy, so that a followed log can go on."""
        events = [replace(event) for variants in self._events.values() for event in variants.values()]
        component = self._component
        return replace(
            component,
            events=sorted(events, key=lambda event: event.origin.line or 0),
            versions=dict(component.versions),
            reported_flags=dict(component.reported_flags),
            reported_config=dict(component.reported_config),
        )

    def identify(self, signature: Signature) -> None:
        component = self._component
        component.role = signature.role or component.role
        component.program = component.program or signature.program

    def fields_of(self, signature: str) -> dict[str, str] | None:
        """What a signature last captured in the present run of the process."""
        since = self._run_start(signature)
        events = [event for event in self._events.get(signature, {}).values() if event.last_line >= since]
        return events[-1].fields if events and not events[-1].cleared_by else None

    def record(self, signature: Signature, fields: dict[str, str], origin: Origin, line: str) -> None:
        self._learn(signature, fields, origin)
        fields.pop("literal", None)
        event = self._count(signature.id, fill(signature.key, fields), fields, origin, line)
        for name in signature.totals:
            event.totals = event.totals | {name: event.totals.get(name, 0) + (parse_number(fields[name]) or 0)}
        if signature.tracks:
            numbers = {name: number for name in signature.tracks if (number := parse_number(fields[name])) is not None}
            event.recent = [*event.recent[1 - MOST_TRACKED :], numbers]
            event.origin, event.text = origin, line[:LONGEST_TEXT]
        if signature.id not in self._seen:
            self._seen[signature.id] = signature
            for recovery in signature.cleared_by:
                self._ends.setdefault(recovery, []).append(signature.id)
        if signature.marks == "start":
            self._started_before_at, self._started_at = self._started_at, origin.line or 0
        self._clear(signature, event)

    def record_unexplained(self, kind: str, fields: dict[str, str], origin: Origin, line: str) -> None:
        self._count(UNEXPLAINED, kind, fields, origin, line)

    def _count(self, signature: str, key: str, fields: dict[str, str], origin: Origin, line: str) -> LogEvent:
        variants = self._events.setdefault(signature, {})
        event = variants.get(key)
        if event and not event.cleared_by:
            event.count += 1
        else:
            if not event and len(variants) == MOST_VARIANTS:
                # The first ones hold the root cause and the last ones the present.
                del variants[list(variants)[MOST_VARIANTS // 2]]
            event = variants[key] = LogEvent(signature, origin, line[:LONGEST_TEXT])
        event.fields = {name: value[:LONGEST_TEXT] for name, value in fields.items()}
        event.last_line = origin.line or 0
        return event

    def _clear(self, signature: Signature, recovery: LogEvent) -> None:
        cleared = [event for fault in self._ends.get(signature.id, ()) for event in self._events[fault].values()]
        if signature.marks == "ready":
            cleared += self._end_earlier_runs()
        for event in cleared:
            event.cleared_by = event.cleared_by or Origin(recovery.origin.source, recovery.last_line).shows(
                recovery.text
            )

    def _end_earlier_runs(self) -> list[LogEvent]:
        """Forget what earlier runs said of themselves, and return their faults."""
        faults = []
        for name, variants in self._events.items():
            signature = self._seen.get(name)
            if signature and signature.until_ready:
                variants.clear()
            for key, event in list(variants.items()):
                if event.last_line >= self._run_start(name):
                    continue
                if not signature or signature.check or signature.cleared_by:
                    faults.append(event)
                else:
                    del variants[key]
        return faults

    def _run_start(self, signature: str) -> int:
        """The line from which an event of this signature belongs to the present run."""
        early = signature in self._seen and self._seen[signature].before_start
        return self._started_before_at if early else self._started_at

    def _learn(self, signature: Signature, fields: dict[str, str], origin: Origin) -> None:
        component = self._component
        for known, said in (
            (component.versions, signature.versions),
            (component.reported_flags, signature.flags),
            (component.reported_config, signature.config),
        ):
            known |= {
                name: Setting(name, value, origin) for name, text in said.items() if (value := fill(text, fields))
            }
        if not signature.literal:
            return
        values, complete = parse_settings(fields["literal"])
        if signature.literal == "config":
            component.reported_config |= {name: Setting(name, as_text(value), origin) for name, value in values.items()}
            return
        short_forms = (SGLANG if signature.program == SGLANG.name else VLLM).short_forms
        for key, value in values.items():
            if value is not None:
                name = flag_name(key, short_forms)
                component.reported_flags[name] = Setting(name, as_text(value), origin, f"--{name}")
        component.flags_complete = complete
