"""Turning the matched lines of one process's log into a component.

A fault lasts until its own process logs the cure, serves on without it, or is ready in a new run. Time cures nothing.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import lru_cache

from msgspec.structs import replace

from kvdoctor.inputs.logs.records import LONGEST_TEXT, Record
from kvdoctor.inputs.logs.runs import Runs
from kvdoctor.model import UNEXPLAINED, Component, LogEvent, Origin, Setting, Traceback
from kvdoctor.model.signals import FLOOD, FLOOD_LINES
from kvdoctor.model.units import parse_number
from kvdoctor.products.sglang.product import SGLANG
from kvdoctor.products.signatures import Signature, fill
from kvdoctor.products.vllm.product import VLLM
from kvdoctor.syntax.flags import flag_name
from kvdoctor.syntax.json_values import as_text
from kvdoctor.syntax.logs.lines import Answer, template
from kvdoctor.syntax.logs.literals import parse_settings

MOST_VARIANTS = 50
"""Of one signature, or of unexplained errors, so that memory does not grow with the log."""
MOST_TRACKED = 30
"""Five minutes of vLLM's status lines."""
_MOST_PAST = 100
_LINES_TO_ANSWER = 150
"""An error that is followed so closely by a 4xx answer was the client's."""
_LINES_WITHIN_A_FLOOD = 60
_SERVED_TO_CURE = 100
_SECONDS_TO_CURE = 300
"""A fault that repeats while it lasts is over after so much work without it, spread over so much of the log's time."""


@lru_cache(maxsize=8)
def _settings_in(literal: str) -> tuple[dict[str, str], bool]:
    """Remembered, since each start in a crash loop logs the same. None is `null`."""
    values, complete = parse_settings(literal)
    return {name: as_text(value) for name, value in values.items()}, complete


class ProcessLog:
    def __init__(self, component: Component) -> None:
        self._component = component
        self._runs = Runs()
        self._events: dict[str, dict[str, LogEvent]] = {}
        """By signature and key. Until one is copied out, its `served_since` holds what was served before it."""
        self._past: deque[LogEvent] = deque(maxlen=_MOST_PAST)
        """Faults that were over and came back."""
        self._seen: dict[str, Signature] = {}
        self._ends: dict[str, list[str]] = {}
        """For each line of recovery, the faults seen so far that it ends."""
        self._repeating: dict[str, set[str]] = {}
        """For each check, its open signatures that repeat while the fault lasts."""
        self._latest: Record | None = None
        self._since_answer: deque[LogEvent] = deque(maxlen=5)

    @property
    def component(self) -> Component | None:
        """A copy, so that a followed log can go on. None while there is nothing to say."""
        events = [
            replace(event, served_since=self._runs.served - event.served_since)
            for event in (*self._past, *self._of(self._events))
            if event.signature != FLOOD or event.count >= FLOOD_LINES
        ]
        self._settle_last_line()
        runs = self._runs.all()
        if not events and not any(run.failed for run in runs):
            return None
        component = self._component
        return replace(
            component,
            events=sorted(events, key=lambda event: event.first_line),
            runs=runs,
            versions=dict(component.versions),
            reported_flags=dict(component.reported_flags),
            reported_config=dict(component.reported_config),
        )

    def fields_of(self, signature: str) -> dict[str, str] | None:
        """What a signature last captured in the present run of the process."""
        since = self._run_start(signature)
        events = [event for event in self._of([signature]) if event.last_line >= since]
        return events[-1].fields if events and not events[-1].cleared_by else None

    def has_met(self, unexplained: str) -> bool:
        return template(unexplained) in self._events.get(UNEXPLAINED, ())

    def record(self, signature: Signature, fields: dict[str, str], record: Record) -> None:
        if signature.marks == "crash" and self._runs.is_stopping(record):
            return
        component = self._component
        component.role = signature.role or component.role
        component.program = component.program or signature.program
        self._learn(signature, fields, record.origin)
        fields.pop("literal", None)
        event = self._count(signature.id, fill(signature.key, fields), fields, record)
        for name in signature.totals:
            event.totals = event.totals | {name: event.totals.get(name, 0) + (parse_number(fields[name]) or 0)}
        if signature.tracks:
            numbers = {name: number for name in signature.tracks if (number := parse_number(fields[name])) is not None}
            event.recent = [*event.recent[1 - MOST_TRACKED :], numbers]
            event.origin, event.text = record.origin, record.line.text
        if signature.id not in self._seen:
            self._seen[signature.id] = signature
            for recovery in signature.cleared_by:
                self._ends.setdefault(recovery, []).append(signature.id)
        if signature.repeats:
            self._repeating.setdefault(signature.check or signature.id, set()).add(signature.id)
        _clear(self._of(self._ends.get(signature.id, ())), record)
        if signature.marks:
            self._mark(signature, record)
        if (port := component.reported_flags.get("port")) and port.origin is record.origin:
            self._runs.present.port = port.value
        self._latest = record

    def record_answer(self, answer: Answer, record: Record) -> None:
        if not answer.is_probe:
            for event in self._since_answer if 400 <= answer.status < 500 else ():
                if record.position - event.last_line <= _LINES_TO_ANSWER:
                    event.fields = event.fields | {"client": "yes"}
            self._since_answer.clear()
        ready, served = self._runs.present.ready, self._runs.served
        self._runs.answer(answer, record)
        self._cure(record, self._runs.present.ready is not ready, self._runs.served > served)
        self._latest = record

    def record_unexplained(self, message: str, record: Record, traceback: Traceback | None) -> None:
        # The next run can fail before it has logged its start, and then the traceback begins at the top level.
        is_new_run = traceback and "in <module>" in record.above.frames and traceback.exception.endswith("Error")
        if self._runs.is_stopping(record) and not is_new_run:
            return
        place = record.above.place if traceback else ""
        fields = {"message": message, "exception": "yes" if traceback else "", "place": place}
        event = self._count(UNEXPLAINED, template(message), fields, record)
        event.traceback = traceback
        self._since_answer.append(event)
        self._latest = record

    def record_warning(self, message: str, record: Record) -> None:
        if self._runs.is_stopping(record):
            return
        key, warnings = template(message), self._events.get(FLOOD, {})
        earlier = warnings.get(key)
        if earlier and earlier.count < FLOOD_LINES and record.position - earlier.last_line > _LINES_WITHIN_A_FLOOD:
            del warnings[key]
        self._count(FLOOD, key, {"message": message}, record)

    def _of(self, signatures: Iterable[str]) -> Iterator[LogEvent]:
        return (event for name in signatures for event in self._events.get(name, {}).values())

    def _count(self, signature: str, key: str, fields: dict[str, str], record: Record) -> LogEvent:
        variants = self._events.setdefault(signature, {})
        event = variants.get(key)
        if event and not event.cleared_by:
            event.count += record.weight
        else:
            if event:
                self._past.append(event)
            elif len(variants) == MOST_VARIANTS:
                # The first ones hold the root cause and the last ones the present.
                middle = list(variants)[MOST_VARIANTS // 2 :]
                del variants[min(middle, key=lambda each: variants[each].count) if signature == FLOOD else middle[0]]
            event = variants[key] = LogEvent(signature, record.origin, record.line.text, count=record.weight)
            event.first_line, event.time = record.position, record.time
        event.fields = {name: value[:LONGEST_TEXT] for name, value in fields.items()}
        event.last_line, event.last_time, event.served_since = record.position, record.time, self._runs.served
        event.sampled |= record.weight > 1
        return event

    def _mark(self, signature: Signature, record: Record) -> None:
        if signature.marks in ("start", "starting"):
            self._settle_last_line()
        ready = self._runs.present.ready
        self._runs.mark(signature, record)
        if signature.marks == "ready":
            for name, variants in self._events.items():
                if name in self._seen and self._seen[name].until_ready:
                    variants.clear()
            # Start-up repeats some warnings for each layer.
            self._events.pop(FLOOD, None)
        if signature.marks in ("ready", "serving"):
            self._cure(record, self._runs.present.ready is not ready, signature.marks == "serving")

    def _settle_last_line(self) -> None:
        if self._latest:
            self._runs.present.last, self._latest = self._latest.line, None

    def _cure(self, record: Record, is_newly_ready: bool, has_served: bool) -> None:
        if is_newly_ready:
            _clear(self._end_earlier_runs(), record)
        if has_served and self._repeating:
            self._end_repeating_faults(record)

    def _end_earlier_runs(self) -> list[LogEvent]:
        """Forget what earlier runs said of themselves, and return their faults."""
        faults = []
        for name, variants in self._events.items():
            signature = self._seen.get(name)
            is_death = signature and signature.is_death
            for key, event in list(variants.items()):
                if event.last_line >= self._run_start(name) and not is_death:
                    continue
                if name != FLOOD and (not signature or signature.check or signature.cleared_by or is_death):
                    faults.append(event)
                else:
                    del variants[key]
        return faults

    def _end_repeating_faults(self, record: Record) -> None:
        for check, names in list(self._repeating.items()):
            events = [event for event in self._of(names) if not event.cleared_by]
            if all(self._has_stopped_repeating(event, record) for event in events) and not self._is_degraded():
                for event in events:
                    event.cleared_by, event.cleared_time = record.line.evidence, event.last_time
                del self._repeating[check]

    def _has_stopped_repeating(self, event: LogEvent, record: Record) -> bool:
        run = self._runs.present
        if self._runs.served - event.served_since < _SERVED_TO_CURE:
            return False
        if run.start and run.ready and run.start.position < event.last_line < run.ready.position:
            return False  # What failed during the start-up may never be tried again.
        return bool(record.time and event.last_time and record.time - event.last_time >= _SECONDS_TO_CURE)

    def _is_degraded(self) -> bool:
        """A process that has given up on its cache no longer meets the cache's faults."""
        names = (name for name, each in self._seen.items() if each.cleared_by and not each.repeats)
        return any(not event.cleared_by for event in self._of(names))

    def _run_start(self, signature: str) -> int:
        """The position from which an event of this signature belongs to the present run."""
        early = signature in self._seen and self._seen[signature].before_start
        return self._runs.began_before_at if early else self._runs.began_at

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
        values, complete = _settings_in(fields["literal"])
        if signature.literal == "config":
            component.reported_config |= {name: Setting(name, value, origin) for name, value in values.items()}
            return
        short_forms = (SGLANG if signature.program == SGLANG.name else VLLM).short_forms
        for key, value in values.items():
            if value != "null":
                name = flag_name(key, short_forms)
                component.reported_flags[name] = Setting(name, value, origin, f"--{name}")
        component.flags_complete = complete


def _clear(faults: Iterable[LogEvent], recovery: Record) -> None:
    for event in faults:
        if not event.cleared_by:
            event.cleared_by, event.cleared_time = recovery.line.evidence, recovery.time
