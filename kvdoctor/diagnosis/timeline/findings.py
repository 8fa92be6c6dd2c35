"""When agents' findings opened and cleared."""

from collections.abc import Iterator

from kvdoctor.checks.registry import all_checks
from kvdoctor.diagnosis.timeline.episodes import Episode, spells
from kvdoctor.model import Effect, Evidence
from kvdoctor.model.recording import Recording
from kvdoctor.model.timeline import EventKind

_SYMPTOMS = {Effect.NO_HITS, Effect.SLOW, Effect.QUEUEING}
_LONGEST_RELABELLING = 2
"""Steps. A finding's series is replaced when its severity or its root changes."""


def finding_episodes(recording: Recording) -> Iterator[Episode]:
    times = recording.times
    for check_id, subject in dict.fromkeys((each.check, each.subject) for each in recording.findings):
        records = [each for each in recording.findings if (each.check, each.subject) == (check_id, subject)]
        is_open = {time for each in records for time in each.open}
        watched = {time for each in records for time in each.watched}
        check = all_checks().get(check_id)
        states = (True if time in is_open else False if time in watched else None for time in times)
        for spell in spells(states, _LONGEST_RELABELLING):
            forms = [each for each in records if not each.open.keys().isdisjoint(times[spell.first : spell.last + 1])]
            is_symptom = bool(check and check.reports and set(check.reports) <= _SYMPTOMS)
            yield Episode(
                kind=EventKind.FINDING,
                severity=max((each.severity for each in forms), key=lambda severity: severity.rank),
                subject=subject,
                summary=f"The agent opened {check_id}{f': {check.title}' if check else ''}.",
                start=times[spell.first],
                earliest=None if spell.well_before is None else times[spell.well_before],
                end=None if spell.well_again is None else times[spell.well_again],
                recovery=f"The agent cleared {check_id}.",
                workload=forms[0].workload,
                namespace=_namespace(forms[0].workload, recording),
                is_effect=is_symptom or not any(each.is_root for each in forms),
                check=check_id,
                evidence=[Evidence(recording.source, None, f'kvdoctor_finding{{check="{check_id}"}} 1')],
            )


def _namespace(workload: str, recording: Recording) -> str:
    namespace = workload.partition("/")[0]
    return namespace if any(each.namespace == namespace for each in recording.targets) else ""
