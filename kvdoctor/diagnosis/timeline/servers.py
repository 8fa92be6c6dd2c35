"""What a scraped process's own series show: outages, restarts, failing tiers and queues."""

import math
from collections.abc import Iterator
from itertools import accumulate, pairwise

from kvdoctor.diagnosis.timeline.episodes import Episode, Spell, spells
from kvdoctor.diagnosis.timeline.samples import name_of, rises, scrape_time
from kvdoctor.model import Evidence, Role, Severity
from kvdoctor.model.metrics import START_TOLERANCE
from kvdoctor.model.options import Thresholds
from kvdoctor.model.recording import Recording, Target
from kvdoctor.model.timeline import EventKind
from kvdoctor.model.units import plural
from kvdoctor.products.base import Engine
from kvdoctor.products.lmcache import series as lmcache
from kvdoctor.products.meanings import Meaning
from kvdoctor.products.mooncake import series as mooncake
from kvdoctor.products.redis import series as redis
from kvdoctor.products.registry import all_products, series_names

_SUSTAINED_SECONDS = 60
_LONGEST_SHUTDOWN = 180
_LONGEST_PREFILL = 300
_FEWEST_FAILURES = 3
_FAILING_SHARE = 0.2
_TITLES = {Role.ENGINE: "The engine", Role.MP_SERVER: "The cache server", Role.STORE: "The store"}
_STEADY_COUNTERS = (Meaning.FIRST_TOKEN_COUNT, Meaning.GPU_QUERIES, Meaning.LOOKUPS, Meaning.WRITES)
_L2_WRITES = (lmcache.L2_SUBMITTED, lmcache.L2_COMPLETED, lmcache.L2_TASKS_SUBMITTED, lmcache.L2_TASKS_ENDED)
_FAILURE_COUNTERS = {
    lmcache.FAILED_PUTS: (EventKind.STORE_FAILING, "writes to the remote store failed"),
    lmcache.L2_UNREAD: (EventKind.STORE_FAILING, "chunks could not be loaded from the L2 store"),
    mooncake.PUTS_WITHOUT_ROOM: (EventKind.STORE_FAILING, "writes found no room in the store"),
    **{
        counter.series: (EventKind.CACHE_FAILING, counter.what)
        for product in all_products()
        if isinstance(product, Engine)
        for counter in product.transfer_failures
    },
}
_MEANINGS = (*_STEADY_COUNTERS, Meaning.WAITING_REQUESTS, Meaning.CACHE_BYTES)
EXPORTERS = {redis.EXPORTER_UP}
"""Of stores that may serve something other than a KV cache."""
SERIES = (
    *(name for meaning in _MEANINGS for name in series_names(meaning)),
    *(*_L2_WRITES, *_FAILURE_COUNTERS, lmcache.HEALTHY, *EXPORTERS),
)


class ServerHistory:
    def __init__(self, target: Target, recording: Recording, thresholds: Thresholds) -> None:
        self._target = target
        self._source = recording.source
        self._times = recording.times
        self._step = recording.step
        self._thresholds = thresholds
        self._sustained = max(2, math.ceil(_SUSTAINED_SECONDS / recording.step))
        self._title = _TITLES.get(target.role, "The server")
        self._restarts = self._find_restarts()

    def episodes(self) -> Iterator[Episode]:
        if redis.EXPORTER_UP in self._target.series:
            yield from self._store_outages()
            return
        yield from self._outages_and_restarts()
        yield from self._lost_writes()
        yield from self._counted_failures()
        yield from self._degraded()
        yield from self._queues()

    def _time(self, index: int) -> float:
        return scrape_time(self._target, self._times[index])

    def _values(self, name: str) -> list[float | None]:
        return list(map(self._target.series.get(name, {}).get, self._times))

    def _rises(self, name: str) -> list[float]:
        return rises(self._target.series.get(name, {}), self._times, self._target.up, self._restarts)

    def _episode(
        self, spell: Spell, kind: EventKind, severity: Severity, summary: str, recovery: str, shown: str
    ) -> Episode:
        target = self._target
        end = None if spell.well_again is None else self._time(spell.well_again)
        if end is None and recovery and (gone := self._gone_at()) is not None:
            end, recovery = self._times[gone], "It is no longer scraped."
        return Episode(
            kind=kind,
            severity=severity,
            subject=target.name,
            summary=summary,
            start=self._time(spell.first),
            earliest=None if spell.well_before is None else self._time(spell.well_before),
            end=end,
            recovery=recovery,
            workload=target.workload,
            namespace=target.namespace,
            affects_others=target.role is not Role.ENGINE or kind is EventKind.STORE_FAILING,
            is_effect=kind is EventKind.QUEUEING,
            evidence=[Evidence(self._source, None, shown)],
        )

    def _gone_at(self) -> int | None:
        last = max(self._target.up or [max(points, default=0) for points in self._target.series.values()])
        return self._times.index(last) + 1 if last in self._times[:-1] else None

    def _find_restarts(self) -> dict[int, str]:
        """The first sample of each new process, and the series that shows it."""
        index_of = {time: index for index, time in enumerate(self._times)}
        if started := self._target.started:
            pairs = pairwise(started.items())
            moved = (time for (_, before), (time, after) in pairs if abs(after - before) > START_TOLERANCE)
            return {index_of[time]: "process_start_time_seconds changed" for time in moved}
        name = next(filter(None, (name_of(self._target, meaning) for meaning in _STEADY_COUNTERS)), "")
        pairs = pairwise(self._target.series.get(name, {}).items())
        return {index_of[time]: f"{name} went back" for (_, before), (time, after) in pairs if after < before}

    def _outages_and_restarts(self) -> Iterator[Episode]:
        up, restarts = self._target.up, dict(self._restarts)
        for spell in spells(None if time not in up else not up[time] for time in self._times):
            # With coarse steps, the new process may already show in the sample that holds the failed scrape.
            new = [
                restarts.pop(at) for at in range(spell.first, (spell.well_again or spell.last) + 1) if at in restarts
            ]
            seconds = (spell.last - spell.first + 1) * self._step
            if spell.well_before is None and spell.first > 0 and spell.well_again is not None:
                continue  # It is scraped from before it listens.
            if spell.well_again is None and self._gone_at() is not None and seconds <= _LONGEST_SHUTDOWN:
                yield self._episode(spell, EventKind.STOPPED, Severity.INFO, f"{self._title} was removed.", "", "up 0")
            elif spell.well_again is not None and not new and seconds < _SUSTAINED_SECONDS:
                summary = f"{plural(spell.last - spell.first + 1, 'scrape')} failed."
                yield self._episode(spell, EventKind.DOWN, Severity.INFO, summary, "", "up 0")
            else:
                back = f"{self._title} answers again{', as a new process' if new else ''}."
                summary = f"{self._title} stopped answering Prometheus."
                yield self._episode(spell, EventKind.DOWN, Severity.CRITICAL, summary, back, "up 0")
        for index, shown in restarts.items():
            summary = f"{self._title} restarted, and lost what it held in memory."
            yield self._episode(
                Spell(index, index, index - 1), EventKind.RESTARTED, Severity.WARNING, summary, "", shown
            )

    def _store_outages(self) -> Iterator[Episode]:
        """Information, since it may serve something else. It counts as a cause when a cache fails with it."""
        for spell in spells(None if value is None else not value for value in self._values(redis.EXPORTER_UP)):
            summary, back = "The store stopped answering its exporter.", "The store answers again."
            yield self._episode(spell, EventKind.DOWN, Severity.INFO, summary, back, f"{redis.EXPORTER_UP} 0")

    def _lost_writes(self) -> Iterator[Episode]:
        if lmcache.L2_SUBMITTED not in self._target.series:
            return
        sent, stored, begun, ended = map(self._rises, _L2_WRITES)
        pending = [(a or 0) - (b or 0) for a, b in zip(*map(self._values, _L2_WRITES[2:]), strict=True)]
        # Chunks in flight leave the backlog again, so only what never leaves it was lost.
        backlog = list(accumulate(a - b for a, b in zip(sent, stored, strict=True)))
        kept = list(accumulate(reversed(backlog), min))[::-1]
        lost = [0, *(b - a for a, b in pairwise(kept))]
        states = (
            True if done and gone >= max(1, _FAILING_SHARE * chunks) else False if written else None
            for done, gone, chunks, written in zip(ended, lost, sent, stored, strict=True)
        )
        again = "Writes to the L2 store succeed again."
        for spell in spells(states, self._sustained):
            span = slice(spell.first, spell.last + 1)
            gone, chunks = sum(lost[span]), sum(sent[span])
            if gone - 3 * pending[spell.last] * chunks / max(1, sum(begun[span])) < _FEWEST_FAILURES:
                continue
            summary = (
                f"Writes to the L2 store began to fail: {min(gone, chunks):,.0f} of {plural(chunks, 'chunk')} were "
                "lost. The store is down, full or unreachable."
            )
            shown = f"{_L2_WRITES[0]} +{chunks:,.0f}, {_L2_WRITES[1]} +{sum(stored[span]):,.0f}"
            severity = Severity.CRITICAL if gone > chunks / 2 else Severity.WARNING
            yield self._episode(spell, EventKind.STORE_FAILING, severity, summary, again, shown)
        for spell in spells(
            False if done else True if left > 0 else None for done, left in zip(ended, pending, strict=True)
        ):
            if (
                spell.last - spell.first >= self._sustained
                and sum(begun[spell.first : spell.last + 1]) >= _FEWEST_FAILURES
            ):
                summary = "Writes to the L2 store stopped finishing. The store hangs, or the network to it does."
                shown = f"{lmcache.L2_TASKS_ENDED} +0, with {pending[spell.last]:,.0f} in flight"
                back = "Writes to the L2 store finish again."
                yield self._episode(spell, EventKind.STORE_FAILING, Severity.CRITICAL, summary, back, shown)

    def _counted_failures(self) -> Iterator[Episode]:
        for name in sorted(_FAILURE_COUNTERS.keys() & self._target.series.keys()):
            (kind, what), failed = _FAILURE_COUNTERS[name], self._rises(name)
            states = (
                None if value is None else rise > 0 for value, rise in zip(self._values(name), failed, strict=True)
            )
            for spell in spells(states, 2 * self._sustained):
                if (count := sum(failed[spell.first : spell.last + 1])) >= _FEWEST_FAILURES:
                    summary, shown = f"From now on, {count:,.0f} {what}.", f"{name} +{count:,.0f}"
                    yield self._episode(spell, kind, Severity.WARNING, summary, "The failures stopped.", shown)

    def _degraded(self) -> Iterator[Episode]:
        for spell in spells(None if value is None else not value for value in self._values(lmcache.HEALTHY)):
            if spell.last > spell.first:
                summary, back = "LMCache entered degraded mode, and skips every tier.", "LMCache is healthy again."
                shown = f"{lmcache.HEALTHY} 0"
                yield self._episode(spell, EventKind.CACHE_FAILING, Severity.CRITICAL, summary, back, shown)

    def _queues(self) -> Iterator[Episode]:
        name, most = name_of(self._target, Meaning.WAITING_REQUESTS), self._thresholds.waiting_requests
        waiting = self._values(name)
        for spell in spells((None if value is None else value >= most for value in waiting), self._sustained):
            lengths = [each or 0 for each in waiting[spell.first : spell.last + 1]]
            if sum(each >= most for each in lengths) > max(self._sustained, len(lengths) / 2):
                summary, shown = f"Requests began to queue, up to {max(lengths):,.0f}.", f"{name} {max(lengths):.0f}"
                yield self._episode(spell, EventKind.QUEUEING, Severity.WARNING, summary, "The queue is gone.", shown)
        if not (counter := name_of(self._target, Meaning.FIRST_TOKEN_COUNT)):
            return
        states = (
            None if queue is None else bool(queue and not rise)
            for queue, rise in zip(waiting, self._rises(counter), strict=True)
        )
        for spell in spells(states):
            if (spell.last - spell.first) * self._step >= _LONGEST_PREFILL:
                summary, back = "The engine stopped giving first tokens, while requests waited.", "It serves again."
                yield self._episode(spell, EventKind.DOWN, Severity.CRITICAL, summary, back, f"{counter} +0")
